//! A database and keys that do not belong together never become a new installation.

use std::fs;

use dialhome_tests::postgres::Postgres;
use dialhome_tests::{Finished, Server, command, run, wait_until};

use crate::rig::assert_contains;

/// Starts a server that must end with this code before it listens, and gives what it said.
#[track_caller]
pub fn refusal(server: &mut Server, code: i32) -> String {
    let earlier = server.log().len();
    let folder = server.data_dir.display().to_string();
    server.spawn(&["serve", "--listen", "127.0.0.1:0", "--data-dir", &folder].map(str::to_owned));
    wait_until("the server refuses or listens", || {
        server.log()[earlier..].contains("error: ") || !server.stdout().is_empty()
    });
    assert_eq!(server.stdout(), "", "the server started");
    assert_eq!(server.wait_for_exit().code(), Some(code));
    server.log().split_off(earlier)
}

fn tool(server: &Server, verb: &str, args: &[&str]) -> Finished {
    run(command("dialhome-server")
        .args([verb, "--data-dir"])
        .arg(&server.data_dir)
        .args(args))
}

#[test]
fn a_missing_or_empty_database_is_refused_until_it_is_restored() {
    let mut server = Server::start();
    let mut agent = server.join("web-1");
    let backup = server.folder.path("backup");
    tool(&server, "backup", &[&backup]).ok();
    server.kill();
    let database = server.data_dir.join("dialhome.db");

    fs::remove_file(&database).unwrap();
    let said = refusal(&mut server, 1);
    assert!(
        said.contains("dialhome.db is missing") && said.contains("dialhome-server restore"),
        "{said}"
    );
    assert!(!database.exists());

    fs::write(&database, "").unwrap();
    fs::remove_file(server.admin_config()).unwrap();
    assert_contains(&refusal(&mut server, 1), "dialhome.db is empty");
    tool(&server, "backup", &[&server.folder.path("useless")])
        .exits(1)
        .says("is empty");
    tool(
        &server,
        "migrate",
        &["--database", "postgres://127.0.0.1:1/none"],
    )
    .exits(1)
    .says("is empty");
    assert!(
        server.folder.has("data/dialhome.db-wal"),
        "the log may be all that is left"
    );

    fs::remove_file(server.data_dir.join("dialhome.db-wal")).unwrap();
    rusqlite::Connection::open(&database)
        .unwrap()
        .execute_batch("PRAGMA user_version = 1")
        .unwrap();
    assert_contains(&refusal(&mut server, 1), "dialhome.db is empty");
    fs::write(&database, "what a failing disk has left").unwrap();
    assert_contains(&refusal(&mut server, 1), "dialhome-server restore");

    tool(&server, "restore", &[&backup]).ok();
    server.restart();
    agent.restart();
    server.cli(&["run", "web-1", "--", "true"]).ok();
}

#[test]
fn keys_that_are_missing_or_anothers_are_refused_and_not_made_anew() {
    let other = Server::start();
    let mut server = Server::start();
    server.stop();
    for (key, if_missing, if_anothers) in [
        ("ca.key", "restore ca.key", "a different CA"),
        ("seal.key", "restore it", "is not the key that encrypted"),
    ] {
        let path = server.data_dir.join(key);
        let own = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        assert_contains(&refusal(&mut server, 1), if_missing);
        assert!(!path.exists());
        fs::copy(other.data_dir.join(key), &path).unwrap();
        assert_contains(&refusal(&mut server, 1), if_anothers);
        fs::write(&path, own).unwrap();
    }
    fs::remove_file(server.data_dir.join("ca.key")).unwrap();
    tool(&server, "backup", &[&server.folder.path("useless")])
        .exits(1)
        .says("ca.key");
}

#[test]
fn a_first_start_that_broke_off_goes_on() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    for server in [Server::new(), Server::new().database(&postgres.url())] {
        // It ends between its two keys, as the second has no folder to go to.
        let key = server.folder.path("vault/key");
        let mut server = server.args(&["--seal-key", &key]);
        assert_contains(&refusal(&mut server, 1), "cannot write");
        let ca = server.folder.read("data/ca.key");
        fs::create_dir(server.folder.join("vault")).unwrap();
        server.restart();
        assert!(!ca.is_empty() && server.folder.read("data/ca.key") == ca);
    }
    let server = Server::new();
    server.folder.write("data/dialhome.db", "");
    server.launch().cli(&["nodes"]).ok();
}

#[test]
fn an_empty_postgresql_database_is_refused_beside_keys_and_left_empty() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let url = postgres.url();
    let mut server = Server::start();
    server.stop();
    let mut server = server.database(&url);
    assert_contains(&refusal(&mut server, 1), "dialhome-server migrate");
    assert_eq!(
        postgres.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"),
        "0"
    );

    tool(&server, "migrate", &["--database", &url]).ok();
    tool(&server, "backup", &[&server.folder.path("stale")])
        .exits(1)
        .says("pg_dump");
    server.restart();
    server.stop();
    assert_contains(&refusal(&mut Server::new().database(&url), 1), "ca.key");
    postgres.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    assert_contains(&refusal(&mut server, 1), "restore a dump");

    fs::remove_file(server.data_dir.join("dialhome.db")).unwrap();
    server.extra_args.clear();
    assert_contains(&refusal(&mut server, 1), "give --database");
}
