//! Why a program does not start: it is not there, or something that it needs is not. No program of the step's is run to find out.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dialhome_shared::causes::Problem::*;
use dialhome_shared::causes::subjects;
use dialhome_shared::text;

use super::case::{Case, Probed, confirmed, suspected};
use super::contents::{self, WEB_PAGE};
use crate::inspection::files::{describe, did_you_mean, expand, names_in, start_of, what_is_there};

/// Where installers put programs that only a login's profile finds.
const ELSEWHERE: &str = "/usr/local/sbin /usr/local/bin /usr/sbin /usr/bin /snap/bin ~/.local/bin ~/bin ~/.*/bin ~/go/bin /opt/*/bin /opt/bin \
    /opt/*/*/bin /usr/local/*/bin /usr/lib/*/bin /usr/lib/*/*/bin /var/lib/rancher/*/bin /home/*/.local/bin /srv/*/bin /srv/*/*/bin .";
const LOADERS_FOLDERS: &str =
    "/lib /lib64 /usr/lib /usr/lib64 /usr/lib/x86_64-* /usr/lib/aarch64-*";
const OTHER_LIBRARIES: &str = "/usr/local/lib /usr/local/lib64 /usr/local/*/lib /usr/local/*/lib64 /opt/*/lib /opt/*/lib64 /opt/*/*/lib /opt/* /srv/*/lib";
const PYTHONS: &str = "/usr/lib/python3*/* /usr/lib/python3* /usr/lib64/python3*/* /usr/local/lib/python3*/* ~/.local/lib/python3*/* \
    /opt/*/lib/python3*/* /opt/*/*/lib/python3*/* /srv/*/lib/python3*/* /srv/*/*/lib/python3*/* ~/*/lib/python3*/*";

/// What exists of `name` in these folders.
fn search(case: &Case, folders: &str, name: &str) -> Vec<PathBuf> {
    let patterns = folders
        .split_whitespace()
        .map(|folder| case.scene.path(folder).join(name));
    patterns.flat_map(|pattern| expand(&pattern)).collect()
}

fn step_path(case: &Case) -> String {
    case.scene
        .variable("PATH")
        .unwrap_or("/usr/bin:/bin")
        .replace(':', " ")
}

pub fn command(case: &Case) -> Probed {
    by_name(case, case.subject())
}

pub fn by_name(case: &Case, name: &str) -> Probed {
    if name.contains('/') {
        let path = case.paths().into_iter().next().unwrap_or_default();
        return match path.exists() {
            true => header_fault(case, &path).unwrap_or_else(|| Err(describe(&path))),
            false => confirmed(ProgramMissing, name, what_is_there(&path)),
        };
    }
    if name.is_empty() || name.contains('*') {
        return case.unconfirmed("");
    }
    let path = step_path(case);
    if let Some(found) = search(case, &path, name).first() {
        let evidence = format!(
            "{} is on the step's own PATH, so its caller used a different PATH",
            found.display()
        );
        let changes_path = case.says("sudo")
            || ["su", "sudo", "runuser", "env"]
                .iter()
                .any(|program| case.scene.calls(program))
            || case.scene.command().contains("PATH=");
        return header_fault(case, found).unwrap_or_else(|| match changes_path {
            true => confirmed(CommandOffPath, name, evidence),
            false => Err(format!("{} is there now", found.display())),
        });
    }
    let shown = format!("PATH is {}", path.replace(' ', ":"));
    let is_program = |file: &&PathBuf| {
        file.metadata()
            .is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
    };
    if let Some(found) = search(case, ELSEWHERE, name).iter().find(is_program) {
        return confirmed(
            CommandOffPath,
            name,
            format!("it is at {}\n{shown}", found.display()),
        );
    }
    let names: Vec<String> = path
        .split(' ')
        .flat_map(|folder| names_in(Path::new(folder)))
        .collect();
    confirmed(
        CommandNotFound,
        name,
        format!(
            "{shown}\nno folder there has it{}",
            did_you_mean(name, &names)
        ),
    )
}

pub fn will_not_start(case: &Case) -> Probed {
    let mut files = case.paths();
    // `./a.sh: /bin/bash: bad interpreter` names the script before the interpreter.
    files.extend(
        case.suspect
            .line
            .split(": ")
            .map(|field| case.scene.path(subjects::bare(field))),
    );
    files.extend(case.scene.named_paths());
    for word in subjects::words(case.scene.command())
        .into_iter()
        .take(50)
        .filter(|word| !word.contains(['/', '*']))
    {
        files.extend(search(case, &step_path(case), word).into_iter().take(1));
    }
    let fault = files.iter().find_map(|file| header_fault(case, file));
    match fault {
        Some(fault) => fault,
        None if case.says("env: ") => by_name(case, case.subject()),
        None => case.unconfirmed(""),
    }
}

/// What keeps the kernel from starting a file that is there.
pub fn header_fault(case: &Case, file: &Path) -> Option<Probed> {
    let shown = file.to_string_lossy();
    file.metadata()
        .ok()
        .filter(|file| file.is_file() && file.mode() & 0o111 != 0)?;
    let start = start_of(file, 4096);
    let first_line = start.split(|byte| *byte == b'\n').next()?;
    if let Some(words) = first_line
        .strip_prefix(b"\xEF\xBB\xBF")
        .unwrap_or(first_line)
        .strip_prefix(b"#!")
    {
        let words = String::from_utf8_lossy(words);
        let mut words = words
            .split_whitespace()
            .filter(|word| !word.starts_with('-'));
        let (interpreter, is_there) = match words.next()? {
            env if env.ends_with("/env") => words
                .next()
                .map(|name| (name, !search(case, &step_path(case), name).is_empty()))?,
            path => (path, Path::new(path).exists()),
        };
        let near = match link_end(Path::new(interpreter)) {
            Some(end) => format!(", and it is a link to {}, which is gone", end.display()),
            None => did_you_mean(
                interpreter.rsplit('/').next()?,
                &names_in(Path::new("/usr/bin")),
            ),
        };
        let missing = || {
            confirmed(
                InterpreterMissing,
                interpreter,
                format!("the first line of {shown} names it{near}"),
            )
        };
        return contents::windows_text(file, &start[..start.len().min(first_line.len() + 1)])
            .or_else(|| (!is_there).then(missing));
    }
    if !start.starts_with(b"\x7fELF") {
        let kind = contents::kind_of(&start);
        let problem = match kind {
            WEB_PAGE => {
                return Some(confirmed(WebPage, &shown, format!("it is {kind}")));
            }
            _ if kind.contains("program") => WrongArchitecture,
            "text" if case.says("exec format") => {
                return Some(confirmed(
                    InterpreterMissing,
                    "",
                    format!("{shown} is text with no #! line"),
                ));
            }
            "text" => return None,
            _ => NotWhatIsExpected,
        };
        return Some(confirmed(
            problem,
            &shown,
            format!("it is {kind}, not a Linux program"),
        ));
    }
    let built_for = match start.get(18)? {
        3 => "x86",
        40 => "arm",
        62 => "x86_64",
        183 => "aarch64",
        _ => "another kind of CPU",
    };
    let own = std::env::consts::ARCH;
    let loader = start
        .split(|byte| *byte == 0)
        .find(|text| text.starts_with(b"/") && text.windows(4).any(|part| part == b"/ld-"));
    let loader = loader
        .map(String::from_utf8_lossy)
        .filter(|loader| !Path::new(&**loader).exists());
    match loader {
        _ if built_for != own && (loader.is_some() || built_for != "x86") => Some(confirmed(
            WrongArchitecture,
            &shown,
            format!("it is built for {built_for}, and the node is {own}"),
        )),
        Some(loader) => Some(confirmed(
            InterpreterMissing,
            &loader,
            format!("{shown} needs it as its dynamic loader"),
        )),
        None => None,
    }
}

fn link_end(link: &Path) -> Option<PathBuf> {
    let next = |link: &PathBuf| Some(link.with_file_name(link.read_link().ok()?));
    std::iter::successors(next(&link.to_owned()), next)
        .take(8)
        .last()
}

pub fn library(case: &Case) -> Probed {
    let name = case.subject();
    if name.contains('*') || name.is_empty() {
        return case.unconfirmed("");
    }
    let own_folders = case
        .scene
        .variable("LD_LIBRARY_PATH")
        .unwrap_or_default()
        .replace(':', " ");
    let cache = start_of(Path::new("/etc/ld.so.cache"), 4 << 20);
    let cached = cache
        .split(|byte| *byte == 0)
        .map(String::from_utf8_lossy)
        .find(|path| path.ends_with(&format!("/{name}")) && Path::new(&**path).exists());
    let found = search(case, &format!("{own_folders} {LOADERS_FOLDERS}"), name)
        .into_iter()
        .chain(cached.map(|path| PathBuf::from(&*path)))
        .next();
    if let Some(found) = found {
        return case.unconfirmed(&format!(
            "{}; it may be for another architecture, or unreadable by the user",
            describe(&found)
        ));
    }
    let program = case
        .scene
        .path(case.suspect.line.split(": ").next().unwrap_or_default());
    let beside = program.parent().unwrap_or(&program).display();
    let others = format!("{OTHER_LIBRARIES} {beside} {beside}/lib {beside}/../lib");
    if let Some(found) = search(case, &others, name).first() {
        return case.confirmed(format!(
            "it is at {}, which the loader's cache does not list",
            found.display()
        ));
    }
    let stem = name.split(".so").next().unwrap_or(name);
    let versions = search(
        case,
        &format!("{LOADERS_FOLDERS} {others}"),
        &format!("{stem}.so.*"),
    );
    let mut versions: Vec<String> = versions
        .iter()
        .filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned()))
        .collect();
    versions.dedup();
    case.confirmed(match versions.is_empty() {
        true => "it is neither in the loader's cache nor in its folders".to_owned(),
        false => format!("the node has only {}", text::some_names(&versions)),
    })
}

pub fn header(case: &Case) -> Probed {
    let name = case.subject();
    let found = match name.strip_prefix("-l") {
        Some(library) => search(case, LOADERS_FOLDERS, &format!("lib{library}.so")),
        None if name.ends_with(".h") => search(
            case,
            "/usr/include /usr/include/* /usr/local/include /usr/local/include/* * */*",
            name,
        ),
        None => return case.unconfirmed(""),
    };
    match found.first() {
        Some(found) => case.unconfirmed(&format!(
            "there is {}, but the build does not look there",
            found.display()
        )),
        None => case.confirmed("it is in none of the system's folders".to_owned()),
    }
}

pub fn module(case: &Case) -> Probed {
    if !case.says("no module named") && !case.says("python library")
        || case.subject().contains(['*', '/'])
    {
        return case.unconfirmed("");
    }
    let name = case.subject().replace('.', "/");
    let found = [name.clone(), format!("{name}.*")]
        .map(|name| search(case, PYTHONS, &name))
        .concat();
    match found.first() {
        Some(found) => {
            let python = search(case, &step_path(case), "python3")
                .into_iter()
                .next()
                .unwrap_or_default();
            let real = python.canonicalize().unwrap_or_default();
            let evidence = format!(
                "there is {}, which may be for another interpreter or user\n{} is {}",
                found.display(),
                python.display(),
                real.display()
            );
            suspected(ModuleMissing, case.subject(), evidence)
        }
        None => case.confirmed("none of Python's usual folders has it".to_owned()),
    }
}

pub fn shell(case: &Case) -> Probed {
    let sh = Path::new("/bin/sh").canonicalize().unwrap_or_default();
    // bash writes `line 3:` where dash writes `3:`.
    match case.says(": line ") || sh.ends_with("bash") {
        true => suspected(SyntaxError, "", String::new()),
        false => case.confirmed(format!("/bin/sh is {}", sh.display())),
    }
}
