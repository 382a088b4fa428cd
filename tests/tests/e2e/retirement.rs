//! `on_leave`, and each way in which a node is retired.

use dialhome_tests::webhooks::Receiver;
use dialhome_tests::{Agent, Server, wait_until};

use crate::fleet::Fleet;
use crate::rig::assert_contains;

const CLUSTER: &str = r#"name: cluster
vars: { word: old }
stages:
  - name: masters
    target: role=master
    steps: [{ run: echo seven, capture: id }]
  - name: prepare
    target: role=worker
    count: 0
    steps: [{ run: echo mine, capture: { name: own, secret: true } }]
    on_leave: [{ run: MARK unprepare }]
  - name: workers
    target: role=worker
    count: 0
    steps: [{ run: MARK join }]
    on_leave:
      - run: MARK drain-$WORDS
        run_on: role=master
        env: { WORDS: "${{ node.name }}-${{ vars.word }}-${{ node.outputs.own }}-${{ stages.masters.nodes[0].outputs.id }}" }
      - run: test ! -e WORK/ill; MARK reset
      - { run: "test ! -e WORK/down; MARK delete", run_on: role=master }
      - { run: MARK mourn, run_on: role=master, if: node.gone }
"#;
const DRAINED: &str = "drain-worker1-old-mine-seven:worker1";

fn cluster(fleet: &mut Fleet, flags: &[&str]) {
    fleet.join("master1");
    fleet.admit(fleet.expect("worker1", flags));
    fleet.apply(CLUSTER, &["--standing"]).ok();
    fleet.take_ledger();
}

fn started() -> Fleet {
    let mut fleet = Fleet::of(&[]);
    cluster(&mut fleet, &[]);
    fleet
}

#[test]
fn a_retirement_takes_down_what_was_set_up_last_first_and_goes_on_after_a_failure() {
    check_retirement(&mut Fleet::of(&[]));
}

pub fn check_retirement(fleet: &mut Fleet) {
    cluster(fleet, &[]);
    let extra =
        "name: extra\ntarget: worker1\nsteps: [{ run: 'true' }]\non_leave: [{ run: MARK extra }]";
    fleet.apply(extra, &[]).ok();
    fleet.work.write("ill", "");
    fleet
        .cli("node retire worker1")
        .exits(1)
        .says("the node stays, and `dialhome node retire worker1` resumes");
    assert_eq!(fleet.take_ledger(), format!("extra:worker1 {DRAINED}"));
    fleet
        .server
        .why("worker1")
        .has("retirement_failed", "node retire worker1");
    fleet.cli("retry last").exits(1).says("node retire");
    fleet.cli("run worker1 -- true").ok();

    std::fs::remove_file(fleet.work.join("ill")).unwrap();
    let report = fleet
        .cli("node retire worker1 --json")
        .ok()
        .says("Retired worker1")
        .json();
    assert_eq!(report["removed"], true);
    assert_eq!(
        fleet.take_ledger(),
        "reset:worker1 delete:worker1 unprepare:worker1"
    );
    assert_eq!(fleet.node_names(), "master1");
    fleet.cli("audit").ok().prints("node.retire");
    fleet.cli("node retire master1").ok().says("no on_leave");
}

#[test]
fn the_steps_are_from_the_last_run_that_the_node_was_in() {
    let fleet = started();
    let halting = CLUSTER
        .replace("run: echo mine", "run: exit 1")
        .replace("MARK unprepare", "MARK newer");
    fleet.apply(&halting, &["--var", "word=new"]).exits(1);
    fleet.cli("node retire worker1").ok();
    assert_eq!(
        fleet.take_ledger(),
        format!("{DRAINED} reset:worker1 delete:worker1 newer:worker1")
    );

    let fleet = started();
    let shorter = "name: cluster\ntarget: role=worker\nsteps: [{ run: 'true' }]";
    fleet.apply(shorter, &[]).ok();
    fleet.cli("node retire worker1").ok().says("no on_leave");
}

#[test]
fn the_steps_outlast_the_retention_of_runs() {
    let mut fleet = Fleet::on(
        Server::new().config("run_retention = '1s'").launch(),
        &["master1", "worker1"],
    );
    fleet.apply(CLUSTER, &[]).ok();
    let later = fleet.cli("run all --detach -- true").ok().line();
    wait_until("later runs have expired", || {
        fleet.cli(&format!("show {later}")).code != 0
    });
    fleet.server.restart();
    fleet.cli("node retire worker1 --detach").ok();
    wait_until("the node has left", || fleet.node_names() == "master1");
    assert_contains(&fleet.ledger(), DRAINED);
}

#[test]
fn for_a_dead_machine_only_the_steps_of_other_nodes_run() {
    let mut fleet = started();
    fleet.stop("worker1");
    fleet.cli("run worker1 --detach -- true").ok();
    fleet
        .cli("node retire worker1 --gone")
        .ok()
        .says("skipped: the node is gone");
    assert_eq!(
        fleet.ledger(),
        format!("{DRAINED} delete:worker1 mourn:worker1")
    );
    assert_eq!(fleet.node_names(), "master1");
}

#[test]
fn a_machine_that_dies_in_mid_retirement_is_finished_as_gone_across_a_restart() {
    let mut fleet = Fleet::of(&["master1", "worker1"]);
    fleet
        .apply(
            &CLUSTER.replace("test ! -e WORK/ill; MARK reset", "MARK reset; GATE"),
            &[],
        )
        .ok();
    let first = fleet
        .server
        .cli_in_background(&["node", "retire", "worker1"]);
    fleet.wait_for_mark("reset:worker1");
    fleet
        .apply("target: all\nsteps: [{ run: MARK new }]", &[])
        .ok();
    fleet.agents.get_mut("worker1").unwrap().kill_family();
    fleet.server.restart();
    first.wait_for_text("node retire --gone worker1");
    fleet.cli("node retire --gone worker1").ok();
    first.finish().ok();
    assert_eq!(
        fleet.ledger(),
        format!("join:worker1 {DRAINED} reset:worker1 new:master1 delete:worker1 mourn:worker1")
    );
}

#[test]
fn a_cancelled_retirement_leaves_the_node() {
    let mut fleet = started();
    fleet.stop("master1");
    fleet.cli("node retire worker1 --gone --detach").ok();
    fleet.cli("cancel last").ok();
    fleet.resume("master1");
    fleet.cli("run worker1 -- true").ok();
    assert_eq!(fleet.ledger(), "");
    fleet.cli("node retire worker1").ok();
}

#[test]
fn a_node_that_is_not_gone_after_all_gets_its_own_steps() {
    let mut fleet = started();
    fleet.stop("worker1");
    fleet.work.write("down", "");
    fleet.cli("node retire worker1 --gone").exits(1);
    fleet
        .server
        .cli(&["why", "last"])
        .prints("master1, which ran the step, was");
    std::fs::remove_file(fleet.work.join("down")).unwrap();
    fleet.take_ledger();
    fleet.resume("worker1");
    fleet.cli("node retire worker1").ok();
    assert_eq!(
        fleet.ledger(),
        format!("{DRAINED} reset:worker1 delete:worker1 unprepare:worker1")
    );
}

const ROLL: &str = "name: roll
target: role=web
batch: 1
steps: [run: MARK in; GATE; test ! -e WORK/ill]
on_leave: [run: MARK out; until test -e WORK/leave; do sleep 0.05; done]";

#[test]
fn a_rollout_goes_on_without_the_nodes_that_are_retired_before_their_turn() {
    let fleet = Fleet::of(&["web1", "web2", "web3", "web4"]);
    fleet.open_gate();
    fleet.apply(ROLL, &[]).ok();
    fleet.take_ledger();
    std::fs::remove_file(fleet.work.join("go")).unwrap();

    let applying = fleet.begin(ROLL, &[]);
    fleet.wait_for_mark("in:web1");
    fleet.cli("node retire web2 --detach").ok();
    fleet.wait_for_mark("out:web2");
    fleet.cli("node retire web3 --gone").ok();
    fleet.open_gate();
    applying.finish().ok().says("Never touched: web2, web3");
    assert_eq!(fleet.ledger(), "in:web1 out:web2 in:web4");
}

#[test]
fn a_retry_leaves_out_a_node_that_is_being_retired() {
    let fleet = Fleet::of(&["web1", "web2"]);
    fleet.open_gate();
    fleet.work.write("ill", "");
    fleet.apply(ROLL, &[]).exits(1);
    let failed = fleet.last_run();
    std::fs::remove_file(fleet.work.join("ill")).unwrap();
    fleet.cli("node retire web1 --detach").ok();
    fleet.wait_for_mark("out:web1");
    fleet.cli(&format!("retry {failed}")).ok();
    assert_eq!(fleet.ledger(), "in:web1 out:web1 in:web2");
}

#[test]
fn a_node_with_nothing_to_run_is_not_retired_in_mid_plan() {
    let fleet = Fleet::of(&["web1"]);
    let applying = fleet.begin("target: all\nsteps: [run: MARK in; GATE]", &[]);
    fleet.wait_for_mark("in:web1");
    fleet.cli("node retire web1").exits(1).says("is busy with");
    fleet.open_gate();
    applying.finish().ok();
    fleet.cli("node retire web1").ok();
}

#[test]
fn the_steps_have_the_secrets_of_the_key_that_wrote_them() {
    let fleet = Fleet::of(&["web1"]);
    let plan = "name: own
target: web1
secrets: { word: { generate: hex } }
steps: [run: 'true']
on_leave:
  - run: MARK $(printf %s $WORD | wc -c)
    env: { WORD: '${{ secrets.word }}' }";
    fleet.apply(plan, &[]).ok();
    fleet
        .server
        .operator("team", &["--role", "operator", "--scope", "role=web"]);
    fleet.cli("--config team.toml node retire web1").ok();
    assert_eq!(fleet.ledger(), "64:web1");
}

#[test]
fn a_retired_machine_does_not_come_back_with_its_old_token() {
    let mut fleet = Fleet::of(&[]);
    let token = fleet.server.token(&["--uses", "unlimited"]);
    fleet.admit(Agent::new(&fleet.server.url(), &token, "worker1"));
    fleet.cli("node retire worker1").ok();
    fleet.agents["worker1"].wait_for_log("this node was retired");
    assert_eq!(fleet.node_names(), "");
    fleet.agents.get_mut("worker1").unwrap().token = fleet.server.token(&[]);
    fleet.agents.get_mut("worker1").unwrap().restart();
    wait_until("it is back", || fleet.node_names() == "worker1");
}

#[test]
fn a_rebuilt_machine_gets_no_work_until_the_old_one_is_retired() {
    check_replacement(&mut Fleet::of(&[]));
}

pub fn check_replacement(fleet: &mut Fleet) {
    cluster(fleet, &[]);
    fleet.stop("worker1");
    fleet.work.write("down", "");
    fleet.admit(fleet.expect("worker1", &["--replace"]));
    wait_until("the retirement fails", || {
        fleet.server.why("worker1").codes() == ["retirement_failed"]
    });
    let command = fleet
        .server
        .cli_in_background(&["run", "worker1", "--", "true"]);
    command.wait_for_text("until the node that it replaces is retired");
    assert_eq!(fleet.take_ledger(), DRAINED);
    fleet
        .cli("run worker1 --start-within 1s -- true")
        .says("start deadline of 1s: it gets no work until");

    std::fs::remove_file(fleet.work.join("down")).unwrap();
    let old = fleet.node_names().rsplit(' ').next().unwrap().to_owned();
    fleet
        .cli(&format!(
            "watch {}",
            fleet.server.api().list("/v1/runs")[2]["id"]
                .as_str()
                .unwrap()
        ))
        .exits(1)
        .says(&format!("node retire {old} --gone"));
    fleet.cli(&format!("node retire {old}")).ok();
    command.finish().ok();
    fleet.wait_for_mark("join:worker1");
    assert_eq!(fleet.ledger(), "delete:worker1 mourn:worker1 join:worker1");
    assert_eq!(fleet.node_names(), "master1 worker1");
}

#[test]
fn webhooks_hear_once_of_each_way_to_leave() {
    let receiver = Receiver::start();
    let mut fleet = Fleet::on(
        Server::new()
            .config(&receiver.config("node.removed"))
            .launch(),
        &["spare1", "spare2"],
    );
    cluster(&mut fleet, &["--ephemeral", "1s"]);
    let hears = |name: &str, cause: &str| {
        let data = &receiver.next()["data"];
        assert_eq!([&data["node"]["name"], &data["cause"]], [name, cause]);
    };
    fleet.agents.get_mut("worker1").unwrap().kill();
    hears("worker1", "expired");
    assert_eq!(
        fleet.ledger(),
        format!("{DRAINED} delete:worker1 mourn:worker1")
    );
    fleet.admit(fleet.expect("spare2", &["--replace"]));
    hears("spare2", "replaced");
    let old = fleet.node_names().rsplit(' ').next().unwrap().to_owned();
    fleet.cli(&format!("node remove {old}")).ok();
    fleet.cli("node remove spare1").ok();
    hears("spare1", "removed");
    fleet.cli("node retire spare2").ok();
    hears("spare2", "retired");
}

#[test]
fn a_confined_key_reaches_no_other_node_through_on_leave() {
    let fleet = started();
    fleet
        .server
        .operator("team", &["--role", "operator", "--scope", "role=worker"]);
    fleet
        .cli("--config team.toml node retire worker1")
        .exits(3)
        .says("`role=master`, is outside `role=worker`");

    let own = "name: own\ntarget: worker1\nsteps: [{ run: 'true' }]\non_leave: [{ run: MARK RUNNER, run_on: role=master }]";
    fleet.apply(own, &["--config", "team.toml"]).exits(3);
    fleet
        .apply(
            &own.replace("role=master", "late=yes"),
            &["--config", "team.toml"],
        )
        .ok();
    fleet.cli("node label master1 late=yes").ok();
    fleet
        .cli("node retire worker1")
        .exits(1)
        .says("within the run's scope, `role=worker`");
    assert_eq!(fleet.ledger(), "");
}
