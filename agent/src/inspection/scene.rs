//! What an inspector is told of a step, and the bounds on what it may do.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use dialhome_shared::causes::subjects::{self, Endpoint};
use dialhome_shared::causes::{self, Line, Suspect, Transcript};
use dialhome_shared::mask::{Mask, Masker};
use dialhome_shared::{proxy, text};
use serde::{Deserialize, Serialize};

use super::files::{expand, read_text};
use super::processes::OpenFiles;
use crate::os::bounded_command;

/// Where programs are told which hosts to go to.
const SETTINGS: &str = "/etc/apt/sources.list /etc/apt/sources.list.d/* /etc/apt/apt.conf /etc/apt/apt.conf.d/* \
    /etc/yum.repos.d/* /etc/dnf/dnf.conf /etc/yum.conf /etc/zypp/repos.d/* /etc/apk/repositories /etc/pip.conf ~/.pip/pip.conf \
    ~/.config/pip/pip.conf ~/.npmrc /etc/gitconfig ~/.gitconfig .git/config ~/.ssh/config ~/.curlrc ~/.wgetrc ~/.kube/config";
const MAX_NAMED_FILES: usize = 20;
/// What stands for a secret in all that the inspector is told.
pub const MASK: &str = "***";

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Task {
    /// What the processes below a supervisor are waiting for.
    Waits,
    /// Whether the suspects of a transcript hold.
    Probes,
    #[default]
    Units,
}

/// It holds no secret: its texts are masked.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Request {
    pub task: Task,
    pub patience_ms: u64,
    pub supervisor: i32,
    pub duration_ms: u64,
    /// The step has time left, so a wait may yet end well.
    pub is_running: bool,
    pub transcript: Transcript,
    /// The unit that a `service` step could not start.
    pub service: String,
    /// The connection that a process was seen to wait for.
    pub awaited_address: String,
    pub masks: Vec<Mask>,
    pub user: String,
    pub cwd: String,
    /// Each as `NAME=VALUE`.
    pub env: Vec<String>,
}

pub struct Scene {
    pub request: Request,
    /// The command before its variables were filled in, whose values are not for showing.
    written: String,
    deadline: Instant,
    sources: OnceCell<Vec<String>>,
    open_files: OnceCell<OpenFiles>,
}

impl Scene {
    pub fn new(request: Request) -> Self {
        let mut scene = Self {
            deadline: Instant::now() + Duration::from_millis(request.patience_ms),
            written: request.transcript.command.clone(),
            request,
            sources: OnceCell::new(),
            open_files: OnceCell::new(),
        };
        scene.request.transcript.command = with_values(scene.command(), &scene.request.env);
        let texts = scene
            .named_paths()
            .into_iter()
            .map(|path| (read_text(&path), path));
        let scripts = texts.filter(|(text, path)| {
            text.starts_with("#!") || path.extension().is_some_and(|end| end == "sh")
        });
        let scripts: Vec<String> = scripts.take(3).map(|(text, _)| text).collect();
        let scripts = Masker::new(scene.request.masks.clone()).apply(&scripts.join("\n"));
        scene.request.transcript.scripts = with_values(&scripts, &scene.request.env);
        scene
    }

    /// For something that the step has started, with what is left of the time.
    pub fn nested(&self, request: Request) -> Self {
        Self {
            deadline: self.deadline,
            ..Self::new(request)
        }
    }

    /// A log as the step's output would have been. It is masked here, since a secret that is cut or taken apart would not be later.
    pub fn lines_of(&self, log: &[u8]) -> Vec<Line> {
        let mut masker = Masker::new(self.request.masks.clone());
        let masked = [masker.push(log), masker.finish()].concat();
        causes::lines(&mut [(true, &masked[..])].into_iter())
    }

    pub fn command(&self) -> &str {
        &self.request.transcript.command
    }

    pub fn calls(&self, program: &str) -> bool {
        !self.request.transcript.calls_of(program).is_empty()
    }

    /// Of a step with several commands, the one that an error such as `tar: …` is from.
    pub fn only_call_of(&self, suspect: &Suspect) -> Option<String> {
        let written = Transcript {
            command: self.written.clone(),
            ..Transcript::default()
        };
        let program = match causes::speaker(&suspect.line) {
            _ if suspect.line.starts_with("RTNETLINK") => "ip",
            speaker => speaker?,
        };
        let mut folders = self.variable("PATH")?.split(':');
        let is_program = folders.any(|folder| Path::new(folder).join(program).is_file());
        match written.calls_of(program)[..] {
            [only] if is_program && only.trim() != self.written.trim() => {
                let own = only.split(" |").next()?.split(" &&").next()?;
                Some(text::shorten(own.trim(), 200))
            }
            _ => None,
        }
    }

    /// Not so for a process's own files, nor for a relative path after a change to a folder that cannot be told.
    pub fn sees_as_the_step(&self, written: &str) -> bool {
        let has_moved = ["cd $", "cd \"$", "cd `"]
            .iter()
            .any(|words| self.command().contains(words))
            || self.request.transcript.scripts.contains("cd ");
        !["/dev/fd/", "/dev/std", "/proc/self/"]
            .iter()
            .any(|start| written.starts_with(start))
            && (written.starts_with(['/', '~']) || !has_moved)
    }

    /// Since the step ended, roughly.
    pub fn age_ms(&self) -> u64 {
        let left = self.deadline.saturating_duration_since(Instant::now());
        self.request
            .patience_ms
            .saturating_sub(left.as_millis() as u64)
    }

    /// Those of the files that the command names, masked.
    pub fn named_texts(&self) -> Vec<String> {
        self.named_paths()
            .iter()
            .map(|file| self.masked_text(file))
            .collect()
    }

    /// A secret that is taken apart, or put in lower case, would not be masked later.
    fn masked_text(&self, file: &Path) -> String {
        Masker::new(self.request.masks.clone()).apply(&read_text(file))
    }

    /// The file of a tool's settings that names this host, and the line there.
    pub fn setting_with(&self, host: &str) -> Option<(PathBuf, String)> {
        let mut files = SETTINGS
            .split(' ')
            .flat_map(|pattern| expand(&self.path(pattern)));
        files.find_map(|file| {
            let text = read_text(&file);
            let line = text
                .lines()
                .find(|line| line.contains(host) && !line.trim_start().starts_with('#'))?;
            Some((file, line.to_owned()))
        })
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        value_of(name, &self.request.env).filter(|value| !value.is_empty())
    }

    /// What is left of the time, but no more than this.
    pub fn time(&self, at_most_ms: u64) -> Duration {
        let left = self.deadline.saturating_duration_since(Instant::now());
        left.clamp(Duration::from_millis(1), Duration::from_millis(at_most_ms))
    }

    pub fn open_files(&self) -> &OpenFiles {
        self.open_files.get_or_init(OpenFiles::read)
    }

    /// The stdout of one of the system's programs, if it has succeeded in time. Never one from the step's own `PATH`, since this is root.
    pub fn ask(&self, words: &[&str]) -> Option<String> {
        let mut command = Command::new(words.first()?);
        command.args(&words[1..]).env("LC_ALL", "C");
        let (printed, has_succeeded) =
            bounded_command::read_within(command, b"", self.time(10_000));
        has_succeeded.then(|| String::from_utf8_lossy(&printed).into_owned())
    }

    /// A path as the step would have meant it, unless it has changed its folder.
    pub fn path(&self, written: &str) -> PathBuf {
        match written.strip_prefix("~/") {
            Some(rest) => Path::new(self.variable("HOME").unwrap_or("/")).join(rest),
            None => Path::new(&self.request.cwd).join(written),
        }
    }

    /// The same from each folder that the step may have been in, the latest first.
    pub fn places(&self, written: &str) -> Vec<PathBuf> {
        let mut folders = vec![PathBuf::from(&self.request.cwd)];
        let words = subjects::words(self.command());
        for pair in words.windows(2).filter(|_| !written.starts_with('/')) {
            let folder = folders[0].join(pair[1]);
            if ["cd", "pushd", "-C"].contains(&pair[0]) && folder.is_dir() {
                folders.insert(0, folder);
            }
        }
        let written = written.strip_prefix("./").unwrap_or(written);
        folders.iter().map(|folder| folder.join(written)).collect()
    }

    /// What the command names that exists.
    pub fn named_paths(&self) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for word in subjects::words(self.command()).into_iter().take(500) {
            let word = word.rsplit('=').next().unwrap_or(word);
            // An administrator's own scripts are there.
            let places = match word.contains(['/', '.']) {
                true => self.places(word),
                false => ["/usr/local/bin", "/usr/local/sbin"]
                    .map(|folder| Path::new(folder).join(word))
                    .into(),
            };
            found.extend(
                places
                    .into_iter()
                    .find(|path| !word.is_empty() && path.exists()),
            );
            found.truncate(MAX_NAMED_FILES);
        }
        found
    }

    /// The lines of the step's command, of its environment, of the text files that it names, and of its tools' settings.
    pub fn sources(&self) -> &[String] {
        self.sources.get_or_init(|| {
            let mut files = self.named_paths();
            files.extend(
                ["KUBECONFIG", "PIP_CONFIG_FILE"]
                    .iter()
                    .filter_map(|name| Some(self.path(self.variable(name)?))),
            );
            for pattern in SETTINGS.split(' ') {
                files.extend(expand(&self.path(pattern)));
            }
            let mut lines = self.request.env.clone();
            let texts = files.iter().map(|file| self.masked_text(file));
            for text in [self.command().to_owned()].into_iter().chain(texts) {
                let meant = text
                    .lines()
                    .filter(|line| !line.trim_start().starts_with('#'));
                lines.extend(meant.map(str::to_owned));
            }
            // A log that the step has printed says nothing of where the step went.
            let printed = &self.request.transcript.lines;
            lines.retain(|line| !printed.iter().any(|one| one.text.trim() == line.trim()));
            lines
        })
    }

    /// Output alone never sends a probe anywhere: the step must also have been told to go there.
    pub fn may_visit(&self, Endpoint { host, port, .. }: &Endpoint) -> bool {
        let names = |word: &str| {
            let is_part = |letter: char| letter.is_ascii_alphanumeric() || ".-".contains(letter);
            self.sources().iter().any(|line| {
                let line = line.to_ascii_lowercase();
                line.match_indices(word).any(|(at, _)| {
                    !line[..at].ends_with(is_part) && !line[at + word.len()..].starts_with(is_part)
                })
            })
        };
        names(host) && ([0, 22, 80, 443].contains(port) || names(&port.to_string()))
    }

    /// The proxy that the step's variables give for a URL, and the variable's name.
    pub fn proxy_for(&self, url: &Endpoint) -> Option<(String, Endpoint)> {
        let either_case = |name: &str| {
            let names = [name.to_owned(), name.to_ascii_uppercase()];
            names
                .into_iter()
                .find_map(|name| Some((self.variable(&name)?, name)))
        };
        if proxy::is_exempt(
            either_case("no_proxy").map_or("", |(list, _)| list),
            &url.host,
        ) {
            return None;
        }
        let (address, name) =
            either_case(&format!("{}_proxy", url.scheme)).or(either_case("all_proxy"))?;
        Some((name, Endpoint::parse(address)?))
    }

    /// The proxies that the step's variables or its tools' settings name.
    pub fn proxies(&self) -> Vec<Endpoint> {
        let mut found = Vec::new();
        for line in self.sources() {
            let line = line.to_ascii_lowercase();
            let setting = line.split_once("proxy").or(line.split_once(" -x "));
            if let Some((before, value)) = setting.filter(|(before, _)| !before.contains("://"))
                && !before.ends_with("no_")
                && !value.starts_with(|letter: char| {
                    letter == '_' || letter.is_ascii_alphabetic() && line.contains("proxy")
                })
            {
                let named = subjects::endpoints(value).into_iter().next();
                found.extend(named.filter(|proxy| proxy.scheme != "ssh"));
            }
        }
        found
    }
}

fn value_of<'a>(name: &str, variables: &'a [String]) -> Option<&'a str> {
    let value = |one: &'a String| one.strip_prefix(name)?.strip_prefix('=');
    variables.iter().rev().find_map(value)
}

/// Fills in the variables that the environment or a plain assignment gives.
fn with_values(command: &str, env: &[String]) -> String {
    const MAX_BYTES: usize = 128 << 10;
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let mut variables = env.to_vec();
    let mut filled = String::new();
    let command = command
        .replace("$(uname -m)", std::env::consts::ARCH)
        .replace("$(uname -s)", "Linux");
    for statement in command.split_inclusive(['\n', ';']) {
        let start = filled.len();
        let mut parts = statement.split('$');
        filled.push_str(parts.next().unwrap_or_default());
        for part in parts {
            let (name, rest) = match part.strip_prefix('{').and_then(|part| part.split_once('}')) {
                Some(braced) => braced,
                None => part.split_at(
                    part.find(|letter| !is_in_name(letter))
                        .unwrap_or(part.len()),
                ),
            };
            match value_of(name, &variables).filter(|_| filled.len() < MAX_BYTES) {
                Some(value) => filled.extend([value, rest]),
                None => filled.extend(["$", part]),
            }
        }
        let statement = filled[start..].trim_matches([' ', '\t', '\n', ';']);
        let statement = statement.strip_prefix("export ").unwrap_or(statement);
        if !statement.contains([' ', '$']) && statement.contains('=') {
            variables.push(statement.replace(['"', '\''], ""));
        }
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_variables_are_filled_in() {
        let env = ["BASE=http://a.test".to_owned()];
        assert_eq!(
            with_values(
                "v='1.2'; export u=\"$BASE/${v}\"\ncurl $u/$(uname) $other",
                &env
            ),
            "v='1.2'; export u=\"http://a.test/1.2\"\ncurl http://a.test/1.2/$(uname) $other"
        );
    }

    #[test]
    fn only_a_host_and_port_that_the_step_was_given_may_be_visited() {
        let folder = tempfile::tempdir().unwrap();
        let complaint = "connect to old.test port 81: refused";
        std::fs::write(folder.path().join("old.log"), complaint).unwrap();
        std::fs::write(folder.path().join("get.sh"), "# not.test\ncurl c.test").unwrap();
        let mut request = Request {
            cwd: folder.path().display().to_string(),
            ..Request::default()
        };
        request.transcript.command = "curl http://a.test:81; sh get.sh; cat old.log".to_owned();
        request.transcript.lines.push(Line {
            text: complaint.to_owned(),
            is_stderr: false,
        });
        let scene = Scene::new(request);
        let may_visit = |address| scene.may_visit(&Endpoint::parse(address).unwrap());
        assert_eq!(["a.test:81", "c.test:80"].map(may_visit), [true; 2]);
        let others = ["a.test:82", "old.test:81", "not.test:80", "a.tes:80"];
        assert_eq!(others.map(may_visit), [false; 4]);
    }
}
