//! `dialhome node retire`: follows a node's `on_leave` steps, one plan's after another's, until the node is removed.

use dialhome_shared::api::{Retire, Retirement};
use serde_json::json;

use super::apply::{self, Start};
use super::show::Report;
use crate::client::{Client, Outage, node_path, run_path};
use crate::failure::Result;
use crate::follow::mixed::{self, Shown};
use crate::interrupt::{Interrupt, OnCtrlC};
use crate::json::{self, Format};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The node's name or ID
    #[arg(value_parser = super::word)]
    node: String,
    /// The machine is dead: run only the steps that use run_on to run on another node
    #[arg(long)]
    gone: bool,
    #[command(flatten)]
    start: Start,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        let request = Retire {
            gone: self.gone,
            start_within: self.start.start_within,
        };
        let interrupt = Interrupt::listen(OnCtrlC::Detach)?;
        let Retirement {
            node,
            mut run,
            warnings,
        } = client.create_run(&node_path(&self.node, "/retire"), &request)?;
        warnings.iter().for_each(|warning| output::warn(warning));
        match &run {
            Some(first) => {
                if self.start.detach {
                    return apply::detach(first, &self.format);
                }
                interrupt.set_run(&first.id);
            }
            None => output::note(format!("Retired {node}, which had no on_leave steps")),
        }
        let mut verdict = Ok(());
        let mut reports = Vec::new();
        while let Some(next) = run.take() {
            let ended = mixed::follow(client, next, Shown::beside(&self.format))?;
            verdict = mixed::verdict(&ended);
            if let Some(id) = &ended.next_run {
                run = Some(Outage::endless().retry(|| client.get(&run_path(id, "")))?);
            }
            if self.format.json {
                reports.push(Report::fetch(client, ended)?);
            }
        }
        if self.format.json {
            json::print(&json!({ "node": node, "removed": verdict.is_ok(), "runs": reports }))?;
        }
        verdict
    }
}
