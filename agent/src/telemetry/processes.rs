//! The busiest and the largest programs, by name. Arguments may hold secrets, and are never read.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use dialhome_shared::collect::Insert;
use dialhome_shared::metrics::{MAX_PROCESSES, Program};
use nix::unistd::{SysconfVar, sysconf};

use crate::os::folder::file_names;
use crate::sorting;

const BASELINE_TIME: Duration = Duration::from_millis(200);

struct Process {
    name: String,
    ticks: u64,
    pages: u64,
}

pub struct ProcessSnapshot {
    processes: BTreeMap<u32, Process>,
    taken: Instant,
}

impl ProcessSnapshot {
    pub fn take() -> Self {
        let pids = file_names(Path::new("/proc")).unwrap_or_default();
        let processes = pids.iter().filter_map(|pid| {
            let number = pid.parse().ok()?;
            let mut stat = [0; 1024];
            let length = File::open(format!("/proc/{pid}/stat"))
                .ok()?
                .read(&mut stat)
                .ok()?;
            Some((number, parse(&String::from_utf8_lossy(&stat[..length]))?))
        });
        Self {
            processes: processes.inserted(),
            taken: Instant::now(),
        }
    }

    /// One to compare the present with, which takes a moment.
    pub fn baseline() -> Self {
        let processes = Self::take();
        std::thread::sleep(BASELINE_TIME);
        processes
    }

    /// The busiest since `earlier`, then the largest if it is not among them.
    pub fn top_programs(&self, earlier: &Self) -> Vec<Program> {
        let seconds = self
            .taken
            .duration_since(earlier.taken)
            .as_secs_f64()
            .max(0.01);
        let page = sysconf(SysconfVar::PAGE_SIZE)
            .ok()
            .flatten()
            .unwrap_or(4096) as u64;
        let mut by_name: BTreeMap<&str, (u32, u64, u64)> = BTreeMap::new();
        for (pid, Process { name, ticks, pages }) in &self.processes {
            let risen =
                ticks.saturating_sub(earlier.processes.get(pid).map_or(0, |then| then.ticks));
            let (count, all_ticks, all_pages) = by_name.entry(name).or_default();
            *count += 1;
            *all_ticks += risen;
            *all_pages += pages;
        }
        let programs = by_name
            .into_iter()
            .map(|(name, (count, ticks, pages))| Program {
                name: name.to_owned(),
                count,
                cpu_percent: (ticks as f64 / seconds).round() as u32,
                memory_bytes: pages.saturating_mul(page),
            });
        let mut programs: Vec<Program> = programs.collect();
        let largest = programs
            .iter()
            .max_by_key(|program| program.memory_bytes)
            .cloned();
        programs.retain(|program| program.cpu_percent >= 2);
        sorting::sort_by_key(&mut programs, |program| {
            std::cmp::Reverse(program.cpu_percent)
        });
        programs.truncate(MAX_PROCESSES - 1);
        programs.extend(largest.filter(|largest| !programs.contains(largest)));
        programs
    }
}

fn parse(stat: &str) -> Option<Process> {
    // The name may hold brackets and spaces.
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let number = |place| {
        rest.split_ascii_whitespace()
            .nth(place)?
            .parse::<u64>()
            .ok()
    };
    // Kernel workers are numbered, and all the same to an operator.
    let name = if name.starts_with("kworker/") {
        "kworker"
    } else {
        name
    };
    Some(Process {
        name: name.to_owned(),
        ticks: number(11)? + number(12)?,
        pages: number(21)?,
    })
}
