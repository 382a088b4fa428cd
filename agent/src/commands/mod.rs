//! The command line.

mod install;
mod run;
mod seal;
mod status;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::os::syscalls;
use crate::settings::sources::guestinfo;
use crate::settings::{Flags, Settings, watcher};
use crate::state::StateDir;
use crate::{inspection, inventory, link, supervisor};

/// Dials home to a dialhome server, runs the steps that it sends, and reports metrics.
#[derive(Parser)]
#[command(name = "dialhome-agent", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the agent in the foreground
    Run(Flags),
    /// Save the given settings and start the agent under systemd, copying it to /usr/local/bin unless it came from a package
    Install {
        #[command(flatten)]
        flags: Flags,
        /// Install into the image mounted here, and start nothing
        #[arg(long, value_name = "DIR")]
        root: Option<PathBuf>,
    },
    /// Prepare this machine for cloning: stop the agent, and remove its key, the machine's ID and cloud-init's state
    Seal(seal::Options),
    /// Check each part of connecting to the server, and report the first that fails; does not use up the token
    Doctor(Flags),
    /// Show whether the agent runs, which node it is, and the last state of its connection; exits 1 if it is not running
    Status(Flags),
}

/// For man pages and completions.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

pub fn main() -> ExitCode {
    syscalls::use_builtin_resolvers();
    syscalls::use_usual_umask();
    // Every step starts one, so it is spared the building of the parser.
    match std::env::args_os().nth(1) {
        Some(word) if word == "supervise" => return supervisor::main(),
        Some(word) if word == inspection::COMMAND => return inspection::main(),
        Some(word) if word == inventory::COMMAND => return inventory::main(),
        Some(word) if word == guestinfo::TRY_PORT => return guestinfo::try_backdoor(true),
        Some(word) if word == guestinfo::TRY_HYPERCALL => return guestinfo::try_backdoor(false),
        _ => {}
    }
    match Cli::parse().command {
        Command::Run(flags) => {
            let settings = Settings::load(&flags)
                .inspect_err(|error| watcher::report_start_failure(&flags, error));
            with_settings(settings, |settings| run::run(flags, settings))
        }
        Command::Doctor(flags) => with_settings(Settings::load(&flags), |settings| {
            for line in settings.describe() {
                writeln!(std::io::stdout(), "setting: {line}")?;
            }
            link::doctor(&StateDir::at(&flags.state_dir()), &settings)
        }),
        Command::Status(flags) => exit(status::print(&flags.state_dir()), 1),
        Command::Install { flags, root } => {
            // What a hypervisor gives is for this one machine, and is read again at each start.
            let settings = Settings::local(&flags, &install::config_file(root.as_deref()));
            with_settings(settings, |settings| {
                install::install(&flags, settings, root.as_deref())
            })
        }
        Command::Seal(options) => exit(seal::seal(&options), 1),
    }
}

/// Bad settings exit 2, any other failure 1.
fn with_settings(settings: Result<Settings>, act: impl FnOnce(Settings) -> Result<()>) -> ExitCode {
    match settings {
        Ok(settings) => exit(act(settings), 1),
        Err(error) => exit(Err(error), 2),
    }
}

fn exit(result: Result<()>, code_of_failure: u8) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    let _ = writeln!(std::io::stderr(), "error: {error:#}");
    ExitCode::from(code_of_failure)
}
