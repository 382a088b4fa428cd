//! Links that are cut, swallowed, slow or idle, and addresses that change.

use std::time::Duration;

use dialhome_tests::proxy::{Fault, Proxy, Side};
use dialhome_tests::{Agent, Folder, Server, is_root, require, wait_until};
use serde_json::json;

use crate::rig::{NODE, Rig, mark};

fn assert_plan_survives(fault: Fault) {
    let rig = Rig::start();
    let run = rig.begin_plan();
    assert!(rig.link().inject(fault));
    rig.open_gate();
    rig.assert_plan_survives(&run);
    wait_until("the fault has hit", || {
        rig.proxy.hits().contains_key(fault.kind())
    });
    assert_eq!(
        rig.server.node(NODE)["warnings"],
        json!([]),
        "a node that redials is no clone"
    );
}

#[test]
fn a_plan_survives_a_cut_link() {
    assert_plan_survives(Fault::Cut);
}

#[test]
fn a_plan_survives_a_slow_link() {
    assert_plan_survives(Fault::Delay(Duration::from_millis(300)));
}

#[test]
fn a_plan_survives_a_link_that_only_the_server_thinks_open() {
    assert_plan_survives(Fault::Close(Side::Client));
}

#[test]
fn a_plan_survives_a_link_that_only_the_agent_thinks_open() {
    assert_plan_survives(Fault::Close(Side::Server));
}

#[test]
fn a_plan_survives_a_link_that_loses_all_the_agent_sends() {
    assert_plan_survives(Fault::Mute(Side::Client));
}

#[test]
fn a_plan_survives_a_link_that_loses_all_the_server_sends() {
    assert_plan_survives(Fault::Mute(Side::Server));
}

#[test]
fn both_ends_notice_a_black_hole_and_the_agent_redials() {
    let rig = Rig::start();
    let run = rig.begin_plan();
    let link = rig.link();
    assert!(link.inject(Fault::BlackHole));
    rig.open_gate();
    wait_until("both ends hang up", || {
        link.is_closed(Side::Client) && link.is_closed(Side::Server)
    });
    rig.assert_plan_survives(&run);
}

#[test]
fn work_survives_a_cut_at_any_stage_of_its_messages() {
    let mut rig = Rig::start();
    let mut marks = Vec::new();
    for side in [Side::Server, Side::Client] {
        for allowed in (1..700).step_by(87) {
            let name = format!("{side:?}{allowed}");
            let link = rig.link();
            assert!(link.inject(Fault::CutAfter(side, allowed)));
            let run = rig.submit(json!([
                format!("{}; seq 100", mark(&name)),
                "true",
                "true",
                "exit 7"
            ]));
            wait_until("the link is cut", || link.is_closed(side));
            let steps = rig.ends(&run, &["succeeded", "succeeded", "succeeded", "failed"]);
            assert_eq!(steps[3]["exit_code"], 7);
            assert_eq!(
                rig.logs(&run, 1).text(),
                (1..=100).map(|n| format!("{n}\n")).collect::<String>()
            );
            marks.push(name);
            // A fresh agent has the shortest pause between dials.
            rig.kill_agent();
            rig.start_agent();
        }
    }
    rig.assert_nothing_ran_but(&marks.join(" "));
}

#[test]
fn heartbeats_keep_a_link_open_through_a_silent_step() {
    let rig = Rig::new(Server::new(), "");
    rig.proxy.close_links_idle_for(Duration::from_secs(3));
    let rig = rig.join();
    rig.run("sleep 7").ok();
    assert_eq!(rig.proxy.dials(), 1);
}

#[test]
fn the_link_stays_up_on_a_node_with_no_cpu_to_spare() {
    let rig = Rig::start();
    rig.run(
        "for n in $(seq $((2 * $(nproc)))); do timeout 5 sh -c 'while :; do :; done' & done; wait",
    )
    .ok();
    assert_eq!(rig.proxy.dials(), 1);
}

#[test]
fn every_node_returns_after_the_server_restarts() {
    let mut server = Server::start();
    let token = server.token(&["--uses", "30"]);
    let _agents: Vec<_> = (0..30)
        .map(|number| Agent::new(&server.url(), &token, &format!("n{number}")).launch())
        .collect();
    server
        .cli(&["wait", "all", "--count", "30", "--timeout", "1m"])
        .ok();
    server.restart();
    let answers = server.cli(&["run", "all", "--", "echo back"]).ok().text();
    assert_eq!(answers.matches("back").count(), 30, "{answers}");
    assert_eq!(server.api().list("/v1/nodes").len(), 30);
}

#[test]
fn a_dead_first_url_is_passed_over() {
    let mut rig = Rig::new(Server::new(), "");
    let dead = Proxy::start().unwrap();
    rig.agent.url = format!("{},{}", dead.url(), rig.proxy.url());
    rig.start_agent();
    assert!(dead.dials() > 0);
}

#[test]
fn a_name_is_resolved_on_each_dial_and_each_of_its_addresses_is_tried() {
    if !require("root", is_root()) {
        return;
    }
    let mut server = Server::new();
    server.address = ([127, 0, 0, 9], 0).into();
    let server = server.launch();
    let etc = Folder::new();
    let hosts = etc.write("hosts", "127.0.0.2 home.test\n");
    let no_dns = etc.write(
        "nsswitch.conf",
        "passwd: files\ngroup: files\nhosts: files\n",
    );
    let mount = format!(
        "mount -B {hosts} /etc/hosts && mount -B {no_dns} /etc/nsswitch.conf && exec \"$@\""
    );
    let agent = Agent::new(
        &format!("https://home.test:{}", server.address.port()),
        &server.token(&[]),
        NODE,
    )
    .under(&["unshare", "--mount", "sh", "-c", &mount, "sh"])
    .env("RESOLV_MULTI", "on")
    .launch();
    agent.wait_for_log("refused");
    etc.write("hosts", "127.0.0.2 home.test\n127.0.0.9 home.test\n");
    server.wait_for_node(NODE, "online");
}
