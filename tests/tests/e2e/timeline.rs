//! `dialhome timeline`. The VM suite has a real boot with cloud-init.

use dialhome_tests::{Server, wait_for};
use serde_json::Value;

use crate::rig::{Rig, text};
use crate::system::System;

fn timeline(server: &Server) -> Vec<Value> {
    server
        .cli(&["timeline", "web-1", "--json"])
        .ok()
        .json()
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn it_runs_from_the_token_to_the_end_of_the_first_plan() {
    let mut rig = Rig::start();
    rig.server.cli(&["timeline", "web-2"]).says("web-2");
    rig.apply(&[
        "{ name: slow, run: sleep 0.3 }",
        "{ name: wrong, run: exit 1 }",
    ]);
    rig.apply(&["{ name: later, run: 'true' }"]);
    let phases = wait_for("the agent has told of its start", || {
        Some(timeline(&rig.server))
            .filter(|phases| phases.iter().any(|phase| phase["phase"] == "agent"))
    });
    let kinds: Vec<&str> = phases.iter().map(|phase| text(&phase["phase"])).collect();
    assert_eq!(
        kinds,
        ["token", "kernel", "agent", "joined", "step", "step"]
    );
    assert!(phases.is_sorted_by_key(|phase| text(&phase["start"])));
    assert!(phases[4]["seconds"].as_f64() >= Some(0.3));
    rig.server
        .cli(&["timeline", "web-1"])
        .ok()
        .prints("wrong (failed)");

    rig.agent.restart();
    rig.shell("true").ok();
    assert_eq!(timeline(&rig.server), phases);
}

#[test]
fn a_slow_install_is_worth_baking_and_work_for_one_node_is_not() {
    let Some(system) = System::with_apt() else {
        return;
    };
    system
        .machine
        .shell("echo 'DPkg::Pre-Invoke { \"sleep 1\"; };' >/etc/apt/apt.conf.d/slow")
        .ok();
    let rig = &system.rig;
    rig.apply(&[
        "package: foo",
        "package: foo",
        "run: sleep 1; echo $DIALHOME_NODE >WORK/name",
    ])
    .succeeded();
    let steps = timeline(&rig.server)
        .into_iter()
        .filter(|phase| phase["phase"] == "step");
    assert_eq!(
        Vec::from_iter(steps.map(|step| step["bake"] == true)),
        [true, false, false]
    );
    rig.server
        .cli(&["timeline", "web-1"])
        .ok()
        .prints("Bake the 1 step");
}
