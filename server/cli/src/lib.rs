//! `dialhome`, the operator's command. It speaks only the server's public API.

mod browser;
mod chart;
mod client;
mod config;
mod failure;
mod fetched;
mod findings;
mod follow;
mod interrupt;
mod json;
mod misnamed;
mod operator_download;
mod output;
mod pairs;
mod plan_file;
mod plan_folder;
mod seed_iso;
mod session;
mod single_sign_on;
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
    let parsed = verbs::Cli::try_parse().map_err(|error| {
        let words = std::env::args_os().skip(1);
        let words = Vec::from_iter(words.map(|word| word.to_string_lossy().into_owned()));
        failure::Failure::usage(misnamed::advice(&error, &words).unwrap_or_else(|| error.exit()))
    });
    match parsed.and_then(verbs::Cli::execute) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            output::report(&failure);
            ExitCode::from(failure.code)
        }
    }
}
