//! `dialhome drift`, and where its verdict shows. The contract in `actions` covers each action's comparison.

use dialhome_tests::Finished;
use serde_json::{Value, json};

use crate::fleet::Fleet;
use crate::rig::{assert_contains, text};

pub const PLAN: &str = "name: site
target: role=db
steps:
  - { name: conf, file: { path: 'WORK/${{ node.name }}', content: \"right\\n\" } }
  - directory: WORK/${{ node.name }}.d
";

fn drift(fleet: &Fleet, plan: &str, flags: &[&str]) -> Finished {
    let plan = fleet.plan(plan);
    fleet.server.cli(&[&["drift", &plan], flags].concat())
}

fn column(steps: &Value, field: &str) -> Value {
    let steps = steps.as_array().unwrap().iter();
    steps.map(|step| step[field].clone()).collect()
}

/// The lines of `/metrics` for one metric.
pub fn metric(fleet: &Fleet, name: &str) -> Vec<String> {
    let page = fleet.server.api().get("/metrics").body;
    let page = String::from_utf8(page).unwrap();
    let is_meant = |line: &&str| line.starts_with(&format!("{name}{{"));
    page.lines().filter(is_meant).map(str::to_owned).collect()
}

#[test]
fn a_verdict_shows_in_the_answer_the_nodes_and_the_metrics_until_an_apply() {
    check_verdicts(&Fleet::of(&["db1", "db2"]));
}

pub fn check_verdicts(fleet: &Fleet) {
    fleet.apply(PLAN, &[]).ok();
    drift(fleet, PLAN, &[])
        .ok()
        .says("nothing differs on 2 nodes");
    fleet.work.write("db2", "wrong\n");

    let steps = drift(fleet, PLAN, &["--json"]).exits(4).json();
    assert_eq!(column(&steps, "node"), json!(["db1", "db1", "db2", "db2"]));
    assert_eq!(
        column(&steps, "differs"),
        json!([false, false, true, false])
    );
    assert_eq!(steps[2]["name"], "conf");
    assert!(steps[2]["stage"].is_string() && steps[0]["diff"].is_null());
    assert_contains(text(&steps[2]["diff"]), "-wrong\n+right\n");
    drift(fleet, PLAN, &[])
        .exits(4)
        .prints("db2: step 1 (conf) differs");
    assert_eq!(fleet.work.read("db2"), "wrong\n");

    let listed = fleet.server.cli(&["nodes"]).ok().prints("DRIFT");
    listed.prints("1 step").prints("none").says("step 1 (conf)");
    let drifted = metric(fleet, "dialhome_node_step_drifted");
    assert!(
        drifted.len() == 1 && drifted[0].contains("db2") && drifted[0].contains("step=\"conf\""),
        "{drifted:?}"
    );
    let counts = metric(fleet, "dialhome_node_drifted_steps");
    assert!(counts[0].ends_with(" 0") && counts[1].ends_with(" 1"));

    let check = drift(fleet, PLAN, &["--detach"]).ok().line();
    let watched = fleet.server.cli(&["watch", &check]).exits(4);
    watched.prints("db2: step 1 (conf) differs");
    fleet.server.cli(&["watch", &check, "--json"]).exits(4);
    fleet.server.cli(&["runs"]).ok().prints("differs");
    let runs = fleet.server.cli(&["runs", "--json"]).ok().json();
    assert_eq!(
        column(&runs, "differs").as_array().unwrap()[..4],
        [true, true, true, false]
    );

    // An apply that goes on past a failure may have mended nothing.
    let tolerant = "name: site\ntarget: role=db\nsteps: [{ run: exit 1, continue_on_error: true }]";
    fleet.apply(tolerant, &[]).ok();
    assert_eq!(metric(fleet, "dialhome_node_step_drifted"), drifted);

    fleet.apply(PLAN, &[]).ok();
    assert_eq!(metric(fleet, "dialhome_node_step_drifted"), [""; 0]);
    assert_eq!(fleet.server.node("db2")["drift"], Value::Null);
}

#[test]
fn only_guards_and_read_only_commands_run() {
    let fleet = Fleet::of(&["db1"]);
    let plan = "target: db1
steps:
  - run: MARK plain
  - { run: MARK guarded, unless: MARK guard }
  - { run: MARK wanted, unless: 'false' }
  - { run: MARK reads; echo seen, read_only: true, capture: word }
  - file: { path: WORK/word, content: '${{ node.outputs.word }}' }
  - { run: exit 1, read_only: true }
  - { run: echo stale, read_only: true, changed_if: \"'stale' in stdout\" }
  - { run: MARK captures, capture: later }
  - file: { path: WORK/later, content: '${{ node.outputs.later }}' }
  - reboot: { command: MARK reboot }
  - wait: { path: WORK/never }
";
    fleet.work.write("word", "seen");
    let steps = drift(&fleet, plan, &["--json"]).exits(4).json();
    assert_eq!(
        column(&steps, "differs"),
        json!([
            null, false, true, false, false, true, true, null, null, null, false
        ])
    );
    assert_eq!(fleet.ledger(), "guard:db1 reads:db1");
    drift(&fleet, "target: db1\nsteps: [run: MARK plain]", &[])
        .ok()
        .says("Cannot check step 1");
}

#[test]
fn a_node_that_is_offline_or_cannot_be_read_is_never_called_the_same() {
    let mut fleet = Fleet::of(&["db1", "db2"]);
    fleet.apply(PLAN, &[]).ok();
    fleet.agents.get_mut("db2").unwrap().stop();
    fleet.server.wait_for_node("db2", "offline");
    let checked = drift(&fleet, PLAN, &[])
        .exits(1)
        .says("db2: ")
        .says("could not tell");
    assert!(!checked.stderr.contains("Waiting for db2"), "{checked}");
    fleet.server.cli(&["nodes"]).ok().prints("unknown");
    drift(&fleet, PLAN, &["--online"]).ok();

    let hangs = "target: db1\nsteps: [{ run: a, unless: sleep 600, timeout: 1s }]";
    drift(&fleet, hangs, &[])
        .exits(1)
        .says("could not be compared");
    fleet.work.write("db1", "wrong");
    drift(&fleet, PLAN, &[]).exits(4).says("db2: ");

    let known = fleet.server.node("db1")["drift"].clone();
    fleet.agents.get_mut("db1").unwrap().stop();
    fleet.server.wait_for_node("db1", "offline");
    drift(&fleet, PLAN, &[]).exits(1);
    assert_eq!(fleet.server.node("db1")["drift"], known);
}

#[test]
fn stages_are_checked_with_the_picks_and_outputs_of_the_last_run() {
    let fleet = Fleet::of(&["db1", "db2", "db3"]);
    let plan = "name: cluster
stages:
  - name: first
    target: role=db
    pick: 1
    steps: [{ run: echo sesame, capture: word, read_only: true }]
  - name: rest
    target: role=db
    batch: 1
    steps:
      - file: { path: 'WORK/${{ node.name }}', content: '${{ stages.first.nodes[0].outputs.word }}' }
";
    fleet.apply(plan, &[]).ok();
    drift(&fleet, plan, &[]).ok();
    for name in ["db2", "db3"] {
        fleet.work.write(name, "wrong");
    }
    let steps = drift(&fleet, plan, &["--json"]).exits(4).json();
    let steps = steps.as_array().unwrap().iter();
    let differing = steps.filter(|step| step["differs"] == true);
    let differing: Vec<_> = differing
        .map(|step| [text(&step["stage"]), text(&step["node"])])
        .collect();
    assert_eq!(differing, [["rest", "db2"], ["rest", "db3"]]);
}
