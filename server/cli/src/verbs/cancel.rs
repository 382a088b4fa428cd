//! `dialhome cancel`: asks a run's nodes to stop.

use std::time::{Duration, Instant};

use dialhome_shared::api::{Run, StepResult};
use dialhome_shared::text::some_names;

use super::show::Which;
use crate::client::Client;
use crate::failure::Result;

use crate::output;

/// Nodes that are online confirm within moments, and that is the answer the operator wants.
const CONFIRMATION_PATIENCE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: Which,
}

impl Args {
    pub fn execute(mut self, client: &mut Client) -> Result {
        self.run.resolve(client)?;
        let mut run: Run = client.act(&self.run.path("/cancel"))?;
        let asked = Instant::now();
        // The request is stored, so a failure to look again does not fail the command.
        while !run.status.is_final() && asked.elapsed() < CONFIRMATION_PATIENCE {
            std::thread::sleep(POLL);
            run = client.get(&self.run.path("")).unwrap_or(run);
        }
        let Run { id, status, .. } = run;
        if status.is_final() {
            output::note(format!("Run {id} {status}"));
            return Ok(());
        }
        let steps: Vec<StepResult> = client.list(&self.run.path("/steps")).unwrap_or_default();
        let mut nodes: Vec<_> = steps
            .iter()
            .filter(|step| !step.status.is_final())
            .map(|step| &step.node)
            .collect();
        nodes.dedup();
        let whom = if nodes.is_empty() {
            "its nodes".to_owned()
        } else {
            some_names(&nodes)
        };
        output::note(format!(
            "Run {id} is cancelling; yet to confirm: {whom}. `dialhome watch {id}` waits until they do"
        ));
        Ok(())
    }
}
