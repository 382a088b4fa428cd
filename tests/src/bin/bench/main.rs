//! The benchmarks behind docs/performance.md.

mod failures;
mod files;
mod fleet;
mod fsyncs;
mod generator;
mod inventory;
mod large_plan;
mod load;
mod measure;
mod node_memory;
mod one_server;
mod options;
mod output;
mod peers;
mod several_servers;
mod soak;
mod ssh;
mod table;

use std::process::ExitCode;

use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use options::{Options, Row};
use table::Table;

fn main() -> ExitCode {
    let (_, open_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, open_files, open_files).unwrap();
    if std::env::args().nth(1).as_deref() == Some(generator::ARGUMENT) {
        generator::run();
        return ExitCode::SUCCESS;
    }
    let options = &Options::parse();
    let mut table = Table::start(options.builds());
    if options.has(Row::Ssh) {
        table.together("One real agent, beside OpenSSH", ssh::command_and_plan);
    }
    if options.has(Row::Fsyncs) {
        table.each("Fsyncs of `run n1 -- true`", fsyncs::run);
    }
    if options.has(Row::Output) {
        for size in &options.print {
            table.each(
                &format!("A step prints {} MB", size.0 / 1_000_000),
                |build| output::run(build, size.0),
            );
        }
    }
    if one_server::ROWS.iter().any(|row| options.has(*row)) {
        let database = if options.postgres {
            "PostgreSQL"
        } else {
            "SQLite"
        };
        let title = format!(
            "{} simulated nodes, one server on {database}",
            options.nodes
        );
        table.each(&title, |build| one_server::run(build, options));
    }
    if options.has(Row::Postgres) {
        let title = format!(
            "{} simulated nodes, two servers on PostgreSQL",
            options.postgres_nodes()
        );
        table.each(&title, |build| several_servers::rate(build, options));
    }
    if options.has(Row::Scale) {
        table.first_only("Several servers on PostgreSQL", |build| {
            several_servers::scale(build, options)
        });
    }
    if options.has(Row::LargePlan) {
        for shape in large_plan::shapes(options) {
            let title = format!(
                "The slowest command beside {} steps on {} nodes",
                shape.steps, shape.nodes
            );
            table.each(&title, |build| {
                large_plan::run(build, shape, options.watch.duration())
            });
        }
    }
    if options.has(Row::Inventory) {
        let title = format!("The packages of {} simulated nodes", options.nodes);
        table.first_only(&title, |build| inventory::run(build, options));
    }
    if options.has(Row::Failures) {
        table.each("A command that fails", failures::run);
    }
    if options.has(Row::Agents) {
        table.each("Real agents, beside OpenSSH", ssh::other_work);
    }
    if options.has(Row::Downloads) {
        table.first_only("A tar.gz of 1 GB", files::large);
    }
    if options.has(Row::Folder) {
        table.first_only("A folder of 20,000 files", files::many);
    }
    if options.has(Row::Peers) {
        table.first_only("Beside Ansible, Salt and node_exporter", peers::run);
    }
    if options.has(Row::Soak) {
        table.first_only("A soak", |build| soak::run(build, options));
    }
    table.finish()
}
