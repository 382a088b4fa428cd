//! `dialhome retry`: a new run from the failed steps of the failed nodes.

use dialhome_shared::api::Retry;

use super::apply::Start;
use super::show::Which;
use crate::client::Client;
use crate::failure::Result;
use crate::fetched::Destination;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: Which,
    #[command(flatten)]
    start: Start,
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        self.start.launch(
            client,
            &self.run.path("/retry"),
            &Retry {
                start_within: self.start.start_within,
            },
            Destination::Here,
        )
    }
}
