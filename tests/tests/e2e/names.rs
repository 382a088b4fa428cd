//! Who gets a name that several tokens or machines want, and the audit entry for each that loses it.

use dialhome_tests::{Agent, Server, wait_for, wait_until};
use serde_json::json;

use crate::rig::{assert_contains, text};

/// The entries with this action, oldest first, each as `OPERATOR NODE DETAIL`.
fn audited(server: &Server, action: &str) -> Vec<String> {
    let entries = server.api().list(&format!("/v1/audit?action={action}"));
    let words = |entry: &serde_json::Value| {
        ["operator", "node", "detail"].map(|key| entry[key].as_str().unwrap_or("-").to_owned())
    };
    entries
        .iter()
        .rev()
        .map(|entry| words(entry).join(" "))
        .collect()
}

fn id_of(token: &str) -> &str {
    token.split('-').nth(1).unwrap()
}

fn status_of(server: &Server, token: &str) -> String {
    let tokens = server.api().list("/v1/tokens");
    text(
        &tokens
            .iter()
            .find(|found| found["id"] == id_of(token))
            .unwrap()["status"],
    )
    .to_owned()
}

/// Starts a machine that is to replace `web-1` once approved, and gives the name that it has meanwhile.
fn offer_replacement(server: &Server) -> (Agent, String) {
    let token = server.token(&[
        "--name",
        "web-1",
        "--replace",
        "--approval",
        "--label",
        "age=new",
    ]);
    let agent = Agent::new(&server.url(), &token, "web-1").launch();
    let waiting = wait_for("it waits for approval", || {
        server
            .api()
            .list("/v1/nodes")
            .into_iter()
            .find(|node| node["status"] == "unapproved")
    });
    (agent, text(&waiting["name"]).to_owned())
}

#[test]
fn the_holder_of_a_name_stays_until_its_replacement_is_approved() {
    let mut server = Server::start();
    let _holder = server.join_with("web-1", &["--name", "web-1"]);
    let old = server.node("web-1");
    let (_successor, waiting) = offer_replacement(&server);
    assert_eq!(
        [&server.node("web-1")["id"], &server.node("web-1")["status"]],
        [&old["id"], &json!("online")]
    );
    server.cli(&["run", "web-1", "--", "true"]).ok();
    server
        .cli(&["nodes"])
        .says(&format!("`dialhome node approve {waiting}` revokes web-1"));
    assert_eq!(audited(&server, "node.revoke"), [""; 0]);

    server.restart();
    server
        .cli(&["node", "approve", &waiting])
        .ok()
        .says("Approved web-1");
    let new = server.node("web-1");
    assert_eq!(
        (&new["labels"], &new["warnings"]),
        (&json!({ "age": "new" }), &json!([]))
    );
    assert_eq!(server.node(text(&old["id"]))["status"], "revoked");
    assert_contains(
        &audited(&server, "node.revoke").concat(),
        &format!("admin web-1 replaced by {}", text(&new["id"])),
    );
    server.cli(&["run", "web-1", "--", "true"]).ok();
}

#[test]
fn a_replacement_that_is_removed_renamed_or_out_of_reach_displaces_nobody() {
    let server = Server::start();
    let _holder = server.join_with("web-1", &["--name", "web-1"]);
    let id = server.node("web-1")["id"].clone();
    let (first, waiting) = offer_replacement(&server);
    let confined = server.operator("ada", &["--role", "operator", "--scope", "age=new"]);
    confined
        .post(&format!("/v1/nodes/{waiting}/approve"), &json!({}))
        .expect(403);
    drop(first);
    server.cli(&["node", "remove", &waiting]).ok();

    let (_second, waiting) = offer_replacement(&server);
    server.cli(&["node", "rename", &waiting, "web-2"]).ok();
    server
        .cli(&["node", "approve", "web-2"])
        .ok()
        .says("Approved web-2");
    assert_eq!(
        [&server.node("web-1")["id"], &server.node("web-1")["status"]],
        [&id, &json!("online")]
    );
}

#[test]
fn a_node_has_the_labels_of_the_token_that_it_used_and_the_other_tokens_are_dead() {
    let server = Server::start();
    for (name, used, expected) in [
        (
            "a",
            0,
            json!({ "site": "prod", "tier": "gold", "rack": "7" }),
        ),
        ("b", 1, json!({ "site": "test", "rack": "7" })),
    ] {
        let tokens = [
            server.token(&[
                "--name",
                name,
                "--label",
                "site=prod",
                "--label",
                "tier=gold",
            ]),
            server.token(&["--name", name, "--label", "site=test"]),
        ];
        server.cli(&["node", "label", name, "rack=7"]).ok();
        let _node = server.admit(Agent::new(&server.url(), &tokens[used], name));
        assert_eq!(server.node(name)["labels"], expected);

        let other = &tokens[1 - used];
        assert_eq!(status_of(&server, other), "revoked");
        assert_contains(
            &audited(&server, "token.revoke").concat(),
            &format!("- {name} {}: the token", id_of(other)),
        );
        Agent::new(&server.url(), other, name)
            .launch()
            .wait_for_log("was revoked");
    }
}

#[test]
fn an_expected_node_is_shown_with_the_labels_of_a_token_that_is_still_good() {
    let server = Server::start();
    let tokens = ["site=prod", "zone=b", "site=test"]
        .map(|label| server.token(&["--name", "a", "--label", label]));
    server.cli(&["token", "revoke", id_of(&tokens[0])]).ok();
    assert_eq!(server.node("a")["labels"], json!({ "zone": "b" }));
    let _node = server.admit(Agent::new(&server.url(), &tokens[2], "a"));
    assert_eq!(server.node("a")["labels"], json!({ "site": "test" }));
}

#[test]
fn only_a_later_replace_token_outlasts_the_one_that_is_used() {
    let server = Server::start();
    let tokens = [(); 3].map(|()| server.token(&["--name", "a", "--replace"]));
    let _node = server.admit(Agent::new(&server.url(), &tokens[1], "a"));
    assert_eq!(
        tokens.map(|token| status_of(&server, &token)),
        ["revoked", "spent", "active"]
    );
}

#[test]
fn every_revocation_and_removal_is_audited_whatever_caused_it() {
    let mut server = Server::start();
    let _old = server.join("rebuilt");
    let old = server.node("rebuilt")["id"].clone();
    let _new = Agent::new(
        &server.url(),
        &server.token(&["--name", "rebuilt", "--replace"]),
        "rebuilt",
    )
    .launch();
    wait_until("it is replaced", || server.node("rebuilt")["id"] != old);
    assert_contains(
        &audited(&server, "node.revoke").concat(),
        "- rebuilt replaced by node_",
    );

    let [revoked, removed] = ["unwanted", "given-up"].map(|name| server.token(&["--name", name]));
    server.cli(&["token", "revoke", id_of(&revoked)]).ok();
    server.cli(&["node", "remove", "given-up"]).ok();
    drop(server.join_with("brief", &["--ephemeral", "1s"]));
    wait_until("the ephemeral node is gone", || {
        server.api().get("/v1/nodes/brief").status == 404
    });
    assert_eq!(
        audited(&server, "node.remove"),
        [
            "admin unwanted no longer expected, as its token was revoked",
            "admin given-up ",
            "- brief removed, being ephemeral and offline"
        ]
    );
    assert_contains(
        &audited(&server, "token.revoke")[1],
        &format!("admin given-up {}", id_of(&removed)),
    );

    server.stop();
    std::fs::remove_file(server.admin_config()).unwrap();
    server.restart();
    assert_contains(
        &audited(&server, "operator.revoke").concat(),
        "admin: its key was replaced",
    );
}
