//! The command line.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use crate::config::{Config, Flags, Place};
use crate::store::PostgresUrl;
use crate::{api, backup, health_check, serve};

/// The dialhome server: accepts connections from agents, sends them work, and stores results and metrics.
#[derive(Parser)]
#[command(name = "dialhome-server", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve agents and the API on one TLS port; an empty data folder is set up at the first start
    Serve(Box<Flags>),
    /// Check the health of the server that uses this data folder; exit 1 if it is unhealthy
    Health {
        #[command(flatten)]
        place: Place,
    },
    /// Write the database, the CA and the configs to one file; the server may be running
    Backup {
        #[command(flatten)]
        place: Place,
        /// The backup file to create, which must not exist. It will contain the CA's private key, so protect it
        file: PathBuf,
    },
    /// Restore a backup into the data folder; the server must be stopped
    Restore {
        #[command(flatten)]
        place: Place,
        /// The file that `backup` wrote
        file: PathBuf,
    },
    /// Move from SQLite to an empty PostgreSQL database; the server must be stopped
    Migrate {
        #[command(flatten)]
        place: Place,
        /// The URL of the empty database, as postgres://…
        #[arg(
            long,
            env = "DIALHOME_DATABASE",
            hide_env_values = true,
            value_name = "URL"
        )]
        database: String,
    },
    /// Replace the CA at the server's next start; nodes switch to it automatically, even those that are offline now
    RotateCa {
        #[command(flatten)]
        place: Place,
    },
    /// Print the API's OpenAPI document
    Openapi,
}

/// For man pages and completions.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

pub fn main() -> ExitCode {
    let done = match Cli::parse().command {
        Command::Serve(flags) => {
            if let Err(error) = flags.place.data_dir().check_is_writable() {
                return fail(&error, 1);
            }
            match Config::load(*flags) {
                Ok(config) => block_on(serve::serve(config)),
                Err(error) => return fail(&error, 2),
            }
        }
        Command::Health { place } => block_on(health_check::check(&place.data_dir())),
        Command::Backup { place, file } => block_on(backup::backup(&place.data_dir(), &file)),
        Command::Restore { place, file } => block_on(backup::restore(&place.data_dir(), &file)),
        Command::Migrate { place, database } => {
            match PostgresUrl::parse(&database).context("--database") {
                Ok(url) => block_on(backup::migrate(&place.data_dir(), &url)),
                Err(error) => return fail(&error, 2),
            }
        }
        Command::RotateCa { place } => rotate_ca(&place),
        Command::Openapi => {
            writeln!(std::io::stdout(), "{}", api::openapi_json()).map_err(Into::into)
        }
    };
    done.map_or_else(|error| fail(&error, 1), |()| ExitCode::SUCCESS)
}

fn rotate_ca(place: &Place) -> Result<()> {
    let pin = crate::pki::Authority::rotate(&place.data_dir())?;
    let next = "Copy ca.key to any other servers, restart them all, and take a new backup";
    Ok(writeln!(
        std::io::stderr(),
        "Made a new CA, with the pin {pin}. {next}"
    )?)
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    // A long query holds its thread, so each connection to SQLite has one to spare.
    let threads = std::thread::available_parallelism().map_or(1, usize::from)
        + crate::store::READERS as usize;
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()?
        .block_on(work)
}

fn fail(error: &anyhow::Error, code: u8) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "error: {error:#}");
    ExitCode::from(code)
}
