//! A new CA for the server, and a new key for a node.

use dialhome_tests::{Agent, Server, command, run, wait_until};

fn rotate(server: &mut Server) {
    run(command("dialhome-server")
        .args(["rotate-ca", "--data-dir"])
        .arg(&server.data_dir))
    .ok();
    server.restart();
}

#[test]
fn nodes_tokens_and_keys_outlast_five_rotations_and_a_node_then_refuses_the_old_ca() {
    let mut server = Server::start();
    let mut away = server.join("away");
    let unspent = server.token(&[]);
    let old_pin = server.admin_value("pin");
    let old_key = std::fs::read(server.data_dir.join("ca.key")).unwrap();
    let early = server.operator("early", &["--role", "viewer"]);
    away.stop();
    (0..5).for_each(|_| rotate(&mut server));
    assert_ne!(server.admin_value("pin"), old_pin);
    away.restart();
    let _late = server.admit(Agent::new(&server.url(), &unspent, "late"));
    server.cli(&["run", "all", "--", "true"]).ok().says("2");
    early.get("/v1/nodes").expect(200);
    for complaint in ["another server", "a different server"] {
        assert!(!away.log().contains(complaint), "{}", away.log());
    }

    // Whoever stole the old CA answers at the server's address.
    server.kill();
    let mut thief = Server::new();
    thief.folder.write("data/ca.key", old_key);
    thief.address = server.address;
    let thief = thief.launch();
    assert_eq!(thief.admin_value("pin"), old_pin);
    thief.wait_for_log("wrong pin");
    assert!(!thief.log().contains("it calls itself"));
}

#[test]
fn a_node_replaces_its_key_online_or_when_it_is_back_and_the_old_one_is_refused() {
    let server = Server::start();
    let mut agent = server.join("n1");
    let first = server.node("n1");
    let identity = agent.state_dir.join("identity.json");
    wait_until("its enrolment is saved", || {
        std::fs::read_to_string(&identity)
            .unwrap()
            .contains("node_")
    });
    let stolen = std::fs::read(&identity).unwrap();
    for is_away in [false, true] {
        let before = server.node("n1")["key"].clone();
        if is_away {
            agent.stop();
        }
        server.cli(&["node", "rotate-key", "n1"]).ok();
        if is_away {
            agent.restart();
        }
        wait_until("the key changes", || server.node("n1")["key"] != before);
        server.cli(&["run", "n1", "--", "true"]).ok();
    }
    assert_eq!(server.node("n1")["id"], first["id"]);
    let thief = Agent::new(&server.url(), "", "n1");
    thief.folder.write("state/identity.json", stolen);
    thief.launch().wait_for_log("does not know this node");
}
