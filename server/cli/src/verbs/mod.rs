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

/// Sets up and watches machines that dial home
#[derive(Parser)]
#[command(name = "dialhome", version, after_help = AFTER_HELP)]
pub struct Cli {
    /// The server's admin.toml, or what `login` wrote [default: $DIALHOME_CONFIG, else ~/.config/dialhome/config.toml]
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
    /// Print a document that makes a new machine join
    #[command(subcommand)]
    Bootstrap(bootstrap::Verb),
    /// List nodes
    Nodes(nodes::Args),
    /// Show or change one node
    #[command(subcommand)]
    Node(node::Verb),
    /// Wait until nodes are online
    Wait(wait::Args),
    /// Run a command on nodes
    Run(run::Args),
    /// Open a terminal on a node
    Shell(shell::Args),
    /// Copy a file or a folder to or from a node
    Cp(cp::Args),
    /// Forward a local port through a node
    Forward(forward::Args),
    /// Join stdin and stdout to a port on a node, as ssh's ProxyCommand
    Proxy(forward::ProxyArgs),
    /// Check plans, with no server
    Check(check::Args),
    /// Print the JSON Schema of plans, for editors
    Schema,
    /// Run a plan
    Apply(apply::Args),
    /// Say whether the nodes are as a plan asks; change nothing
    Drift(drift::Args),
    /// List and remove the plans that are applied or checked again and again
    #[command(subcommand)]
    Schedule(schedule::Verb),
    /// List runs, newest first
    Runs(runs::Args),
    /// Show a run and its steps
    Show(show::Args),
    /// Follow a run to its end
    Watch(watch::Args),
    /// Print a run's stored output
    Logs(logs::Args),
    /// Stop a run
    Cancel(cancel::Args),
    /// Go on from the failed steps of a run's failed nodes
    Retry(retry::Args),
    /// Print the values that a run has captured
    Outputs(outputs::Args),
    /// Save the files that a run has fetched
    Fetch(fetch::Args),
    /// Set, list, read and remove secrets
    #[command(subcommand)]
    Secret(secret::Verb),
    /// Replace the agents of nodes, in batches
    Upgrade(upgrade::Args),
    /// Say why a node is absent or unwell, why a run has failed, or what is wrong with the server
    Why(why::Args),
    /// List the packages, services or listening ports of nodes
    Inventory(inventory::Args),
    /// Show where a node's time went, from its token to the end of its first plan
    Timeline(timeline::Args),
    /// Show the fleet's figures, live
    Top(top::Args),
    /// Chart a node's metrics, or print them as JSON or CSV
    Metrics(metrics::Args),
    /// Open the web console, signed in
    Console(console::Args),
    /// Add, list and revoke operators
    #[command(subcommand)]
    Operator(operator::Verb),
    /// Log in to a server with an API key or single sign-on, and save the config
    Login(login::Args),
    /// Show who did what, newest first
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
