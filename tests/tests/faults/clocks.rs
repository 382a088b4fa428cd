//! Wrong clocks and long absences.

use std::time::SystemTime;

use dialhome_shared::units::{Span, Time};
use dialhome_tests::{Agent, Server, has_program, require, wait_for, wait_until};
use serde_json::json;

use crate::rig::{NODE, Rig, warning};

/// Words before a program that set its wall clock, and only that.
fn clock(setting: &str) -> Vec<String> {
    [
        "env",
        "FAKETIME_DONT_FAKE_MONOTONIC=1",
        "faketime",
        "-f",
        setting,
    ]
    .map(str::to_owned)
    .into()
}

#[test]
fn a_node_in_1970_or_2099_joins_and_its_metrics_land_at_the_right_time() {
    if !require("faketime", has_program("faketime")) {
        return;
    }
    for date in ["@1970-01-02 00:00:00", "@2099-01-01 00:00:00"] {
        let before = Time::from_system(SystemTime::now()).minus(Span::seconds(60));
        let mut rig = Rig::new(Server::new(), "");
        rig.agent.prefix = clock(date);
        rig.agent.extra_args = vec!["--metrics-interval=1s".to_owned()];
        rig.start_agent();
        wait_until("the skew is reported", || {
            warning(&rig.server.node(NODE), "clock_skew").is_some()
        });

        let metrics = format!("/v1/nodes/{NODE}/metrics");
        let metric = wait_for("a metric arrives", || rig.server.api().list(&metrics).pop());
        let time: Time = metric["time"].as_str().unwrap().parse().unwrap();
        let after = Time::from_system(SystemTime::now()).plus(Span::seconds(60));
        assert!(before < time && time < after, "{metric}");
        rig.assert_nothing_ran_but("");
    }
}

#[test]
fn a_node_that_was_off_for_400_days_reconnects() {
    if !require("faketime", has_program("faketime")) {
        return;
    }
    let mut rig = Rig::start();
    let id = rig.server.node(NODE)["id"].clone();
    rig.kill_agent();
    rig.server.stop();
    rig.server.prefix = clock("+400d");
    rig.server.restart();
    let now: Time = rig.server.api().get("/v1/info").json()["time"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!(now.since(Time::from_system(SystemTime::now())) > Span::seconds(399 * 86_400));

    rig.agent.prefix = clock("+400d");
    rig.start_agent();
    assert_eq!(rig.server.node(NODE)["id"], id);
    rig.assert_nothing_ran_but("");
}

/// The agent's every clock runs 60 times too fast. Pauses that kept doubling would take days.
#[test]
fn a_node_keeps_dialling_however_long_the_network_is_away() {
    if !require("faketime", has_program("faketime")) {
        return;
    }
    let mut rig = Rig::new(Server::new(), "heartbeat = \"1m\"");
    rig.proxy.refuse();
    rig.agent.prefix = ["faketime", "-f", "+0 x60"].map(str::to_owned).into();
    rig.agent.restart();
    wait_until("the agent has dialled 25 times", || rig.proxy.dials() >= 25);
    rig.proxy.resume();
    rig.server.wait_for_node(NODE, "online");
}

/// A server whose wall clock is off by what `set_clock` has last said.
fn rig_with_settable_clock() -> Rig {
    let server = Server::new();
    let file = format!(
        "FAKETIME_TIMESTAMP_FILE={}",
        server.folder.write("clock", "+0")
    );
    // The program `faketime` knows where its library is, but its own setting would win over the file.
    let words = [
        "env",
        "FAKETIME_DONT_FAKE_MONOTONIC=1",
        "FAKETIME_NO_CACHE=1",
        &file,
        "faketime",
        "-f",
        "+0",
    ];
    Rig::new(
        server.under(&[&words[..], &["env", "-u", "FAKETIME"]].concat()),
        "",
    )
}

fn set_clock(rig: &Rig, seconds: i64) {
    let draft = rig.server.folder.write("clock.new", format!("{seconds:+}"));
    std::fs::rename(draft, rig.server.folder.join("clock")).unwrap();
    assert_is_about(&rig.server.api().get("/v1/info").json()["time"], seconds);
}

#[track_caller]
fn assert_is_about(time: &serde_json::Value, seconds_from_now: i64) {
    let time: Time = time.as_str().unwrap().parse().unwrap();
    let error = time.0 - Time::from_system(SystemTime::now()).0 - seconds_from_now * 1000;
    assert!(error.abs() < 300_000, "{time} is off by {error} ms");
}

#[test]
fn work_and_deadlines_go_on_when_the_servers_clock_is_stepped_back() {
    if !require("faketime", has_program("faketime")) {
        return;
    }
    let mut rig = rig_with_settable_clock().join();
    let brief = rig.server.token(&["--name", "late", "--ttl", "3s"]);
    let waiting = rig.server.submit(
        "target: late\nsteps: [run: 'true']",
        &["--start-within", "3s"],
    );
    set_clock(&rig, -86_400);
    rig.run("true").ok();
    assert_eq!(rig.server.finish(&waiting)["status"], "timed_out");
    Agent::new(&rig.server.url(), &brief, "late")
        .launch()
        .wait_for_log("expired");
    rig.server.restart();
    assert_eq!(rig.server.api().list("/v1/tokens")[0]["status"], "expired");

    // It goes back further while the server is down, and is then put right.
    rig.server.kill();
    rig.server.folder.write("clock", "-20y");
    rig.server.restart();
    for seconds in [-20 * 365 * 86_400, 0] {
        set_clock(&rig, seconds);
        let run = rig.submit(json!(["true"]));
        assert_is_about(&rig.ends(&run, &["succeeded"])[0]["finished_at"], seconds);
        assert_is_about(&rig.server.show(&run)["created_at"], seconds);
        assert_is_about(&rig.server.node(NODE)["last_seen_at"], seconds);
    }
}

#[test]
fn a_machine_that_names_itself_after_a_step_back_gets_no_work_that_was_issued_before() {
    if !require("faketime", has_program("faketime")) {
        return;
    }
    let rig = rig_with_settable_clock();
    let mark = format!(
        "name: a\ntarget: n*\nsteps: [run: 'echo $DIALHOME_NODE >>{}']",
        rig.work.path("ledger")
    );
    rig.server.submit(&mark, &["--standing"]);
    set_clock(&rig, -3600);
    let rig = rig.join();
    // The standing plan has had its look at the fleet once it has taken a node that came later.
    let _trusted = rig.server.join_with("n2", &["--name", "n2"]);
    rig.wait_for_ledger("n2");
    rig.assert_nothing_ran_but("n2");
}
