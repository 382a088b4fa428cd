//! A released database becomes today's whole or not at all, and never under a server that still uses it.

use std::collections::BTreeMap;
use std::path::Path;

use dialhome_tests::postgres::Postgres;
use dialhome_tests::process::Signal;
use dialhome_tests::{Server, releases, wait_until};
use rusqlite::Connection;
use rusqlite::types::Value;
use serde_json::json;

/// Tables that a migration has renamed.
const RENAMED: [(&str, &str); 2] = [("pulses", "recent_samples"), ("passes", "console_logins")];

fn open(server: &Server) -> Connection {
    Connection::open(server.data_dir.join("dialhome.db")).unwrap()
}

fn select(db: &Connection, text: &str) -> Vec<Vec<Value>> {
    let mut query = db.prepare(text).unwrap();
    let width = query.column_count();
    let rows = query.query_map([], |row| (0..width).map(|index| row.get(index)).collect());
    rows.unwrap().map(Result::unwrap).collect()
}

fn schema(server: &Server) -> Vec<Vec<Value>> {
    select(
        &open(server),
        "SELECT name, sql FROM sqlite_master ORDER BY name",
    )
}

fn tables(server: &Server) -> BTreeMap<String, Vec<Vec<Value>>> {
    let db = open(server);
    let names = select(&db, "SELECT name FROM sqlite_master WHERE type = 'table'");
    let table = |row: &Vec<Value>| {
        let Value::Text(name) = &row[0] else {
            panic!("{row:?}")
        };
        (name.clone(), select(&db, &format!("SELECT * FROM {name}")))
    };
    names.iter().map(table).collect()
}

fn stopped(server: Server) -> Server {
    let mut server = server.launch();
    assert!(server.stop().success());
    server
}

/// With a node and a run, and stopped.
fn released_on(postgres: &Postgres, programs: &Path) -> Server {
    let mut server = Server::from_programs(programs)
        .database(&postgres.url())
        .launch();
    let _agent = server.join("web-1");
    server.cli(&["run", "web-1", "--", "echo kept"]).ok();
    assert!(server.stop().success());
    server
}

#[track_caller]
fn assert_has_the_run(server: &Server) {
    let runs = server.cli(&["runs", "--json"]).ok().json();
    server
        .cli(&["logs", runs[0]["id"].as_str().unwrap()])
        .ok()
        .prints("kept");
}

#[test]
fn a_migrated_sqlite_file_has_a_new_ones_schema_and_all_its_rows() {
    let fresh = schema(&stopped(Server::new()));
    for release in releases::all() {
        let server = release.stored_server();
        let before = tables(&server);
        let server = stopped(server);
        assert_eq!(schema(&server), fresh);
        let after = tables(&server);
        for (name, rows) in &before {
            let renamed = RENAMED
                .iter()
                .find(|(old, _)| old == name)
                .map(|(_, new)| *new);
            let kept = after[renamed.unwrap_or(name)].len();
            assert!(
                kept >= rows.len(),
                "{name} has {kept} of {} rows",
                rows.len()
            );
        }
    }
}

#[test]
fn a_migrated_postgresql_database_has_a_new_ones_schema() {
    let Some(fresh) = Postgres::start() else {
        return;
    };
    stopped(Server::new().database(&fresh.url()));
    for programs in releases::programs() {
        let postgres = Postgres::start().unwrap();
        let mut server = released_on(&postgres, &programs);
        server.upgrade();
        server.restart();
        assert_eq!(postgres.dump("--schema-only"), fresh.dump("--schema-only"));
        assert_has_the_run(&server);
    }
}

#[test]
fn a_kill_during_a_migration_leaves_a_sqlite_file_as_it_was() {
    let mut server = releases::all()[0].stored_server();
    // At the migration's last statement it writes more than the cache holds, and then never ends.
    let trap = "CREATE TABLE filler (bytes BLOB);
        CREATE VIEW endless AS WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up) SELECT n FROM up;
        CREATE TRIGGER trap AFTER UPDATE ON settings WHEN NEW.name = 'schema_version' BEGIN
            INSERT INTO filler SELECT zeroblob(1000000) FROM endless LIMIT 50;
            SELECT COUNT(*) FROM endless;
        END";
    open(&server).execute_batch(trap).unwrap();
    let before = (schema(&server), tables(&server));

    server.begin_start();
    let log = server.data_dir.join("dialhome.db-wal");
    wait_until("the migration reaches the disk", || {
        log.metadata().is_ok_and(|log| log.len() > 5_000_000)
    });
    server.kill();
    assert!(
        (schema(&server), tables(&server)) == before,
        "the database has changed"
    );

    open(&server)
        .execute_batch("DROP TRIGGER trap; DROP VIEW endless; DROP TABLE filler")
        .unwrap();
    server.restart();
    assert_eq!(
        server.cli(&["secret", "get", "word"]).ok().line(),
        "swordfish"
    );
    assert!(server.log().contains("database migrated from=1"));
}

#[test]
fn a_kill_during_a_migration_leaves_a_postgresql_database_as_it_was() {
    let Some(programs) = releases::programs().into_iter().next() else {
        return;
    };
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let mut server = released_on(&postgres, &programs);
    let before = postgres.dump("--no-sync");
    let locks =
        |condition: &str| postgres.sql(&format!("SELECT COUNT(*) FROM pg_locks WHERE {condition}"));
    // The migration has changed several tables by the time that it needs this one.
    let _holder = postgres.sql_in_background("BEGIN; LOCK TABLE tokens; SELECT pg_sleep(1000)");
    wait_until("the table is locked", || {
        locks("relation = 'tokens'::regclass") == "1"
    });

    server.upgrade();
    server.begin_start();
    wait_until("the migration waits", || {
        locks("relation = 'tokens'::regclass AND NOT granted") == "1"
    });
    server.kill();
    postgres
        .sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
    wait_until("the migration's connection ends", || {
        locks("locktype = 'advisory'") == "0"
    });
    assert!(
        postgres.dump("--no-sync") == before,
        "the database has changed"
    );

    server.restart();
    assert_has_the_run(&server);
}

#[test]
fn a_database_is_not_migrated_under_a_released_server() {
    let Some(programs) = releases::programs().into_iter().next() else {
        return;
    };
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let mut old = released_on(&postgres, &programs).launch();
    let mut new = postgres.beside(&old);
    new.upgrade();
    new.begin_start();
    assert_eq!(new.wait_for_exit().code(), Some(1));
    let advice = format!(
        "an older dialhome is still using it, at {}; stop every older server",
        old.url()
    );
    assert!(new.log().contains(&advice), "{}", new.log());
    assert_has_the_run(&old);

    // One that was killed is still listed.
    old.kill();
    new.restart();
    assert_has_the_run(&new);
    old.begin_start();
    assert_eq!(old.wait_for_exit().code(), Some(1));
    assert!(old.log().contains("from a newer dialhome"), "{}", old.log());
}

#[test]
fn a_released_server_that_was_frozen_meanwhile_gives_out_no_work() {
    let Some(programs) = releases::programs().into_iter().next() else {
        return;
    };
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let old = released_on(&postgres, &programs).launch();
    let _agent = old.join("web-2");
    let mut new = postgres.beside(&old);
    old.signal(Signal::SIGSTOP);
    new.upgrade();
    new.restart();
    old.signal(Signal::SIGCONT);

    let runs = new.api().list("/v1/runs");
    let touch = format!("touch {}", old.folder.path("ran"));
    let command = json!({ "command": { "target": "web-2", "run": touch } });
    assert!(old.api().post("/v1/runs", &command).status >= 500);
    assert!(!old.folder.has("ran"));
    assert_eq!(new.api().list("/v1/runs"), runs);
}

#[test]
fn a_server_stops_when_a_newer_one_has_migrated_its_database() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let mut server = Server::new().database(&postgres.url()).launch();
    postgres.sql("UPDATE settings SET value = '999' WHERE name = 'schema_version'");
    assert_eq!(server.wait_for_exit().code(), Some(1));
    assert!(
        server
            .log()
            .contains("a newer dialhome has migrated the database"),
        "{}",
        server.log()
    );
}
