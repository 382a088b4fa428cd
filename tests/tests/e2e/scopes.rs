//! A confined key, and the ways in which it might try to get out.

use dialhome_tests::{Finished, wait_until};
use serde_json::json;

use crate::fleet::Fleet;
use crate::rig::names;

/// The key `web` is an admin's, for `role=web`.
fn confined() -> (Fleet, dialhome_tests::Api) {
    let fleet = Fleet::of(&["db1", "web1"]);
    let api = fleet
        .server
        .operator("web", &["--role", "admin", "--scope", "role=web"]);
    (fleet, api)
}

fn as_web(fleet: &Fleet, words: &str) -> Finished {
    fleet.server.cli(
        &["--config", "web.toml"]
            .into_iter()
            .chain(words.split(' '))
            .collect::<Vec<_>>(),
    )
}

#[test]
fn no_route_reaches_or_lists_what_is_outside() {
    let (fleet, web) = confined();
    fleet
        .apply(
            "target: db1\nsteps: [{ run: echo private, capture: word }]",
            &[],
        )
        .ok();
    let run = fleet.last_run();
    for route in crate::access::routes(&fleet.server) {
        let (method, path) = route.split_once(' ').unwrap();
        let reply = web.call(
            method,
            &path
                .replace("{node}", "db1")
                .replace("{run}", &run)
                .replace(['{', '}'], ""),
            &[],
            b"{}",
        );
        if path.contains("{node}") || path.contains("{run}") {
            assert_eq!(reply.status, 403, "{route}");
        } else if path != "/v1/audit" {
            let body = String::from_utf8_lossy(&reply.body);
            // A hash may have those letters in it.
            let mut words = body.split(|c: char| !c.is_ascii_alphanumeric());
            assert!(
                words.all(|word| word != "db1") && !body.contains(&run),
                "{route}: {body}"
            );
        }
    }
    assert!(
        web.list("/v1/audit")
            .iter()
            .all(|entry| entry["operator"] == "web")
    );
    assert_eq!(names(&as_web(&fleet, "nodes --json").json()), ["web1"]);
    assert_eq!(
        as_web(&fleet, "run all -- echo hi")
            .ok()
            .text()
            .lines()
            .count(),
        1
    );
    as_web(&fleet, "run role=db -- true")
        .exits(3)
        .says("outside `role=web`");
    assert!(!as_web(&fleet, "run db2 -- true").stderr.contains("db1"));
}

#[test]
fn labels_tokens_and_keys_lead_no_further() {
    let (fleet, _) = confined();
    let plan = "name: vault\ntarget: tier=vault\nsteps: [run: MARK vault]";
    fleet.apply(plan, &["--standing"]).ok();
    for words in [
        "node label web1 role=db",
        "node label web1 role-",
        "node label db1 role=web",
        "node label web1 tier=vault",
        "token create",
        "token create --label role=db",
        "token create --label role=web --label tier=vault",
        "token create --label role=web --name db1 --replace",
        "operator add wide --role viewer",
        "operator add other --role viewer --scope role=db",
        "operator revoke admin",
    ] {
        as_web(&fleet, words).exits(3).says("outside `role=web`");
    }
    for words in [
        "node label web1 zone=a",
        "token create --label role=web",
        "operator add narrow --role viewer --scope role=web,zone=a",
    ] {
        as_web(&fleet, words).ok();
    }
    fleet
        .server
        .cli(&[
            "operator",
            "add",
            "x",
            "--role",
            "viewer",
            "--scope",
            "self.role=web",
        ])
        .exits(2);
}

#[test]
fn its_standing_plan_takes_only_its_nodes_and_replaces_only_its_own() {
    let (mut fleet, _) = confined();
    fleet
        .apply(
            "name: base\ntarget: all\nsteps: [run: MARK admin]",
            &["--standing"],
        )
        .ok();
    fleet
        .apply(
            "name: base\ntarget: all\nsteps: [run: MARK web]",
            &["--standing", "--config", "web.toml"],
        )
        .ok();
    fleet.join("db2");
    fleet.join("web2");
    ["admin:db2", "admin:web2", "web:web2"]
        .into_iter()
        .for_each(|mark| fleet.wait_for_mark(mark));
    assert_eq!(
        fleet.take_sorted_ledger(),
        "admin:db1 admin:db2 admin:web1 admin:web2 web:web1 web:web2"
    );
}

#[test]
fn its_waiting_work_does_not_follow_a_node_out_of_the_scope() {
    let (mut fleet, _) = confined();
    fleet.agents.get_mut("web1").unwrap().stop();
    fleet.server.wait_for_node("web1", "offline");
    let run = fleet
        .apply(
            "target: web1\nsteps: [run: MARK late]",
            &["--detach", "--config", "web.toml"],
        )
        .ok()
        .line();
    fleet.server.cli(&["node", "label", "web1", "role=db"]).ok();
    fleet.agents.get_mut("web1").unwrap().restart();
    assert_eq!(
        (
            fleet.server.finish(&run)["status"].as_str(),
            &*fleet.ledger()
        ),
        (Some("failed"), "")
    );
}

#[test]
fn secrets_outside_can_be_neither_read_nor_used_nor_replaced() {
    let (fleet, web) = confined();
    let set = |api: &dialhome_tests::Api, name: &str, scope| {
        api.call(
            "PUT",
            &format!("/v1/secrets/{name}"),
            &[],
            json!({ "value": "long enough", "scope": scope })
                .to_string()
                .as_bytes(),
        )
    };
    set(&fleet.server.api(), "shared", None).expect(200);
    set(&web, "shared", Some("role=web")).expect(403);
    set(&web, "own", Some("all")).expect(403);
    assert_eq!(set(&web, "own", None).expect(200)["scope"], "role=web");
    as_web(&fleet, "secret get shared").exits(3);
    as_web(&fleet, "secret remove shared").exits(3);
    let plan = |name: &str| {
        format!(
            "target: web1\nsteps: [{{ run: echo $S, env: {{ S: '${{{{ secrets.{name} }}}}' }}, capture: {{ name: it, secret: true }} }}]"
        )
    };
    fleet
        .apply(&plan("shared"), &["--config", "web.toml"])
        .exits(2)
        .says("outside");
    fleet.apply(&plan("own"), &["--config", "web.toml"]).ok();
    let viewer = fleet.server.operator("viewer", &["--role", "viewer"]);
    viewer
        .get(&format!(
            "/v1/runs/{}/outputs?reveal=true",
            fleet.last_run()
        ))
        .expect(403);
}

#[test]
fn a_session_ends_when_its_node_leaves_the_scope() {
    let (fleet, _) = confined();
    let mut session = fleet.server.cli_in_background(&[
        "--config",
        "web.toml",
        "run",
        "-i",
        "web1",
        "--",
        "echo in; exec sleep 600",
    ]);
    session.wait_for_text("in");
    fleet.server.cli(&["node", "label", "web1", "role=db"]).ok();
    wait_until("the session ends", || !session.is_running());
    session.finish().exits(255).says("outside");
}

#[test]
fn it_gains_nothing_by_taking_a_name_first_or_by_dropping_a_label() {
    let (fleet, web) = confined();
    let admin = fleet.server.api();
    let set = |api: &dialhome_tests::Api, name: &str, scope: Option<&str>| {
        let body = json!({"value": "swordfish", "scope": scope}).to_string();
        api.call("PUT", &format!("/v1/secrets/{name}"), &[], body.as_bytes())
    };
    set(&web, "password", None).expect(200);
    set(&admin, "password", None).expect(409);
    set(&admin, "password", Some("role=db")).expect(200);
    set(&web, "app%2Fkey", None).expect(200);
    fleet.apply("name: app\ntarget: db1\nsecrets: { key: { generate: hex } }\nsteps: [{ run: 'true', env: { K: '${{ secrets.key }}' } }]", &[]).exits(1).says("with the scope `role=web`");

    fleet
        .server
        .cli(&["node", "label", "web1", "trust=low"])
        .ok();
    set(&admin, "guarded", Some("trust!=low")).expect(200);
    as_web(&fleet, "node label web1 trust-").exits(3);

    let provisioner = fleet.server.operator("ci", &["--role", "provisioner"]);
    provisioner
        .post("/v1/tokens", &json!({"name": "web9", "replace": true}))
        .expect(403);
}

#[test]
fn its_pages_are_full_and_name_no_one_else() {
    let (fleet, web) = confined();
    as_web(&fleet, "run web1 -- true").ok();
    fleet.server.cli(&["run", "db1", "--", "true"]).ok();
    for list in ["runs", "operators"] {
        let page = web.get(&format!("/v1/{list}?limit=1")).expect(200);
        assert_eq!(
            (page["items"].as_array().unwrap().len(), &page["next"]),
            (1, &json!(null)),
            "{page}"
        );
    }
    assert_eq!(
        (
            web.list("/v1/nodes/web1/steps").len(),
            web.get("/v1/overview").expect(200)["total"].as_u64()
        ),
        (1, Some(1))
    );
}
