//! What `why` knows of the server's own trouble.

use std::time::Duration;

use dialhome_shared::facts::Facts;
use dialhome_tests::postgres::Postgres;
use dialhome_tests::simulated::Simulated;
use dialhome_tests::webhooks::Receiver;
use dialhome_tests::{Server, wait_until};

use crate::rig::Rig;
use dialhome_tests::certificates::Ca;

#[test]
fn a_failing_webhook_and_a_locked_database_are_named() {
    let receiver = Receiver::start();
    let rig = Rig::on(
        Server::new()
            .config(&receiver.config("run.failed"))
            .launch(),
    );
    rig.server
        .why_of_all()
        .lacks("webhook_failing")
        .lacks("server_database_failing");
    rig.apply(&["run: exit 1"]);
    receiver.hear(500);
    wait_until("the webhook is named", || {
        rig.server.why_of_all().codes().contains(&"webhook_failing")
    });
    rig.server.why_of_all().has("webhook_failing", "500");

    let database = rusqlite::Connection::open(rig.server.data_dir.join("dialhome.db")).unwrap();
    database
        .execute_batch("PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE")
        .unwrap();
    wait_until("the database is named first", || {
        rig.server
            .why_of_all()
            .codes()
            .starts_with(&["server_database_failing"])
    });
    rig.server
        .why("web-1")
        .has("server_database_failing", "locked");
}

#[test]
fn a_server_names_the_one_that_it_cannot_reach() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let first = Server::new().database(&postgres.url()).launch();
    let second = postgres.beside(&first).launch();
    first.why_of_all().lacks("server_unreachable");
    second.signal(dialhome_tests::process::Signal::SIGSTOP);
    first
        .why_of_all()
        .has("server_unreachable", &second.address.port().to_string());
}

#[test]
fn a_certificate_is_named_in_its_last_week() {
    let ca = Ca::new();
    let serving = |days: u64| {
        let file = ca.sign_for("127.0.0.1", Duration::from_hours(24 * days));
        Server::new()
            .args(&["--cert", &file, "--key", &file])
            .launch()
    };
    serving(8).why_of_all().lacks("server_certificate_expiring");
    serving(6)
        .why_of_all()
        .has("server_certificate_expiring", "about to expire");
}

#[tokio::test]
async fn a_fleet_that_nears_the_limit_of_open_files_is_named() {
    let server = Server::new().under(&["prlimit", "--nofile=500"]).launch();
    let token = server.token(&["--uses", "450"]);
    let mut links = Vec::new();
    for number in 0..450 {
        if number == 400 {
            server.why_of_all().lacks("server_out_of_files");
        }
        let node = Simulated::new(&format!("n{number}"), &token);
        links.push(node.dial(server.address, &Facts::default()).await.unwrap());
    }
    server
        .why_of_all()
        .has("server_out_of_files", "may open 500, and its 450 nodes");
}
