//! A server, the guest that it sets up, and the operator's commands with the patience that emulation needs.

use dialhome_tests::network::{self, HOST_ADDRESS};
use dialhome_tests::{Finished, Server, wait_for_within, wait_until_within};
use serde_json::Value;

use crate::guest::{Guest, SLOW};
use crate::images;

pub const NODE: &str = "vm";
pub const ADDRESS: &str = "192.0.2.2";

/// Also moves this thread into the guests' network.
pub fn start_server() -> Server {
    // Builds may need the real network.
    images::System::Debian12.folder();
    let agent = images::agent();
    let server = Server::new();
    network::enter();
    let url = format!("https://{HOST_ADDRESS}:8443");
    let mut server = server.args(&["--agent", agent.to_str().unwrap(), "--url", &url]);
    server.address = format!("{HOST_ADDRESS}:8443").parse().unwrap();
    server.launch()
}

/// What `dialhome bootstrap WORDS` prints.
#[track_caller]
pub fn bootstrap(server: &Server, words: &str) -> Vec<u8> {
    let args: Vec<&str> = ["bootstrap"]
        .into_iter()
        .chain(words.split_whitespace())
        .collect();
    let printed = server.cli(&args).ok();
    assert!(
        !printed.stderr.to_lowercase().contains("warning"),
        "{printed}"
    );
    printed.stdout
}

/// A clean shutdown, and a boot in a new QEMU, which is much quicker. Returns when the whole boot is done.
#[track_caller]
pub fn reboot(server: &Server, guest: &mut Guest) {
    let steps =
        "[reboot: { command: systemctl poweroff }, run: systemctl is-system-running --wait]";
    let run = server.submit(&format!("target: {NODE}\nsteps: {steps}"), &[]);
    guest.power_on_again();
    server
        .cli_in_background(&["watch", &run])
        .finish_within(SLOW)
        .ok();
}

pub struct Rig {
    pub guest: Guest,
    pub server: Server,
}

impl Rig {
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Finished {
        self.server.cli_in_background(args).finish_within(SLOW)
    }

    #[track_caller]
    pub fn shell(&self, text: &str) -> Finished {
        self.cli(&["run", NODE, "--", text])
    }

    /// Starts a command, and returns its run's ID.
    #[track_caller]
    pub fn detach(&self, text: &str) -> String {
        self.cli(&["run", NODE, "--detach", "--", text]).ok().line()
    }

    #[track_caller]
    pub fn wait_until_online(&self, name: &str) -> Value {
        wait_for_within(SLOW, &format!("{name} is online"), || {
            Some(self.server.node(name)).filter(|node| node["status"] == "online")
        })
    }

    /// Waits until the fact `cloud_init` has this value under `key`, and returns the whole fact.
    #[track_caller]
    pub fn wait_for_cloud_init(&self, key: &str, value: &str) -> Value {
        wait_for_within(SLOW, &format!("cloud-init's {key} is {value}"), || {
            Some(self.server.node(NODE)["facts"]["cloud_init"].take())
                .filter(|fact| fact[key] == value)
        })
    }

    /// Each step's status, and the whole run.
    #[track_caller]
    pub fn finish(&self, run: &str) -> (Vec<String>, Value) {
        self.cli(&["watch", run]);
        let shown = self.server.show(run);
        let steps = shown["steps"].as_array().unwrap().iter();
        (
            steps
                .map(|step| step["status"].as_str().unwrap().to_owned())
                .collect(),
            shown,
        )
    }

    #[track_caller]
    pub fn wait_for_output(&self, run: &str, text: &str) {
        wait_until_within(SLOW, &format!("{run} prints {text:?}"), || {
            let shown = self.server.show(run);
            let logs = self.cli(&["logs", run]);
            let found = logs.text().contains(text) || logs.stderr.contains(text);
            assert!(
                found || shown["finished_at"].is_null(),
                "ended without printing {text:?}: {shown:#}"
            );
            found
        });
    }
}
