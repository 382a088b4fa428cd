//! `dialhome`, the operator's command. It speaks only the server's public API.

mod chart;
mod client;
mod config;
mod failure;
mod fetched;
mod findings;
mod follow;
mod interrupt;
mod json;
mod operator_download;
mod output;
mod pairs;
mod plan_file;
mod plan_folder;
mod seed_iso;
mod session;
mod source_folder;
mod table;
mod terminal;
mod verbs;

use std::process::ExitCode;

use clap::Parser;

/// For man pages and completions.
pub fn command() -> clap::Command {
    <verbs::Cli as clap::CommandFactory>::command()
}

pub fn main() -> ExitCode {
    match verbs::Cli::parse().execute() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            output::report(&failure);
            ExitCode::from(failure.code)
        }
    }
}
