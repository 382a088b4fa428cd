//! Servers with simulated nodes.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use dialhome_tests::Server;
use dialhome_tests::postgres::Postgres;
use dialhome_tests::wait::wait_until_within;

use crate::load::Load;
use crate::measure::{cpu_time, median, run_all, time, time_of};
use crate::table::Figure;

const JOIN_PATIENCE: Duration = Duration::from_secs(600);

/// Its parts end in this order.
pub struct Fleet {
    pub load: Load,
    pub servers: Vec<Server>,
    pub postgres: Option<Postgres>,
    pub size: u32,
    /// From the last node's join until every inventory was stored.
    pub time_to_list: Duration,
}

impl Fleet {
    /// No node has joined yet.
    pub fn on_sqlite(build: &Path, size: u32) -> Self {
        let server = Server::from_programs(build).launch();
        Self {
            load: Load::new(&server),
            servers: vec![server],
            postgres: None,
            size,
            time_to_list: Duration::ZERO,
        }
    }

    /// PostgreSQL has its default settings, and counts statements.
    pub fn on_postgres(build: &Path, size: u32, servers: u32) -> Self {
        let mut postgres = Postgres::start().expect("this row needs PostgreSQL");
        postgres.count_statements();
        let first = Server::from_programs(build)
            .database(&postgres.url())
            .launch();
        let others: Vec<_> = (1..servers)
            .map(|_| postgres.beside(&first).launch())
            .collect();
        let load = Load::new(&first);
        Self {
            load,
            servers: [first].into_iter().chain(others).collect(),
            postgres: Some(postgres),
            size,
            time_to_list: Duration::ZERO,
        }
    }

    /// The one that the operator uses.
    pub fn server(&self) -> &Server {
        &self.servers[0]
    }

    pub fn join(&mut self) -> Duration {
        let addresses: Vec<_> = self.servers.iter().map(|server| server.address).collect();
        let took = time(|| {
            self.load.start(self.size, &addresses);
            self.wait_for_all(|_| {});
        });
        self.time_to_list = time(|| self.wait_for_inventories());
        took
    }

    /// The fleet is not idle before that. A build that keeps no inventory has no gaps in it.
    fn wait_for_inventories(&self) {
        wait_until_within(JOIN_PATIENCE, "every node's lists are stored", || {
            sleep(Duration::from_millis(500));
            let page = self.server().api().get("/v1/inventory/ports?name=none");
            page.json()["gaps"].as_array().is_none_or(Vec::is_empty)
        });
    }

    /// Until each node has been welcomed, and the server says that all are online.
    pub fn wait_for_all(&mut self, mut meanwhile: impl FnMut(&Server)) {
        let start = Instant::now();
        while self.load.connected() < self.size {
            assert!(
                start.elapsed() < JOIN_PATIENCE,
                "only {} nodes have come",
                self.load.connected()
            );
            meanwhile(self.server());
            sleep(Duration::from_millis(100));
        }
        run_all([self.server().cli_command(&[
            "wait",
            "role=load",
            "--count",
            &self.size.to_string(),
        ])]);
    }

    pub fn last_run(&self) -> serde_json::Value {
        self.server().api().get("/v1/runs?limit=1").expect(200)["items"][0].take()
    }

    /// The operator's command ends when it has seen every result.
    pub fn command_on_all(&self) -> Duration {
        let took = time_of(
            self.server()
                .cli_command(&["run", "role=load", "--", "true"]),
        );
        let run = self.last_run();
        assert!(
            run["status"] == "succeeded" && run["nodes"] == self.size,
            "{run}"
        );
        took
    }

    /// The median after a round that does not count, and who used the cores.
    pub fn time_commands(&self, name: &str, rounds: u32) -> (Duration, Vec<Figure>) {
        self.command_on_all();
        let used = || {
            [
                self.servers
                    .iter()
                    .map(|server| cpu_time(server.pid()))
                    .sum(),
                self.load.cpu_time(),
            ]
        };
        let before = used();
        let took = median((0..rounds).map(|_| self.command_on_all()).collect());
        let mut figures = vec![Figure::time(name, took)];
        for ((who, after), before) in ["servers", "load generators"]
            .iter()
            .zip(used())
            .zip(before)
        {
            figures.push(Figure::time(
                format!("{name}: CPU of the {who}"),
                (after - before) / rounds,
            ));
        }
        (took, figures)
    }
}
