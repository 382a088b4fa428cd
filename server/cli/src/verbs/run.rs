//! `dialhome run`: one command on some nodes.

use dialhome_shared::api::{NewCommand, NewRun, Output, Run};
use dialhome_shared::selector::Selector;
use dialhome_shared::step::{Command, Stream};
use dialhome_shared::stream::Request;
use dialhome_shared::units::Span;

use super::apply::{Start, create_run, detach};
use super::show::Report;
use crate::client::{Client, query, run_path, stream};
use crate::failure::{CTRL_C, Failure, OWN_FAILURE, Result};
use crate::follow::{mixed, pass_through};
use crate::interrupt::{Interrupt, OnCtrlC};
use crate::json::{self, Format};
use crate::output;
use crate::pairs::{self, Pair};
use crate::session;

const EXAMPLES: &str = "\
Examples:
  dialhome run role=web -- 'df -h / | tail -1'
  dialhome run db-1 -- pg_dump app > app.sql";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The nodes to run on. With one node's name or ID, the output and exit code pass through as with ssh; otherwise each line starts with the node's name
    selector: Selector,
    /// Pass stdin to the command, on one online node. No run is stored, and the command ends if the connection drops
    #[arg(short, long, conflicts_with_all = ["timeout", "idle_timeout", "online", "detach", "start_within", "json"])]
    interactive: bool,
    /// End the command after this long [default: 1h]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// End the command once it has printed nothing for this long
    #[arg(long, value_name = "DURATION")]
    idle_timeout: Option<Span>,
    /// Run as this user [default: the agent's user]
    #[arg(long)]
    user: Option<String>,
    /// Run in this folder
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Set an environment variable (repeatable)
    #[arg(long, value_name = "KEY=VALUE")]
    env: Vec<Pair>,
    /// Leave out nodes that are not online now
    #[arg(long)]
    online: bool,
    /// List the nodes that the command would run on, and run nothing
    #[arg(long, conflicts_with_all = ["interactive", "detach"])]
    dry_run: bool,
    #[command(flatten)]
    start: Start,
    #[command(flatten)]
    format: Format,
    /// A single argument is run by a shell; several are passed to the program as they are
    #[arg(last = true, required_unless_present = "dry_run")]
    command: Vec<String>,
}

impl Args {
    pub fn execute(self, client: Result<Client>) -> Result {
        if self.dry_run {
            return super::reach::show(&mut client?, &self.selector, self.online, &self.format);
        }
        let passes_through =
            self.selector.literal().is_some() && !self.start.detach && !self.format.json;
        let command = NewCommand {
            target: self.selector,
            run: match <[String; 1]>::try_from(self.command) {
                Ok([text]) => Command::Shell(text),
                Err(words) => Command::Argv(words),
            },
            timeout: self.timeout,
            idle_timeout: self.idle_timeout,
            user: self.user,
            cwd: self.cwd,
            env: pairs::collect("--env", self.env)?,
            pass_through: passes_through,
        };
        if self.interactive {
            let NewCommand {
                target,
                run: command,
                user,
                cwd,
                env,
                ..
            } = command;
            let node = target
                .literal()
                .ok_or_else(|| Failure::usage("-i needs one node's name or ID"))?;
            let opened = client.and_then(|client| {
                stream::open(
                    &client.config,
                    node,
                    &Request::Exec {
                        command,
                        user,
                        cwd,
                        env,
                    },
                )
            });
            return session::pass_on(
                opened.and_then(|stream| session::attach(std::io::stdin(), stream, false)),
            );
        }
        let request = NewRun {
            command: Some(command),
            start_within: self.start.start_within,
            online: self.online,
            ..NewRun::default()
        };
        if self.start.detach {
            return detach(
                &create_run(&mut client?, "/v1/runs", &request)?,
                &self.format,
            );
        }
        match client.and_then(|mut client| {
            run_and_follow(&mut client, &request, passes_through, &self.format)
        }) {
            Ok(0) => Ok(()),
            Ok(code) => Err(Failure::silent(code)),
            Err(failure) if passes_through => Err(Failure {
                code: OWN_FAILURE,
                ..failure
            }),
            Err(failure) => Err(failure),
        }
    }
}

/// Gives the exit code.
fn run_and_follow(
    client: &mut Client,
    request: &NewRun,
    passes_through: bool,
    format: &Format,
) -> Result<u8> {
    let interrupt = Interrupt::listen(OnCtrlC::Cancel(client.config.clone()))?;
    let run = create_run(client, "/v1/runs", request)?;
    interrupt.set_run(&run.id);
    let ended = match passes_through {
        true => pass_through::follow(client, &run),
        false => follow_all(client, run, format).map(|()| 0),
    };
    match ended {
        Ok(1..) if interrupt.was_pressed() => Ok(CTRL_C),
        Err(failure) if interrupt.was_pressed() => {
            output::report(&failure);
            Ok(CTRL_C)
        }
        ended => ended,
    }
}

fn follow_all(client: &mut Client, run: Run, format: &Format) -> Result {
    let run = mixed::follow(client, run, mixed::Shown::beside(format))?;
    let verdict = mixed::verdict(&run);
    if format.json {
        let report = Report::fetch(client, run)?;
        let mut document = serde_json::json!(report);
        for (index, step) in report.steps.iter().enumerate() {
            let which = [
                ("node", Some(step.node_id.clone())),
                ("step", Some(step.number.to_string())),
            ];
            let chunks: Vec<Output> = match step.output_bytes {
                0 => Vec::new(),
                _ => client.list(&query(&run_path(&report.run.id, "/output"), which))?,
            };
            for (key, stream) in [("stdout", Stream::Stdout), ("stderr", Stream::Stderr)] {
                let own = chunks.iter().filter(|chunk| chunk.stream == stream);
                let bytes: Vec<u8> = own.flat_map(|chunk| chunk.data.iter().copied()).collect();
                document["steps"][index][key] = String::from_utf8_lossy(&bytes).into();
            }
        }
        json::print(&document)?;
    }
    verdict
}
