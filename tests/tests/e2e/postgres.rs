//! The store suite: checks that other modules run on SQLite, here on PostgreSQL.

use std::process::Command;

use dialhome_tests::postgres::Postgres;
use dialhome_tests::{Agent, Helper, Server, command, has_program, require, run, wait_until};
use serde_json::json;

use crate::fleet::Fleet;
use crate::lost_database::refusal;
use crate::rig::{Rig, assert_contains, names, random_bytes};
use dialhome_tests::certificates::Ca;

#[test]
fn the_main_job_runs_on_postgresql() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let mut rig = Rig::on(Server::new().database(&postgres.url()).launch());
    do_the_main_job(&rig);
    let runs = rig.server.cli(&["runs", "--json"]).ok().json();
    rig.server.restart();
    assert_eq!(rig.server.cli(&["runs", "--json"]).ok().json(), runs);
    rig.shell("true").ok();
    crate::transfers::check_uploads(&rig);
    crate::api::send_odd_values(&rig);
    crate::access::check_audit(&rig);
    crate::console::check_sessions(&rig.server);
    let log = rig.server.log() + &rig.server.stdout();
    assert!(
        !log.contains("swordfish") && !log.contains("ERROR"),
        "{log}"
    );
    assert_eq!(
        run(Command::new("grep")
            .args(["-rl", "^SQLite format 3"])
            .arg(&rig.server.data_dir))
        .text(),
        ""
    );
}

#[test]
fn cluster_plans_run_on_postgresql() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let mut fleet = Fleet::on(
        Server::new().database(&postgres.url()).launch(),
        &["db1", "db2", "web1"],
    );
    crate::values::check_passing(&fleet);
    crate::secrets::check_masking(&fleet);
    crate::transfers::check_fetching(&fleet);
    crate::standing::check_late_joiners(&mut fleet);
    assert!(
        !fleet.server.log().contains("ERROR"),
        "{}",
        fleet.server.log()
    );
}

#[test]
fn a_clusters_second_day_runs_on_postgresql() {
    for check in [
        crate::run_on::check_delegation,
        crate::retirement::check_retirement,
        crate::retirement::check_replacement,
        crate::picks::check_lost_pick,
        crate::only::check_inheritance,
        crate::selectors::check_names_of_runs,
    ] {
        let Some(postgres) = Postgres::start() else {
            return;
        };
        let mut fleet = Fleet::on(Server::new().database(&postgres.url()).launch(), &[]);
        check(&mut fleet);
        assert!(
            !fleet.server.log().contains("ERROR"),
            "{}",
            fleet.server.log()
        );
    }
}

#[test]
fn upkeep_runs_on_postgresql() {
    for check in [
        crate::metrics::check_thinning,
        crate::metrics::check_expiry,
        crate::webhooks::check_webhooks,
    ] {
        let Some(postgres) = Postgres::start() else {
            return;
        };
        check(Server::new().database(&postgres.url()));
    }
}

#[test]
fn an_installation_moves_from_sqlite_whole() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let mut rig = Rig::start();
    do_the_main_job(&rig);
    rig.server
        .api()
        .call(
            "PUT",
            "/v1/secrets/pass",
            &[],
            br#"{"value":"correct horse"}"#,
        )
        .expect(200);
    let done = rig.apply(&["run: echo kept"]);
    let lists = |server: &Server| {
        ["runs", "tokens", "secrets", "audit", "operators"]
            .map(|list| server.api().list(&format!("/v1/{list}")))
    };
    let before = lists(&rig.server);
    let folder = rig.server.data_dir.clone();
    let server = |verb: &str, more: &[&str]| {
        run(command("dialhome-server")
            .args([verb, "--data-dir"])
            .arg(&folder)
            .args(more))
    };
    let url = postgres.url();
    server("migrate", &["--database", &url])
        .exits(1)
        .says("stop it first");
    rig.server.stop();
    server(
        "migrate",
        &[
            "--database",
            &url.replace("sslrootcert", "application_name"),
        ],
    )
    .exits(1)
    .says("certificate");
    server("migrate", &["--database", &url]).ok();
    server("serve", &["--listen", "127.0.0.1:0"])
        .exits(1)
        .says("moved to PostgreSQL");

    rig.server.extra_args = vec!["--database".to_owned(), url];
    rig.server.restart();
    assert_eq!(lists(&rig.server), before);
    assert_eq!(rig.output(&done, 1), "kept\n");
    assert_eq!(
        rig.server.cli(&["secret", "get", "pass"]).ok().line(),
        "correct horse"
    );
    rig.server.folder.write("new", "file");
    rig.apply(&["file: { path: WORK/new, source: new }"])
        .succeeded();
}

#[test]
fn nothing_in_the_url_turns_verification_off_unnoticed() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let url = postgres.url();
    let (start, _) = url.split_once('?').unwrap();
    let stranger = Ca::new();
    for (url, code, cause) in [
        (
            url.replace("sslmode", "ssl_mode"),
            2,
            "did you mean `sslmode`",
        ),
        (url.replace("verify-full", "verify_full"), 2, "verify-full"),
        (url.replace('?', "#"), 2, "`#`"),
        (
            format!("{url}&pasword=swordfish"),
            2,
            "did you mean `password`",
        ),
        (
            format!("{start}?sslmode=require&sslrootcert={}", stranger.file()),
            1,
            "certificate",
        ),
        (
            format!("{start}?sslrootcert={}", stranger.file()),
            1,
            "certificate",
        ),
    ] {
        let said = refusal(&mut Server::new().database(&url), code);
        assert!(
            said.contains(cause) && !said.contains("swordfish"),
            "{url}: {said}"
        );
    }
    assert_contains(
        &refusal(
            &mut Server::new()
                .database(start)
                .env("PGSSLMODE", "verify_full"),
            2,
        ),
        "sslmode",
    );
    run(command("dialhome-server").args([
        "migrate",
        "--database",
        &url.replace("sslmode", "sslmod"),
    ]))
    .exits(2)
    .says("did you mean `sslmode`");
    Server::new()
        .database(&url.replace("verify-full", "require"))
        .launch();
}

#[test]
fn pgbouncer_works_in_session_mode_and_is_refused_in_the_others() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    if !require("pgbouncer", has_program("pgbouncer")) {
        return;
    }
    let through = |pooler: &Helper| {
        Server::new().database(&format!(
            "postgres://dialhome:swordfish@127.0.0.1:{}/postgres",
            pooler.port
        ))
    };
    for mode in ["transaction", "statement"] {
        assert_contains(
            &refusal(&mut through(&postgres.pgbouncer(mode)), 1),
            "pool_mode = session",
        );
    }
    let pooler = postgres.pgbouncer("session");
    let Rig {
        agent,
        server: first,
        work,
    } = Rig::on(through(&pooler).launch());
    let rig = Rig {
        agent,
        server: postgres.beside(&first).launch(),
        work,
    };
    plans_and_output(&rig);
    assert_eq!(
        postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"),
        "2"
    );
    assert!(!first.log().contains("ERROR"), "{}", first.log());
}

fn do_the_main_job(rig: &Rig) {
    tokens_and_nodes(rig);
    plans_and_output(rig);
    cancel_and_retry(rig);
}

fn tokens_and_nodes(rig: &Rig) {
    let server = &rig.server;
    let api = rig.server.api();
    let _late = Agent::new(&server.url(), &rig.agent.token, "late").launch();
    wait_until("the spent token is refused", || {
        api.list("/v1/refusals")
            .iter()
            .any(|item| item["code"] == "token_spent")
    });
    let spare = api
        .post("/v1/tokens", &json!({ "uses": null, "ttl": null }))
        .expect(200);
    server
        .cli(&["token", "revoke", spare["id"].as_str().unwrap()])
        .ok();
    assert_eq!(api.list("/v1/tokens?limit=1").len(), 2);

    let token = server.token(&["--name", "db-1"]);
    let _agent =
        server.admit(Agent::new(&server.url(), &token, "db-1").args(&["--metrics-interval", "1s"]));
    wait_until("metrics are stored", || {
        api.list("/v1/nodes/db-1/metrics?since=1h&limit=1").len() >= 2
    });
    server.cli(&["node", "label", "db-1", "role=db"]).ok();
    assert_eq!(
        names(&server.cli(&["nodes", "role=db", "--json"]).json()),
        ["db-1"]
    );
    server.cli(&["run", "all", "--", "true"]).ok();
    server.cli(&["node", "revoke", "db-1"]).ok();
    server.cli(&["node", "remove", "db-1"]).ok();
    assert_eq!(names(&api.list("/v1/nodes?limit=1").into()), ["web-1"]);
}

fn plans_and_output(rig: &Rig) {
    let bytes = random_bytes(2 << 20);
    rig.server.folder.write("payload", &bytes);
    let run = rig.apply(&[
        "{ name: send, file: { path: WORK/copy, source: payload } }",
        "{ run: cat WORK/copy, if: steps.send.changed }",
    ]);
    let run = run.has("status", ["succeeded"; 2]);
    assert!(
        rig.server
            .cli(&["logs", run.id(), "--node", "web-1", "--step", "2"])
            .ok()
            .stdout
            == bytes
    );
    assert!(rig.shell("cat WORK/copy").ok().stdout == bytes);

    let body = json!({ "command": { "target": "all", "run": "true" } }).to_string();
    let create = || {
        rig.server.api().call(
            "POST",
            "/v1/runs",
            &[("idempotency-key", "once")],
            body.as_bytes(),
        )
    };
    assert_eq!(create().expect(200)["id"], create().expect(200)["id"]);
}

fn cancel_and_retry(rig: &Rig) {
    let run = rig.submit(&["run: touch WORK/begun; sleep 600"]);
    wait_until("the step starts", || rig.work.has("begun"));
    rig.server.cli(&["cancel", &run]).ok();
    rig.finish(&run).has("status", ["cancelled"]);

    let run = rig
        .apply(&["run: echo ran >>WORK/first", "run: test -e WORK/mended"])
        .has("status", ["succeeded", "failed"]);
    rig.work.write("mended", "");
    rig.server.cli(&["retry", run.id()]).ok();
    assert_eq!(rig.work.read("first"), "ran\n");
}
