//! What a node syncs for a step, as strace sees it: enough for a power cut, and no more.

use dialhome_tests::process::{self, Signal};
use dialhome_tests::{Background, has_program, is_root, require, wait_until};
use serde_json::json;

use crate::rig::{GATE, Rig, mark};

fn can_trace() -> bool {
    require("root", is_root()) && require("strace", has_program("strace"))
}

/// Follows the agent and the supervisors that it starts.
struct Trace(Background);

impl Trace {
    fn attach(rig: &Rig) -> Self {
        let mut strace = std::process::Command::new("strace");
        strace.args(["-fy", "-e", "trace=fsync,fdatasync", "-e", "signal=none"]);
        let strace = Background::start(strace.args(["-p", &rig.agent.pid().to_string()]));
        wait_until("strace has attached", || {
            strace.stderr().contains("attached")
        });
        Self(strace)
    }

    /// The last part of each path that has been synced.
    fn synced(&self) -> Vec<String> {
        let name = |line: &str| {
            let path = line.split_once("sync(")?.1.split_once('>')?.0;
            Some(path.rsplit('/').next()?.to_owned())
        };
        self.0.stderr().lines().filter_map(name).collect()
    }

    /// What `work` syncs. On a stalled machine a supervisor stops waiting for its agent, and then it is done again.
    fn of(&self, rig: &Rig, work: impl Fn()) -> Vec<String> {
        dialhome_tests::wait_for("no supervisor syncs its own result", || {
            let before = self.synced().len();
            work();
            wait_until("the job is cleared away", || {
                let mut steps = std::fs::read_dir(rig.agent.state_dir.join("steps")).unwrap();
                rig.agent.supervisors().is_empty() && steps.next().is_none()
            });
            let synced = self.synced().split_off(before);
            (!synced.iter().any(|name| name.starts_with("attempt-"))).then_some(synced)
        })
    }
}

/// Its journal exists already.
fn used_node() -> Rig {
    let rig = Rig::start();
    rig.run("true").ok();
    rig
}

#[test]
fn silent_steps_take_one_sync_each_and_one_more() {
    if !can_trace() {
        return;
    }
    let rig = used_node();
    let trace = Trace::attach(&rig);
    assert_eq!(
        trace.of(&rig, || drop(rig.run("true").ok())),
        ["journal"; 2]
    );
    let plan = || {
        drop(rig.ends(
            &rig.submit(json!(["true", "true", "true"])),
            &["succeeded"; 3],
        ))
    };
    assert_eq!(trace.of(&rig, plan), ["journal"; 4]);
}

#[test]
fn output_is_synced_before_its_result() {
    if !can_trace() {
        return;
    }
    let rig = used_node();
    let synced = Trace::attach(&rig).of(&rig, || drop(rig.run("echo hello").ok()));
    let [start, output, _its_folder, folders, result] = &synced[..] else {
        panic!("{synced:?}")
    };
    assert_eq!(
        [start, output, folders, result],
        ["journal", "0.out", "steps", "journal"]
    );
}

#[test]
fn a_supervisor_syncs_a_result_that_the_journal_does_not_take() {
    if !can_trace() {
        return;
    }
    for fault in [Signal::SIGKILL, Signal::SIGSTOP] {
        let rig = used_node();
        let trace = Trace::attach(&rig);
        rig.submit(json!([format!("{}; {GATE}", mark("a"))]));
        rig.wait_for_ledger("a");
        process::signal(rig.agent.pid(), fault);
        rig.open_gate();
        wait_until("the result is synced", || {
            trace
                .synced()
                .ends_with(&["steps".into(), "attempt-1".into()])
        });
    }
}

#[test]
fn a_result_is_synced_while_its_step_waits_to_be_tried_again() {
    if !can_trace() {
        return;
    }
    let rig = used_node();
    let trace = Trace::attach(&rig);
    rig.submit(json!([{ "run": "false", "retries": 1, "retry_delay": "1h" }]));
    wait_until("the result is synced", || {
        trace.synced().contains(&"attempt-1".to_owned())
    });
}
