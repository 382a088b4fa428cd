//! Counts the fsyncs of one command with strace.

use std::ops::Range;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dialhome_tests::{Folder, Server};

use crate::measure::{median, run_all};
use crate::table::Figure;

const ROUNDS: usize = 21;
/// Long enough for all that follows a command, such as the node's record that its job is closed.
const AFTERMATH: Duration = Duration::from_millis(200);
const SYNCS: &str = "fsync,fdatasync,sync,syncfs,sync_file_range,msync";
/// These can make a write sync by itself, which would go uncounted.
const WITH_FLAGS: &str = "openat,openat2,pwritev2";

pub fn run(build: &Path) -> Vec<Figure> {
    let traces = Folder::new();
    let calls = format!("trace={SYNCS},{WITH_FLAGS}");
    let [of_server, of_agent] = ["server", "agent"].map(|name| traces.path(name));
    let strace = |file| {
        [
            "strace",
            "-f",
            "--seccomp-bpf",
            "-ttt",
            "-e",
            &calls,
            "-o",
            file,
        ]
    };
    let server = Server::from_programs(build)
        .under(&strace(&of_server))
        .launch();
    let _agent = server.admit(
        server
            .agent("n1")
            .args(&["--metrics-interval", "1h"])
            .under(&strace(&of_agent)),
    );
    let round = |_| {
        let start = now();
        run_all([server.cli_command(&["run", "n1", "--", "true"])]);
        let exit = now();
        sleep(AFTERMATH);
        [start..exit, start..now()]
    };
    let rounds: Vec<[Range<f64>; 2]> = (0..ROUNDS).map(round).collect();

    let [on_server, on_node] = ["server", "agent"].map(|name| sync_times(&traces.read(name)));
    let in_all = [&on_server[..], &on_node].concat();
    let mut figures = Vec::new();
    for (index, when) in ["until the command exits", "with those that follow"]
        .iter()
        .enumerate()
    {
        for (place, times) in [
            ("in all", &in_all),
            ("on the server", &on_server),
            ("on the node", &on_node),
        ] {
            let count = |round: &[Range<f64>; 2]| {
                times.iter().filter(|at| round[index].contains(at)).count()
            };
            let usual = median(rounds.iter().map(count).collect());
            figures.push(Figure::new(format!("{when}, {place}"), usual as f64, ""));
        }
    }
    figures
}

fn now() -> f64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs_f64()
}

/// A line is `PID TIME CALL(…`.
fn sync_times(trace: &str) -> Vec<f64> {
    let hidden = trace
        .lines()
        .find(|line| line.contains("_SYNC") || line.contains("_DSYNC"));
    assert!(
        hidden.is_none(),
        "writes that sync by themselves are not counted: {hidden:?}"
    );
    let time_of_sync = |line: &str| {
        let mut words = line.split_whitespace().skip(1);
        let time = words.next()?.parse().ok()?;
        let (call, _) = words.next()?.split_once('(')?;
        SYNCS.split(',').any(|name| name == call).then_some(time)
    };
    trace.lines().filter_map(time_of_sync).collect()
}
