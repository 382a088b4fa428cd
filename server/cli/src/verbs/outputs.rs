//! `dialhome outputs`: what a run's steps have captured.

use dialhome_shared::api::Captured;
use dialhome_shared::text::{self, some_names};

use super::show::Which;
use crate::client::{Client, query};
use crate::failure::{Failure, Result};
use crate::json::{self, Format};
use crate::{output, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: Which,
    /// Print only the value with this name, unformatted
    name: Option<String>,
    /// Only the values that this node captured
    #[arg(long)]
    node: Option<String>,
    /// Show secret values too; this is recorded in the audit log
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn execute(mut self, client: &mut Client) -> Result {
        self.run.resolve(client)?;
        let mut outputs: Vec<Captured> = client.list(&query(
            &self.run.path("/outputs"),
            [("reveal", self.reveal.then(|| "true".to_owned()))],
        ))?;
        narrow(
            &mut outputs,
            self.node.as_deref(),
            "from the node",
            |output| &output.node,
        )?;
        narrow(&mut outputs, self.name.as_deref(), "named", |output| {
            &output.name
        })?;
        if self.format.json {
            return json::print(&outputs);
        }
        let is_hidden = |output: &Captured| output.secret && !self.reveal;
        let plain = |output: &Captured| {
            output
                .value
                .as_str()
                .map_or_else(|| output.value.to_string(), str::to_owned)
        };
        match &outputs[..] {
            _ if self.name.is_none() => {
                let row = |output: &Captured| {
                    let value = if is_hidden(output) {
                        "(secret)".to_owned()
                    } else {
                        text::shorten(&plain(output), 200)
                    };
                    [
                        output.stage.clone(),
                        output.node.clone(),
                        output.name.clone(),
                        value,
                    ]
                };
                output::print(table::render(
                    ["STAGE", "NODE", "NAME", "VALUE"],
                    outputs.iter().map(row),
                ))
            }
            [.., last] if is_hidden(last) => Err(Failure::usage(format!(
                "`{}` is a secret; add --reveal to read it",
                last.name
            ))),
            [.., last] if outputs.iter().all(|output| output.node == last.node) => {
                output::value(&plain(last))
            }
            _ => {
                let nodes: Vec<&String> = outputs.iter().map(|output| &output.node).collect();
                Err(Failure::usage(format!(
                    "several nodes have it: {}; choose with --node, or use --json",
                    some_names(&nodes)
                )))
            }
        }
    }
}

fn narrow(
    outputs: &mut Vec<Captured>,
    wanted: Option<&str>,
    what: &str,
    field: impl Fn(&Captured) -> &String,
) -> Result {
    let Some(wanted) = wanted else { return Ok(()) };
    if !outputs.iter().any(|output| field(output) == wanted) {
        let mut known: Vec<&str> = outputs
            .iter()
            .map(|output| field(output).as_str())
            .collect();
        known.dedup();
        return Err(Failure::usage(format!(
            "the run has no output {what} `{wanted}`; {}",
            text::suggest(wanted, &known)
        )));
    }
    outputs.retain(|output| field(output) == wanted);
    Ok(())
}
