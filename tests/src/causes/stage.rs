//! Runs a case's step on a throw-away machine.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::Case;
use crate::binaries::command_under;
use crate::network::{self, HOST_ADDRESS};
use crate::system::{Systemd, cache};
use crate::why::Why;
use crate::{Agent, Machine, Server, repository, run, wait_until};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// What would reach the host's kernel from any namespace.
const WITHOUT_HOST_RIGHTS: [&str; 3] = [
    "setpriv",
    "--bounding-set",
    "-sys_module,-sys_time,-sys_boot,-sys_rawio",
];

/// A server in a network of its own. It belongs to the thread that made it.
pub struct Stager {
    server: Server,
    kubernetes_rig: String,
    machines: u32,
}

/// What came of a step.
pub struct Staged {
    /// As `dialhome show --json` gives it.
    pub step: Value,
    pub output: String,
    pub why: Why,
    /// As `dialhome why` prints it.
    pub why_in_words: String,
}

/// A node. Its fields are dropped in this order.
pub struct Node<'a> {
    server: &'a Server,
    agent: Agent,
    _systemd: Option<Systemd>,
    _machine: Machine,
}

impl Stager {
    /// `kubernetes_rig` is the name of its folder in the cache.
    pub fn start(kubernetes_rig: &str) -> Self {
        network::enter();
        let mut server = Server::new();
        server.address = format!("{HOST_ADDRESS}:8443").parse().unwrap();
        Self {
            server: server.launch(),
            kubernetes_rig: kubernetes_rig.to_owned(),
            machines: 0,
        }
    }

    /// `state` is the case's `broken` or `healthy`.
    pub fn node(&mut self, case: &Case, state: &str) -> Node<'_> {
        self.machines += 1;
        let machine = Machine::at(&format!("192.0.2.{}", 2 + self.machines % 90));
        let mut agent = self.server.agent(&format!("node-{}", self.machines));
        let scripts = repository().join("tests/src");
        let real_systemctl = machine.folder.path("real-systemctl");
        std::fs::copy("/usr/bin/systemctl", &real_systemctl).unwrap();
        let folders = [
            self.server.programs.clone(),
            scripts.clone(),
            cache(),
            machine.folder.root().to_owned(),
            agent.folder.root().to_owned(),
        ];
        let isolate = format!(
            "install -D {real_systemctl} /run/rig/systemctl; sh {}/causes/isolate.sh \"$@\"",
            scripts.display()
        );
        run(machine.command(&isolate).arg("sh").args(folders)).ok();

        let mut prefix = machine.prefix();
        let systemd = case.systemd.then(|| {
            Systemd::boot_with(&machine, "/run/rig/scripts/system/systemd.sh")
                .expect("a writable cgroup v2")
        });
        if let Some(systemd) = &systemd {
            *prefix.last_mut().unwrap() = systemd.pid().to_string();
        }
        prefix.extend(WITHOUT_HOST_RIGHTS.map(str::to_owned));
        let shell = |text: &str| {
            let mut command: Command = command_under(&prefix, "/bin/bash".as_ref());
            command.env_clear().env("PATH", PATH).env("HOME", "/root");
            command.env("KUBERNETES_RIG", &self.kubernetes_rig);
            run(command.args(["-ec", text]))
        };
        if case.systemd {
            wait_until("systemd has booted", || {
                shell("systemctl is-system-running").code == 0
            });
        }
        let helpers = include_str!("helpers.sh");
        shell(&format!("{helpers}\ncd /srv\n{}\n{state}", case.prepare)).ok();

        agent.program = PathBuf::from("/run/rig/programs/dialhome-agent");
        agent.prefix = prefix;
        Node {
            agent: self
                .server
                .admit(agent.env("PATH", PATH).env("HOME", "/root")),
            server: &self.server,
            _systemd: systemd,
            _machine: machine,
        }
    }
}

impl Node<'_> {
    /// `step` is its keys, as YAML.
    pub fn run(&self, step: &str) -> Staged {
        let keys: Vec<&str> = step.trim().lines().collect();
        let plan = format!(
            "target: {}\nsteps:\n  - {}\n",
            self.agent.name,
            keys.join("\n    ")
        );
        let run = self.server.submit(&plan, &[]);
        let step = self.server.finish(&run)["steps"][0].take();
        let logs = ["logs", &run, "--node", &self.agent.name, "--step", "1"];
        let printed = self.server.cli(&logs);
        Staged {
            step,
            output: printed.text() + &printed.stderr,
            why: self.server.why(&run),
            why_in_words: self.server.cli(&["why", &run]).text(),
        }
    }
}
