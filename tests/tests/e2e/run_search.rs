//! Finding runs, and seeing one at a glance, on SQLite and on PostgreSQL.

use dialhome_tests::Server;
use dialhome_tests::postgres::Postgres;
use serde_json::{Value, json};

const PLAN: &str = "name: Shop
stages:
  - name: db
    target: db-*
    max_failures: 1
    steps:
      - { name: optional, run: 'false', continue_on_error: true }
      - { name: migrate, run: [test, '${{ node.name }}', '=', db-1] }
  - { name: web, target: web-1, steps: [{ name: folder, directory: FOLDER }] }";

fn column(rows: &Value, field: &str) -> Value {
    Value::from_iter(
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| row[field].clone()),
    )
}

fn check(server: &Server) {
    let mut agents = ["db-1", "db-2", "web-1"].map(|name| server.join(name));
    let plan = PLAN.replace("FOLDER", &server.folder.path("made"));
    let failed = server.submit(&plan, &[]);
    server.finish(&failed);
    let retry = server.cli(&["retry", &failed, "--detach"]).ok().line();
    server.finish(&retry);
    server.operator("ana", &["--role", "operator"]);
    let detached = [
        "--config",
        "ana.toml",
        "run",
        "web-1",
        "--detach",
        "--",
        "echo 100%_",
    ];
    let command = server.cli(&detached).ok().line();
    server.finish(&command);
    let missing = format!(
        "{{ name: base, target: db-1, steps: [directory: {}] }}",
        server.folder.path("none")
    );
    server
        .cli(&["drift", &server.folder.write("base.yaml", missing)])
        .exits(4);
    let drift = server.show("last")["id"].clone();
    let waiting = server.submit(
        "{ name: later, target: role=new, count: 1, steps: [run: 'true'] }",
        &[],
    );

    let searches = [
        (["--search", "sHOP"], json!([retry, failed])),
        (["--search", "%_"], json!([command])),
        (["--search", &failed[4..]], json!([failed])),
        (["--status", "failed"], json!([retry, failed])),
        (["--status", "succeeded"], json!([command])),
        (["--status", "differs"], json!([drift])),
        (["--status", "open"], json!([waiting])),
        (["--kind", "drift"], json!([drift])),
        (["--kind", "dry_run"], json!([])),
        (["--node", "web-1"], json!([command, failed])),
        (["--operator", "ana"], json!([command])),
    ];
    for (flags, ids) in searches {
        let found = server
            .cli(&[&["runs", "--json"], &flags[..]].concat())
            .ok()
            .json();
        assert_eq!(column(&found, "id"), ids, "{flags:?}");
    }
    assert_eq!(
        column(
            &server.api().list("/v1/runs?status=failed&limit=1").into(),
            "id"
        ),
        json!([retry, failed])
    );
    server.cli(&["runs"]).prints("db-*; web-1");
    server
        .cli(&["audit", "--search", "ON DB-*; web"])
        .prints("admin ran Shop on db-*; web-1");

    let progress = |run: &str, rest: &str| {
        server
            .api()
            .get(&format!("/v1/runs/{run}/progress{rest}"))
            .expect(200)
    };
    let first = &progress(&failed, "?limit=1")["stages"][0];
    assert_eq!(first["counts"], json!({"failed": 1, "succeeded": 1}));
    assert_eq!(first["steps"], json!(["optional", "migrate"]));
    assert_eq!(
        column(&first["nodes"], "outcomes"),
        json!([["tolerated", "failed"]])
    );
    assert_eq!(first["nodes"][0]["step"]["name"], "migrate");
    assert_eq!(
        progress(&failed, "?status=succeeded&search=DB")["stages"][0]["nodes"][0]["step"]["node"],
        "db-1"
    );
    assert_eq!(
        column(&progress(&retry, "")["stages"][0]["nodes"], "outcomes"),
        json!([["not_repeated", "failed"]])
    );
    assert_eq!(
        progress(drift.as_str().unwrap(), "")["stages"][0]["counts"],
        json!({"differs": 1})
    );
    assert_eq!(
        server.api().get("/v1/drift").expect(200)["plans"][0]["differs"],
        1
    );

    server
        .cli(&["show", &failed])
        .prints(&format!("Retried as:  {retry}"))
        .prints("failed (tolerated)");
    let shown = server
        .cli(&[
            "show", &failed, "--step", "2", "--status", "failed", "--json",
        ])
        .json();
    assert_eq!(column(&shown["steps"], "node"), json!(["db-2"]));
    assert_eq!(
        shown["command"],
        json!(["test", "${{ node.name }}", "=", "db-1"])
    );
    let why = server
        .cli(&["why", &failed, "--node", "db-1", "--json"])
        .json();
    assert_eq!(column(&why["failures"], "tolerated"), json!([true]));

    agents[0].kill();
    server.wait_for_node("db-1", "offline");
    server.cli(&["drift", "base.yaml"]).exits(1);
    assert_eq!(
        progress("last", "")["stages"][0]["counts"],
        json!({"could_not_tell": 1})
    );
    server
        .cli(&["runs", "--limit", "1"])
        .prints("could not tell");
    assert_eq!(
        column(
            &server
                .cli(&["runs", "--status", "succeeded", "--json"])
                .json(),
            "id"
        ),
        json!([command])
    );

    server.cli(&["node", "remove", "db-2"]).ok();
    server.cli(&["runs", "--node", "db-2"]).ok().prints(&retry);
    server.cli(&["runs", "--node", "db-3"]).exits(2);
    server
        .cli(&["audit", "--search", "removed db-2"])
        .prints("node.remove");

    server.cli(&["cancel", &waiting]).ok();
    assert!(!server.cli(&["show", &waiting]).text().contains("waiting"));
    assert_eq!(
        server.cli(&["why", &waiting, "--json"]).json()["findings"],
        json!([])
    );
}

#[test]
fn runs_are_found_and_shown_at_a_glance() {
    check(&Server::start());
}

#[test]
fn so_they_are_on_postgresql() {
    if let Some(postgres) = Postgres::start() {
        check(&Server::new().database(&postgres.url()).launch());
    }
}
