//! Operators, their roles, and the audit log.

use std::collections::BTreeSet;

use dialhome_tests::helper::free_port;
use dialhome_tests::{Api, Server, run, wait_until};
use serde_json::json;

use crate::rig::{Rig, assert_contains, text};

const ROLES: [&str; 4] = ["viewer", "provisioner", "operator", "admin"];
const OPEN: &str = "";

/// Every route, under the roles that may use it.
const CASES: &[(&str, &[&str])] = &[
    (
        OPEN,
        &[
            "GET /health",
            "GET /agent/{sha256}",
            "POST /v1/console/sign-in",
            "GET /v1/oidc",
            "GET /v1/oidc/start",
            "GET /v1/oidc/callback",
            "POST /v1/oidc/key",
        ],
    ),
    (
        "viewer provisioner operator admin",
        &[
            "GET /v1/info",
            "GET /v1/whoami",
            "POST /v1/console/links",
            "POST /v1/console/sign-out",
        ],
    ),
    (
        "provisioner operator admin",
        &["POST /v1/tokens", "POST /v1/boot-documents"],
    ),
    (
        "viewer operator admin",
        &[
            "GET /metrics",
            "GET /v1/refusals",
            "GET /v1/fleet",
            "GET /v1/overview",
            "GET /v1/reach",
            "GET /v1/drift",
            "GET /v1/runs/{run}/progress",
            "GET /v1/nodes/{node}/steps",
            "GET /v1/nodes",
            "GET /v1/nodes/{node}",
            "GET /v1/nodes/{node}/metrics",
            "GET /v1/nodes/{node}/why",
            "GET /v1/nodes/{node}/timeline",
            "GET /v1/inventory/{kind}",
            "GET /v1/why",
            "GET /v1/runs",
            "GET /v1/runs/{run}",
            "GET /v1/runs/{run}/steps",
            "GET /v1/runs/{run}/output",
            "GET /v1/runs/{run}/outputs",
            "GET /v1/runs/{run}/feed",
            "GET /v1/runs/{run}/files",
            "GET /v1/runs/{run}/metrics",
            "GET /v1/runs/{run}/why",
            "GET /v1/schedules",
        ],
    ),
    (
        "operator admin",
        &[
            "GET /v1/tokens",
            "GET /v1/tokens/{id}",
            "GET /v1/runs/{run}/command",
            "POST /v1/tokens/{id}/revoke",
            "PATCH /v1/nodes/{node}",
            "DELETE /v1/nodes/{node}",
            "POST /v1/nodes/{node}/approve",
            "POST /v1/nodes/{node}/revoke",
            "POST /v1/nodes/{node}/retire",
            "POST /v1/nodes/{node}/rotate-key",
            "GET /v1/nodes/{node}/stream",
            "GET /v1/blobs/{sha256}",
            "PUT /v1/blobs/{sha256}",
            "GET /v1/uploads/{sha256}",
            "POST /v1/runs",
            "POST /v1/runs/{run}/cancel",
            "POST /v1/runs/{run}/retry",
            "POST /v1/runs/{run}/read",
            "GET /v1/runs/{run}/files/{node_id}/{number}",
            "POST /v1/schedules",
            "DELETE /v1/schedules/{name}",
            "GET /v1/secrets",
            "PUT /v1/secrets/{name}",
            "DELETE /v1/secrets/{name}",
            "POST /v1/secrets/{name}/reveal",
        ],
    ),
    (
        "admin",
        &[
            "GET /v1/operators",
            "POST /v1/operators",
            "POST /v1/operators/{name}/revoke",
            "GET /v1/audit",
        ],
    ),
];

/// As `METHOD PATH`, from the server's own document.
pub fn routes(server: &Server) -> BTreeSet<String> {
    let document = server.api().get("/v1/openapi.json").expect(200);
    let paths = document["paths"].as_object().unwrap().iter();
    paths
        .flat_map(|(path, methods)| {
            methods
                .as_object()
                .unwrap()
                .keys()
                .map(move |method| format!("{} {path}", method.to_uppercase()))
        })
        .collect()
}

#[test]
fn every_role_and_every_wrong_key_is_tried_against_every_route() {
    let server = Server::start();
    let cases = CASES
        .iter()
        .flat_map(|(roles, routes)| routes.iter().map(move |route| (*roles, *route)));
    assert_eq!(
        routes(&server),
        cases.clone().map(|(_, route)| route.to_owned()).collect(),
        "each route needs a case"
    );
    let keys = ROLES.map(|role| server.operator(&format!("a-{role}"), &["--role", role]));
    let wrong_keys = [
        None,
        Some(String::new()),
        Some(server.admin_value("key").replacen('-', "-0", 1)),
        Some(server.token(&[])),
    ];
    for (roles, route) in cases {
        let (method, path) = route.split_once(' ').unwrap();
        let status = |api: &Api| {
            api.call(method, &path.replace(['{', '}'], ""), &[], b"{}")
                .status
        };
        for (role, api) in ROLES.iter().zip(&keys) {
            let refusal = Some(status(api)).filter(|status| matches!(status, 401 | 403));
            assert_eq!(
                refusal,
                (roles != OPEN && !roles.contains(role)).then_some(403),
                "{role}: {route}"
            );
        }
        for key in wrong_keys.clone() {
            assert_eq!(
                status(&Api {
                    key,
                    ..server.api()
                }) == 401,
                roles != OPEN,
                "{route}"
            );
        }
    }
}

#[test]
fn a_revoked_key_loses_its_open_sessions_and_an_expired_one_says_so() {
    let rig = Rig::start();
    let key = rig
        .server
        .operator("ada", &["--role", "operator"])
        .key
        .unwrap();
    assert_eq!(rig.server.folder.mode("ada.toml"), 0o600);
    let as_ada = |args: &[&str]| {
        rig.server
            .cli_in_background(&[&["--config", "ada.toml"], args].concat())
    };
    let session = as_ada(&["run", "-i", "web-1", "--", "echo in; exec sleep 600"]);
    let watcher = as_ada(&["watch", &rig.submit(&["run: echo begun; sleep 600"])]);
    session.wait_for_text("in");
    watcher.wait_for_text("begun");
    rig.server.cli(&["operator", "revoke", "ada"]).ok();
    session.finish().exits(255).says("revoked");
    watcher.finish().exits(3).says("revoked");
    assert!(
        rig.server
            .folder
            .files_holding(&key[5..45])
            .iter()
            .all(|file| file.ends_with("ada.toml") || file.ends_with("/key"))
    );

    let key = rig
        .server
        .cli(&[
            "operator", "add", "brief", "--role", "viewer", "--ttl", "1s",
        ])
        .ok()
        .line();
    let brief = Api {
        key: Some(key),
        ..rig.server.api()
    };
    wait_until("the key expires", || brief.get("/v1/nodes").status == 401);
    assert_contains(text(&brief.get("/v1/nodes").json()["message"]), "expired");
}

#[test]
fn login_keeps_an_existing_config_and_writes_none_for_a_bad_key() {
    let server = Server::start();
    let key = server.operator("ada", &["--role", "viewer"]).key.unwrap();
    let login = |key: &str, config: &str| {
        let stdin = std::fs::File::open(server.folder.write("key", key)).unwrap();
        run(server
            .cli_command(&["login", &server.url(), "--config", config])
            .stdin(stdin))
    };
    login(&key, "ada.toml").exits(2).says("--force");
    login(&key[..50], "new.toml")
        .exits(2)
        .says("not a whole API key");
    login(&key.replacen('-', "-0", 1), "new.toml").exits(3);
    assert!(!server.folder.has("new.toml"));
    login(&format!("\u{FEFF} {key}\r\n"), "new.toml")
        .ok()
        .says("ada, with the role viewer");
    server
        .cli(&["--config", "new.toml", "token", "create"])
        .exits(3)
        .says("this needs provisioner");
}

#[test]
fn the_audit_log_has_who_did_what_where() {
    check_audit(&Rig::start());
}

pub fn check_audit(rig: &Rig) {
    let ada = rig.server.operator("ada", &["--role", "operator"]);
    let cli = |args: &[&str]| rig.server.cli(&[&["--config", "ada.toml"], args].concat());
    ada.call(
        "PUT",
        "/v1/secrets/pass",
        &[],
        br#"{"value":"correct horse"}"#,
    )
    .expect(200);
    cli(&["secret", "get", "pass"]).ok();
    cli(&["node", "label", "web-1", "zone=a"]).ok();
    cli(&["run", "web-1", "--", "true"]).ok();
    cli(&["run", "-i", "web-1", "--", "true"]).ok();
    cli(&[
        "cp",
        "ada.toml",
        &format!("web-1:{}", rig.work.path("copy")),
    ])
    .ok();
    cli(&["audit"]).exits(3);
    let actions = |flags: &[&str]| {
        let entries = rig
            .server
            .cli(&[&["audit", "--json", "--operator", "ada"], flags].concat())
            .ok()
            .json();
        assert!(
            !entries.to_string().contains("horse") && entries[0]["address"] == "127.0.0.1",
            "{entries}"
        );
        let actions = entries
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .map(|entry| text(&entry["action"]).to_owned());
        actions
            .filter(|action| !action.ends_with(".end"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        actions(&["--since", "1h"]),
        "secret.set secret.read node.change run.create session.exec copy.to refused"
    );
    assert_eq!(
        actions(&["--node", "web-1"]),
        "node.change run.create session.exec copy.to"
    );
    assert_eq!(actions(&["--action", "secret"]), "secret.set secret.read");
    Api { key: None, ..ada }
        .post("/v1/runs", &json!({}))
        .expect(401);
    rig.server
        .cli(&["audit", "--action", "refused"])
        .ok()
        .prints("POST /v1/runs");
}

#[test]
fn the_api_can_have_a_port_of_its_own() {
    let address = format!("127.0.0.7:{}", free_port());
    let server = Server::new().args(&["--api-listen", &address]).launch();
    let _agent = server.agent("n1").launch();
    server.cli(&["wait", "n1"]).ok();
    server.cli(&["run", "-i", "n1", "--", "true"]).ok();
    assert_contains(
        text(&server.api().get("/v1/nodes").expect(404)["message"]),
        "api_listen",
    );
    Api {
        address: address.parse().unwrap(),
        ..server.api()
    }
    .get("/link")
    .expect(404);
}

#[test]
fn a_stale_admin_file_does_not_bring_its_key_back() {
    let mut server = Server::start();
    let old = server.api();
    let file = server.folder.read("data/admin.toml");
    std::fs::remove_file(server.admin_config()).unwrap();
    server.restart();
    let new = server.api();
    server.folder.write("data/admin.toml", file);
    server.restart();
    old.get("/v1/whoami").expect(401);
    new.get("/v1/whoami").expect(200);
    server.wait_for_log("has been replaced");
}
