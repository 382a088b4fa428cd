//! cloud-init's result, from files that the test writes. The VM suite has the real one.

use dialhome_tests::{Agent, Background, Folder, Machine, Server, is_root, require, wait_until};
use serde_json::{Value, json};

use crate::rig::{Rig, assert_contains, text};

const WAIT: &str = "wait: { cloud_init: true }";

/// A node whose `/run` and `/var/log` are `run` and `log` in the rig's work folder.
fn node_with(files: &[(&str, Value)]) -> Rig {
    let server = Server::start();
    let work = Folder::new();
    work.write("run/cloud-init/.keep", "");
    work.write(
        "log/cloud-init-output.log",
        (1..=500)
            .map(|line| format!("line {line}\n"))
            .collect::<String>(),
    );
    for (name, content) in files {
        work.write(&format!("run/cloud-init/{name}"), content.to_string());
    }
    let set_up = format!(
        "mount --bind {} /run && mount --bind {} /var/log && exec \"$@\"",
        work.path("run"),
        work.path("log")
    );
    let agent = server.admit(
        server
            .agent("web-1")
            .under(&["unshare", "--mount", "sh", "-c", &set_up, "sh"]),
    );
    Rig {
        agent,
        server,
        work,
    }
}

#[test]
fn a_wait_names_the_stage_and_then_fails_with_the_errors_and_the_log() {
    if !require("root", is_root()) {
        return;
    }
    let rig = node_with(&[("status.json", json!({"v1": {"stage": "modules-final"}}))]);
    let fact = || rig.server.node("web-1")["facts"]["cloud_init"].take();
    assert_eq!(
        (&fact()["status"], &fact()["stage"]),
        (&json!("running"), &json!("modules-final"))
    );
    let hung = rig
        .apply(&[&format!("{{ {WAIT}, timeout: 1s }}")])
        .has("status", ["timed_out"])
        .says(1, "modules-final");
    assert_contains(&rig.output(&hung, 1), "line 500\n");

    let run = rig.submit(&[WAIT, "run: touch WORK/ran"]);
    rig.work.write(
        "run/cloud-init/result.json",
        json!({"v1": {"errors": ["('scripts-user', failed)"]}}).to_string(),
    );
    let ended = rig
        .finish(&run)
        .has("status", ["failed", "skipped"])
        .says(1, "scripts-user");
    assert!(rig.output(&ended, 1).starts_with("line 461\n"));
    wait_until("the fact follows", || fact()["status"] == "error");
    rig.server
        .cli(&["node", "show", "web-1"])
        .ok()
        .prints("error; ('scripts-user', failed)");
}

#[test]
fn a_wait_passes_and_says_why_when_nothing_failed() {
    if !require("root", is_root()) {
        return;
    }
    let warned =
        json!({"v1": {"init": {"recoverable_errors": {"WARNING": ["unknown key runcdm"]}}}});
    for (files, says) in [
        (vec![], "not used in this boot"),
        (vec![("disabled", Value::Null)], "disabled"),
        (
            vec![
                ("status.json", warned),
                ("result.json", json!({"v1": {"errors": []}})),
            ],
            "unknown key runcdm",
        ),
    ] {
        node_with(&files).apply(&[WAIT]).succeeded().says(1, says);
    }
}

/// A node that sees only its own processes, and whose systemd says what the test has written down.
struct Booting {
    _agent: Agent,
    server: Server,
    machine: Machine,
}

impl Booting {
    fn start() -> Option<Self> {
        if !require("root", is_root()) {
            return None;
        }
        let server = Server::start();
        let machine = Machine::start();
        machine
            .folder
            .write("answering", "#!/bin/sh\ncat /run/systemd/$1\n");
        machine.folder.write_executable(
            "cloud-init",
            "#!/bin/sh\necho $$ >pid\necho up\nwhile sleep 1; do :; done\n",
        );
        machine
            .shell(
                "install answering /usr/bin/systemctl; mkdir /run/cloud-init; touch /run/cloud-init/enabled",
            )
            .ok();
        let mut agent = server.agent("n1");
        agent.prefix = machine.prefix();
        Some(Self {
            _agent: server.admit(agent),
            server,
            machine,
        })
    }

    fn write(&self, path: &str, content: impl ToString) {
        self.machine.folder.write("next", content.to_string());
        self.machine
            .shell(&format!("cp next /run/next; mv /run/next /run/{path}"))
            .ok();
    }

    fn cloud_init(&self, arguments: &str) -> Background {
        let process = Background::start(
            &mut self
                .machine
                .command(&format!("exec ./cloud-init {arguments}")),
        );
        process.wait_for_text("up");
        process
    }

    /// The status and the message of a wait.
    fn wait(&self, timeout: &str) -> String {
        let plan = format!("target: n1\nsteps: [{{ {WAIT}, timeout: {timeout} }}]");
        let step = self.server.finish(&self.server.submit(&plan, &[]))["steps"][0].take();
        format!("{}: {}", text(&step["status"]), text(&step["message"]))
    }
}

#[test]
fn a_wait_fails_when_the_process_of_a_stage_has_gone_unless_the_machine_is_rebooting() {
    let Some(node) = Booting::start() else { return };
    let _waiter = node.cloud_init("status --wait");
    let mut stage = node.cloud_init("modules --mode=final");
    node.write(
        "cloud-init/status.json",
        json!({"v1": {"stage": "modules-final", "modules-final": {"start": 9.5}}}),
    );
    assert!(node.wait("1s").starts_with("timed_out"));

    node.write("systemd/is-system-running", "stopping\n");
    node.machine.shell("kill -9 $(cat pid)").ok();
    wait_until("it has gone", || !stage.is_running());
    assert!(node.wait("1s").starts_with("timed_out"));

    node.write("systemd/is-system-running", "degraded\n");
    assert_eq!(
        node.wait("30s"),
        "failed: cloud-init died in the stage modules-final"
    );
}

#[test]
fn a_wait_fails_when_the_last_stage_will_never_start() {
    let Some(node) = Booting::start() else { return };
    node.write(
        "systemd/show",
        "Job=71\nLoadState=loaded\nActiveState=inactive\n",
    );
    assert_contains(&node.wait("1s"), "it is between stages");
    node.write(
        "systemd/show",
        "Job=\nLoadState=masked\nActiveState=inactive\n",
    );
    assert_contains(
        &node.wait("30s"),
        "failed: cloud-init died or was stopped before its last stage: cloud-final.service is masked",
    );
}

#[test]
fn a_clean_result_does_not_hide_a_stage_that_was_killed() {
    let Some(node) = Booting::start() else { return };
    let stages = json!({"v1": {"init": {"start": 1, "finished": null}, "modules-final": {"start": 2, "finished": 3}}});
    node.write("cloud-init/status.json", stages);
    node.write("cloud-init/result.json", json!({"v1": {"errors": []}}));
    assert_eq!(
        node.wait("30s"),
        "failed: cloud-init died in the stage init"
    );
}

#[test]
fn a_wait_ends_after_cloud_init_clean() {
    let Some(node) = Booting::start() else { return };
    node.machine
        .shell("ln -s /run/gone/status.json /run/gone/result.json /run/cloud-init")
        .ok();
    assert_contains(
        &node.wait("30s"),
        "succeeded: cloud-init warned: it has finished, but its result was removed",
    );
}
