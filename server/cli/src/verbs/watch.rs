//! `dialhome watch`: replays a run and follows it to its end.

use dialhome_shared::api::{Fetched, Run};

use super::drift;
use super::show::{Report, Which};
use crate::client::Client;
use crate::failure::Result;
use crate::follow::mixed::{self, Shown};
use crate::interrupt::{Interrupt, OnCtrlC};
use crate::{json, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: Which,
    /// Instead of the steps' output, print at the end what `show --json` prints
    #[arg(long)]
    json: bool,
    /// Keep following a standing plan as more nodes join
    #[arg(short, long)]
    follow: bool,
}

impl Args {
    pub fn execute(mut self, client: &mut Client) -> Result {
        self.run.resolve(client)?;
        let run: Run = client.get(&self.run.path(""))?;
        Interrupt::listen(OnCtrlC::Detach)?.set_run(&run.id);
        let (run, verdict) = match (run.drift, self.json) {
            (true, false) => return drift::follow(client, run),
            (true, true) => drift::wait(client, run)?,
            (false, _) => {
                let shown = Shown {
                    without_output: self.json,
                    late_joiners: self.follow,
                };
                let run = mixed::follow(client, run, shown)?;
                let verdict = mixed::verdict(&run);
                (run, verdict)
            }
        };
        if self.json {
            let printed = json::print(&Report::fetch(client, run)?);
            return verdict.and(printed);
        }
        if !client
            .list_first::<Fetched>(&self.run.path("/files"), 1)?
            .is_empty()
        {
            output::note(format!(
                "To save the files that it fetched: `dialhome fetch {}`",
                run.id
            ));
        }
        verdict
    }
}
