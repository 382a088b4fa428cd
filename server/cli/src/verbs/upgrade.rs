//! `dialhome upgrade`: replaces agents, a batch at a time.

use std::fs::File;
use std::path::PathBuf;

use dialhome_shared::api::{NewRun, NewUpgrade};
use dialhome_shared::id::Blob;
use dialhome_shared::selector::Selector;
use dialhome_shared::units::{Share, Span};

use super::apply::Start;
use crate::client::{Client, UploadSource};
use crate::failure::{Failure, Result};
use crate::fetched::Destination;
use crate::json::Format;

#[derive(clap::Args)]
pub struct Args {
    /// all, a name, a glob, KEY=VALUE or KEY!=VALUE; a comma means "and"
    selector: Selector,
    /// The new agent binary; repeat for each architecture [default: the agents that the server gives to new machines]
    #[arg(long = "agent", value_name = "FILE")]
    agents: Vec<PathBuf>,
    /// How many nodes to upgrade at a time [default: 10%]
    #[arg(long, value_name = "N|P%")]
    batch: Option<Share>,
    /// Halt when more nodes than this have failed [default: 0]
    #[arg(long, value_name = "N|P%")]
    max_failures: Option<Share>,
    /// Roll back a new agent that has not connected within this time [default: 2m]
    #[arg(long, value_name = "DURATION")]
    within: Option<Span>,
    /// Leave out nodes that are not online now
    #[arg(long)]
    online: bool,
    #[command(flatten)]
    start: Start,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        let mut agents = Vec::new();
        for path in &self.agents {
            let read = if path.is_file() {
                File::open(path).and_then(Blob::read)
            } else {
                Err(std::io::Error::other("there is no such file"))
            };
            let blob = read.map_err(|error| {
                Failure::usage(format!("cannot read {}: {error}", path.display()))
            })?;
            client.upload(&UploadSource::File(path.clone()), blob)?;
            agents.push(blob.sha256);
        }
        let Self {
            selector: target,
            batch,
            max_failures,
            within,
            online,
            start,
            format,
            ..
        } = self;
        let upgrade = Some(NewUpgrade {
            target,
            agents,
            batch,
            max_failures,
            within,
        });
        let request = NewRun {
            upgrade,
            start_within: start.start_within,
            online,
            ..NewRun::default()
        };
        start.launch(client, "/v1/runs", &request, Destination::Here, &format)
    }
}
