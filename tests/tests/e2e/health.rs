//! `/health` fails when nothing can be written. The `faults` suite has the full disk, and `failover` the standby.

use std::time::Instant;

use dialhome_tests::postgres::Postgres;
use dialhome_tests::{Api, Server, wait_until};

#[track_caller]
pub fn wait_for_health(server: &Server, status: u16, words: &str) {
    let anyone = Api {
        key: None,
        ..server.api()
    };
    wait_until(&format!("/health says {status} and {words:?}"), || {
        let reply = anyone.get("/health");
        reply.status == status && reply.json().to_string().contains(words)
    });
}

fn open_database(server: &Server) -> rusqlite::Connection {
    let database = rusqlite::Connection::open(server.data_dir.join("dialhome.db")).unwrap();
    database
        .execute_batch("PRAGMA busy_timeout = 60000")
        .unwrap();
    database
}

#[test]
fn it_fails_while_sqlite_is_locked_and_once_its_file_is_gone() {
    let server = Server::start();
    wait_for_health(&server, 200, "ok");
    let intruder = open_database(&server);
    intruder.execute_batch("BEGIN IMMEDIATE").unwrap();
    wait_for_health(&server, 503, "locked");
    assert!(
        !server.log().contains("database is locked"),
        "the answer waited for SQLite to give up"
    );
    drop(intruder);
    wait_for_health(&server, 200, "ok");

    std::fs::remove_file(server.data_dir.join("dialhome.db")).unwrap();
    wait_for_health(&server, 503, "removed");
}

#[test]
fn it_fails_while_postgresql_is_read_only_locked_or_down() {
    let Some(mut postgres) = Postgres::start() else {
        return;
    };
    let server = Server::new().database(&postgres.url()).launch();
    for (setting, status, words) in [("on", 503, "read-only"), ("off", 200, "ok")] {
        postgres.sql(&format!(
            "ALTER SYSTEM SET default_transaction_read_only = {setting}"
        ));
        postgres.sql("SELECT pg_reload_conf()");
        wait_for_health(&server, status, words);
    }

    // As a server does whose writer is stuck.
    let holder = postgres.sql_in_background("SELECT pg_advisory_lock(7235438058), pg_sleep(600)");
    wait_for_health(&server, 503, "stuck");
    postgres.kill();
    drop(holder);
    wait_for_health(&server, 503, "database");
    postgres.restart();
    wait_for_health(&server, 200, "ok");
}

#[test]
fn a_flood_of_checks_causes_one_write_a_second_at_most() {
    let server = Server::start();
    let began = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..50).for_each(|_| wait_for_health(&server, 200, "ok")));
        }
    });
    let count = "SELECT CAST(value AS INTEGER) FROM settings WHERE name = 'health_checks'";
    let writes: u32 = open_database(&server)
        .query_row(count, [], |row| row.get(0))
        .unwrap();
    assert!(
        u64::from(writes) <= began.elapsed().as_secs() + 1,
        "{writes} writes"
    );
}
