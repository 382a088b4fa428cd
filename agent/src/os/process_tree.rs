//! Finds a step's processes in `/proc`, and signals them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::folder::file_names;

/// The variable that marks a step's processes. It holds the step's folder, so that an agent on a
/// copy of the state folder leaves them alone.
pub const STEP_VARIABLE: &str = "DIALHOME_STEP";

/// The unit of the times in `/proc/PID/stat`.
pub const MS_PER_TICK: u64 = 10;

/// The field of `/proc/PID/stat` with this number, counted from the one after the command's name.
pub fn stat_field<T: std::str::FromStr>(pid: i32, number: usize) -> Option<T> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The command name before the last bracket may hold anything.
    let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    fields.split_whitespace().nth(number)?.parse().ok()
}

pub fn parent_of(pid: i32) -> Option<i32> {
    stat_field(pid, 1)
}

pub fn is_stopped(pid: Pid) -> bool {
    stat_field(pid.as_raw(), 0) == Some('T')
}

/// Every live process, with its parent.
fn processes() -> Vec<(i32, i32)> {
    let names = file_names(Path::new("/proc")).unwrap_or_default();
    names
        .iter()
        .filter_map(|name| name.parse().ok())
        .filter_map(|pid| Some((pid, parent_of(pid)?)))
        .collect()
}

/// A process and up to `most` of its descendants, each with its parent and after it. The caller is left out.
pub fn family(root: i32, most: usize) -> Vec<(i32, i32)> {
    let own = std::process::id().cast_signed();
    let all = processes();
    let mut family = vec![(root, 0)];
    let mut next = 0;
    while let Some(&(pid, _)) = family.get(next).filter(|_| family.len() <= most) {
        family.extend(
            all.iter()
                .filter(|(child, parent)| *parent == pid && *child != own),
        );
        next += 1;
    }
    family.truncate(most + 1);
    family
}

pub fn descends_from(pid: i32, ancestor: i32) -> bool {
    let mut line = std::iter::successors(Some(pid), |pid| parent_of(*pid)).take(100);
    line.any(|pid| pid == ancestor)
}

pub fn children() -> Vec<Pid> {
    let own = std::process::id() as i32;
    processes()
        .into_iter()
        .filter(|(_, parent)| *parent == own)
        .map(|(pid, _)| Pid::from_raw(pid))
        .collect()
}

fn with_descendants(mut family: BTreeSet<i32>, processes: &[(i32, i32)]) -> BTreeSet<i32> {
    loop {
        let before = family.len();
        for (pid, parent) in processes {
            if family.contains(parent) {
                family.insert(*pid);
            }
        }
        if family.len() == before {
            return family;
        }
    }
}

pub fn signal_descendants(ancestor: Pid, signals: &[Signal]) {
    let ancestor = BTreeSet::from([ancestor.as_raw()]);
    for pid in &with_descendants(ancestor.clone(), &processes()) - &ancestor {
        for signal in signals {
            let _ = kill(Pid::from_raw(pid), *signal);
        }
    }
}

/// Kills what a dead supervisor left running, so that an interrupted step does not go on unseen
/// or beside its own next attempt.
pub fn kill_orphans(step: &Path) {
    let mark = format!("{STEP_VARIABLE}={}", step.display());
    let is_marked = |pid: &i32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment
            .split(|byte| *byte == 0)
            .any(|entry| entry == mark.as_bytes())
    };
    // Several rounds, for children forked in between.
    for _ in 0..10 {
        let processes = processes();
        let marked = processes
            .iter()
            .map(|(pid, _)| *pid)
            .filter(is_marked)
            .collect();
        // The step may have started this very agent.
        let own = with_descendants(BTreeSet::from([std::process::id() as i32]), &processes);
        let orphans = &with_descendants(marked, &processes) - &own;
        if orphans.is_empty() {
            return;
        }
        for pid in orphans {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}

/// Such as `812 (bash)`. Those that have ended and wait to be reaped are left out.
pub fn of_user(uid: nix::unistd::Uid) -> Vec<String> {
    let described = |pid: &String| {
        let status = String::from_utf8_lossy(
            &fs::read(format!("/proc/{}/status", pid.parse::<u32>().ok()?)).ok()?,
        )
        .into_owned();
        let field = |name: &str| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .map(str::trim)
        };
        let is_theirs = field("Uid:")?
            .split_whitespace()
            .any(|own| own == uid.to_string());
        (is_theirs && !field("State:")?.starts_with('Z'))
            .then_some(format!("{pid} ({})", field("Name:")?))
    };
    let names = file_names(Path::new("/proc")).unwrap_or_default();
    names.iter().filter_map(described).collect()
}
