//! Times commands, and reads what processes use.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use dialhome_tests::process;

use crate::table::Figure;

pub fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Starts them together. Each must succeed.
pub fn run_all(commands: impl IntoIterator<Item = Command>) {
    let start = |mut command: Command| {
        (
            command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
            command,
        )
    };
    for (mut child, command) in commands.into_iter().map(start).collect::<Vec<_>>() {
        assert!(child.wait().unwrap().success(), "{command:?} failed");
    }
}

pub fn time_of(command: Command) -> Duration {
    time(|| run_all([command]))
}

pub fn median<T: Ord + Copy>(mut values: Vec<T>) -> T {
    values.sort();
    values[values.len() / 2]
}

/// Each rival's median. They take turns, after a round that does not count.
pub fn take_turns(rounds: usize, rivals: &[impl Fn() -> Duration]) -> Vec<Duration> {
    let mut times = vec![Vec::new(); rivals.len()];
    let mut random = fastrand::Rng::with_seed(1);
    let mut order = Vec::from_iter(0..rivals.len());
    for round in 0..=rounds {
        // What one leaves behind can slow the next by a tenth.
        random.shuffle(&mut order);
        for &place in &order {
            times[place].extend(Some(rivals[place]()).filter(|_| round > 0));
        }
    }
    times.into_iter().map(median).collect()
}

/// The same, with their names.
pub fn race(rounds: usize, rivals: &[(&str, &dyn Fn() -> Duration)]) -> Vec<Figure> {
    let (names, rivals): (Vec<_>, Vec<_>) = rivals.iter().copied().unzip();
    names
        .into_iter()
        .zip(take_turns(rounds, &rivals))
        .map(|(name, time)| Figure::time(name, time))
        .collect()
}

pub fn resident_kib(pid: u32) -> f64 {
    process::status_field(pid, "VmRSS")
        .and_then(|text| text.strip_suffix(" kB")?.parse().ok())
        .unwrap_or(0.0)
}

pub fn cpu_time(pid: u32) -> Duration {
    let clock = nix::time::ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid as i32));
    clock
        .and_then(|clock| clock.now())
        .map_or(Duration::ZERO, Duration::from)
}

/// How many of the machine's cores were busy meanwhile, with any process.
pub fn busy_cores(work: impl FnOnce()) -> f64 {
    // Seconds since the boot, and those that the cores have spent idle.
    let uptime = || -> Vec<f64> {
        let text = std::fs::read_to_string("/proc/uptime").unwrap();
        text.split_whitespace()
            .map(|number| number.parse().unwrap())
            .collect()
    };
    let before = uptime();
    work();
    let after = uptime();
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    cores - (after[1] - before[1]) / (after[0] - before[0])
}
