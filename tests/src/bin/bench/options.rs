//! What to measure, at which sizes, and of which builds.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use dialhome_shared::units::{Size, Span};
use dialhome_tests::binaries;

/// Measures dialhome on loopback. With no row named, measures those from `ssh` to `large-plan`.
#[derive(Parser)]
#[command(name = "scripts/bench")]
pub struct Options {
    rows: Vec<Row>,
    /// Measure this revision too, or the three programs in this folder
    #[arg(long, value_name = "REVISION|FOLDER")]
    beside: Option<PathBuf>,
    /// The size of the simulated fleet. Each row's size is in proportion to it
    #[arg(long, default_value = "10000", value_parser = clap::value_parser!(u32).range(50..))]
    pub nodes: u32,
    /// How often a command on a fleet is timed
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Run the rows of one server on PostgreSQL instead of SQLite
    #[arg(long)]
    pub postgres: bool,
    /// For `output`: how much the step prints; may be repeated
    #[arg(long, value_name = "SIZE", default_value = "200MB")]
    pub print: Vec<Size>,
    /// For `large-plan`: how long each run is left to work
    #[arg(long, value_name = "TIME", default_value = "4s")]
    pub watch: Span,
    /// For `queries`: the step results to store for each node first
    #[arg(long, default_value = "100")]
    pub steps: usize,
    /// For `soak`
    #[arg(long, value_name = "TIME", default_value = "1h")]
    pub soak_time: Span,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Row {
    /// A command and a plan of 20 steps on a real agent, beside OpenSSH
    Ssh,
    /// The fsyncs of one command, on the server and the node
    Fsyncs,
    /// Peak memory while a step prints a great deal
    Output,
    /// The server's memory for a node, and its CPU under metrics alone
    Memory,
    /// One command on all nodes
    Command,
    /// `dialhome nodes`
    Nodes,
    /// All nodes back after a restart
    Restart,
    /// Jobs a second and statements a node, with two servers on PostgreSQL and a fifth of the fleet
    Postgres,
    /// One command on the fleet and on three times as many; not of the build beside
    Scale,
    /// The slowest command beside the largest plans
    LargePlan,
    /// Memory after large messages, and the API's queries after many results
    Queries,
    /// The room and the lookups of 1,500 packages on each node
    Inventory,
    /// How soon a failure is reported
    Failures,
    /// A far agent, a fresh one, twenty of them, and a copy of 1 GB, beside OpenSSH
    Agents,
    /// Peak memory of a `download` and an `unpack` of 1 GB
    Downloads,
    /// A folder of 20,000 files, beside tar and sync
    Folder,
    /// The same work under Ansible and Salt, and what each costs an idle node
    Peers,
    /// Memory and open files over time, under commands and broken links, with a tenth of the fleet
    Soak,
}

impl Options {
    pub fn has(&self, row: Row) -> bool {
        if self.rows.is_empty() {
            row <= Row::LargePlan
        } else {
            self.rows.contains(&row)
        }
    }

    /// The folders of their programs, this build's first.
    pub fn builds(&self) -> Vec<PathBuf> {
        [binaries::folder().to_owned()]
            .into_iter()
            .chain(self.beside.clone())
            .collect()
    }

    pub fn postgres_nodes(&self) -> u32 {
        self.nodes / 5
    }
}
