//! Joining with a token, and each reason to be turned away.

use dialhome_shared::id::Sha256;
use dialhome_shared::token::Token;
use dialhome_tests::{Agent, Server, command, run, wait_for, wait_until};
use serde_json::json;

use crate::rig::{assert_contains, names, text};

/// Checks that the agent's log, the server's log and the API all give the same cause.
#[track_caller]
fn assert_refused(server: &Server, agent: &Agent, code: &str, words: &str) {
    let refusal = wait_for(&format!("the server lists a {code} refusal"), || {
        server
            .api()
            .list("/v1/refusals")
            .into_iter()
            .find(|refusal| refusal["code"] == code)
    });
    assert_contains(text(&refusal["message"]), words);
    assert_contains(text(&refusal["address"]), "127.0.0.1");
    agent.wait_for_log(words);
    server.wait_for_log(words);
    assert_ne!(server.node(&agent.name)["status"], "online");
}

fn try_token(server: &Server, token: &str) -> Agent {
    Agent::new(&server.url(), token, "hopeful").launch()
}

fn token_status(server: &Server, token: &str) -> String {
    let id = token.parse::<Token>().unwrap().id();
    let listed = server.cli(&["token", "list", "--json"]).json();
    text(
        &listed
            .as_array()
            .unwrap()
            .iter()
            .find(|item| item["id"] == id)
            .unwrap()["status"],
    )
    .to_owned()
}

#[test]
fn a_token_is_one_safe_word_and_its_terms_are_told() {
    let server = Server::start();
    let created = server
        .cli(&["token", "create"])
        .ok()
        .says("use")
        .says("expires");
    assert!(
        created
            .line()
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-'),
        "{created}"
    );
    assert_eq!(token_status(&server, &created.line()), "active");
    for bad in [
        ["--uses", "0"],
        ["--ttl", "soon"],
        ["--from", "nowhere"],
        ["--label", "self.a=b"],
        ["--label", "a=b,c"],
    ] {
        server.cli(&["token", "create", bad[0], bad[1]]).exits(2);
    }
}

#[test]
fn once_enrolled_the_state_folder_is_enough() {
    let server = Server::start();
    let mut agent = server.join("web-1");
    let id = server.node("web-1")["id"].clone();
    assert_eq!(
        agent.folder.mode("state") & 0o077,
        0,
        "only its owner may enter the state folder"
    );
    assert_eq!(agent.stop().code(), Some(0));
    server.wait_for_node("web-1", "offline");
    (agent.url, agent.token, agent.name) = Default::default();
    agent.restart();
    server.wait_for_node("web-1", "online");
    assert_eq!(server.node("web-1")["id"], id);
    run(command("dialhome-agent")
        .args(["status", "--state-dir"])
        .arg(&agent.state_dir))
    .ok()
    .prints("web-1");
}

#[test]
fn a_wrong_token_is_refused() {
    let server = Server::start();
    let token = Token {
        secret: [7; 16],
        ..server.token(&[]).parse().unwrap()
    };
    assert_refused(
        &server,
        &try_token(&server, &token.to_string()),
        "token_unknown",
        "is wrong",
    );
}

#[test]
fn an_expired_token_is_refused() {
    let server = Server::start();
    let token = server.token(&["--ttl", "1s"]);
    wait_until("the token expires", || {
        token_status(&server, &token) == "expired"
    });
    assert_refused(
        &server,
        &try_token(&server, &token),
        "token_expired",
        "expired",
    );
}

#[test]
fn a_token_is_spent_after_its_last_use() {
    let server = Server::start();
    let token = server.token(&["--uses", "2"]);
    let _agents = ["a", "b"].map(|name| server.admit(Agent::new(&server.url(), &token, name)));
    assert_eq!(token_status(&server, &token), "spent");
    assert_refused(&server, &try_token(&server, &token), "token_spent", "spent");
    assert_eq!(names(&server.cli(&["nodes", "--json"]).json()), ["a", "b"]);
}

#[test]
fn a_revoked_token_is_refused_and_its_nodes_stay() {
    let server = Server::start();
    let early = server.join_with("early", &["--uses", "unlimited", "--ttl", "never"]);
    server
        .cli(&[
            "token",
            "revoke",
            &early.token.parse::<Token>().unwrap().id(),
        ])
        .ok();
    assert_refused(
        &server,
        &try_token(&server, &early.token),
        "token_revoked",
        "revoked",
    );
    server.cli(&["run", "early", "--", "true"]).ok();
}

#[test]
fn a_token_can_be_tied_to_a_network() {
    let server = Server::start();
    let _inside = server.join_with("inside", &["--from", "127.0.0.0/8"]);
    let token = server.token(&["--from", "192.0.2.0/24"]);
    assert_refused(
        &server,
        &try_token(&server, &token),
        "token_address",
        "may not be used from",
    );
    assert_eq!(token_status(&server, &token), "active");
}

#[test]
fn an_agent_with_the_wrong_pin_sends_nothing() {
    let server = Server::start();
    let token = server.token(&[]);
    let pinned_elsewhere = Token {
        pin: Sha256::of(b"another server"),
        ..token.parse().unwrap()
    };
    assert_refused(
        &server,
        &try_token(&server, &pinned_elsewhere.to_string()),
        "wrong_pin",
        "pin",
    );
    assert_eq!(token_status(&server, &token), "active");
}

#[test]
fn a_token_that_was_cut_short_is_an_error_at_once() {
    let server = Server::start();
    let token = server.token(&[]);
    let mut agent = try_token(&server, &token[..token.len() - 3]);
    assert_eq!(agent.wait_for_exit().code(), Some(2));
    assert_contains(&agent.log(), "cut short");
    assert!(
        !agent.log().contains(token.split('-').nth(2).unwrap()),
        "the secret is in the log"
    );
}

#[test]
fn a_revoked_node_is_cut_off_and_gets_no_work() {
    let server = Server::start();
    let agent = server.join_with("web-1", &["--uses", "unlimited"]);
    server.cli(&["node", "revoke", "web-1"]).ok();
    assert_refused(&server, &agent, "node_revoked", "revoked");
    server.cli(&["run", "all", "--", "true"]).exits(2);
    let nodes = server.cli(&["nodes", "--json"]).json();
    assert_eq!(
        (names(&nodes), &nodes[0]["status"]),
        (vec!["web-1"], &json!("revoked"))
    );
}

#[test]
fn a_node_that_needs_approval_gets_no_work_until_then() {
    let server = Server::start();
    let _agent = Agent::new(&server.url(), &server.token(&["--approval"]), "web-1").launch();
    server.wait_for_node("web-1", "unapproved");
    server
        .cli(&["run", "web-1", "--", "true"])
        .exits(255)
        .says("approve");
    server.cli(&["node", "approve", "web-1"]).ok();
    server.cli(&["run", "web-1", "--", "true"]).ok();
}

#[test]
fn an_ephemeral_node_is_removed_once_it_stays_offline() {
    let server = Server::start();
    let mut lasting = server.join("lasting");
    let mut passing = server.join_with("passing", &["--ephemeral", "1s"]);
    lasting.kill();
    passing.kill();
    wait_until("only the lasting node is left", || {
        names(&server.cli(&["nodes", "--json"]).json()) == ["lasting"]
    });
}

#[test]
fn an_expected_node_gets_work_by_its_exact_name_only() {
    let server = Server::start();
    let token = server.token(&["--name", "db-1", "--label", "role=db"]);
    assert_eq!(server.node("db-1")["status"], "expected");
    server.cli(&["run", "role=db", "--", "true"]).exits(2);
    server
        .cli(&["wait", "db-1", "--timeout", "1s"])
        .exits(1)
        .says("db-1")
        .says("expected");

    let waiting = server.cli_in_background(&["run", "db-1", "--", "echo $DIALHOME_NODE"]);
    waiting.wait_for_text("db-1");
    let _agent = Agent::new(&server.url(), &token, "its-own-choice").launch();
    assert_eq!(waiting.finish().ok().text(), "db-1\n");
}
