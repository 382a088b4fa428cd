//! `dialhome why`: the cause of a node's, a run's or the server's trouble.

use dialhome_shared::api::{Diagnosis, Failure, RunningStep};
use dialhome_shared::name;
use dialhome_shared::text::harmless;

use crate::client::{Client, node_path, query, run_path};
use crate::failure::Result;
use crate::json::{self, Format};
use crate::{findings, output};

const FAILURES_SHOWN: usize = 5;

const EXAMPLES: &str = "\
Examples:
  dialhome why last     # why your newest run failed, or what it is waiting for
  dialhome why web-1    # why this node is absent or unhealthy
  dialhome why          # problems of the server itself";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A node's name or ID, a run's ID or a prefix of it, or `last` for your newest run [default: the server itself]
    #[arg(value_name = "NODE|RUN", value_parser = super::word)]
    subject: Option<String>,
    /// For a run, explain only the steps of this node
    #[arg(long, requires = "subject", value_parser = super::word)]
    node: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        let diagnosis = match &self.subject {
            Some(run) if self.node.is_some() => {
                client.get(&query(&run_path(run, "/why"), [("node", self.node)]))?
            }
            Some(word) => diagnose(client, word)?,
            None => client.get("/v1/why")?,
        };
        if self.format.json {
            return json::print(&diagnosis);
        }
        let mut lines = vec![diagnosis.summary];
        lines.extend(
            diagnosis
                .findings
                .iter()
                .flat_map(|found| findings::describe(found, &[])),
        );
        for RunningStep {
            node,
            number,
            name,
            waits,
        } in diagnosis.running.iter().take(FAILURES_SHOWN)
        {
            lines.extend([
                String::new(),
                format!("{node}: step {number} ({name}) is running"),
            ]);
            lines.extend(waits.iter().map(|line| format!("  {line}")));
        }
        for failure in diagnosis.failures.iter().take(FAILURES_SHOWN) {
            let Failure {
                node,
                number,
                name,
                status,
                message,
                tolerated,
                machine,
                last_lines,
                ..
            } = failure;
            let aside = if *tolerated { " (tolerated)" } else { "" };
            lines.extend([
                String::new(),
                format!("{node}: step {number} ({name}) {status}{aside}: {message}"),
                format!("  {machine}"),
            ]);
            lines.extend(findings::observations(failure));
            lines.extend(last_lines.iter().map(|line| format!("    | {line}")));
        }
        if diagnosis.failures.len() > FAILURES_SHOWN {
            lines.push(format!(
                "… and more: `dialhome show {}` lists them",
                self.subject.unwrap_or_default()
            ));
        }
        output::print(
            lines
                .iter()
                .map(|line| harmless(line) + "\n")
                .collect::<String>(),
        )
    }
}

/// A node may be named `last` or `db1`, and then comes first.
fn diagnose(client: &mut Client, word: &str) -> Result<Diagnosis> {
    let of_run = run_path(word, "/why");
    if name::is_run_id(word) {
        return Ok(client.get(&of_run)?);
    }
    let may_be_run = word == "last" || name::start_of_run_id(word).is_some();
    let is_surely_run = word == "last" || word.starts_with(name::RUN_ID_PREFIX);
    match client.get(&node_path(word, "/why")) {
        Err(no_node)
            if no_node.has_code("not_found")
                && may_be_run
                && (is_surely_run || word.len() >= 4) =>
        {
            let found = client.get(&of_run);
            Ok(found.map_err(|error| if is_surely_run { error } else { no_node })?)
        }
        found => Ok(found?),
    }
}
