//! Whether cloud-init is still at work. Its files cannot say: one that is killed leaves them as they were.

use std::path::Path;

use crate::os::folder::file_names;
use crate::os::{bounded_command, systemd};

/// `None` if this agent cannot see root's processes.
pub fn has_process() -> Option<bool> {
    std::fs::read("/proc/1/stat").ok()?;
    let pids = file_names(Path::new("/proc")).ok()?;
    let read = |pid: &str, file: &str| std::fs::read_to_string(format!("/proc/{pid}/{file}"));
    // The name first, because reading the arguments of a process that is stuck can hang.
    let may_be_it = |pid: &&String| {
        pid.starts_with(|first: char| first.is_ascii_digit())
            && read(pid, "comm")
                .is_ok_and(|name| name.contains("cloud-init") || name.contains("python"))
    };
    Some(
        pids.iter()
            .filter(may_be_it)
            .any(|pid| read(pid, "cmdline").is_ok_and(|line| runs_a_stage(&line))),
    )
}

/// `cloud-init status --wait` runs none, and outlives the cloud-init that it waits for.
fn runs_a_stage(command_line: &str) -> bool {
    let is_program = |word: &&str| {
        let name = word.rsplit('/').next().unwrap_or_default();
        ["cloud-init", ".cloud-init-wrapped", "cloudinit.cmd.main"].contains(&name)
    };
    let mut arguments = command_line
        .split('\0')
        .skip_while(|word| !is_program(word));
    arguments.any(|word| ["init", "modules", "--all-stages"].contains(&word))
}

/// The state of the last stage's unit, if systemd neither runs it nor has it queued.
pub fn idle_final_unit() -> Option<String> {
    let shown = systemctl(&[
        "show",
        "--property=Job,LoadState,ActiveState",
        "cloud-final.service",
    ])?;
    let property = |name: &str| {
        shown
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
    };
    let load = property("LoadState")?;
    let activity = property("ActiveState")?;
    let is_idle = matches!(property("Job")?, "" | "0") && activity != "activating";
    is_idle.then(|| if load == "loaded" { activity } else { load }.to_owned())
}

/// User-data may ask for a reboot, which ends cloud-init and starts it afresh.
pub fn is_shutting_down() -> bool {
    systemctl(&["is-system-running"]).is_some_and(|state| state.trim() == "stopping")
}

fn systemctl(arguments: &[&str]) -> Option<String> {
    systemd::is_running().then_some(())?;
    String::from_utf8(bounded_command::run("systemctl", arguments).ok()?.stdout).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_that_runs_a_stage_counts() {
        for (line, counts) in [
            (
                "/usr/bin/python3 /usr/bin/cloud-init modules --mode=final",
                true,
            ),
            (
                "/usr/libexec/platform-python -s /usr/bin/cloud-init --debug init --local",
                true,
            ),
            ("/usr/bin/python3 /usr/bin/cloud-init --all-stages", true),
            ("python3 -m cloudinit.cmd.main init", true),
            ("/usr/bin/python3 /usr/bin/cloud-init status --wait", false),
            ("python3 manage.py init /var/log/cloud-init.log", false),
            ("", false),
        ] {
            assert_eq!(runs_a_stage(&line.replace(' ', "\0")), counts, "{line}");
        }
    }
}
