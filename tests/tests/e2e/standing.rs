//! Plans that stay open for nodes that come later.

use dialhome_tests::wait_until;

use crate::fleet::Fleet;
use crate::rig::names;

const POOL: &str = r#"name: pool
vars: { word: joined }
stages:
  - { name: first, target: role=master, pick: 1, steps: [{ run: echo $DIALHOME_NODE, capture: leader }] }
  - name: workers
    target: role=worker
    batch: 1
    steps:
      - run: test ! -e WORK/ill-$DIALHOME_NODE
      - run: MARK $WORD
        env: { WORD: "${{ vars.word }}-${{ stages.first.nodes[0].outputs.leader }}" }
"#;

fn standing(fleet: &Fleet) -> Vec<String> {
    let runs = fleet
        .server
        .cli(&["runs", "--standing", "--json"])
        .ok()
        .json();
    runs.as_array()
        .unwrap()
        .iter()
        .map(|run| run["id"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_late_joiner_gets_its_stage_once_also_after_restarts() {
    check_late_joiners(&mut Fleet::of(&[]));
}

pub fn check_late_joiners(fleet: &mut Fleet) {
    fleet.join("master2");
    fleet
        .apply(POOL, &["--standing"])
        .ok()
        .says("stays active for nodes that join later");
    fleet.server.cli(&["runs"]).ok().prints("standing");
    fleet.join("master1");
    fleet.join("worker1");
    fleet.wait_for_mark("joined-master2:worker1");

    fleet.server.restart();
    fleet.agents.get_mut("worker1").unwrap().restart();
    fleet.join("spare1");
    fleet
        .server
        .cli(&["node", "label", "spare1", "role=worker"])
        .ok();
    fleet.wait_for_mark("joined-master2:spare1");
    assert_eq!(
        fleet.ledger(),
        "joined-master2:worker1 joined-master2:spare1"
    );
    assert_eq!(
        fleet
            .server
            .cli(&["outputs", &fleet.last_run(), "leader"])
            .ok()
            .line(),
        "master2"
    );
}

#[test]
fn a_failed_late_joiner_holds_up_nobody_and_can_be_retried() {
    let mut fleet = Fleet::of(&["master1"]);
    fleet.apply(POOL, &["--standing"]).ok();
    fleet.work.write("ill-worker1", "");
    fleet.join("worker1");
    fleet.join("worker2");
    fleet.wait_for_mark("joined-master1:worker2");
    let first = fleet.last_run();
    wait_until("no node is at work", || {
        fleet.server.show(&first)["stages"][1]["status"] != "running"
    });
    fleet.server.cli(&["show", &first]).prints("1 failed");

    std::fs::remove_file(fleet.work.join("ill-worker1")).unwrap();
    fleet.server.cli(&["retry", &first]).ok();
    fleet.join("worker3");
    fleet.wait_for_mark("joined-master1:worker3");
    assert_eq!(
        fleet.ledger().replace("joined-master1:", ""),
        "worker2 worker1 worker3"
    );
    assert_eq!(standing(&fleet), [fleet.last_run()]);
}

#[test]
fn a_standing_plan_is_replaced_by_name_and_closed_by_a_cancel() {
    let mut fleet = Fleet::of(&["master1"]);
    fleet.apply(POOL, &["--standing"]).ok();
    let first = fleet.last_run();
    fleet.apply(POOL, &["--standing", "--var", "word=new"]).ok();
    assert_eq!(standing(&fleet), [fleet.last_run()]);
    fleet
        .server
        .cli(&["show", &first])
        .prints(&format!("replaced by {}", fleet.last_run()));
    fleet.join("worker1");
    fleet.wait_for_mark("new-master1:worker1");

    fleet.server.cli(&["cancel", &fleet.last_run()]).ok();
    fleet.server.finish(&fleet.last_run());
    assert_eq!(standing(&fleet), [""; 0]);
    fleet.join("worker2");
    fleet
        .apply("{ target: worker2, steps: [run: MARK other] }", &[])
        .ok();
    assert_eq!(fleet.ledger(), "new-master1:worker1 other:worker2");

    fleet
        .apply("{ target: all, steps: [run: a] }", &["--standing"])
        .exits(2)
        .says("name");
}

#[test]
fn an_ephemeral_node_leaves_and_frees_its_place_in_the_batch() {
    let mut fleet = Fleet::of(&["master1"]);
    let slow = POOL.replace(
        "test ! -e WORK/ill-$DIALHOME_NODE",
        "MARK begun; test $DIALHOME_NODE = worker2 || sleep 600",
    );
    fleet.apply(&slow, &["--standing"]).ok();
    fleet.admit(fleet.expect("worker1", &["--ephemeral", "1s"]));
    fleet.wait_for_mark("begun:worker1");
    fleet.join("worker2");
    fleet.agents.remove("worker1");
    fleet.wait_for_mark("joined-master1:worker2");
    assert_eq!(
        names(&fleet.server.cli(&["nodes", "--json"]).json()),
        ["master1", "worker2"]
    );
}
