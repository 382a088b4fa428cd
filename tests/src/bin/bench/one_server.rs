//! One server under many simulated nodes.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use dialhome_tests::simulated::Order;
use dialhome_tests::wait_until;

use crate::fleet::Fleet;
use crate::measure::{cpu_time, race, resident_kib, run_all, time, time_of};
use crate::options::{Options, Row};
use crate::table::Figure;

/// They share one fleet.
pub const ROWS: [Row; 5] = [
    Row::Memory,
    Row::Command,
    Row::Nodes,
    Row::Restart,
    Row::Queries,
];

pub fn run(build: &Path, options: &Options) -> Vec<Figure> {
    let mut fleet = match options.postgres {
        true => Fleet::on_postgres(build, options.nodes, 1),
        false => Fleet::on_sqlite(build, options.nodes),
    };
    let empty_kib = resident_kib(fleet.server().pid());
    let mut figures = vec![Figure::time("all join", fleet.join())];
    figures.push(Figure::time(
        "then, until their inventories are stored",
        fleet.time_to_list,
    ));
    if options.has(Row::Memory) {
        let before = cpu_time(fleet.server().pid());
        let watched = time(|| sleep(Duration::from_secs(20)));
        let share = (cpu_time(fleet.server().pid()) - before).div_duration_f64(watched);
        figures.push(Figure::new(
            "CPU of one core, with metrics every 10 s",
            share * 100.0,
            "%",
        ));
        figures.push(memory("when idle", &fleet, empty_kib));
    }
    if options.has(Row::Command) {
        figures.extend(fleet.time_commands("one command on all", options.rounds).1);
        figures.push(memory("after those", &fleet, empty_kib));
    }
    if options.has(Row::Nodes) {
        figures.extend(race(
            11,
            &[("dialhome nodes", &|| {
                time_of(fleet.server().cli_command(&["nodes"]))
            })],
        ));
    }
    if options.has(Row::Queries) {
        fleet.load.order(Order::SendLargeMessage);
        let variable = format!("A={}", "x".repeat(100_000));
        run_all([fleet
            .server()
            .cli_command(&["run", "all", "--env", &variable, "--", "true"])]);
        sleep(Duration::from_secs(15));
        figures.push(memory(
            "after 60 kB from each and 100 kB to each",
            &fleet,
            empty_kib,
        ));
    }
    if options.has(Row::Restart) {
        figures.extend(restart(&mut fleet));
    }
    if options.has(Row::Queries) {
        figures.extend(queries(&fleet, options.steps));
    }
    figures
}

fn memory(when: &str, fleet: &Fleet, empty_kib: f64) -> Figure {
    let grown = resident_kib(fleet.server().pid()) - empty_kib;
    Figure::new(
        format!("memory for a node, {when}"),
        grown / f64::from(fleet.size),
        "KiB",
    )
}

fn restart(fleet: &mut Fleet) -> [Figure; 2] {
    fleet.servers[0].stop();
    wait_until("every node has noticed", || fleet.load.connected() == 0);
    let start = Instant::now();
    fleet.servers[0].restart();
    let mut slowest = Duration::ZERO;
    fleet.wait_for_all(|server| {
        slowest = slowest.max(time_of(server.cli_command(&["node", "show", "load0"])))
    });
    [
        Figure::time("all back after a restart", start.elapsed()),
        Figure::time("the slowest `node show` meanwhile", slowest),
    ]
}

fn queries(fleet: &Fleet, steps: usize) -> Vec<Figure> {
    let server = fleet.server();
    let plan = format!("target: all\nsteps:\n{}", "- run: 'true'\n".repeat(steps));
    let storing = time_of(server.cli_command(&["apply", &server.folder.write("plan.yaml", plan)]));
    let mut figures = vec![Figure::time(
        format!("storing {steps} step results for each node"),
        storing,
    )];
    let run = fleet.last_run();
    fleet.load.add_a_day("day", server.address);
    let command = |args: &[&str]| time_of(server.cli_command(args));
    figures.extend(race(
        5,
        &[
            ("then: dialhome nodes", &|| command(&["nodes"])),
            ("then: the console's fleet page", &|| {
                time(|| _ = server.api().get("/v1/overview?limit=100").expect(200))
            }),
            ("then: dialhome why NODE", &|| command(&["why", "load0"])),
            ("then: dialhome why RUN", &|| {
                command(&["why", run["id"].as_str().unwrap()])
            }),
            ("then: dialhome metrics NODE --since 24h", &|| {
                command(&["metrics", "day", "--since", "24h"])
            }),
        ],
    ));
    if fleet.postgres.is_none() {
        let database = rusqlite::Connection::open(server.data_dir.join("dialhome.db")).unwrap();
        let query = "SELECT SUM(LENGTH(block)) FROM metric_blocks JOIN nodes ON id = node_id WHERE name = 'day'";
        let bytes: f64 = database.query_row(query, [], |row| row.get(0)).unwrap();
        figures.push(Figure::new("a node's day of samples", bytes / 1e3, "kB"));
    }
    figures
}
