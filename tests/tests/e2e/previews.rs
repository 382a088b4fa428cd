//! What the command says before, or instead of, doing something that was not meant.

use dialhome_tests::Server;
use serde_json::json;

use crate::rig::assert_contains;

#[test]
fn a_dry_run_of_a_command_names_the_nodes_that_the_run_then_has() {
    let server = Server::start();
    let mut agents = ["web-1", "web-2", "web-3"].map(|name| server.join(name));
    agents[1].kill();
    server.wait_for_node("web-2", "offline");
    server.cli(&["node", "revoke", "web-3"]).ok();
    server.token(&["--name", "web-4"]);
    assert_eq!(
        server.cli(&["run", "web-*", "--dry-run"]).ok().text(),
        "Runs now on 1 online node: web-1\nWaits for 1 offline node: web-2\n\
         Leaves out 1 expected node: web-4\nLeaves out 1 revoked node: web-3\n"
    );
    server
        .cli(&["run", "web-3", "--dry-run"])
        .exits(2)
        .says("no node");
    server
        .cli(&["run", "wbe-1", "--dry-run"])
        .exits(2)
        .says("web-1");
    assert_eq!(server.cli(&["runs", "--json"]).json(), json!([]));

    for target in [&["web-*"][..], &["web-*", "--online"], &["web-4"]] {
        let run = |flags: &[&str]| {
            server
                .cli(&[&["run"], target, flags, &["--", "true"]].concat())
                .ok()
        };
        let reach = run(&["--dry-run", "--json"]).json();
        let groups = reach["groups"].as_array().unwrap().iter();
        let reached = groups.filter(|group| group["reached"] == true);
        let steps = server.show(&run(&["--detach"]).line())["steps"].take();
        assert_eq!(
            Vec::from_iter(steps.as_array().unwrap().iter().map(|step| &step["node"])),
            Vec::from_iter(reached.map(|group| &group["names"][0]))
        );
    }
}

#[test]
fn revoking_a_token_names_the_node_and_the_run_that_go_with_it() {
    let server = Server::start();
    let token = server.token(&["--name", "web-1"]);
    let run = server.submit("{ target: web-1, steps: [run: 'true'] }", &[]);
    server
        .cli(&["token", "revoke", &token, "--dry-run"])
        .ok()
        .says("Would remove the expected node web-1")
        .says(&format!("Would cancel its work in {run}"));
    assert_eq!(server.node("web-1")["status"], "expected");
    server
        .cli(&["token", "revoke", &token])
        .ok()
        .says("Removed the expected node web-1")
        .says(&format!("Cancelled its work in {run}"));
    assert_eq!(server.finish(&run)["status"], "cancelled");
}

#[test]
fn a_command_typed_from_habit_points_to_the_one_that_was_meant() {
    let server = Server::start();
    let habits = [
        (&["ssh", "web-1"][..], "dialhome shell NODE"),
        (&["node", "list"], "`dialhome nodes` lists"),
        (
            &["--config", "any.toml", "node", "ls", "--json"],
            "`dialhome nodes` lists",
        ),
        (&["scp", "a", "web-1:b"], "dialhome cp"),
        // The parser's own advice stays for the rest.
        (&["token", "lst"], "list"),
    ];
    for (typed, meant) in habits {
        server.cli(typed).exits(2).says(meant);
    }
    assert!(!server.cli(&["token", "ls"]).stderr.contains("nodes"));
}

#[test]
fn revoked_nodes_share_one_line_but_keep_their_json() {
    let server = Server::start();
    for name in ["new", "old-1", "old-2"] {
        server.token(&["--name", name]);
    }
    for name in ["old-1", "old-2"] {
        server.cli(&["node", "revoke", name]).ok();
    }
    let rows = |args: &[&str]| server.cli(args).ok().text().lines().count() - 1;
    server.cli(&["nodes"]).says("2 revoked nodes: old-1, old-2");
    assert_eq!(rows(&["nodes"]), 1);
    assert_eq!(rows(&["nodes", "--revoked"]), 3);
    assert_eq!(rows(&["nodes", "old-1"]), 1);
    assert_eq!(
        server.cli(&["nodes", "--json"]).json()[2]["status"],
        "revoked"
    );
    assert!(!server.cli(&["nodes", "old-*"]).stderr.contains("No node"));
}

#[test]
fn two_labels_in_one_argument_get_a_warning() {
    let server = Server::start();
    let warning = "this is one label, `role`, with the value `web zone=a`";
    server
        .cli(&[
            "token",
            "create",
            "--name",
            "web-1",
            "--label",
            "role=web zone=a",
        ])
        .says(warning);
    server
        .cli(&["node", "label", "web-1", "role=web zone=a"])
        .says(warning);
    let plain = server
        .cli(&["node", "label", "web-1", "owner=Ana Lima", "dn=cn=x"])
        .ok();
    assert!(!plain.stderr.contains("warning"));
}

#[test]
fn a_bad_request_is_answered_in_words_about_its_field() {
    let server = Server::start();
    let api = server.api();
    let bodies = [
        (
            r#"{"uses": "two"}"#,
            "`uses`: it must be a whole number from 0 to 4294967295",
        ),
        (r#"{"from": "10.0.0.0/8"}"#, "`from`: it must be a list"),
        (r#"{"labels": {"a": 1}}"#, "`labels.a`: it must be a string"),
        (
            r#"{"use": 1}"#,
            "there is no field `use`; use one of `labels`",
        ),
        (
            "{} {}",
            "the request's body is not JSON; see line 1, column 4",
        ),
    ];
    for (body, words) in bodies {
        let answer = api
            .call("POST", "/v1/tokens", &[], body.as_bytes())
            .expect(400);
        assert!(
            answer["message"].as_str().unwrap().starts_with(words),
            "{answer}"
        );
    }
    assert_contains(
        &api.get("/v1/reach").expect(400).to_string(),
        "`selector` is missing",
    );
}
