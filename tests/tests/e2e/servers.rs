//! Two servers on one PostgreSQL. The node dials the first, and the operator uses the second.

use std::thread::sleep;
use std::time::{Duration, Instant};

use dialhome_tests::helper::free_port;
use dialhome_tests::postgres::Postgres;
use dialhome_tests::process::Signal;
use dialhome_tests::{Agent, Server, run, wait_until};

use crate::fleet::Fleet;
use crate::health::wait_for_health;
use crate::rig::{Rig, UNTIL_GO, random_bytes};

fn pair(postgres: &Postgres) -> (Server, Rig) {
    let Rig {
        agent,
        server: first,
        work,
    } = Rig::on(
        Server::new()
            .config("heartbeat = '1s'")
            .database(&postgres.url())
            .launch(),
    );
    // Nothing listens there, so a call to the first server through it would fail.
    let proxy = format!("http://127.0.0.1:{}", free_port());
    let server = postgres.beside(&first).env("HTTPS_PROXY", &proxy).launch();
    (
        first,
        Rig {
            agent,
            server,
            work,
        },
    )
}

#[test]
fn work_files_streams_and_revocations_cross_servers() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let (first, rig) = pair(&postgres);
    let bytes = random_bytes(12 << 20);
    rig.server.folder.write("payload", &bytes);
    rig.apply(&["file: { path: WORK/sent, source: payload }"])
        .succeeded();
    assert!(rig.shell("cat WORK/sent").ok().stdout == bytes);
    rig.server
        .cli(&["cp", "payload", &rig.fill("web-1:WORK/copied")])
        .ok();
    assert!(
        rig.server
            .cli(&[
                "run",
                "-i",
                "web-1",
                "--",
                &rig.fill("cat WORK/copied; exit 3")
            ])
            .exits(3)
            .stdout
            == bytes
    );
    let stuck = rig.submit(&["run: touch WORK/begun; sleep 600"]);
    wait_until("the step starts", || rig.work.has("begun"));
    rig.server.cli(&["cancel", &stuck]).ok();
    rig.finish(&stuck).has("status", ["cancelled"]);

    let clone = Agent::new(&rig.server.url(), "", "web-1");
    clone.folder.write(
        "state/identity.json",
        rig.agent.folder.read("state/identity.json"),
    );
    clone.launch().wait_for_log("it is a clone of web-1");
    rig.server.cli(&["node", "revoke", "web-1"]).ok();
    rig.agent.wait_for_log("was revoked");
    assert!(!(first.log() + &rig.server.log()).contains("ERROR"));
}

#[test]
fn a_server_that_freezes_loses_its_node_and_has_no_say_when_it_thaws() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let (first, mut rig) = pair(&postgres);
    let run = rig.submit(&[
        &format!("run: echo one >>WORK/ledger; {UNTIL_GO}"),
        "run: echo two >>WORK/ledger",
    ]);
    wait_until("the step starts", || rig.work.has("ledger"));
    first.signal(Signal::SIGSTOP);
    rig.server.wait_for_node("web-1", "offline");
    assert!(!rig.server.log().contains("ERROR"), "{}", rig.server.log());
    rig.agent.url = rig.server.url();
    rig.agent.restart();
    rig.server.wait_for_node("web-1", "online");
    first.signal(Signal::SIGCONT);
    first.wait_for_log("node disconnected");
    rig.work.write("go", "");
    assert_eq!(first.finish(&run)["status"], "succeeded");
    assert_eq!(
        (
            &*rig.work.read("ledger"),
            first.node("web-1")["status"].as_str()
        ),
        ("one\ntwo\n", Some("online"))
    );
    first.cli(&["run", "-i", "web-1", "--", "true"]).ok();
}

#[test]
fn an_outage_of_the_database_pauses_work_and_loses_none() {
    let Some(mut postgres) = Postgres::start() else {
        return;
    };
    let (_first, rig) = pair(&postgres);
    let text = rig.fill(&format!(
        "echo before; {UNTIL_GO}; echo during; echo ran >>WORK/ledger"
    ));
    let command = rig.server.cli_in_background(&["run", "web-1", "--", &text]);
    command.wait_for_text("before");
    postgres.kill();
    rig.work.write("go", "");
    run(&mut rig.server.cli_command(&["nodes"]))
        .exits(3)
        .says("database");
    postgres.restart();
    assert_eq!(
        (&*command.finish().ok().text(), &*rig.work.read("ledger")),
        ("before\nduring\n", "ran\n")
    );
    assert!(!rig.agent.log().contains("lost the connection"));
}

#[test]
fn no_node_is_blamed_for_staying_away_while_the_database_is_down() {
    let Some(mut postgres) = Postgres::start() else {
        return;
    };
    let mut fleet = Fleet::on(Server::new().database(&postgres.url()).launch(), &["web1"]);
    fleet.admit(fleet.expect("spot1", &["--ephemeral", "10s"]));
    let plan = "{ target: web1, settle: 1h, steps: [run: 'true'] }";
    fleet.apply(plan, &["--detach"]).ok();
    wait_until("the node settles", || {
        fleet.last_shown().0["steps"][2]["status"] == "running"
    });
    fleet.stop("web1");
    fleet.stop("spot1");
    // These times are the test's input: both are seen offline, and their 10 s run out during the outage.
    sleep(Duration::from_secs(3));
    postgres.kill();
    sleep(Duration::from_secs(10));

    let back_at = Instant::now();
    postgres.restart();
    wait_for_health(&fleet.server, 200, "ok");
    wait_until("both are given up", || {
        let is_removed = fleet.node_names() == "web1";
        let has_failed = fleet.last_shown().0["status"] == "failed";
        assert!(back_at.elapsed().as_secs() >= 10 || !(is_removed || has_failed));
        is_removed && has_failed
    });
}

#[test]
fn a_round_does_not_wait_for_another_nodes() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let fleet = Fleet::on(
        Server::new().database(&postgres.url()).launch(),
        &["web1", "web2"],
    );
    let plan = format!("{{ target: all, steps: [run: 'touch WORK/$DIALHOME_NODE; {UNTIL_GO}'] }}");
    let run = fleet.apply(&plan, &["--detach"]).ok().line();
    wait_until("both have begun", || {
        fleet.work.has("web1") && fleet.work.has("web2")
    });
    // As another server's round would hold it.
    let _holder = postgres.sql_in_background(
        "BEGIN; SELECT 1 FROM nodes WHERE name = 'web1' FOR UPDATE; SELECT pg_sleep(1000)",
    );
    let holder = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    wait_until("the row is locked", || {
        postgres.sql(&format!("SELECT COUNT(*) {holder}")) == "1"
    });

    fleet.work.write("go", "");
    let status = |index: usize| fleet.server.show(&run)["steps"][index]["status"].take();
    wait_until("web2's result is stored", || status(1) == "succeeded");
    assert_ne!(status(0), "succeeded");
    postgres.sql(&format!("SELECT pg_terminate_backend(pid) {holder}"));
    assert_eq!(fleet.server.finish(&run)["status"], "succeeded");
}

#[test]
fn a_node_is_not_woken_again_and_again_for_a_plan_that_waits_its_turn() {
    let Some(mut postgres) = Postgres::start() else {
        return;
    };
    postgres.count_statements();
    let (_first, rig) = pair(&postgres);
    rig.submit(&[&format!("run: touch WORK/begun; {UNTIL_GO}")]);
    let queued = rig.submit(&["run: 'true'"]);
    wait_until("the first plan starts", || rig.work.has("begun"));

    let number = |query: &str| postgres.sql(query).parse::<u64>().unwrap();
    let looks_at_queues = || {
        let query = "SELECT COALESCE(SUM(calls), 0) FROM counts.pg_stat_statements \
                     WHERE query LIKE 'SELECT found.%FROM jobs%'";
        number(query)
    };
    let beats = || number("SELECT MIN(beat) FROM servers");
    let earlier = looks_at_queues();
    let end = beats() + 8;
    wait_until("each server has looked at the database eight times", || {
        beats() >= end
    });
    assert!(
        earlier > 0 && looks_at_queues() < earlier + 6,
        "{earlier} then {}",
        looks_at_queues()
    );
    rig.work.write("go", "");
    rig.finish(&queued).succeeded();
}
