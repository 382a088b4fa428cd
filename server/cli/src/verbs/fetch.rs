//! `dialhome fetch`: the files of a run that nobody was following.

use std::path::PathBuf;

use dialhome_shared::api::Run;

use super::show::Which;
use crate::client::Client;
use crate::failure::{Failure, Result, WORK_FAILED};
use crate::fetched::{self, Destination};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: Which,
    /// Save all the files under this folder [default: the paths in the plan, if they are inside the working folder]
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        let Run {
            id, status, result, ..
        } = client.get(&self.run.path(""))?;
        let saved = fetched::save_all(
            client,
            &id,
            &self.into.map_or(Destination::Here, Destination::Under),
        )?;
        match (saved, result) {
            (0, _) => {
                return Err(Failure::new(
                    WORK_FAILED,
                    format!("{id} has fetched no file; its status is {status}"),
                ));
            }
            (_, None) => output::note(format!("{id} is still {status}, and may fetch more")),
            _ => {}
        }
        Ok(())
    }
}
