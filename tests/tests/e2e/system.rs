//! A node on a throw-away machine with a real package manager or init system. Needs root.

use dialhome_tests::system::{Systemd, script, unpacked};
use dialhome_tests::{
    Finished, Folder, Machine, Server, has_program, is_root, network, require, wait_until,
};

use crate::rig::{Ended, Rig, text};

pub struct System {
    pub rig: Rig,
    pub machine: Machine,
    _systemd: Option<Systemd>,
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
