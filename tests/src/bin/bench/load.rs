//! Starts and steers as many load generators as the limit on open files needs.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use dialhome_shared::facts::Facts;
use dialhome_shared::metrics::Sample;
use dialhome_shared::wire::{self, ToAgent};
use dialhome_tests::simulated::{Order, Result, Simulated};
use dialhome_tests::{Server, wait_for};
use nix::sys::resource::{Resource, getrlimit};

use crate::generator::{self, Request, Setup};
use crate::measure::cpu_time;

/// As a real agent reports them on this machine.
static REAL: LazyLock<(Facts, Vec<Sample>)> = LazyLock::new(|| {
    let server = Server::start();
    let _real = server.admit(server.agent("real").args(&["--metrics-interval", "200ms"]));
    let samples = wait_for("a real agent has given samples", || {
        Some(server.api().list("/v1/nodes/real/metrics")).filter(|found| found.len() >= 30)
    });
    let facts = serde_json::from_value(server.node("real")["facts"].take()).unwrap();
    (facts, serde_json::from_value(samples.into()).unwrap())
});

/// A fifth of the open files stays free, since nodes do not spread evenly over servers.
pub fn nodes_per_process() -> u32 {
    let (open_files, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    u32::try_from(open_files / 5 * 4).unwrap_or(u32::MAX)
}

/// The nodes `load0` and so on, which have the label `role=load`.
pub struct Load {
    token: String,
    generators: Vec<Generator>,
}

struct Generator {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Load {
    pub fn new(server: &Server) -> Self {
        LazyLock::force(&REAL);
        Self {
            token: server.token(&["--uses", "unlimited", "--label", "role=load"]),
            generators: Vec::new(),
        }
    }

    pub fn start(&mut self, size: u32, servers: &[SocketAddr]) {
        let share = size.div_ceil(size.div_ceil(nodes_per_process()));
        for first in (0..size).step_by(share as usize) {
            let (facts, samples) = REAL.clone();
            let numbers = first..size.min(first + share);
            let setup = Setup {
                numbers,
                servers: servers.to_vec(),
                token: self.token.clone(),
                facts,
                samples,
            };
            self.generators.push(Generator::start(&setup));
        }
    }

    pub fn stop(&mut self) {
        self.generators.clear();
    }

    pub fn connected(&mut self) -> u32 {
        self.generators
            .iter_mut()
            .map(|generator| generator.ask(None))
            .sum()
    }

    pub fn order(&mut self, order: Order) {
        for generator in &mut self.generators {
            generator.ask(Some(order));
        }
    }

    pub fn cpu_time(&self) -> Duration {
        self.generators
            .iter()
            .map(|generator| cpu_time(generator.process.id()))
            .sum()
    }

    /// Has one more node send a day of samples.
    pub fn add_a_day(&self, name: &str, server: SocketAddr) {
        let (facts, samples) = &*REAL;
        let node = Simulated::new(name, &self.token);
        let start = node.uptime_ms() - 86_400_000;
        let times = (1..=8640).map(|number| start + number * 10_000);
        let day: Vec<_> = times.zip(samples.iter().cloned().cycle()).collect();
        let send = async {
            let mut link = node.dial(server, facts).await?;
            for samples in day.chunks(20) {
                link.send([node.metrics(samples.to_vec())]).await?;
                while !matches!(link.next().await?, ToAgent::MetricsStored { .. }) {}
            }
            Result::Ok(())
        };
        tokio::runtime::Runtime::new()
            .unwrap()
            .block_on(send)
            .unwrap();
    }
}

impl Generator {
    fn start(setup: &Setup) -> Self {
        // This path still works after a build has replaced the program's file.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg(generator::ARGUMENT)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        writeln!(process.stdin.as_ref().unwrap(), "{}", wire::to_json(setup)).unwrap();
        Self { process, answers }
    }

    fn ask(&mut self, request: Request) -> u32 {
        writeln!(
            self.process.stdin.as_ref().unwrap(),
            "{}",
            wire::to_json(&request)
        )
        .unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        answer.trim().parse().expect("the load generator has ended")
    }
}

impl Drop for Generator {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
