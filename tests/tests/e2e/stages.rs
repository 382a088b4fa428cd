//! Stages, picks and rollouts.

use crate::fleet::Fleet;
use crate::rig::assert_contains;

pub const CLUSTER: &str = "name: cluster
stages:
  - { name: first, target: role=master, count: 3, pick: 1, steps: [run: MARK init] }
  - name: others
    target: role=master
    except: first
    batch: 1
    steps: [run: MARK begin, run: MARK end]
";

#[test]
fn a_plan_waits_for_its_machines_and_says_which_are_missing() {
    let mut fleet = Fleet::of(&[]);
    let third = fleet.expect("master3", &[]);
    let apply = fleet.begin(CLUSTER, &[]);
    apply.wait_for_text("0 of 3; missing master3");
    fleet.join("master1");
    fleet.join("master2");
    apply.wait_for_text("2 of 3; missing master3");
    assert_eq!(fleet.ledger(), "");

    fleet.admit(third);
    apply
        .finish()
        .ok()
        .says("Stage others: succeeded (2 nodes)");
    assert_eq!(
        fleet.ledger(),
        "init:master1 begin:master2 end:master2 begin:master3 end:master3"
    );
    fleet
        .last_shown()
        .has("stage", ["first", "others", "others", "others", "others"]);
}

#[test]
fn a_wait_for_machines_ends_by_saying_what_it_had() {
    let mut fleet = Fleet::of(&["master1", "master2"]);
    fleet.agents.remove("master2");
    fleet.server.wait_for_node("master2", "offline");
    let _third = fleet.expect("master3", &[]);
    let given_up = fleet.apply(CLUSTER, &["--start-within", "1s"]).exits(1);
    given_up.says(
        "gave up after 1s of waiting for `role=master`: 1 of 3; missing master3; offline: master2",
    );
    assert_eq!(
        (fleet.last_shown().0["status"].as_str(), &*fleet.ledger()),
        (Some("timed_out"), "")
    );
}

#[test]
fn a_pick_stays_until_its_node_is_gone_and_the_operator_agrees() {
    let mut fleet = Fleet::of(&["master5", "master6", "master7"]);
    let first = |fleet: &Fleet, flags| {
        fleet.apply(CLUSTER, flags).ok();
        fleet
            .take_sorted_ledger()
            .rsplit(' ')
            .next()
            .unwrap()
            .to_owned()
    };
    assert_eq!(first(&fleet, &[]), "init:master5");
    fleet.join("master1");
    fleet.server.restart();
    assert_eq!(first(&fleet, &[]), "init:master5");

    fleet.server.cli(&["node", "revoke", "master5"]).ok();
    let refused = fleet.apply(CLUSTER, &[]);
    assert!(refused.code != 0 && fleet.ledger().is_empty(), "{refused}");
    refused
        .says("its picked node master5 is gone")
        .says("--repick");
    assert_eq!(first(&fleet, &["--repick"]), "init:master1");
}

const ROLLOUT: &str = "vars: { allowed: 0 }
stages:
  - name: roll
    target: all
    batch: 25%
    max_failures: ${{ vars.allowed }}
    steps:
      - run: MARK a
      - { name: health, run: 'echo it is ill; test $DIALHOME_NODE != web2 -o -e WORK/mended' }
    on_failure:
      - { run: MARK evidence, if: steps.health.exit_code == 1 }
  - { name: after, target: all, batch: 1, steps: [run: MARK z] }
";

#[test]
fn a_halted_rollout_names_the_nodes_it_never_touched_and_a_retry_goes_on() {
    let fleet = Fleet::of(&["web1", "web2", "web3", "web4"]);
    let halted = fleet
        .apply(ROLLOUT, &[])
        .exits(1)
        .says("| it is ill")
        .says("Never touched: web3, web4");
    halted
        .says("Stage after: not started")
        .says("1 node failed in the stage roll, and max_failures is 0");
    assert_eq!(fleet.ledger(), "a:web1 a:web2 evidence:web2");

    fleet.work.write("mended", "");
    fleet.work.write("ledger", "");
    fleet.server.cli(&["retry", &fleet.last_run()]).ok();
    assert_eq!(fleet.ledger(), "a:web3 a:web4 z:web1 z:web2 z:web3 z:web4");
}

#[test]
fn an_allowed_failure_halts_nothing_but_still_fails_the_run() {
    let fleet = Fleet::of(&["web1", "web2", "web3"]);
    fleet
        .apply(ROLLOUT, &["--var", "allowed=1"])
        .exits(1)
        .says("3 nodes, 1 failed");
    assert_eq!(
        fleet.take_sorted_ledger(),
        "a:web1 a:web2 a:web3 evidence:web2 z:web1 z:web3"
    );

    fleet.work.write("mended", "");
    fleet.server.cli(&["retry", &fleet.last_run()]).ok();
    assert_eq!(fleet.ledger(), "z:web2");
}

#[test]
fn a_cancel_stops_the_batches_and_stages_to_come() {
    let fleet = Fleet::of(&["web1", "web2"]);
    let apply = fleet.begin(&ROLLOUT.replace("MARK a", "MARK a; sleep 600"), &[]);
    fleet.wait_for_mark("a:web1");
    fleet.server.cli(&["cancel", &fleet.last_run()]).ok();
    apply.finish().exits(1).says("cancelled");
    assert_eq!(fleet.ledger(), "a:web1");
}

#[test]
fn a_stage_that_matches_nothing_is_refused_before_anything_runs() {
    let fleet = Fleet::of(&["web1"]);
    let plan = "stages:
  - { name: a, target: all, steps: [run: MARK a] }
  - { name: b, target: role=wbe, steps: [run: MARK b] }";
    fleet.apply(plan, &[]).exits(2).says("role=web");
    assert_eq!(fleet.ledger(), "");
    fleet
        .apply(&plan.replace("role=wbe", "role=db, count: 0"), &[])
        .ok()
        .says("Stage b: succeeded (0 nodes)");
}

#[test]
fn a_node_that_comes_late_does_the_earlier_stages_first() {
    let mut fleet = Fleet::of(&["web1"]);
    let plan = "stages:
  - { name: base, target: all, steps: [run: MARK base] }
  - { name: app, target: role=web, count: 2, batch: 1, steps: [run: MARK app] }";
    let apply = fleet.begin(plan, &[]);
    apply.wait_for_text("1 of 2");
    fleet.join("web2");
    apply.finish().ok();
    assert_eq!(fleet.ledger(), "base:web1 base:web2 app:web1 app:web2");
}

#[test]
fn a_name_that_a_node_chose_gets_it_no_work_that_was_issued_before() {
    let fleet = Fleet::of(&[]);
    let apply = fleet.begin("{ target: 'master*', count: 1, steps: [run: MARK a] }", &[]);
    apply.wait_for_text("0 of 1");
    let _intruder = fleet.server.join("master9");
    apply.wait_for_text("chose its own name");
    assert_contains(
        &fleet.server.cli(&["show", &fleet.last_run()]).text(),
        "master9",
    );
    assert_eq!(fleet.ledger(), "");
}
