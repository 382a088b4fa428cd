//! A pick after its node is lost: no blank machine may start a second cluster.

use dialhome_tests::{Server, releases, wait_until};

use crate::fleet::Fleet;

const CLUSTER: &str = r#"name: cluster
vars: { masters: 1 }
stages:
  - { name: prepare, target: role=master, count: "${{ vars.masters }}", steps: [{ run: "true" }] }
  - name: first
    target: role=master
    pick: 1
    steps:
      - { run: "MARK init; touch $TMPDIR/member", unless: test -e $TMPDIR/member }
      - { run: echo $DIALHOME_NODE, capture: leader }
  - name: others
    target: role=master
    except: first
    steps:
      - run: MARK join-$LEADER; touch $TMPDIR/member
        unless: test -e $TMPDIR/member
        env: { LEADER: "${{ stages.first.nodes[0].outputs.leader }}" }
"#;

/// `master1` had the pick, and is now blank.
fn rebuild_first(fleet: &mut Fleet, flags: &[&str]) {
    ["master1", "master2", "master3"]
        .iter()
        .for_each(|name| fleet.join(name));
    fleet.apply(CLUSTER, flags).ok();
    assert_eq!(
        fleet.take_sorted_ledger(),
        "init:master1 join-master1:master2 join-master1:master3"
    );
    fleet.stop("master1");
    fleet.admit(fleet.expect("master1", &["--replace"]));
}

#[test]
fn a_repick_goes_to_a_node_of_the_cluster_even_if_it_must_wait_for_one() {
    let mut fleet = Fleet::of(&[]);
    rebuild_first(&mut fleet, &[]);
    fleet
        .apply(CLUSTER, &[])
        .exits(1)
        .says("apply with --repick");
    fleet.stop("master2");
    fleet.stop("master3");
    fleet
        .apply(CLUSTER, &["--repick", "--online"])
        .exits(1)
        .says("the pick goes to a node that has succeeded in this plan: master2, master3");
    let unprepared = CLUSTER.replace(
        "name: prepare, target: role=master",
        "name: prepare, target: master1",
    );
    let applying = fleet.begin(&unprepared, &["--repick"]);
    applying.wait_for_text("the pick goes to a node that has succeeded");
    fleet.resume("master3");
    fleet.wait_for_mark("join-master3:master1");
    fleet.resume("master2");
    applying.finish().ok();
    assert_eq!(fleet.ledger(), "join-master3:master1");
}

#[test]
fn what_succeeded_under_a_released_server_counts_for_a_repick() {
    for programs in releases::programs() {
        let mut fleet = Fleet::on(Server::from_programs(&programs).launch(), &[]);
        rebuild_first(&mut fleet, &[]);
        fleet.server.kill();
        fleet.server.upgrade();
        fleet.server.restart();
        fleet
            .apply(CLUSTER, &["--repick", "--var", "masters=3"])
            .ok();
        assert_eq!(fleet.ledger(), "join-master2:master1");
    }
}

#[test]
fn a_pick_can_be_named_but_not_a_blank_machine() {
    let mut fleet = Fleet::of(&[]);
    rebuild_first(&mut fleet, &[]);
    fleet
        .apply(CLUSTER, &["--pick", "first=master1"])
        .exits(1)
        .says("pick from master2, master3");
    fleet
        .apply(CLUSTER, &["--pick", "frist=master3"])
        .exits(2)
        .says("did you mean `first`");
    fleet
        .apply(
            CLUSTER,
            &["--pick", "first=master2", "--pick", "first=master3"],
        )
        .exits(2)
        .says("picks 1 node");
    fleet.apply(CLUSTER, &["--pick", "first=master3"]).ok();
    assert_eq!(fleet.ledger(), "join-master3:master1");
    fleet.apply(CLUSTER, &[]).ok();
    assert_eq!(fleet.cli("outputs last leader").ok().line(), "master3");
    fleet
        .cli("node retire master3")
        .ok()
        .says("is a picked node of the plan cluster");
}

const MAIN: &str = "name: main
stages: [{ name: main, target: role=master, pick: 1, steps: [run: test ! -e WORK/ill; MARK init] }]";

#[test]
fn a_pick_does_not_move_while_its_node_may_yet_do_the_stage() {
    let mut fleet = Fleet::of(&["master1", "master2"]);
    fleet.stop("master1");
    let first = fleet.apply(MAIN, &["--pick", "main=master1", "--detach"]);
    let first = first.ok().line();
    let still = format!("master1 still has this stage to do in {first}");
    fleet
        .apply(MAIN, &["--pick", "main=master2"])
        .exits(1)
        .says(&still);
    fleet.cli("node label master1 role=spare").ok();
    fleet.apply(MAIN, &["--repick"]).exits(1).says(&still);

    fleet.cli(&format!("cancel {first}")).ok();
    fleet.apply(MAIN, &["--repick"]).ok();
    assert_eq!(fleet.ledger(), "init:master2");
}

#[test]
fn a_retry_is_refused_for_a_node_that_has_lost_its_pick() {
    let fleet = Fleet::of(&["master1", "master2"]);
    fleet.work.write("ill", "");
    fleet.apply(MAIN, &[]).exits(1);
    let failed = fleet.last_run();
    std::fs::remove_file(fleet.work.join("ill")).unwrap();
    fleet.apply(MAIN, &["--pick", "main=master2"]).ok();
    fleet
        .cli(&format!("retry {failed}"))
        .exits(1)
        .says("master1 has since lost its pick");
    assert_eq!(fleet.ledger(), "init:master2");
}

#[test]
fn with_no_success_on_record_a_repick_goes_to_the_oldest_node() {
    let mut fleet = Fleet::of(&["master1", "master2"]);
    fleet.work.write("ill", "");
    fleet.apply(MAIN, &[]).exits(1);
    std::fs::remove_file(fleet.work.join("ill")).unwrap();
    fleet.stop("master1");
    fleet.admit(fleet.expect("master1", &["--replace"]));
    fleet.apply(MAIN, &["--repick"]).ok();
    assert_eq!(fleet.ledger(), "init:master2");
}

#[test]
fn a_newer_apply_cancels_a_repick_that_waits() {
    let mut fleet = Fleet::of(&[]);
    rebuild_first(&mut fleet, &[]);
    let abandoned = fleet
        .apply(CLUSTER, &["--repick", "--var", "masters=4", "--detach"])
        .ok()
        .line();
    fleet.apply(CLUSTER, &["--pick", "first=master3"]).ok();
    let shown = fleet.server.finish(&abandoned);
    assert_eq!(shown["status"], "cancelled");
    assert_eq!(
        shown["message"],
        format!("replaced by {}", fleet.last_run())
    );
}

#[test]
fn late_joiners_wait_until_a_lost_pick_is_replaced() {
    check_lost_pick(&mut Fleet::of(&[]));
}

pub fn check_lost_pick(fleet: &mut Fleet) {
    rebuild_first(fleet, &["--standing"]);
    let standing = fleet.last_run();
    wait_until("the plan misses its pick", || {
        fleet.server.why(&standing).codes() == ["pick_lost"]
    });
    fleet
        .server
        .why("master1")
        .has("pick_lost", "its picked node master1 is gone");
    assert_eq!(fleet.ledger(), "");

    // The standing plan also takes the pick of a run that does not replace it.
    let moved = CLUSTER.replace(
        "      - { run: echo $",
        "      - { run: 'true' }\n      - { run: echo $",
    );
    fleet.apply(&moved, &["--repick"]).ok();
    fleet.join("master4");
    fleet.wait_for_mark("join-master2:master4");
    assert_eq!(fleet.ledger(), "join-master2:master1 join-master2:master4");
    fleet.server.why(&standing).lacks("pick_lost");
}
