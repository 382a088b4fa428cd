//! The server's memory and open files over time. Twice a minute, a command goes to all nodes and one link
//! in twenty breaks.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use dialhome_tests::simulated::Order;

use crate::fleet::Fleet;
use crate::measure::resident_kib;
use crate::options::Options;
use crate::table::Figure;

const ROUND: Duration = Duration::from_secs(30);
const READINGS: u32 = 12;

pub fn run(build: &Path, options: &Options) -> Vec<Figure> {
    let mut fleet = Fleet::on_sqlite(build, options.nodes / 10);
    fleet.join();
    let pid = fleet.server().pid();
    let start = Instant::now();
    let mut figures = Vec::new();
    let length = options.soak_time.duration();
    let mut next_reading = Duration::ZERO;
    while next_reading <= length {
        fleet.load.order(Order::DropLink(0.05));
        fleet.command_on_all();
        sleep(ROUND);
        if start.elapsed() >= next_reading {
            let when = format!("after {:.1} min", start.elapsed().as_secs_f64() / 60.0);
            let files = std::fs::read_dir(format!("/proc/{pid}/fd"))
                .unwrap()
                .count();
            figures.push(Figure::new(
                format!("{when}: memory"),
                resident_kib(pid) / 1024.0,
                "MiB",
            ));
            figures.push(Figure::new(format!("{when}: open files"), files as f64, ""));
            next_reading += ROUND.max(length / READINGS);
        }
    }
    figures
}
