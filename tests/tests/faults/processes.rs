//! What a step starts with, how its processes are ended, and what it may leave behind.

use dialhome_tests::process::is_alive;
use dialhome_tests::{Server, run, wait_until};
use serde_json::json;

use crate::rig::{GATE, Rig, assert_says};

const STRAYS: [&str; 4] = ["plain", "session", "orphan", "deaf"];

/// Starts a plain child, one in its own session, one forked twice and one that ignores TERM.
const TREE: &str = r#"
sleep 600 & echo $! > plain
setsid sh -c 'echo $$ > session; exec sleep 600' &
(setsid sh -c 'echo $$ > orphan; exec sleep 600' > /dev/null 2>&1 &)
sh -c 'trap "" TERM; echo $$ > deaf; exec sleep 600' &
trap 'echo TERM > heard; exit' TERM
wait"#;

#[track_caller]
fn assert_tree_ended(rig: &Rig) {
    for stray in STRAYS {
        assert!(!is_alive(rig.pid(stray)), "the {stray} child lives");
    }
    assert!(
        rig.work.has("heard"),
        "the step got no TERM before the KILL"
    );
}

#[test]
fn a_timeout_ends_the_whole_process_tree() {
    let rig = Rig::start();
    run(&mut rig.command(&["--timeout", "2s"], TREE))
        .exits(124)
        .says("2s");
    assert_tree_ended(&rig);
}

#[test]
fn an_idle_timeout_spares_a_step_that_prints_and_ends_the_whole_tree_of_a_silent_one() {
    let rig = Rig::start();
    let run = rig.submit(json!([
        { "run": "for n in $(seq 15); do echo $n; sleep 0.2; done", "idle_timeout": "2s" },
        { "run": TREE, "idle_timeout": "2s" },
    ]));
    assert_says(
        &rig.ends(&run, &["succeeded", "timed_out"])[1],
        "idle_timeout",
    );
    assert_tree_ended(&rig);
}

#[test]
fn a_cancel_ends_the_whole_process_tree() {
    let rig = Rig::start();
    let run = rig.submit(json!([TREE]));
    wait_until("the tree has grown", || {
        STRAYS.iter().all(|stray| !rig.work.read(stray).is_empty())
    });
    rig.server.cli(&["cancel", &run]).ok();
    rig.ends(&run, &["cancelled"]);
    assert_tree_ended(&rig);
}

#[test]
fn a_timeout_holds_while_the_agent_is_dead() {
    let mut rig = Rig::start();
    let run = rig.submit(json!([{ "run": "echo $$ > pid; exec sleep 600", "timeout": "2s" }]));
    let pid = rig.pid("pid");
    rig.kill_agent();
    wait_until("the step is ended", || !is_alive(pid));
    rig.start_agent();
    rig.ends(&run, &["timed_out"]);
}

#[test]
fn a_daemon_does_not_hold_its_step_and_outlives_the_agent_with_a_usable_stdout() {
    let mut rig = Rig::start();
    rig.run(&format!(
        "({GATE}; seq 100000; echo late >&2; echo wrote > ledger) & echo $! > pid"
    ))
    .ok();
    rig.agent.stop();
    rig.start_agent();
    rig.run("true").ok();
    assert!(is_alive(rig.pid("pid")));
    rig.open_gate();
    rig.wait_for_ledger("wrote");
}

#[test]
fn a_step_killed_by_a_signal_says_which() {
    let rig = Rig::start();
    for (signal, code) in [("SEGV", 139), ("KILL", 137), ("TERM", 143)] {
        let run = rig.submit(json!([format!("kill -{signal} $$")]));
        let step = &rig.ends(&run, &["failed"])[0];
        assert_eq!(step["exit_code"], code);
        assert_says(step, signal);
    }
}

#[test]
fn a_step_that_signals_its_own_process_group_harms_nothing_else() {
    let rig = Rig::start();
    rig.run("kill -9 0").exits(137);
    rig.assert_nothing_ran_but("");
    assert_eq!(rig.proxy.dials(), 1);
}

#[test]
fn a_step_has_a_home_and_a_path_even_if_the_agent_has_neither() {
    let mut rig = Rig::new(Server::new(), "");
    rig.agent.prefix = ["env", "-u", "HOME", "-u", "USER", "-u", "PATH"]
        .map(str::to_owned)
        .into();
    rig.start_agent();
    let user = nix::unistd::User::from_uid(nix::unistd::geteuid())
        .unwrap()
        .unwrap();
    let seen = rig
        .run("printenv HOME USER PATH")
        .ok()
        .prints("/usr/sbin")
        .text();
    assert!(
        seen.starts_with(&format!("{}\n{}\n", user.dir.display(), user.name)),
        "{seen}"
    );
}

#[test]
fn a_pipeline_fails_if_either_end_does() {
    let rig = Rig::start();
    rig.run("echo 'exit 3' | sh").exits(3);
    rig.run("(exit 22) | sh").exits(22);
}

#[test]
fn a_step_that_reads_stdin_finds_its_end() {
    let rig = Rig::start();
    assert_eq!(
        rig.run("cat\nread -r line || echo ended").ok().text(),
        "ended\n"
    );
}

/// Few containers let even root lower the score, so here the agent starts from a raised one.
#[test]
fn a_step_does_not_inherit_the_agents_standing_with_the_oom_killer() {
    let mut rig = Rig::new(Server::new(), "");
    let raise = r#"echo 900 > /proc/self/oom_score_adj && exec "$@""#;
    rig.agent.prefix = ["sh", "-c", raise, "sh"].map(str::to_owned).into();
    rig.start_agent();
    let seen = rig
        .run(&format!(
            "cat /proc/{}/oom_score_adj /proc/self/oom_score_adj",
            rig.agent.pid()
        ))
        .ok();
    let scores: Vec<i32> = seen
        .text()
        .lines()
        .map(|score| score.parse().unwrap())
        .collect();
    assert!(scores[1] >= 0 && scores[1] != scores[0], "{scores:?}");
}

/// Once; without a pause; and without a pause while deaf to TERM.
const STOPPERS: [&str; 3] = [
    "kill -STOP $PPID; echo $$ > pid; exec sleep 600",
    "echo $$ > pid; while :; do kill -STOP $PPID; done",
    "trap '' TERM; echo $$ > pid; while :; do kill -STOP $PPID; done",
];

#[test]
fn a_step_that_stops_its_supervisor_still_times_out() {
    let rig = Rig::start();
    for stopper in STOPPERS {
        rig.ends(
            &rig.submit(json!([{ "run": stopper, "timeout": "1s" }])),
            &["timed_out"],
        );
        assert!(!is_alive(rig.pid("pid")), "{stopper}");
    }
    rig.ends(
        &rig.submit(json!([{ "run": STOPPERS[0], "idle_timeout": "1s" }])),
        &["timed_out"],
    );
    rig.ends(
        &rig.submit(json!(["kill -STOP $PPID; seq 100000"])),
        &["succeeded"],
    );
}

#[test]
fn a_step_that_stops_its_supervisor_can_still_be_cancelled() {
    let rig = Rig::start();
    for stopper in STOPPERS {
        rig.work.write("pid", "");
        let run = rig.submit(json!([stopper]));
        let pid = rig.pid("pid");
        rig.server.cli(&["cancel", &run]).ok();
        rig.ends(&run, &["cancelled"]);
        assert!(!is_alive(pid), "{stopper}");
    }
}
