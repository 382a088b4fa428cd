//! Following, reading, cancelling and retrying a run.

use dialhome_tests::process::Signal;
use dialhome_tests::wait_until;

use crate::rig::{Rig, UNTIL_GO, random_bytes, text};

#[test]
fn a_detached_run_can_be_listed_shown_and_watched() {
    let rig = Rig::start();
    let run = rig.submit(&[
        &format!("{{ name: hold, run: '{UNTIL_GO}' }}"),
        "{ name: break, run: exit 3 }",
    ]);
    let watching = rig.server.cli_in_background(&["watch", &run]);
    wait_until("the first step runs", || {
        rig.server.show(&run)["steps"][0]["status"] == "running"
    });
    rig.server
        .cli(&["runs"])
        .ok()
        .prints(&run)
        .prints("running");
    rig.work.write("go", "");
    watching.finish().exits(1).says("break");
    rig.server.cli(&["watch", &run]).exits(1);
    rig.server
        .cli(&["show", &run])
        .prints("hold")
        .prints("failed");
    let ended = rig
        .finish(&run)
        .has("name", ["hold", "break"])
        .has("node", ["web-1"; 2])
        .has("exit_code", [0, 3]);
    assert!(ended.0["steps"][0]["stage"].is_string());
}

#[test]
fn logs_give_one_steps_bytes_as_they_were() {
    let rig = Rig::start();
    let bytes = random_bytes(300_000);
    rig.work.write("bytes", &bytes);
    let run = rig
        .apply(&["{ name: dump, run: cat WORK/bytes }", "run: echo second"])
        .succeeded();
    assert!(
        rig.server
            .cli(&["logs", run.id(), "--node", "web-1", "--step", "dump"])
            .ok()
            .stdout
            == bytes
    );
    let mixed = rig.server.cli(&["logs", run.id()]).ok().prints("second");
    assert!(!mixed.stdout.contains(&0x1b));
    assert_ne!(
        rig.server
            .cli(&["logs", run.id(), "--step", "dunp"])
            .says("dump")
            .code,
        0
    );
}

#[test]
fn logs_follow_only_when_asked() {
    let rig = Rig::start();
    let run = rig.submit(&[&format!(
        "{{ name: talk, run: 'echo early; {UNTIL_GO}; echo late' }}"
    )]);
    let logs = ["logs", &run, "--node", "web-1", "--step", "talk"];
    let following = rig.server.cli_in_background(&[&logs[..], &["-f"]].concat());
    following.wait_for_text("early");
    assert_eq!(rig.server.cli(&logs).ok().text(), "early\n");
    rig.work.write("go", "");
    assert_eq!(following.finish().ok().text(), "early\nlate\n");
}

#[test]
fn cancel_ends_the_step_and_drops_the_rest() {
    let rig = Rig::start();
    let run = rig.submit(&["run: touch WORK/begun; sleep 600", "run: touch WORK/later"]);
    wait_until("the step starts", || rig.work.has("begun"));
    rig.server.cli(&["cancel", &run]).ok();
    rig.finish(&run)
        .has("status", ["cancelled"; 2])
        .has("attempts", [1, 0]);
    assert!(!rig.work.has("later"));
    rig.server.cli(&["watch", &run]).exits(1);
}

#[test]
fn ctrl_c_detaches_from_an_apply() {
    let rig = Rig::start();
    let applying = rig.server.cli_in_background(&[
        "apply",
        &rig.plan(&[&format!("run: echo BEGUN | tr A-Z a-z; {UNTIL_GO}")]),
    ]);
    applying.wait_for_text("begun");
    applying.signal(Signal::SIGINT);
    let run = rig.server.cli(&["runs", "--json"]).json()[0]["id"].clone();
    applying
        .finish()
        .says(&format!("dialhome watch {}", text(&run)))
        .says("dialhome cancel");
    rig.work.write("go", "");
    rig.finish(text(&run)).succeeded();
}

#[test]
fn retry_goes_on_from_the_failed_step_of_the_failed_node() {
    let rig = Rig::start();
    let _other = rig.server.join("web-2");
    let plan = "target: all
steps:
  - run: echo first >>WORK/$DIALHOME_NODE
  - run: test $DIALHOME_NODE = web-1 || test -e WORK/mended
  - run: echo last >>WORK/$DIALHOME_NODE
";
    let run = rig.server.submit(&rig.fill(plan), &[]);
    rig.finish(&run).has(
        "status",
        [
            "succeeded",
            "succeeded",
            "succeeded",
            "succeeded",
            "failed",
            "skipped",
        ],
    );
    rig.work.write("mended", "");
    rig.server.cli(&["retry", &run]).ok();
    assert_eq!(
        [rig.work.read("web-1"), rig.work.read("web-2")],
        ["first\nlast\n"; 2]
    );
}

#[test]
fn a_retry_does_not_claim_success_for_a_node_that_is_gone() {
    let rig = Rig::start();
    let _other = rig.server.join("web-2");
    let failed = rig.server.submit(
        &rig.fill("target: all\nsteps:\n  - run: test -e WORK/go\n"),
        &[],
    );
    rig.finish(&failed).has("status", ["failed", "failed"]);
    rig.server.cli(&["node", "revoke", "web-2"]).ok();
    rig.work.write("go", "");
    let again = rig.server.cli(&["retry", &failed, "--detach"]).ok().line();
    rig.finish(&again)
        .has("status", ["succeeded", "cancelled"])
        .says(2, "removed or revoked");
    rig.server.cli(&["watch", &again]).exits(1);
}

#[test]
fn a_command_past_the_most_that_a_node_runs_at_once_says_why_it_waits() {
    let rig = Rig::start();
    let issue = |words: &[&str]| {
        rig.server
            .cli(&[&["run", "web-1", "--detach", "--"], words].concat())
            .ok()
            .line()
    };
    let sleepers: Vec<String> = (0..64).map(|_| issue(&["sleep", "600"])).collect();
    let watching = rig.server.cli_in_background(&["watch", &issue(&["true"])]);
    watching.wait_for_text("already running 64 commands");
    rig.server.cli(&["cancel", &sleepers[0]]).ok();
    watching.finish().ok();
}
