//! What outlives a release or an address: stored formats, and the URLs that nodes know.

use std::fs;

use dialhome_tests::proxy::Proxy;
use dialhome_tests::{Agent, Server, command, run};

#[test]
fn a_node_learns_a_changed_url_and_follows_the_server_there() {
    let mut server = Server::start();
    let old = Proxy::start().unwrap();
    let new = Proxy::start().unwrap();
    [&old, &new]
        .iter()
        .for_each(|address| address.forward_to(server.address));
    let mut agent = server.admit(Agent::new(&old.url(), &server.token(&[]), "web-1"));

    server.extra_args = vec!["--url".to_owned(), new.url()];
    server.restart();
    server.wait_for_node("web-1", "online");
    old.refuse();
    agent.restart();
    agent.wait_for_log(&format!("connected to {}", new.url()));
}

#[test]
fn an_agent_leaves_state_from_a_newer_release_untouched() {
    let server = Server::start();
    let mut agent = server.join("web-1");
    server.cli(&["run", "web-1", "--", "true"]).ok();
    agent.kill();
    for (file, ours, newer) in [
        ("journal", "journal 1\n", "journal 2\n"),
        ("identity.json", "\"version\":1", "\"version\":2"),
    ] {
        let path = agent.state_dir.join(file);
        let original = fs::read(&path).unwrap();
        let changed = replace(&original, ours, newer);
        fs::write(&path, &changed).unwrap();
        run(command("dialhome-agent").args(agent.usual_args()))
            .exits(1)
            .says("from a newer agent");
        assert_eq!(fs::read(&path).unwrap(), changed);
        fs::write(&path, original).unwrap();
    }
}

#[test]
fn a_server_leaves_a_database_from_a_newer_release_untouched() {
    let mut server = Server::start();
    assert!(server.stop().success());
    let path = server.data_dir.join("dialhome.db");
    // SQLite stores a row's texts one after the other.
    let changed = replace(
        &fs::read(&path).unwrap(),
        "schema_version2",
        "schema_version9",
    );
    fs::write(&path, &changed).unwrap();
    let mut serve = command("dialhome-server");
    serve
        .args(["serve", "--listen", "127.0.0.1:0", "--data-dir"])
        .arg(&server.data_dir);
    run(&mut serve).exits(1).says("from a newer dialhome");
    assert!(
        fs::read(&path).unwrap() == changed,
        "the database was written to"
    );
}

fn replace(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let at = bytes
        .windows(old.len())
        .position(|window| window == old.as_bytes())
        .unwrap();
    [&bytes[..at], new.as_bytes(), &bytes[at + old.len()..]].concat()
}
