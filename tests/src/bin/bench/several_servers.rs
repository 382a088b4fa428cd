//! Several servers on one PostgreSQL database.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use crate::fleet::Fleet;
use crate::load::nodes_per_process;
use crate::measure::{busy_cores, time};
use crate::options::Options;
use crate::table::Figure;

/// Every node sends one sample in this time.
const METRICS_INTERVAL: Duration = Duration::from_secs(10);

pub fn rate(build: &Path, options: &Options) -> Vec<Figure> {
    let mut fleet = Fleet::on_postgres(build, options.postgres_nodes(), 2);
    let mut figures = vec![Figure::time("all join", fleet.join())];
    let nodes = f64::from(fleet.size);
    let (took, timed) = fleet.time_commands("one command on all", options.rounds);
    figures.extend(timed);
    figures.push(Figure::new("jobs a second", nodes / took.as_secs_f64(), ""));

    let (busy, busy_time) = statements(&fleet, || _ = fleet.command_on_all());
    let (idle, idle_time) = statements(&fleet, || sleep(METRICS_INTERVAL));
    let idle_rate = idle / idle_time.as_secs_f64();
    let net = busy - idle_rate * busy_time.as_secs_f64();
    figures.push(Figure::new(
        "statements a node: all during a command",
        busy / nodes,
        "",
    ));
    figures.push(Figure::new(
        "statements a node: less those of an idle fleet",
        net / nodes,
        "",
    ));
    figures.push(Figure::new(
        "statements a second of an idle fleet",
        idle_rate,
        "",
    ));
    figures
}

/// Of all servers, with `BEGIN`, `COMMIT` and the like.
fn statements(fleet: &Fleet, work: impl FnOnce()) -> (f64, Duration) {
    let postgres = fleet.postgres.as_ref().unwrap();
    let mut calls = String::new();
    let took = time(|| {
        postgres.sql("SELECT counts.pg_stat_statements_reset()");
        work();
        calls = postgres.sql("SELECT SUM(calls) FROM counts.pg_stat_statements");
    });
    let dropped = postgres.sql("SELECT dealloc FROM counts.pg_stat_statements_info");
    assert_eq!(
        dropped, "0",
        "there were too many different statements to count"
    );
    (calls.parse().unwrap(), took)
}

/// Both sizes have the servers that the larger needs, so that only the size differs.
pub fn scale(build: &Path, options: &Options) -> Vec<Figure> {
    let sizes = [options.nodes, options.nodes * 3];
    let servers = sizes[1].div_ceil(nodes_per_process()).max(2);
    let mut figures = Vec::new();
    let times = sizes.map(|size| {
        let mut fleet = Fleet::on_postgres(build, size, servers);
        figures.push(Figure::time(
            format!("{size} nodes join {servers} servers"),
            fleet.join(),
        ));
        let (took, timed) = fleet.time_commands(&format!("one command on {size}"), options.rounds);
        figures.extend(timed);
        figures.push(Figure::new(
            format!("cores busy with the metrics of {size} idle nodes"),
            busy_cores(|| sleep(2 * METRICS_INTERVAL)),
            "",
        ));
        took
    });
    figures.push(Figure::new(
        "three times the nodes take",
        times[1].div_duration_f64(times[0]),
        "x",
    ));
    figures
}
