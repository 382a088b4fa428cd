//! Finds and signals the processes that a test started.

use std::fs;

pub use nix::sys::signal::Signal;
use nix::unistd::Pid;

/// Does nothing if the process has gone.
pub fn signal(pid: u32, signal: Signal) {
    let _ = nix::sys::signal::kill(Pid::from_raw(pid.try_into().unwrap()), signal);
}

/// A zombie is not alive.
pub fn is_alive(pid: u32) -> bool {
    status_field(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

pub fn parent(pid: u32) -> Option<u32> {
    status_field(pid, "PPid")?.parse().ok()
}

/// A line of `/proc/PID/status`, such as `VmHWM`.
pub fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| {
        Some(
            line.strip_prefix(name)?
                .strip_prefix(':')?
                .trim()
                .to_owned(),
        )
    })
}

/// The strings of `/proc/PID/cmdline` or `/proc/PID/environ`.
pub fn strings(pid: u32, file: &str) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes)
        .split_terminator('\0')
        .map(str::to_owned)
        .collect()
}

pub fn all() -> Vec<u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// `roots` and everything below them, parents first.
pub fn with_descendants(roots: &[u32]) -> Vec<u32> {
    let parents: Vec<_> = all()
        .into_iter()
        .filter_map(|pid| Some((pid, parent(pid)?)))
        .collect();
    let mut family = roots.to_vec();
    let mut next = 0;
    while let Some(&member) = family.get(next) {
        for &(pid, parent) in &parents {
            if parent == member && !family.contains(&pid) {
                family.push(pid);
            }
        }
        next += 1;
    }
    family
}
