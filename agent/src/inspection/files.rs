//! Small looks at files and accounts. No file's content goes into evidence, since it may hold what no mask knows.

use std::fs::{self, OpenOptions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use dialhome_shared::text;

use crate::os::folder::file_names;
use crate::os::mountinfo::{self, Mounted};

const MAX_TEXT_BYTES: u64 = 256 << 10;
const MAX_MATCHES: usize = 200;

/// The start of a regular file. Anything else is not opened, since that may block or act.
pub fn start_of(path: &Path, bytes: u64) -> Vec<u8> {
    let mut start = Vec::new();
    let mut options = OpenOptions::new();
    options
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK | nix::libc::O_NOCTTY);
    // The kernel's own files have no size, and reading some of them takes their content away.
    if path
        .metadata()
        .is_ok_and(|file| file.is_file() && file.len() > 0)
        && let Ok(file) = options.open(path)
    {
        let _ = file.take(bytes).read_to_end(&mut start);
    }
    start
}

/// Empty for what is not text.
pub fn read_text(path: &Path) -> String {
    match start_of(path, 512).contains(&0) {
        true => String::new(),
        false => String::from_utf8_lossy(&start_of(path, MAX_TEXT_BYTES)).into_owned(),
    }
}

/// A whole file that the system keeps, in `/proc` or `/etc`.
pub fn read_system(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

pub fn names_in(folder: &Path) -> Vec<String> {
    file_names(folder).unwrap_or_default()
}

/// What exists of a path in which a name may end in `*`.
pub fn expand(pattern: &Path) -> Vec<PathBuf> {
    let mut found = vec![PathBuf::new()];
    for part in pattern {
        let mut longer = Vec::new();
        for folder in &found {
            match part.to_str().and_then(|part| part.strip_suffix('*')) {
                Some(start) => {
                    let names = names_in(folder);
                    let fitting = names.iter().filter(|name| name.starts_with(start));
                    longer.extend(fitting.map(|name| folder.join(name)));
                }
                None => longer.push(folder.join(part)),
            }
        }
        longer.retain(|path| path.exists());
        longer.truncate(MAX_MATCHES);
        found = longer;
    }
    found
}

/// Such as `; did you mean a, b?`, or nothing.
pub fn did_you_mean(word: &str, known: &[String]) -> String {
    let similar = known
        .iter()
        .filter(|other| *other != word && other.len().abs_diff(word.len()) <= 4);
    // Nearly every short name is near some other.
    let mut near = text::near(word, similar.map(String::as_str));
    near.truncate(if word.len() < 3 { 0 } else { 3 });
    match near.join(", ") {
        near if near.is_empty() => near,
        near => format!("; did you mean {near}?"),
    }
}

/// For a path that does not exist: how far it does, and what is near the rest.
pub fn what_is_there(path: &Path) -> String {
    let folder = existing_part(path);
    let lacking = path
        .strip_prefix(folder)
        .ok()
        .and_then(|rest| rest.iter().next())
        .unwrap_or_default();
    let lacking = lacking.to_string_lossy();
    let hint = match &*lacking {
        "~" => "; `~` is expanded only by a shell, and only outside quotes".to_owned(),
        _ if lacking.contains('*') => {
            "; nothing fits that pattern, or no shell has expanded it".to_owned()
        }
        _ => did_you_mean(&lacking, &names_in(folder)),
    };
    format!("{} exists, but has no `{lacking}`{hint}", folder.display())
}

/// The fields of each line of `/etc/passwd` or `/etc/group`.
pub fn entries(database: &str) -> Vec<Vec<String>> {
    let fields = |line: &str| line.split(':').map(str::to_owned).collect();
    let mut entries: Vec<Vec<String>> = read_system(&format!("/etc/{database}"))
        .lines()
        .map(fields)
        .collect();
    entries.retain(|fields| fields.len() >= 4);
    entries
}

pub fn name_of(database: &str, id: u32) -> String {
    let id = id.to_string();
    let found = entries(database).into_iter().find(|fields| fields[2] == id);
    found.map_or(id, |mut fields| fields.swap_remove(0))
}

/// Such as `/srv is a folder of root:root with mode 0700`.
pub fn describe(path: &Path) -> String {
    let Ok(file) = path.metadata().or_else(|_| path.symlink_metadata()) else {
        return format!("{} does not exist", path.display());
    };
    let kind = match file.file_type() {
        kind if kind.is_dir() => "a folder",
        kind if kind.is_file() => "a file",
        kind if kind.is_symlink() => "a link",
        _ => "a socket, pipe or device",
    };
    format!(
        "{} is {kind} of {}:{} with mode {:04o}",
        path.display(),
        name_of("passwd", file.uid()),
        name_of("group", file.gid()),
        file.mode() & 0o7777
    )
}

/// The path, or else the deepest folder above it that exists.
pub fn existing_part(path: &Path) -> &Path {
    path.ancestors().find(|part| part.exists()).unwrap_or(path)
}

/// By name alone, so that a mount which hangs is not touched.
pub fn mount_over(path: &Path) -> Option<Mounted> {
    let mounts = mountinfo::read().ok()?.into_iter();
    let above = mounts.filter(|mount| path.starts_with(&mount.path));
    above.max_by_key(|mount| mount.path.len())
}

pub fn mount_of(path: &Path) -> Option<Mounted> {
    mount_over(&existing_part(path).canonicalize().ok()?)
}
