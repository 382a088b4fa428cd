//! A node on a throw-away machine with a real package manager or init system. Needs root.

use std::path::PathBuf;
use std::process::Command;

use dialhome_tests::{
    Background, Finished, Folder, Machine, Server, has_program, is_root, network, process,
    repository, require, run, wait_for, wait_until,
};

use crate::rig::{Ended, Rig, text};

pub struct System {
    pub rig: Rig,
    pub machine: Machine,
    _systemd: Option<Systemd>,
}

fn script(name: &str) -> String {
    repository()
        .join("tests/tests/e2e/system")
        .join(name)
        .display()
        .to_string()
}

/// The folder of packages that cannot be installed on the host.
pub fn unpacked(name: &str) -> Option<PathBuf> {
    let home = PathBuf::from(std::env::var_os("HOME").unwrap_or_default());
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or(home.join(".cache"), PathBuf::from);
    let folder = cache.join("dialhome").join(name);
    require(
        &format!("the {name} that scripts/test unpacks"),
        folder.is_dir(),
    )
    .then_some(folder)
}

fn machine_with(programs: &[&str]) -> Option<Machine> {
    let has_all = ["ip"]
        .iter()
        .chain(programs)
        .all(|program| require(program, has_program(program)));
    (has_all && require("root", is_root())).then(|| {
        network::enter();
        Machine::start()
    })
}

impl System {
    pub fn with_apt() -> Option<Self> {
        Self::prepared(&["apt-get", "apt-ftparchive"], &script("debs.sh"))
    }

    /// `manager` is `dnf` or `zypper`.
    pub fn with_rpm(manager: &str) -> Option<Self> {
        Self::prepared(
            &[manager, "rpmbuild", "createrepo_c"],
            &format!("{} {manager}", script("rpms.sh")),
        )
    }

    pub fn with_openrc() -> Option<Self> {
        let unpacked = unpacked("openrc")?;
        Self::prepared(
            &[],
            &format!("{} {}", script("openrc.sh"), unpacked.display()),
        )
    }

    pub fn with_systemd() -> Option<Self> {
        let machine = machine_with(&["systemctl", "journalctl", "findmnt"])?;
        let systemd = Systemd::boot(&machine)?;
        let prefix = [
            "nsenter",
            "--mount",
            "--pid",
            "--target",
            &systemd.pid().to_string(),
        ];
        let system = Self::join(prefix.map(str::to_owned).into(), machine, Some(systemd));
        wait_until("systemd has booted", || {
            system.rig.shell("systemctl is-system-running").code == 0
        });
        Some(system)
    }

    fn prepared(programs: &[&str], script: &str) -> Option<Self> {
        let machine = machine_with(programs)?;
        machine.shell(&format!("sh {script}")).ok();
        Some(Self::join(machine.prefix(), machine, None))
    }

    fn join(prefix: Vec<String>, machine: Machine, systemd: Option<Systemd>) -> Self {
        let server = Server::start();
        let mut agent = server.agent("web-1");
        agent.prefix = prefix;
        Self {
            rig: Rig {
                agent: server.admit(agent),
                server,
                work: Folder::new(),
            },
            machine,
            _systemd: systemd,
        }
    }

    #[track_caller]
    pub fn shell(&self, text: &str) -> Finished {
        self.rig.shell(text).ok()
    }

    /// Writes a file on the node.
    #[track_caller]
    pub fn write(&self, path: &str, content: &str) {
        self.rig.work.write("draft", content);
        self.shell(&format!("cp WORK/draft {path}"));
    }

    /// The step changes something, and a second time it does not.
    #[track_caller]
    pub fn changes_once(&self, step: &str) {
        self.changes(step);
        self.keeps(step);
    }

    #[track_caller]
    pub fn changes(&self, step: &str) -> Ended {
        self.succeeds(step, true)
    }

    #[track_caller]
    pub fn keeps(&self, step: &str) -> Ended {
        self.succeeds(step, false)
    }

    /// A dry run must foretell the result.
    #[track_caller]
    fn succeeds(&self, step: &str, changed: bool) -> Ended {
        let dry = self.dry_run(step);
        let real = self
            .rig
            .apply(&[step])
            .succeeded()
            .has("changed", [changed]);
        assert!(
            !dry.0["steps"][0]["message"]
                .to_string()
                .contains("cannot tell"),
            "{:#}",
            dry.0
        );
        dry.has("changed", [changed]);
        real
    }

    #[track_caller]
    pub fn fails(&self, step: &str, words: &str) -> Ended {
        self.rig
            .apply(&[step])
            .has("status", ["failed"])
            .says(1, words)
    }

    /// The step fails before it changes anything, and a dry run gives the same cause.
    #[track_caller]
    pub fn refuses(&self, step: &str, words: &str) {
        let dry = self.dry_run(step);
        self.fails(step, words).has("changed", [false]);
        dry.says(1, words);
    }

    #[track_caller]
    pub fn dry_run(&self, step: &str) -> Ended {
        self.rig
            .server
            .cli(&["apply", &self.rig.plan(&[step]), "--dry-run"])
            .ok();
        let newest = self.rig.server.api().list("/v1/runs").remove(0);
        self.rig.finish(text(&newest["id"]))
    }
}

/// A running systemd, in a control group of its own.
struct Systemd {
    unshare: Background,
    group: String,
}

impl Systemd {
    fn boot(machine: &Machine) -> Option<Self> {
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
        let line = format!(
            "echo 0 >{group}/cgroup.procs; exec {unshare} sh {}",
            script("systemd.sh")
        );
        Some(Self {
            unshare: Background::start(&mut machine.command(&line)),
            group,
        })
    }

    fn pid(&self) -> u32 {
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
