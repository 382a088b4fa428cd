//! Steps that run on another node.

use dialhome_tests::wait_until;
use serde_json::{Value, json};

use crate::fleet::Fleet;
use crate::rig::{Ended, assert_contains};

const DRAIN: &str = r#"name: roll
target: role=worker
batch: 1
steps:
  - { name: drain, run: MARK drain-on-RUNNER, run_on: role=master }
  - run: MARK own-on-RUNNER
  - { run: MARK back-on-RUNNER, run_on: role=master }
"#;
const GATED: &str = r#"target: role=worker
steps:
  - { run: "MARK begun-on-RUNNER; GATE; echo done", run_on: role=master }
  - run: MARK after
"#;

#[test]
fn the_step_runs_elsewhere_and_all_else_stays_with_its_node() {
    check_delegation(&mut Fleet::of(&[]));
}

pub fn check_delegation(fleet: &mut Fleet) {
    ["master1", "worker1", "worker2"]
        .iter()
        .for_each(|name| fleet.join(name));
    fleet
        .apply(DRAIN, &[])
        .ok()
        .says("worker2: [1/3] drain (on master1): succeeded");
    assert_eq!(
        fleet.take_ledger(),
        "drain-on-master1:worker1 own-on-worker1:worker1 back-on-master1:worker1 \
         drain-on-master1:worker2 own-on-worker2:worker2 back-on-master1:worker2"
    );
    let ran_on = json!(["master1", null, "master1", "master1", null, "master1"]);
    assert_eq!(fleet.last_shown().has("ran_on", ran_on).0["nodes"], 2);

    fleet.server.folder.write("large", "x".repeat(100_000));
    let plan = r#"target: worker1
steps:
  - { name: ask, run: [echo, "token for ${{ node.name }}"], run_on: master1, capture: { name: token, secret: true } }
  - { name: quiet, run: echo nothing new, changed_if: '"nothing" not in stdout', run_on: master1 }
  - { name: odd, run: "echo oh >&2; exit 7", run_on: master1, continue_on_error: true }
  - { run: [touch, "WORK/${{ node.name }}"], run_on: nobody, if: steps.quiet.changed }
  - { file: { path: WORK/copy, source: large }, run_on: master1 }
  - run: echo "$TOKEN" | tee WORK/token; MARK $CODE
    env: { TOKEN: "${{ node.outputs.token }}", CODE: "${{ steps.odd.exit_code }}" }
"#;
    fleet.apply(plan, &[]).ok().says("no node matches `nobody`");
    let run = fleet
        .last_shown()
        .has(
            "status",
            [
                "succeeded",
                "succeeded",
                "failed",
                "skipped",
                "succeeded",
                "succeeded",
            ],
        )
        .has("changed", [true, false, false, false, true, true]);
    assert_contains(&run.0["steps"][3]["name"].to_string(), "/worker1");
    assert_eq!(fleet.ledger(), "7:worker1");
    assert_eq!(fleet.work.read("token"), "token for worker1\n");
    assert_eq!(fleet.work.read("copy").len(), 100_000);
    fleet
        .cli("logs last --node worker1 --step odd")
        .ok()
        .says("oh");
    assert!(!fleet.cli("logs last").ok().text().contains("token for"));
}

#[test]
fn a_node_that_has_succeeded_goes_before_a_blank_one_and_another_before_itself() {
    let fleet = Fleet::of(&["master1", "master2", "master3"]);
    let plan = r#"name: cluster
stages:
  - { name: prepare, target: role=master, steps: [{ run: "true" }] }
  - { name: first, target: role=master, pick: 1, steps: [{ run: "true" }] }
  - { name: others, target: role=master, except: first, steps: [{ run: MARK RUNNER, run_on: role=master }] }
  - { name: last, target: master1, steps: [{ run: MARK RUNNER, run_on: master1|master3 }, { run: MARK RUNNER, run_on: master1 }] }
"#;
    fleet.apply(plan, &[]).ok();
    assert_eq!(
        fleet.take_sorted_ledger(),
        "master1:master1 master1:master2 master1:master3 master3:master1"
    );
}

#[test]
fn two_nodes_that_choose_each_other_wait_for_neither_plan() {
    let fleet = Fleet::of(&["master1", "master2"]);
    let plan = r#"target: role=master
steps:
  - { run: "MARK RUNNER; until test $(wc -l <WORK/ledger) = 2; do sleep 0.05; done", run_on: role=master }
"#;
    fleet.apply(plan, &[]).ok();
    assert_eq!(
        fleet.take_sorted_ledger(),
        "master1:master2 master2:master1"
    );
}

#[test]
fn no_match_is_an_error_and_an_offline_match_is_waited_for() {
    let mut fleet = Fleet::of(&["worker1"]);
    fleet
        .apply(DRAIN, &[])
        .exits(2)
        .says("`run_on` of step 1 (drain): no node matches `role=master`");
    fleet
        .apply(&format!("count: 1\n{DRAIN}"), &[])
        .exits(1)
        .says("no node matches `run_on: role=master`");

    fleet.join("master1");
    fleet.stop("master1");
    fleet.apply(DRAIN, &["--start-within", "1s"]).exits(1).says(
        "gave up after 1s: `run_on: role=master` needs an online node, and master1 is offline",
    );
    let applying = fleet.begin(DRAIN, &[]);
    applying.wait_for_text("needs an online node, and master1 is offline");
    fleet
        .server
        .why("last")
        .has("waiting_for_nodes", "master1 is offline");
    assert_eq!(fleet.ledger(), "");
    fleet.resume("master1");
    applying.finish().ok();
}

#[test]
fn the_step_runs_once_though_its_node_and_the_server_die() {
    let mut fleet = Fleet::of(&["master1", "worker1"]);
    let applying = fleet.begin(GATED, &[]);
    fleet.wait_for_mark("begun-on-master1:worker1");
    fleet.join("master2");
    fleet.stop("master1");
    applying.wait_for_text("may be running step 1 for worker1");
    fleet.server.restart();
    fleet.open_gate();
    fleet.resume("master1");
    applying.finish().ok().prints("worker1 | done");
    assert_eq!(fleet.ledger(), "begun-on-master1:worker1 after:worker1");
}

#[test]
fn a_step_whose_node_is_lost_is_interrupted_and_a_retry_chooses_anew() {
    let mut fleet = Fleet::of(&["master1", "worker1"]);
    let applying = fleet.begin(GATED, &[]);
    fleet.wait_for_mark("begun-on-master1:worker1");
    fleet.join("master2");
    fleet.agents.get_mut("master1").unwrap().kill_family();
    fleet.cli("node remove master1").ok();
    applying
        .finish()
        .exits(1)
        .says("master1 was removed before it reported");
    fleet.last_shown().has("status", ["interrupted", "skipped"]);
    fleet.open_gate();
    fleet.cli("retry last").ok();
    assert_eq!(
        fleet.ledger(),
        "begun-on-master1:worker1 begun-on-master2:worker1 after:worker1"
    );
}

#[test]
fn a_cancel_keeps_the_result_of_a_step_that_has_run() {
    let mut fleet = Fleet::of(&["master1", "worker1"]);
    let run = fleet.apply(GATED, &["--detach"]).ok().line();
    fleet.wait_for_mark("begun-on-master1:worker1");
    fleet.stop("worker1");
    fleet.open_gate();
    wait_until("the step has ended", || {
        fleet.server.show(&run)["steps"][0]["status"] == "succeeded"
    });
    fleet
        .server
        .api()
        .post("/v1/runs/last/cancel", &Value::Null)
        .expect(200);
    fleet.resume("worker1");
    Ended(fleet.server.finish(&run)).has("status", ["succeeded", "cancelled"]);
    fleet.cli("retry last").ok();
    assert_eq!(
        fleet.take_ledger(),
        "begun-on-master1:worker1 after:worker1"
    );

    std::fs::remove_file(fleet.work.join("go")).unwrap();
    let run = fleet.apply(GATED, &["--detach"]).ok().line();
    fleet.wait_for_mark("begun-on-master1:worker1");
    fleet.cli("cancel last").ok();
    Ended(fleet.server.finish(&run))
        .has("status", ["cancelled"; 2])
        .says(1, "while it ran");
}

#[test]
fn a_dry_run_and_a_drift_check_ask_the_other_node() {
    let fleet = Fleet::of(&["master1", "worker1"]);
    let plan = "target: worker1\nsteps:\n  - { run: MARK RUNNER, run_on: master1, read_only: true }\n  \
                - { file: { path: WORK/entry, content: a }, run_on: master1 }\n";
    fleet
        .apply(plan, &["--dry-run"])
        .ok()
        .prints("run_on: master1");
    assert_eq!(fleet.ledger(), "");
    let drift = fleet
        .server
        .cli(&["drift", &fleet.plan(plan), "--json"])
        .exits(4)
        .json();
    assert_eq!([&drift[0]["differs"], &drift[1]["differs"]], [false, true]);
    assert_eq!(fleet.ledger(), "master1:worker1");
    assert_eq!(fleet.server.node("master1")["drift"], Value::Null);
    assert_eq!(fleet.server.node("worker1")["drift"][0]["count"], 1);
}

#[test]
fn a_confined_key_reaches_no_other_node_and_a_secret_goes_by_the_node_that_gets_it() {
    let fleet = Fleet::of(&["master1", "worker1"]);
    fleet
        .server
        .operator("team", &["--role", "operator", "--scope", "role=worker"]);
    fleet
        .apply(DRAIN, &["--config", "team.toml"])
        .exits(3)
        .says("is outside `role=worker`");
    let os = fleet.server.node("master1")["facts"]["os"]
        .as_str()
        .unwrap()
        .to_owned();
    let by_fact =
        format!("target: worker1\nsteps: [{{ run: MARK RUNNER, run_on: facts.os={os} }}]");
    fleet.apply(&by_fact, &["--config", "team.toml"]).ok();
    assert_eq!(fleet.take_ledger(), "worker1:worker1");

    for role in ["master", "worker"] {
        let secret = json!({ "value": "swordfish", "scope": format!("role={role}") }).to_string();
        fleet
            .server
            .api()
            .call(
                "PUT",
                &format!("/v1/secrets/{role}"),
                &[],
                secret.as_bytes(),
            )
            .expect(200);
    }
    let plan = |name: &str| {
        format!(
            "target: worker1\nsteps: [{{ run: 'true', run_on: master1, env: {{ A: '${{{{ secrets.{name} }}}}' }} }}]"
        )
    };
    fleet.apply(&plan("master"), &[]).ok();
    fleet
        .apply(&plan("worker"), &[])
        .exits(1)
        .says("only for `role=worker`");
}

#[test]
fn a_confined_key_cannot_draw_others_steps_to_its_node() {
    let fleet = Fleet::of(&["master1", "worker1"]);
    fleet
        .server
        .operator("team", &["--role", "operator", "--scope", "role=worker"]);
    let plan = "name: a\ntarget: master1\nsteps: [{ run: 'true' }]\non_leave: [{ run: 'true', run_on: 'vault=yes,facts.cpus!=0' }]";
    fleet.apply(plan, &[]).ok();
    fleet
        .cli("--config team.toml node label worker1 vault=yes")
        .exits(3);
    fleet
        .cli("--config team.toml node label worker1 other=yes")
        .ok();
}

#[test]
fn what_cannot_run_elsewhere_is_refused() {
    let fleet = Fleet::of(&[]);
    for (steps, words) in [
        (
            "{ reboot: true, run_on: a }",
            "a `reboot` cannot have `run_on`",
        ),
        (
            "{ run: a, run_on: '${{ node.name }}' }",
            "can use only `vars`",
        ),
        ("{ run: a, if: node.gone }", "only in `on_leave`"),
        ("{ run: a, delegate_to: a }", "did you mean `run_on`"),
        (
            "{ name: a, run: a, run_on: a }, { service: { name: a, restart_on: a } }",
            "cannot trigger a restart",
        ),
        ("{ run: a, on_unreachable: { after: 1m } }", "needs `run`"),
        (
            "{ wait: { path: /a }, on_unreachable: { run: a } }",
            "a step that changes nothing",
        ),
    ] {
        let plan = fleet.plan(&format!("target: a\nsteps: [{steps}]"));
        fleet.server.cli(&["check", &plan]).exits(2).says(words);
    }
}
