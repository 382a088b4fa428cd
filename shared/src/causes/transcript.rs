//! The end of a failed step as the rules read it, and what each line looks like.

use serde::{Deserialize, Serialize};

use super::pattern;
use crate::text;

/// Of a step's output, how much is read.
pub const TAIL_BYTES: usize = 16 << 10;
const MAX_LINES: usize = 80;
const MAX_LINE: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub text: String,
    pub is_stderr: bool,
}

/// All of it is masked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Transcript {
    pub lines: Vec<Line>,
    /// The step's own.
    pub message: String,
    pub exit_code: Option<i32>,
    pub has_timed_out: bool,
    /// Its command or script, or else what its action was given.
    pub command: String,
    /// Those on the node that the command names.
    pub scripts: String,
    /// `command` is only the step's name, which may be its start.
    pub is_command_unknown: bool,
}

/// The last lines of output that came in these pieces, each marked if it is stderr.
pub fn lines(pieces: &mut dyn Iterator<Item = (bool, &[u8])>) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut finish = |bytes: &mut Vec<u8>, is_stderr: bool| {
        let line = String::from_utf8_lossy(&std::mem::take(bytes)).into_owned();
        // Ansible and others pass a program's lines on inside one string of JSON.
        let is_json = line.contains("\": \"");
        let line = if is_json {
            line.replace("\\r\\n", "\n ")
                .replace("\\n", "\n ")
                .replace("\\\"", "\"")
        } else {
            line
        };
        let texts = line
            .split('\n')
            .map(plain)
            .filter(|text| !text.trim().is_empty());
        lines.extend(texts.map(|text| Line { text, is_stderr }));
    };
    let mut open = [Vec::new(), Vec::new()];
    for (is_stderr, bytes) in pieces {
        let open = &mut open[usize::from(is_stderr)];
        for byte in bytes {
            match byte {
                b'\n' => finish(open, is_stderr),
                _ => open.push(*byte),
            }
        }
    }
    finish(&mut open[0], false);
    finish(&mut open[1], true);
    lines.split_off(lines.len().saturating_sub(MAX_LINES))
}

/// Without colours. Of a progress line, its last state; but a return that is part of a name is a sign in itself.
fn plain(line: &str) -> String {
    let line = line.trim_end().replace("\r:", "^M:").replace("\r'", "^M'");
    let mut parts = line.rsplit('\r').next().unwrap_or_default().split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let end = part.split_once(|letter: char| letter.is_ascii_alphabetic());
        plain.push_str(end.map_or("", |(_, rest)| rest));
    }
    text::shorten(&plain, MAX_LINE)
}

/// What programs print after the line with the cause, to pass a failure on or to give advice.
const WRAP_UP: &[&str] = &[
    "^make*: ***",
    "^make*: leaving directory",
    "^collect2: ",
    "^compilation terminated",
    "^dpkg: error",
    "^dpkg-deb: error",
    "^errors were encountered",
    "^processing triggers",
    "^e: sub-process",
    "^e: unable to *",
    "^e: some *",
    "^e: couldn't find any package",
    "^n: ",
    "^w: ",
    "^hint:",
    "^note:",
    "^[notice]",
    "^usage:",
    "^try ",
    "^see ",
    "^run '",
    "^please ",
    "^for more ",
    "^more details",
    "^to see the stack trace",
    "^to connect to",
    "^curl failed to verify",
    "^establish a secure",
    "^how to fix it",
    "^and the repository exists",
    "^fatal: could not read from remote",
    "^aborting",
    "^giving up",
    "^retrying",
    "^exiting",
    "unreachable=*failed=",
    "^traceback",
    "^during handling of",
    "^the above exception",
    "returned non-zero exit status",
    "exit status",
    "exiting with failure",
    "error is not recoverable",
    "child returned status",
    "test failed$",
    "test is successful$",
    "^rsync error",
    "^lost connection",
    "connection closed$",
    "^[preflight] if you know",
    "^error execution phase",
    "^begin failed",
    "^error: failed to download metadata",
    "^dialhome: ",
    "^(try to add",
    "^the error appears",
    "^be elsewhere in",
    "^the offending line",
    "^error: subprocess-exited",
    "^error: metadata-generation",
    "failed building wheel",
    "could not build wheels",
    "^failed to build",
    "^rsync: connection unexpectedly",
    "^curl: (23)",
    "^examine the log",
    "^use '",
    "^(see the",
    "^×",
    "^│",
    "^╰",
];
/// The same, and not worth quoting.
const PROGRESS: &[&str] = &[
    "^reading package lists",
    "^building dependency tree",
    "^reading state information",
    "^play recap",
    "^file \"",
];
const COMPLAINTS: &[&str] = &[
    "err",
    "fail",
    "fatal",
    "unable",
    "cannot",
    "can't",
    "could not",
    "couldn't",
    "abort",
    "denied",
    "invalid",
    "missing",
    "not found",
    "panic",
    "exception",
    "timed out",
];
const WARNINGS: &[&str] = &[
    "^w: ",
    "^warn",
    "^[warn",
    "^*: warning:",
    "^hint:",
    "^note:",
    "^debconf: ",
    "^ign:",
    "[warn]",
    "] warning: ",
    "^sudo: unable to resolve host",
    "^mesg: ",
    "^stdin: is not a tty",
    "^dpkg-preconfigure: ",
    "^e: can not write log",
    "^configuration file '",
    "(ignored)$",
    "^could not change directory to",
];

pub(super) fn is_any(patterns: &[&str], lower: &str) -> bool {
    let lower = lower.trim_start();
    patterns
        .iter()
        .any(|one| pattern::find(one, lower).is_some())
}

/// `lower` is the line in lower case.
pub fn is_wrap_up(lower: &str) -> bool {
    lower.starts_with([' ', '\t'])
        || !lower.contains(char::is_alphabetic)
        || is_any(WRAP_UP, lower)
        || is_progress(lower)
}

pub fn is_progress(lower: &str) -> bool {
    is_any(PROGRESS, lower)
}

pub fn is_complaint(lower: &str) -> bool {
    lower.starts_with("e: ") || is_any(COMPLAINTS, lower)
}

pub fn is_warning(lower: &str) -> bool {
    is_any(WARNINGS, lower)
}

/// The program that a line such as `tar: …` is from, without its folder.
pub fn speaker(line: &str) -> Option<&str> {
    let name = line.split_once(": ")?.0.rsplit('/').next()?;
    Some(name).filter(|name| !name.is_empty() && !name.contains(' '))
}

impl Transcript {
    /// The commands of the step that run this program, each with what follows it on its line.
    pub fn calls_of(&self, program: &str) -> Vec<&str> {
        let mut calls = Vec::new();
        for line in [&self.command, &self.scripts]
            .into_iter()
            .flat_map(|text| text.split(['\n', ';']))
        {
            let is_word = |(at, _): &(usize, &str)| {
                let before = line[..*at].chars().next_back().unwrap_or(' ');
                let after = line[at + program.len()..].chars().next().unwrap_or(' ');
                " \t/(`|&\"'".contains(before) && after == ' '
            };
            if !line.trim_start().starts_with('#') {
                let first = line.match_indices(program).find(is_word);
                calls.extend(first.map(|(at, _)| &line[at..]));
            }
        }
        calls
    }

    /// Whether the line may be one of the step's own messages.
    pub fn has_printed(&self, line: &str) -> bool {
        let start = &line.trim()[..line.trim().floor_char_boundary(10)];
        let prints_it = |program: &&str| {
            self.calls_of(program)
                .iter()
                .any(|call| call.split(" >").next().unwrap_or(call).contains(start))
        };
        let defines_it = self.scripts.contains(start)
            || self.command.contains(&format!("\"{start}"))
            || self.command.contains(&format!("'{start}"));
        self.is_command_unknown || defines_it || ["echo", "printf"].iter().any(prints_it)
    }

    /// Whether nothing in the step comes after this program.
    pub fn ends_with(&self, program: &str) -> bool {
        let last = self
            .command
            .trim_end()
            .rsplit(['\n', ';'])
            .next()
            .unwrap_or_default();
        self.calls_of(program)
            .iter()
            .any(|call| last.ends_with(call) && !call.contains("&&") && !call.contains("||"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_streams_and_lose_their_colours() {
        let pieces: [(bool, &[u8]); 4] = [
            (false, b"10%\r50"),
            (true, b"\x1b[1;31merror\x1b[0m: a\r\n\nsh: b\r: not found\n"),
            (false, b"%\n"),
            (true, b"end"),
        ];
        let found = lines(&mut pieces.into_iter());
        let found: Vec<_> = found
            .iter()
            .map(|line| (line.is_stderr, &*line.text))
            .collect();
        assert_eq!(
            found,
            [
                (true, "error: a"),
                (true, "sh: b^M: not found"),
                (false, "50%"),
                (true, "end")
            ]
        );
    }
}
