//! Plans that are applied or checked at set times.

use dialhome_tests::postgres::Postgres;
use dialhome_tests::webhooks::Receiver;
use dialhome_tests::{Finished, Server, wait_until};
use serde_json::{Value, json};

use crate::drift::{self, PLAN};
use crate::fleet::Fleet;
use crate::rig::{UNTIL_GO, assert_contains, text};

const MARKS: &str = "name: marks\ntarget: role=db\nsteps: [run: MARK ran]";

fn schedules(server: &Server) -> Vec<Value> {
    let listed = server.cli(&["schedule", "list", "--json"]).ok().json();
    listed.as_array().unwrap().clone()
}

fn runs(server: &Server) -> Vec<Value> {
    server.api().list("/v1/runs")
}

fn as_operator(server: &Server, name: &str, args: &[&str]) -> Finished {
    server.cli(&[args, &["--config", &format!("{name}.toml")]].concat())
}

#[test]
fn a_scheduled_drift_tells_of_a_change_and_a_scheduled_apply_mends_it() {
    let receiver = Receiver::start();
    let server = Server::new().config(&receiver.config("drift.found"));
    let fleet = Fleet::on(server.launch(), &["db1", "db2"]);
    fleet.apply(PLAN, &[]).ok();
    fleet.work.write("db2", "wrong");
    let server = &fleet.server;
    server
        .cli(&["drift", &fleet.plan(PLAN), "--every", "1s"])
        .ok();
    let found = receiver.next()["data"]["nodes"].take();
    assert_eq!(found.as_array().unwrap().len(), 1, "{found}");
    assert_eq!(found[0]["node"], "db2");
    assert_eq!(found[0]["steps"][0]["name"], "conf");

    wait_until("the list shows it", || {
        server
            .cli(&["schedule", "list"])
            .ok()
            .text()
            .contains("differs")
    });

    fleet.apply(PLAN, &["--cron", "@yearly"]).ok();
    let replaced = fleet.apply(PLAN, &["--every", "1h"]).ok();
    replaced.says("replaces the earlier schedule");
    wait_until("a later check finds nothing", || {
        server.node("db2")["drift"][0]["differs"] == false
    });
    assert_eq!(fleet.work.read("db2"), "right\n");
    server.cli(&["schedule", "list"]).ok().prints("every 1h");
    assert_eq!(schedules(server)[0]["last_status"], "succeeded");
    server
        .cli(&["schedule", "remove", "site", "--kind", "drift"])
        .ok();
    assert_eq!(schedules(server).len(), 1);
    server.cli(&["schedule", "remove", "sit"]).says("site");
    server.cli(&["schedule", "remove", "site"]).ok();
    assert_eq!(schedules(server).len(), 0);
}

#[test]
fn a_schedule_has_one_run_at_a_time_and_outlasts_a_restart_with_its_files() {
    let mut fleet = Fleet::of(&["db1"]);
    fleet.server.folder.write("large", vec![b'x'; 1 << 20]);
    let plan = format!(
        "name: slow\ntarget: db1\nsteps:\n- run: {UNTIL_GO}\n- file: {{ path: WORK/large, source: large }}"
    );
    fleet.apply(&plan, &["--every", "1s"]).ok();
    wait_until("a time is passed over", || {
        text(&schedules(&fleet.server)[0]["message"]).contains("its last run was skipped")
    });
    fleet.server.kill();
    fleet.server.restart();
    assert_eq!(runs(&fleet.server).len(), 1);
    fleet.work.write("go", "");
    wait_until("it has run again", || {
        let runs = runs(&fleet.server);
        runs.iter()
            .filter(|run| run["status"] == "succeeded")
            .count()
            >= 2
    });
    assert_eq!(fleet.work.read("large").len(), 1 << 20);
}

#[test]
fn a_time_that_is_wrong_is_refused() {
    let fleet = Fleet::of(&["db1"]);
    for (flags, cause) in [
        (&["--cron", "0 3 * *"][..], "0 3 * *"),
        (&["--cron", "0 3 31 2 *"], "no time that will come"),
        (&["--cron", "0 3 * * 0", "--zone", "Europe/Berln"], "Berln"),
        (&["--every", "0s"], "1s"),
        (&["--every", "1h", "--zone", "UTC"], "--zone"),
        (&["--every", "1h", "--dry-run"], "--dry-run"),
    ] {
        fleet.apply(MARKS, flags).exits(2).says(cause);
    }
    let nameless = "target: db1\nsteps: [run: 'true']";
    fleet
        .apply(nameless, &["--every", "1h"])
        .exits(2)
        .says("name");
    assert_eq!(schedules(&fleet.server).len(), 0);

    let flags = ["--cron", "30 3 1 1 *", "--zone", "Asia/Tokyo"];
    fleet.apply(MARKS, &flags).ok();
    let next = &schedules(&fleet.server)[0]["next_at"];
    assert_contains(text(next), "-12-31T18:30:00");
}

#[test]
fn a_schedule_has_its_makers_scope_and_stops_visibly_with_their_key() {
    let receiver = Receiver::start();
    let server = Server::new().config(&receiver.config("schedule.failed"));
    let fleet = Fleet::on(server.launch(), &["db1", "web1"]);
    let server = &fleet.server;
    let [_, bob] = [("ada", "role=db"), ("bob", "role=web")]
        .map(|(name, scope)| server.operator(name, &["--role", "operator", "--scope", scope]));
    let plan = fleet.plan(&MARKS.replace("role=db", "all"));
    as_operator(server, "ada", &["apply", &plan, "--every", "1s"]).ok();
    wait_until("it has run twice", || {
        fleet.ledger().starts_with("ran:db1 ran:db1")
    });
    assert_eq!(bob.list("/v1/schedules").len(), 0);
    let name = schedules(server)[0]["name"].clone();
    let removed = as_operator(server, "bob", &["schedule", "remove", text(&name)]);
    assert_ne!(removed.code, 0);

    server.cli(&["operator", "revoke", "ada"]).ok();
    let count = runs(server).len();
    let told = receiver.next();
    assert_eq!(told["data"]["schedule"]["status"], "stopped");
    let listed = server.cli(&["schedule", "list"]).ok();
    listed
        .prints("stopped")
        .says("the key of ada, who made it, was revoked");
    assert!(drift::metric(&fleet, "dialhome_schedule_active")[0].ends_with(" 0"));
    assert_eq!(runs(server).len(), count);
    assert!(!fleet.ledger().contains("web1"));
}

#[test]
fn with_two_servers_a_schedule_fires_once() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let first = Server::new().database(&postgres.url()).launch();
    let second = postgres.beside(&first).launch();
    let mut fleet = Fleet::on(first, &["db1", "db2"]);
    drift::check_verdicts(&fleet);

    let names = ["a", "b", "c", "d", "e", "f"];
    for name in names {
        let plan = format!("name: {name}\ntarget: db1\nsteps: [run: MARK {name}]");
        fleet.apply(&plan, &["--every", "1h"]).ok();
    }
    // Each of its firings is a time at which both servers have looked at all the schedules.
    let clock = "name: clock\ntarget: db2\nsteps: [run: 'true']";
    fleet.apply(clock, &["--every", "1s"]).ok();
    let count = |name: &str| {
        let runs = runs(&second);
        runs.iter().filter(|run| run["name"] == name).count()
    };
    wait_until("the clock has fired four times", || count("clock") >= 4);
    assert_eq!(json!(names.map(count)), json!([1, 1, 1, 1, 1, 1]));

    let _agent = second.join("db3");
    let late = "name: late\ntarget: db3\nsteps: [run: 'true']";
    fleet.apply(late, &["--every", "1s"]).ok();
    fleet.server.stop();
    let before = count("late");
    wait_until("the other server fires it", || count("late") > before + 1);
}
