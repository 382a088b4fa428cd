//! Samples: when they are taken, how they are shown, and how long they and runs are kept.

use dialhome_shared::units::Time;
use dialhome_tests::proxy::Proxy;
use dialhome_tests::{Agent, Server, wait_for, wait_until};
use serde_json::Value;

use crate::rig::{Rig, random_bytes, text};

fn times(samples: &[Value]) -> Vec<i64> {
    samples
        .iter()
        .map(|sample| text(&sample["time"]).parse::<Time>().unwrap().0)
        .collect()
}

#[test]
fn a_running_step_brings_a_sample_a_second_and_records_what_it_used() {
    let server = Server::start();
    let _agent = server.admit(server.agent("n1").args(&["--metrics-interval", "1h"]));

    let run = server
        .cli(&["run", "n1", "--detach", "--", "sleep 600"])
        .ok()
        .line();
    wait_until("samples come", || {
        server.api().list("/v1/nodes/n1/metrics").len() >= 4
    });
    server.cli(&["cancel", &run]).ok();

    let run = server
        .cli(&[
            "run",
            "n1",
            "--detach",
            "--",
            "dd if=/dev/zero of=/dev/null bs=50M count=20",
        ])
        .ok()
        .line();
    let usage = &server.finish(&run)["steps"][0]["usage"];
    assert!(usage["cpu_ms"].as_u64() > Some(0), "{usage}");
    assert!(
        (50 << 20..100 << 20).contains(&usage["peak_memory_bytes"].as_u64().unwrap()),
        "{usage}"
    );

    server
        .cli(&["metrics", "n1"])
        .ok()
        .prints("CPU: last")
        .prints("Memory: last")
        .prints("FILESYSTEM");
    let csv = server
        .cli(&["metrics", "n1", "--csv"])
        .ok()
        .prints("time,cpu_percent,")
        .text();
    assert!(
        csv.lines().count() > 4 && csv.lines().all(|line| line.split(',').count() == 25),
        "{csv}"
    );
    let latest = &server.cli(&["top", "--json"]).ok().json()[0]["latest"];
    assert!(
        latest["round_trip_ms"].is_f64() && latest["pressure_cpu_percent"].is_f64(),
        "{latest}"
    );
}

#[test]
fn samples_from_an_absence_arrive_at_their_own_times() {
    let proxy = Proxy::start().unwrap();
    let server = Server::start();
    proxy.forward_to(server.address);
    let _agent = server.admit(
        Agent::new(&proxy.url(), &server.token(&[]), "n1").args(&["--metrics-interval", "200ms"]),
    );
    proxy.refuse();
    server.wait_for_node("n1", "offline");
    let now = || {
        text(&server.api().get("/v1/info").json()["time"])
            .parse::<Time>()
            .unwrap()
            .0
    };
    let left = now();
    let back = wait_for("two seconds pass", || {
        Some(now()).filter(|now| *now > left + 2000)
    });
    proxy.resume();
    wait_until("the gap is filled", || {
        times(&server.api().list("/v1/nodes/n1/metrics"))
            .iter()
            .any(|time| (left..back).contains(time))
    });
}

#[test]
fn old_samples_become_peaks_but_a_failure_keeps_its_own() {
    check_thinning(Server::new());
}

pub fn check_thinning(server: Server) {
    let server = server.config("metrics_detail = \"2s\"").launch();
    let mut agent = server.admit(server.agent("n1").args(&["--metrics-interval", "200ms"]));
    let run = server
        .cli(&["run", "n1", "--detach", "--", "sleep 1; false"])
        .ok()
        .line();
    server.finish(&run);
    let around = || {
        server
            .cli(&["metrics", "n1", "--run", &run, "--step", "1", "--json"])
            .ok()
            .json()
            .as_array()
            .unwrap()
            .clone()
    };
    wait_until("there is detail", || around().len() >= 8);
    agent.stop();
    server.wait_for_node("n1", "offline");
    let detail = around();

    let peaks = wait_for("the detail is thinned", || {
        Some(server.api().list("/v1/nodes/n1/metrics")).filter(|left| left.len() < detail.len() / 2)
    });
    let peak = |samples: &[Value]| {
        samples
            .iter()
            .filter_map(|sample| sample["cpu_percent"].as_f64())
            .reduce(f64::max)
    };
    assert_eq!(peak(&peaks), peak(&detail));
    server.cli(&["node", "remove", "n1"]).ok();
    assert_eq!(around(), detail);
    server.why(&run).is(&[]);
}

#[test]
fn old_runs_go_with_their_files_but_not_a_plan_that_stands() {
    check_expiry(Server::new());
}

pub fn check_expiry(server: Server) {
    let rig = Rig::on(server.config("run_retention = \"3s\"").launch());
    let hashes = ["site/a", "kept"].map(|name| {
        let bytes = [name.as_bytes(), &random_bytes(1000)].concat();
        rig.server.folder.write(name, &bytes);
        format!("/v1/blobs/{}", dialhome_shared::id::Sha256::of(&bytes))
    });
    let standing = rig.server.submit(
        &rig.fill("{ name: p, target: all, steps: [file: { path: WORK/k, source: kept }] }"),
        &["--standing"],
    );
    let run = rig.submit(&[
        "file: { path: WORK/site, source: site }",
        "fetch: { path: WORK/site/a, to: a }",
        "run: echo a; false",
    ]);
    let status = |path: &str| rig.server.api().get(path).status;
    wait_until("the run and its file are gone", || {
        status(&format!("/v1/runs/{run}")) == 404 && status(&hashes[0]) == 404
    });
    assert_eq!(
        [status(&format!("/v1/runs/{standing}")), status(&hashes[1])],
        [200; 2]
    );
    assert!(!rig.server.log().contains("ERROR"));
}
