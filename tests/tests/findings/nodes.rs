//! Nodes that do not come, or do not stay.

use std::process::Command;

use dialhome_tests::proxy::{Fault, Proxy};
use dialhome_tests::{Agent, Server, has_program, require, run, wait_for, wait_until};

use crate::rig::beside_others;

#[test]
fn an_expected_node_is_followed_from_its_token_to_its_joining() {
    let _turn = beside_others();
    let server = Server::start();
    let token = server.token(&["--name", "db1", "--label", "role=db"]);
    server
        .why("db1")
        .is(&["never_dialled"])
        .has("never_dialled", "has not been downloaded");
    server
        .cli(&["wait", "db1", "--timeout", "0s"])
        .exits(1)
        .says("[never_dialled]");
    let plan = server.submit("{ target: role=db, count: 1, steps: [run: 'true'] }", &[]);
    server
        .why(&plan)
        .is(&["never_dialled", "waiting_for_nodes"])
        .has("waiting_for_nodes", "0 of 1; missing db1");

    let script = server
        .cli(&["bootstrap", "shell", "--token", &token])
        .ok()
        .prints("/agent/$hash?token=$id")
        .text();
    let id = script
        .lines()
        .find_map(|line| line.strip_prefix("id="))
        .unwrap()
        .trim_matches('\'');
    let hash = server.api().get("/v1/info").json()["agents"][0]["sha256"]
        .as_str()
        .unwrap()
        .to_owned();
    server
        .api()
        .get(&format!("/agent/{hash}?token={id}"))
        .expect(200);
    server
        .why("db1")
        .has("never_dialled", "was downloaded from 127.0.0.1");

    let _agent = server.admit(Agent::new(&server.url(), &token, "db1"));
    server.finish(&plan);
    server.why(&plan).is(&[]);
    server
        .why("db1")
        .lacks("never_dialled")
        .lacks("token_refused")
        .lacks("went_silent")
        .lacks("clock_skew")
        .lacks("clone_suspected");
}

#[test]
fn a_refused_token_is_named_with_time_and_address() {
    let _turn = beside_others();
    let server = Server::start();
    let spent = server.join("first");
    let revoked = server.token(&[]);
    server.cli(&["token", "revoke", &revoked]).ok();
    let expired = server.token(&["--name", "db1", "--ttl", "1ms"]);
    for (token, own_name, asked, words) in [
        (&expired, "localhost", "db1", "expired"),
        (&spent.token, "b", "b", "spent"),
        (&revoked, "c", "c", "revoked"),
    ] {
        let _agent = Agent::new(&server.url(), token, own_name).launch();
        wait_until("the refusal is known", || {
            server.cli(&["why", asked]).text().contains("token_refused")
        });
        server
            .why(asked)
            .is(&["token_refused"])
            .has("token_refused", words)
            .has("token_refused", "Z, from 127.0.0.1");
    }
    server.cli(&["why", "firts"]).exits(2).says("first");
}

#[test]
fn a_silent_node_says_how_it_left() {
    let _turn = beside_others();
    let server = Server::start();
    let mut agent = server.join("n1");
    wait_until("it has a sample", || {
        !server.api().list("/v1/nodes/n1/metrics").is_empty()
    });
    agent.stop();
    server.wait_for_node("n1", "offline");
    server
        .why("n1")
        .is(&["went_silent"])
        .has("went_silent", "shut down cleanly, and")
        .has("went_silent", "last metrics: CPU");

    agent.restart();
    server.wait_for_node("n1", "online");
    agent.kill();
    server.wait_for_node("n1", "offline");
    server.why("n1").has("went_silent", "without shutting down");
    server
        .cli(&["run", "all", "--start-within", "1s", "--", "true"])
        .exits(1)
        .says("[went_silent]")
        .says("[waiting_for_nodes]");
}

#[test]
fn a_link_that_keeps_breaking_is_named_but_not_a_server_that_restarts() {
    let _turn = beside_others();
    let proxy = Proxy::start().unwrap();
    let mut server = Server::start();
    proxy.forward_to(server.address);
    let _agent = server.admit(Agent::new(&proxy.url(), &server.token(&[]), "n1"));
    for _ in 0..3 {
        server.stop();
        server.restart();
        server.wait_for_node("n1", "online");
    }
    for cuts in 1..=3 {
        server.why("n1").lacks("link_flapping");
        wait_for("there is a link", || proxy.links().pop()).inject(Fault::Cut);
        wait_until("the node is back", || {
            server.log().matches("node connected").count() == 4 + cuts
        });
        server.wait_for_node("n1", "online");
    }
    server.why("n1").has("link_flapping", "3 times");
}

#[test]
fn a_wrong_clock_and_a_clone_are_named() {
    if !require("faketime", has_program("faketime")) {
        return;
    }
    let _turn = beside_others();
    let server = Server::start();
    let original = server.admit(
        server
            .agent("n1")
            .under(&["faketime", "-f", "+2h"])
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    );
    server
        .why("n1")
        .has("clock_skew", "2h ahead")
        .lacks("clone_suspected");
    let skew = wait_for("a sample has the skew", || {
        server.api().list("/v1/nodes/n1/metrics").pop()?["clock_skew_ms"].as_i64()
    });
    assert_eq!((skew + 30_000) / 60_000, 120);

    let clone = Agent::new(&server.url(), "", "n1");
    run(Command::new("cp")
        .arg("-a")
        .arg(&original.state_dir)
        .arg(&clone.state_dir))
    .ok();
    let _clone = clone.launch();
    wait_until("the clone is noticed", || {
        server.why("n1").codes().contains(&"clone_suspected")
    });
}
