//! The command line: one module for each verb.

mod apply;
mod audit;
mod bootstrap;
mod cancel;
mod check;
mod console;
mod cp;
mod drift;
mod fetch;
mod forward;
mod inventory;
mod login;
mod logs;
mod metrics;
mod node;
mod nodes;
mod operator;
mod outputs;
mod reach;
mod retire;
mod retry;
mod run;
mod runs;
mod schedule;
mod secret;
mod shell;
mod show;
mod timeline;
mod token;
mod top;
mod upgrade;
mod wait;
mod watch;
pub mod why;

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::client::Client;
use crate::config::Config;
use crate::failure::Result;
use crate::json;

const AFTER_HELP: &str = "\
A selector is `all`, a name, a glob (web-*), KEY=VALUE or KEY!=VALUE; a comma means \"and\".
Exit codes: 0 success, 1 the work failed, 2 bad usage or a bad plan, 3 server unreachable or access refused, \
4 `drift` found a difference.";

/// Set up and monitor machines without SSH, through an agent that dials home
#[derive(Parser)]
#[command(name = "dialhome", version, after_help = AFTER_HELP)]
pub struct Cli {
    /// The config file: the server's admin.toml, or the file that `login` wrote [default: $DIALHOME_CONFIG, else ~/.config/dialhome/config.toml]
    #[arg(long, global = true, value_name = "FILE", display_order = 100)]
    config: Option<PathBuf>,
    #[command(subcommand)]
    verb: Verb,
}

// Only the verb that is used has its flags built, which shortens every start.
#[derive(Subcommand)]
#[command(defer = true)]
enum Verb {
    /// Create, list and revoke join tokens
    #[command(subcommand)]
    Token(token::Verb),
    /// Print a boot document, such as cloud-init user-data, that makes a new machine join
    #[command(subcommand)]
    Bootstrap(bootstrap::Verb),
    /// List nodes, the machines that run the agent
    Nodes(nodes::Args),
    /// Show or change one node
    #[command(subcommand)]
    Node(node::Verb),
    /// Wait until nodes are online
    Wait(wait::Args),
    /// Run a command on nodes
    Run(run::Args),
    /// Open an interactive shell on a node
    Shell(shell::Args),
    /// Copy a file or a folder to or from a node
    Cp(cp::Args),
    /// Forward a local port through a node
    Forward(forward::Args),
    /// Connect stdin and stdout to a port on a node, for use as ssh's ProxyCommand
    Proxy(forward::ProxyArgs),
    /// Check plans for errors, without a server
    Check(check::Args),
    /// Print the JSON Schema of plans, for editors
    Schema,
    /// Run a plan, a YAML file of steps, on the nodes that it targets
    Apply(apply::Args),
    /// Report whether the nodes still match a plan, and change nothing
    Drift(drift::Args),
    /// List and remove schedules, which apply a plan or check it for drift at set times
    #[command(subcommand)]
    Schedule(schedule::Verb),
    /// List the runs of plans, commands and upgrades, newest first
    Runs(runs::Args),
    /// Show a run and its steps
    Show(show::Args),
    /// Replay a run from its start, and follow it until it ends
    Watch(watch::Args),
    /// Print a run's stored output
    Logs(logs::Args),
    /// Stop a run
    Cancel(cancel::Args),
    /// Start a new run in which each failed node resumes at its failed step
    Retry(retry::Args),
    /// Print the values that a run has captured
    Outputs(outputs::Args),
    /// Save the files that a run has fetched
    Fetch(fetch::Args),
    /// Set, list, read and remove secrets
    #[command(subcommand)]
    Secret(secret::Verb),
    /// Upgrade the agent on nodes, in batches
    Upgrade(upgrade::Args),
    /// Diagnose a failed run, an absent or unhealthy node, or the server
    Why(why::Args),
    /// List the packages, services or listening ports of nodes
    Inventory(inventory::Args),
    /// Show how long each phase of a node's setup took, from its join token to the end of its first plan
    Timeline(timeline::Args),
    /// Show live metrics for the fleet
    Top(top::Args),
    /// Chart a node's metrics, or print them as JSON or CSV
    Metrics(metrics::Args),
    /// Open the web console, signed in
    Console(console::Args),
    /// Add, list and revoke operators and their API keys
    #[command(subcommand)]
    Operator(operator::Verb),
    /// Log in to a server with an API key or single sign-on, and save the config
    Login(login::Args),
    /// Show the audit log, newest first
    Audit(audit::Args),
}

impl Cli {
    pub fn execute(self) -> Result {
        let config = || Config::load(self.config.as_deref());
        let client = || -> Result<Client> { Ok(Client::new(config()?)?) };
        match self.verb {
            Verb::Token(verb) => verb.execute(&mut client()?),
            Verb::Bootstrap(verb) => verb.execute(&mut client()?),
            Verb::Nodes(args) => args.execute(&mut client()?),
            Verb::Node(verb) => verb.execute(&mut client()?),
            Verb::Wait(args) => args.execute(&mut client()?),
            Verb::Run(args) => args.execute(client()),
            Verb::Shell(args) => args.execute(config()),
            Verb::Cp(args) => args.execute(&config()?),
            Verb::Forward(args) => args.execute(&mut client()?),
            Verb::Proxy(args) => args.execute(config()),
            Verb::Console(args) => args.execute(&mut client()?),
            Verb::Operator(verb) => verb.execute(&mut client()?),
            Verb::Login(args) => args.execute(self.config.as_deref()),
            Verb::Audit(args) => args.execute(&mut client()?),
            Verb::Check(args) => args.execute(),
            Verb::Schema => json::print(&dialhome_shared::plan::json_schema()),
            Verb::Apply(args) => args.execute(client()),
            Verb::Drift(args) => args.execute(client()),
            Verb::Schedule(verb) => verb.execute(&mut client()?),
            Verb::Runs(args) => args.execute(&mut client()?),
            Verb::Show(args) => args.execute(&mut client()?),
            Verb::Watch(args) => args.execute(&mut client()?),
            Verb::Logs(args) => args.execute(&mut client()?),
            Verb::Cancel(args) => args.execute(&mut client()?),
            Verb::Retry(args) => args.execute(&mut client()?),
            Verb::Outputs(args) => args.execute(&mut client()?),
            Verb::Fetch(args) => args.execute(&mut client()?),
            Verb::Secret(verb) => verb.execute(&mut client()?),
            Verb::Upgrade(args) => args.execute(&mut client()?),
            Verb::Why(args) => args.execute(&mut client()?),
            Verb::Inventory(args) => args.execute(&mut client()?),
            Verb::Timeline(args) => args.execute(&mut client()?),
            Verb::Top(args) => args.execute(&mut client()?),
            Verb::Metrics(args) => args.execute(&mut client()?),
        }
    }
}

/// For a name or an ID. An empty one, from an unset shell variable, would ask for another route.
fn word(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("it is empty"),
        word => Ok(word.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_do_not_contradict_each_other() {
        <Cli as clap::CommandFactory>::command().debug_assert();
    }

    /// The doc comment of a verb's flags would, since they are built later.
    #[test]
    fn nothing_replaces_the_description_of_a_verb() {
        let descriptions = |command: &clap::Command| -> Vec<_> {
            let verbs = command
                .get_subcommands()
                .filter(|verb| verb.get_name() != "help");
            verbs.map(|verb| verb.get_about().cloned()).collect()
        };
        let mut command = <Cli as clap::CommandFactory>::command();
        let declared = descriptions(&command);
        command.build();
        assert_eq!(descriptions(&command), declared);
    }
}
