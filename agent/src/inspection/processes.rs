//! Who has which file open. Processes are named by their program, never by their arguments, which may hold secrets.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use dialhome_shared::text;

use super::files::{name_of, names_in, read_system};

const MAX_FILES: usize = 200_000;

pub struct OpenFile {
    pub pid: i32,
    /// Its entry under `/proc/PID`: `fd/N`, `cwd` or `exe`.
    pub entry: String,
    /// A path, or such as `socket:[123]`.
    pub target: String,
}

pub struct OpenFiles(pub Vec<OpenFile>);

impl OpenFile {
    pub fn descriptor(&self) -> Option<i32> {
        self.entry.strip_prefix("fd/")?.parse().ok()
    }

    pub fn holds_lock(&self) -> bool {
        let info = self.entry.replace("fd/", "fdinfo/");
        read_system(&format!("/proc/{}/{info}", self.pid)).contains("\nlock:")
    }
}

pub fn files_of(pid: i32) -> Vec<OpenFile> {
    let numbers = names_in(Path::new(&format!("/proc/{pid}/fd")));
    let mut entries = vec!["cwd".to_owned(), "exe".to_owned()];
    entries.extend(numbers.iter().map(|number| format!("fd/{number}")));
    let open = |entry: String| {
        let target = fs::read_link(format!("/proc/{pid}/{entry}")).ok()?;
        let target = target.to_string_lossy().into_owned();
        Some(OpenFile { pid, entry, target })
    };
    entries.into_iter().filter_map(open).collect()
}

impl OpenFiles {
    pub fn read() -> Self {
        let mut all = Vec::new();
        for pid in names_in(Path::new("/proc"))
            .iter()
            .filter_map(|name| name.parse().ok())
        {
            if all.len() < MAX_FILES && pid != std::process::id().cast_signed() {
                all.extend(files_of(pid));
            }
        }
        Self(all)
    }

    pub fn holders(&self, is_wanted: &dyn Fn(&OpenFile) -> bool) -> Vec<i32> {
        let mut pids: Vec<i32> = self
            .0
            .iter()
            .filter(|file| is_wanted(file))
            .map(|file| file.pid)
            .collect();
        pids.dedup();
        pids
    }

    /// Those that have a Unix socket which is bound to a path that is wanted.
    pub fn bound_to(&self, is_wanted: &dyn Fn(&str) -> bool) -> Vec<i32> {
        let table = read_system("/proc/net/unix");
        let bound = table
            .lines()
            .filter(|line| line.rsplit(' ').next().is_some_and(is_wanted));
        let sockets: Vec<String> = bound
            .filter_map(|line| Some(format!("socket:[{}]", line.split_whitespace().nth(6)?)))
            .collect();
        self.holders(&|file| sockets.contains(&file.target))
    }

    pub fn lock_holders(&self, path: &str) -> Vec<i32> {
        self.holders(&|file| file.target == path && file.holds_lock())
    }
}

pub fn program(pid: i32) -> String {
    read_system(&format!("/proc/{pid}/comm")).trim().to_owned()
}

/// Such as `nginx (pid 12, user root, nginx.service) and 2 more`.
pub fn describe(pids: &[i32]) -> String {
    const NAMED: usize = 2;
    let one = |pid: &i32| {
        let uid = fs::metadata(format!("/proc/{pid}")).map_or(0, |folder| folder.uid());
        let groups = read_system(&format!("/proc/{pid}/cgroup"));
        let unit = groups
            .split(['/', '\n'])
            .rfind(|part| part.ends_with(".service"));
        let unit = unit.map(|unit| format!(", {unit}")).unwrap_or_default();
        format!(
            "{} (pid {pid}, user {}{unit})",
            program(*pid),
            name_of("passwd", uid)
        )
    };
    let named: Vec<String> = pids.iter().take(NAMED).map(one).collect();
    match pids.len() {
        0 => "a process that cannot be seen from here".to_owned(),
        all if all > NAMED => format!(
            "{} and {}",
            named.join(", "),
            text::count(all - NAMED, "other")
        ),
        _ => named.join(" and "),
    }
}
