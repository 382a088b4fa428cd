//! The REST API: its document, its authentication, its paging and its errors.

use std::fs;

use dialhome_shared::id::Sha256;
use dialhome_tests::{Api, Reply, Server, command, repository, run};
use serde_json::{Value, json};

use crate::rig::{Rig, assert_contains, names, text};

#[test]
fn the_committed_openapi_document_is_current() {
    let printed = run(command("dialhome-server").arg("openapi")).ok();
    let file = repository().join("docs/openapi.json");
    if std::env::var_os("UPDATE").is_some() {
        fs::write(&file, &printed.stdout).unwrap();
    }
    assert!(
        fs::read(file).unwrap_or_default() == printed.stdout,
        "docs/openapi.json is stale; run this test with UPDATE=1"
    );
    let server = Server::start();
    assert_eq!(
        Api {
            key: None,
            ..server.api()
        }
        .get("/v1/openapi.json")
        .expect(200),
        printed.json()
    );
}

#[test]
fn lists_are_paged_by_key() {
    let rig = Rig::start();
    let api = rig.server.api();
    for name in ["e", "c", "a", "d", "b"] {
        api.post("/v1/tokens", &json!({ "name": name })).expect(200);
        rig.shell("true").ok();
    }
    let run = rig.apply(&["run: 'true'"; 5]);
    for (path, count) in [
        ("/v1/nodes", 6),
        ("/v1/tokens", 6),
        ("/v1/runs", 6),
        (&format!("/v1/runs/{}/steps", run.id()), 5),
    ] {
        let keys = |items: Vec<Value>| {
            items
                .iter()
                .map(|item| format!("{} {}", item["id"], item["number"]))
                .collect::<Vec<_>>()
        };
        let whole = keys(api.list(path));
        assert_eq!(whole.len(), count, "{path}");
        assert_eq!(
            api.get(&format!("{path}?limit=2")).expect(200)["items"]
                .as_array()
                .unwrap()
                .len(),
            2,
            "{path}"
        );
        assert_eq!(keys(api.list(&format!("{path}?limit=2"))), whole, "{path}");
    }

    let first = api.get("/v1/nodes?limit=2").expect(200);
    assert_eq!(names(&first["items"]), ["a", "b"]);
    api.call("DELETE", "/v1/nodes/a", &[], b"").expect(200);
    let second = api
        .get(&format!("/v1/nodes?limit=2&after={}", text(&first["next"])))
        .expect(200);
    assert_eq!(
        names(&second["items"]),
        ["c", "d"],
        "a removal does not shift the next page"
    );
}

#[test]
fn errors_have_a_code_and_name_their_cause() {
    let rig = Rig::start();
    let api = rig.server.api();
    let ended = format!("/v1/runs/{}/cancel", rig.apply(&["run: 'true'"]).id());
    let blob = format!("/v1/blobs/{}", Sha256::of(b"other bytes"));
    let cases = [
        ("GET", "/v1/nodes/web-2", "", 404, "not_found", "web-1"),
        ("GET", "/v1/runs/nothing", "", 404, "not_found", "nothing"),
        ("GET", "/v1/nothing", "", 404, "not_found", ""),
        (
            "GET",
            "/v1/nodes?limit=1001",
            "",
            400,
            "bad_request",
            "1000",
        ),
        (
            "GET",
            "/v1/nodes?limit=many",
            "",
            400,
            "bad_request",
            "limit",
        ),
        (
            "GET",
            "/v1/nodes?selektor=all",
            "",
            400,
            "bad_request",
            "selektor",
        ),
        (
            "GET",
            "/v1/nodes?selector=a%20b",
            "",
            400,
            "bad_request",
            "not a selector",
        ),
        ("POST", "/v1/tokens", "{", 400, "bad_request", ""),
        (
            "POST",
            "/v1/tokens",
            r#"{"lables":{}}"#,
            400,
            "bad_request",
            "lables",
        ),
        (
            "POST",
            "/v1/tokens",
            r#"{"from":["nowhere"]}"#,
            400,
            "bad_request",
            "nowhere",
        ),
        (
            "POST",
            "/v1/tokens",
            r#"{"name":"web-1"}"#,
            409,
            "conflict",
            "web-1",
        ),
        ("POST", "/v1/runs", "{}", 400, "bad_request", "plan"),
        (
            "POST",
            "/v1/runs",
            r#"{"command":{"target":"web1","run":"true"}}"#,
            422,
            "no_match",
            "web-1",
        ),
        ("POST", &ended, "{}", 409, "conflict", ""),
        ("PUT", &blob, "these bytes", 400, "bad_request", ""),
        ("GET", &blob, "", 404, "not_found", ""),
    ];
    for (method, path, body, status, code, cause) in cases {
        let reply = api.call(method, path, &[], body.as_bytes());
        let error = reply.json();
        assert_eq!(
            (reply.status, &error["code"]),
            (status, &json!(code)),
            "{method} {path} {body}: {error}"
        );
        assert_ne!(error["message"], "");
        assert_contains(text(&error["message"]), cause);
    }
}

#[test]
fn odd_values_are_never_the_servers_fault() {
    send_odd_values(&Rig::start());
}

/// Databases differ on NUL bytes and large numbers, so the PostgreSQL test sends these too.
pub fn send_odd_values(rig: &Rig) {
    let api = rig.server.api();
    let run = format!("/v1/runs/{}", rig.apply(&["run: echo hi"]).id());
    let places = [
        "/v1/nodes/",
        "/v1/nodes?after=",
        "/v1/nodes?selector=a=",
        "/v1/nodes/web-1/metrics?after=",
        "/v1/nodes/web-1/metrics?since=",
        "/v1/tokens?after=",
        "/v1/refusals?after=",
        "/v1/runs/",
        "/v1/runs?after=",
        &format!("{run}/steps?after="),
        &format!("{run}/steps?node="),
        &format!("{run}/steps?step="),
        &format!("{run}/output?step=1&node="),
        &format!("{run}/output?node=web-1&step="),
        &format!("{run}/output?node=web-1&step=1&after="),
        &format!("{run}/feed?wait=1ms&after="),
    ];
    let mut faults = Vec::new();
    let mut note = |what: String, reply: Reply| {
        if reply.status >= 500 || reply.json().is_null() {
            faults.push(format!("{what}: {} {}", reply.status, reply.json()));
        }
    };
    for odd in [
        "a%00b",
        "%FF",
        "%27",
        "0",
        "-1",
        "4294967295",
        "18446744073709551615",
        "999999999y",
    ] {
        for place in places {
            note(format!("{place}{odd}"), api.get(&format!("{place}{odd}")));
        }
        note(
            format!("revoke {odd}"),
            api.post(&format!("/v1/tokens/{odd}/revoke"), &json!({})),
        );
    }
    let plan = "target: web-1\nsteps: [run: 'true']";
    for (path, body) in [
        ("/v1/tokens", json!({ "uses": u32::MAX, "ttl": "10y" })),
        ("/v1/tokens", json!({ "labels": { "a": "\0" } })),
        (
            "/v1/runs",
            json!({ "plan": { "file": "a\0b", "text": plan } }),
        ),
        (
            "/v1/runs",
            json!({ "plan": { "file": "a", "text": format!("name: \"\\0\"\n{plan}") } }),
        ),
        (
            "/v1/runs",
            json!({ "command": { "target": "a!=\0", "run": "true" } }),
        ),
        (
            "/v1/runs",
            json!({ "command": { "target": "web-1", "run": "echo \0" } }),
        ),
        (&format!("{run}/read"), json!({ "offset": -1 })),
    ] {
        note(format!("{path} {body}"), api.post(path, &body));
    }
    assert!(faults.is_empty(), "{faults:#?}");
    let failing = r#"{ wait: { command: 'printf "a\0b"; false' }, timeout: 1s }"#;
    rig.apply(&[failing]).has("status", ["timed_out"]);
}
