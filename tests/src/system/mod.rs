//! Real package managers and init systems for a throw-away [`Machine`]. Needs root.

use std::path::PathBuf;
use std::process::Command;

use crate::{Background, Machine, process, repository, require, run, wait_for, wait_until};

/// The path of one of the scripts beside this file.
pub fn script(name: &str) -> String {
    repository()
        .join("tests/src/system")
        .join(name)
        .display()
        .to_string()
}

/// Where `scripts/test` keeps what it has built or fetched.
pub fn cache() -> PathBuf {
    let home = PathBuf::from(std::env::var_os("HOME").unwrap_or_default());
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or(home.join(".cache"), PathBuf::from);
    cache.join("dialhome")
}

/// The folder of packages that cannot be installed on the host.
pub fn unpacked(name: &str) -> Option<PathBuf> {
    let folder = cache().join(name);
    require(
        &format!("the {name} that scripts/test unpacks"),
        folder.is_dir(),
    )
    .then_some(folder)
}

/// A running systemd, in a control group of its own.
pub struct Systemd {
    unshare: Background,
    group: String,
}

impl Systemd {
    pub fn boot(machine: &Machine) -> Option<Self> {
        Self::boot_with(machine, &script("systemd.sh"))
    }

    /// `script` is where the machine has `systemd.sh`.
    pub fn boot_with(machine: &Machine, script: &str) -> Option<Self> {
        let mounts = run(Command::new("findmnt").args(["-nlo", "TARGET", "-t", "cgroup2"])).text();
        let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = groups
            .lines()
            .find_map(|line| line.strip_prefix("0::"))
            .unwrap_or_default();
        let mount = mounts.lines().next().unwrap_or_default();
        let group = format!(
            "{mount}{own}/{}",
            machine.folder.root().file_name().unwrap().display()
        );
        if !require(
            "cgroup v2",
            !mount.is_empty() && std::fs::create_dir(&group).is_ok(),
        ) {
            return None;
        }
        let tools = machine.folder.path("systemd-tools");
        run(Command::new("install").args([
            "-Dt",
            &tools,
            "/bin/systemctl",
            "/usr/bin/systemd-run",
        ]))
        .ok();
        let unshare = "unshare --mount --pid --cgroup --ipc --uts --fork --mount-proc --kill-child";
        let line = format!("echo 0 >{group}/cgroup.procs; exec {unshare} sh {script}");
        Some(Self {
            unshare: Background::start(&mut machine.command(&line)),
            group,
        })
    }

    pub fn pid(&self) -> u32 {
        wait_for("systemd starts", || {
            let family = process::with_descendants(&[self.unshare.pid()]);
            family.into_iter().find(|pid| {
                process::status_field(*pid, "Name").is_some_and(|name| name == "systemd")
            })
        })
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        for pid in process::with_descendants(&[self.unshare.pid()]) {
            process::signal(pid, process::Signal::SIGKILL);
        }
        wait_until("the control group is removed", || {
            run(Command::new("find").args([&self.group, "-depth", "-type", "d", "-delete"])).code
                == 0
        });
    }
}
