//! A server, a fault proxy and one node, whose steps run in a folder that the test can read.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use dialhome_tests::proxy::{Link, Proxy};
use dialhome_tests::{Agent, Finished, Folder, Server, run, wait_for, wait_until};
use serde_json::{Value, json};

pub const NODE: &str = "n1";

pub struct Rig {
    pub agent: Agent,
    pub server: Server,
    pub proxy: Proxy,
    pub work: Folder,
}

impl Rig {
    pub fn start() -> Self {
        Self::new(Server::new(), "").join()
    }

    /// Starts `server`, with `config` added to its settings, but not the agent.
    pub fn new(server: Server, config: &str) -> Self {
        let proxy = Proxy::start().unwrap();
        let heartbeat = if config.contains("heartbeat") {
            ""
        } else {
            "heartbeat = \"1s\"\n"
        };
        let server = server
            .config(&format!("{heartbeat}{config}"))
            .args(&["--url", &proxy.url()])
            .launch();
        proxy.forward_to(server.address);
        let agent = Agent::new(&proxy.url(), &server.token(&[]), NODE);
        Self {
            agent,
            server,
            proxy,
            work: Folder::new(),
        }
    }

    pub fn join(mut self) -> Self {
        self.start_agent();
        self
    }

    pub fn start_agent(&mut self) {
        self.agent.restart();
        self.server.wait_for_node(NODE, "online");
    }

    /// `kill -9` of the agent alone.
    pub fn kill_agent(&mut self) {
        self.agent.kill();
        self.server.wait_for_node(NODE, "offline");
    }

    pub fn cut_power(&mut self) {
        self.agent.kill_family();
        self.server.wait_for_node(NODE, "offline");
    }

    pub fn link(&self) -> Arc<Link> {
        wait_for("the node has a link", || self.proxy.links().pop())
    }

    /// Each of `steps` is shell text or a whole step.
    pub fn plan_text(&self, steps: Value) -> String {
        let in_folder = |step: &Value| {
            let mut step = if step.is_string() {
                json!({ "run": step })
            } else {
                step.clone()
            };
            step["cwd"] = json!(self.work.root());
            step
        };
        let steps: Vec<Value> = steps.as_array().unwrap().iter().map(in_folder).collect();
        json!({ "target": NODE, "steps": steps }).to_string()
    }

    #[track_caller]
    pub fn submit(&self, steps: Value) -> String {
        self.server.submit(&self.plan_text(steps), &[])
    }

    /// `dialhome run` of shell text on the node, not yet started.
    pub fn command(&self, flags: &[&str], text: &str) -> Command {
        let text = format!("cd {}; {text}", self.work.root().display());
        self.server
            .cli_command(&[&["run", NODE], flags, &["--", &text]].concat())
    }

    #[track_caller]
    pub fn run(&self, text: &str) -> Finished {
        run(&mut self.command(&[], text))
    }

    pub fn steps(&self, run: &str) -> Vec<Value> {
        self.server.api().list(&format!("/v1/runs/{run}/steps"))
    }

    #[track_caller]
    pub fn wait_for_step(&self, run: &str, index: usize, status: &str) {
        wait_until(&format!("step {} is {status}", index + 1), || {
            self.steps(run)[index]["status"] == status
        });
    }

    /// Waits for the run's end, checks its steps' statuses, and returns the steps.
    #[track_caller]
    pub fn ends(&self, run: &str, statuses: &[&str]) -> Vec<Value> {
        let steps = self.server.finish(run)["steps"].as_array().unwrap().clone();
        assert_eq!(
            steps.iter().map(|step| &step["status"]).collect::<Vec<_>>(),
            statuses,
            "{steps:#?}"
        );
        steps
    }

    #[track_caller]
    pub fn logs(&self, run: &str, number: u32) -> Finished {
        self.server
            .cli(&["logs", run, "--node", NODE, "--step", &number.to_string()])
            .ok()
    }

    /// The marks that steps have made, in order.
    pub fn ledger(&self) -> String {
        self.work
            .read("ledger")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[track_caller]
    pub fn wait_for_ledger(&self, marks: &str) {
        wait_until(&format!("the ledger reads {marks:?}"), || {
            self.ledger() == marks
        });
    }

    pub fn open_gate(&self) {
        self.work.write("gate", "");
    }

    /// Starts a plan of the steps `a`, `b` and `c`, and returns while `b` waits at the gate.
    pub fn begin_plan(&self) -> String {
        let run = self.submit(json!([mark("a"), gated("b"), mark("c")]));
        self.wait_for_step(&run, 1, "running");
        self.wait_for_ledger("a b");
        run
    }

    /// Checks that the plan from `begin_plan` comes to its true end.
    #[track_caller]
    pub fn assert_plan_survives(&self, run: &str) {
        let steps = self.ends(run, &["succeeded"; 3]);
        assert!(steps.iter().all(|step| step["attempts"] == 1), "{steps:#?}");
        assert_eq!(self.ledger(), "a b c");
        assert_eq!(self.logs(run, 2).text(), "before\nafter\n");
    }

    /// Marks the ledger from a new plan, which runs after any that the node still holds.
    #[track_caller]
    pub fn assert_nothing_ran_but(&self, marks: &str) {
        self.ends(&self.submit(json!([mark("last")])), &["succeeded"]);
        assert_eq!(self.ledger(), format!("{marks} last").trim_start());
    }

    /// The ID that a step has written to `file`.
    #[track_caller]
    pub fn pid(&self, file: &str) -> u32 {
        wait_for(&format!("a step writes {file}"), || {
            self.work.read(file).trim().parse().ok()
        })
    }
}

pub fn mark(name: &str) -> String {
    format!("echo {name} >> ledger")
}

/// Waits for `Rig::open_gate`, or for the folder to go.
pub const GATE: &str = r#"while [ ! -e gate ] && [ -d "$PWD" ]; do sleep 0.05; done"#;

pub fn gated(name: &str) -> String {
    format!("echo before; {}; {GATE}; echo after", mark(name))
}

pub fn warning<'a>(node: &'a Value, code: &str) -> Option<&'a str> {
    node["warnings"]
        .as_array()?
        .iter()
        .find(|warning| warning["code"] == code)?["message"]
        .as_str()
}

#[track_caller]
pub fn assert_says(step: &Value, text: &str) {
    assert!(
        step["message"].as_str().unwrap().contains(text),
        "expected {text:?} in {step:#}"
    );
}

/// Replaces `to` with a copy of `from`.
pub fn copy_folder(from: &Path, to: &Path) {
    if to.exists() {
        std::fs::remove_dir_all(to).unwrap();
    }
    run(Command::new("cp").arg("-a").arg(from).arg(to)).ok();
}
