//! How long another operator's command takes while the largest plans are applied, tried and cancelled.

use std::path::Path;
use std::process::Stdio;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use dialhome_tests::{Agent, Server, wait_until_within};

use crate::fleet::Fleet;
use crate::measure::time;
use crate::options::Options;
use crate::table::Figure;

/// For the other operator's command, and for a cancelled run to end.
const PATIENCE: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Shape {
    pub steps: u32,
    pub nodes: u32,
}

/// At the default size, each has the 2,000,000 steps that a stage may have over all its nodes.
pub fn shapes(options: &Options) -> [Shape; 2] {
    let nodes = options.nodes.min(10_000);
    [
        Shape {
            steps: 10_000,
            nodes: nodes / 50,
        },
        Shape { steps: 200, nodes },
    ]
}

pub fn run(build: &Path, shape: Shape, watch: Duration) -> Vec<Figure> {
    let mut figures = Vec::new();
    let mut kept = None;
    for (is_online, state) in [(true, "online"), (false, "offline")] {
        for (kind, flags) in [("apply", &[][..]), ("dry run", &["--dry-run"])] {
            let (mut fleet, agent) = kept.take().unwrap_or_else(|| start(build, shape));
            if !is_online {
                go_offline(&mut fleet);
            }
            let name = format!("{state}, {kind}");
            let has_ended = one_run(
                fleet.server(),
                &name,
                &plan(shape),
                flags,
                watch,
                &mut figures,
            );
            // What is left of one run would be counted against the next.
            kept = has_ended.then_some((fleet, agent));
        }
    }
    figures
}

fn start(build: &Path, shape: Shape) -> (Fleet, Agent) {
    let mut fleet = Fleet::on_sqlite(build, shape.nodes);
    let agent = fleet.server().join("n1");
    fleet.server().operator("other", &["--role", "admin"]);
    fleet.join();
    (fleet, agent)
}

fn go_offline(fleet: &mut Fleet) {
    fleet.load.stop();
    wait_until_within(10 * PATIENCE, "only n1 is online", || {
        fleet.server().api().get("/v1/overview?limit=1").expect(200)["online"] == 1
    });
}

/// Every second step differs from node to node.
fn plan(shape: Shape) -> String {
    let pair = "- run: 'true'\n- run: [test, '${{ node.name }}']\n";
    format!(
        "target: role=load\nsteps:\n{}",
        pair.repeat(shape.steps as usize / 2)
    )
}

/// Says whether the run has ended.
fn one_run(
    server: &Server,
    name: &str,
    plan: &str,
    flags: &[&str],
    watch: Duration,
    figures: &mut Vec<Figure>,
) -> bool {
    let mut run = String::new();
    let mut issuing = Duration::ZERO;
    figures.push(slowest_during(server, name, || {
        issuing = time(|| run = server.submit(plan, flags));
        sleep(watch);
    }));

    let api = server.api();
    let has_ended = || !api.get(&format!("/v1/runs/{run}")).json()["finished_at"].is_null();
    let mut ending = Duration::ZERO;
    figures.push(slowest_during(
        server,
        &format!("{name}, its cancel"),
        || {
            let start = Instant::now();
            let answer = api.call("POST", &format!("/v1/runs/{run}/cancel"), &[], b"");
            assert!(answer.status == 200 || has_ended(), "{}", answer.json());
            while !has_ended() && start.elapsed() < PATIENCE {
                sleep(4 * PAUSE);
            }
            ending = start.elapsed();
        },
    ));
    let mut ending = Figure::time(
        format!("  ({name}: from the cancel to the run's end)"),
        ending,
    );
    let is_over = has_ended();
    ending.is_lower_bound = !is_over;
    figures.extend([
        Figure::time(format!("  ({name}: until the plan is accepted)"), issuing),
        ending,
    ]);
    is_over
}

/// Of `run n1 -- true`, one after another for as long as `work` takes.
fn slowest_during(server: &Server, name: &str, work: impl FnOnce() + Send) -> Figure {
    let mut has_given_up = false;
    let mut slowest = Duration::ZERO;
    thread::scope(|scope| {
        let working = scope.spawn(work);
        while slowest.is_zero() || !working.is_finished() {
            slowest = slowest.max(time(|| has_given_up |= !command_succeeds(server)));
            sleep(PAUSE);
        }
    });
    let mut figure = Figure::time(name, slowest);
    figure.is_lower_bound = has_given_up;
    figure
}

/// False if it fails or takes too long.
fn command_succeeds(server: &Server) -> bool {
    let mut command = server.cli_command(&["run", "n1", "--", "true"]);
    command
        .env("DIALHOME_CONFIG", server.folder.join("other.toml"))
        .stdout(Stdio::null());
    let start = Instant::now();
    let mut child = command.spawn().unwrap();
    while child.try_wait().unwrap().is_none() && start.elapsed() < PATIENCE {
        sleep(Duration::from_millis(2));
    }
    let _ = child.kill();
    child.wait().unwrap().success()
}
