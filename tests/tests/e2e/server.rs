//! The server's start, stop, files and logs.

use std::fs;
use std::process::Command;

use dialhome_shared::id::Sha256;
use dialhome_shared::token::Token;
use dialhome_tests::{Agent, Api, Server, binary, command, has_program, require, run};
use serde_json::Value;

use crate::rig::{Rig, UNTIL_GO, assert_contains, text};

#[test]
fn it_starts_from_nothing_and_says_what_to_do_next() {
    let server = Server::start();
    assert_eq!(server.folder.mode("data/admin.toml"), 0o600);
    assert_eq!(
        server.folder.mode("data") & 0o077,
        0,
        "only its owner may enter the data folder"
    );
    assert_eq!(
        Api {
            key: None,
            ..server.api()
        }
        .get("/health")
        .expect(200)["status"],
        "ok"
    );
    assert_eq!(
        server.cli(&["nodes", "--json"]).ok().json(),
        Value::Array(vec![])
    );
    for advice in ["admin.toml", "dialhome bootstrap", &server.url()] {
        assert_contains(&server.stdout(), advice);
    }
}

#[test]
fn an_ordinary_tls_client_can_verify_it() {
    if !require("curl", has_program("curl")) {
        return;
    }
    let server = Server::start();
    let health = format!("{}/health", server.url());
    let curl = |flags: &[&str]| {
        run(Command::new("curl")
            .args(["-q", "-fsS", "--noproxy", "*", &health])
            .args(flags))
    };
    curl(&["--cacert", &server.folder.path("data/ca.pem")])
        .ok()
        .prints("ok");
    curl(&[]).exits(60);
}

#[test]
fn it_stops_cleanly_under_load_and_goes_on_where_it_was() {
    let mut rig = Rig::start();
    let admin = rig.server.folder.read("data/admin.toml");
    let waiting = rig.server.cli_in_background(&[
        "run",
        "web-1",
        "--",
        &rig.fill(&format!("echo begun; {UNTIL_GO}; echo done")),
    ]);
    waiting.wait_for_text("begun\n");
    assert_eq!(rig.server.stop().code(), Some(0));
    rig.server.restart();
    rig.work.write("go", "");
    assert_eq!(waiting.finish().ok().text(), "begun\ndone\n");
    assert_eq!(rig.server.folder.read("data/admin.toml"), admin);
}

#[test]
fn a_port_that_is_taken_is_named() {
    let server = Server::start();
    let other = server.folder.path("other");
    let address = server.address.to_string();
    run(command("dialhome-server").args(["serve", "--data-dir", &other, "--listen", &address]))
        .exits(1)
        .says(&address);
}

#[test]
fn json_logs_are_one_object_a_line() {
    let rig = Rig::on(Server::new().args(&["--log-format", "json"]).launch());
    rig.shell("true").ok();
    let log = rig.server.log();
    assert_contains(&log, "web-1");
    for line in log
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
    {
        assert!(
            serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["level"].is_string()),
            "{line}"
        );
    }
}

#[test]
fn secrets_reach_no_log_and_only_their_hashes_are_stored() {
    let mut rig = Rig::start();
    let late = Agent::new(&rig.server.url(), &rig.agent.token, "late").launch();
    late.wait_for_log("refused");
    rig.apply(&["{ run: 'echo $PASSWORD', env: { PASSWORD: hunter2-value } }"])
        .succeeded();
    let listed = rig.server.cli(&["token", "list", "--json"]).ok().text();
    rig.server.stop();

    let token = hex::encode(rig.agent.token.parse::<Token>().unwrap().secret);
    let key = rig.server.admin_value("key");
    let key = key.split('-').nth(1).unwrap();
    for log in [
        rig.server.log(),
        rig.server.stdout(),
        rig.agent.log(),
        late.log(),
        listed,
    ] {
        for secret in [&token, key, "hunter2-value"] {
            assert!(!log.contains(secret), "{secret} is in:\n{log}");
        }
    }
    let holders = |secret: &str| {
        run(Command::new("grep")
            .args(["-rlF", secret, "."])
            .current_dir(&rig.server.data_dir))
        .text()
    };
    assert_eq!(holders(key), "./admin.toml\n");
    assert_eq!(holders(&token), "");
}

#[test]
fn agent_binaries_are_served_by_hash_and_old_ones_are_kept() {
    let mut server = Server::start();
    let newest = |server: &Server| {
        text(&server.api().get("/v1/info").expect(200)["agents"][0]["sha256"]).to_owned()
    };
    let old = fs::read(binary("dialhome-agent")).unwrap();
    assert_eq!(
        newest(&server),
        Sha256::of(&old).to_string(),
        "the default is the agent beside the server"
    );

    let new = [&old[..], b"a later release"].concat();
    server.extra_args = vec!["--agent".into(), server.folder.write("new-agent", &new)];
    server.restart();
    assert_eq!(newest(&server), Sha256::of(&new).to_string());
    let anyone = Api {
        key: None,
        ..server.api()
    };
    for bytes in [old, new] {
        assert!(anyone.get(&format!("/agent/{}", Sha256::of(&bytes))).body == bytes);
    }
    anyone
        .get(&format!("/agent/{}", Sha256::of(b"never offered")))
        .expect(404);
}

#[test]
fn a_handshake_needs_no_second_try_at_its_key_exchange() {
    let server = Server::start();
    let mut stream = server.api().connect().unwrap();
    stream.conn.complete_io(&mut stream.sock).unwrap();
    assert_eq!(
        stream.conn.handshake_kind(),
        Some(rustls::HandshakeKind::Full)
    );
}
