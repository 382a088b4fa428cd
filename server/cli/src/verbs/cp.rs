//! `dialhome cp`: a file or a folder, to or from a node.

use std::io::BufWriter;
use std::path::Path;

use dialhome_shared::stream::tree::{self, Progress};
use dialhome_shared::stream::{Control, Packet, Request};
use indicatif::{ProgressBar, ProgressStyle};

use crate::client::stream;
use crate::config::Config;
use crate::failure::{Failure, Result, WORK_FAILED};
use crate::output;

#[derive(clap::Args)]
#[command(
    after_help = "A relative path on a node starts in the home folder of the agent's user. Write ./a:b for a local name with a colon."
)]
pub struct Args {
    /// PATH or NODE:PATH; a folder is copied recursively
    source: String,
    /// PATH or NODE:PATH; if it is a folder, the copy goes into it
    destination: String,
}

fn on_node(place: &str) -> Option<(&str, &str)> {
    place
        .split_once(':')
        .filter(|(node, _)| !node.is_empty() && !node.contains('/'))
}

/// Empty for `.` and for `DIR/.`, whose contents go into the destination itself.
fn name_of(path: &str) -> &str {
    path.trim_end_matches('/')
        .rsplit('/')
        .next()
        .filter(|name| !matches!(*name, "." | ".." | "~"))
        .unwrap_or_default()
}

impl Args {
    pub fn execute(self, config: &Config) -> Result {
        let style = ProgressStyle::with_template(
            "{bar:30} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
        );
        let bar =
            ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let mut skipped = 0;
        output::keep_below(&bar);
        let mut progress = |progress: Progress| match progress {
            Progress::Total(bytes) => bar.set_length(bytes),
            Progress::Bytes(bytes) => bar.inc(bytes as u64),
            Progress::Skipped(why) => {
                skipped += 1;
                output::note(format!("left out {why}"));
            }
        };
        let copied = match (on_node(&self.source), on_node(&self.destination)) {
            (None, Some((node, path))) => put(config, &self.source, node, path, &mut progress),
            (Some((node, path)), None) => get(config, node, path, &self.destination, &mut progress),
            _ => Err(Failure::usage(
                "exactly one of the two paths must be NODE:PATH",
            )),
        };
        output::clear_board();
        copied?;
        (skipped == 0).then_some(()).ok_or_else(|| {
            Failure::new(
                WORK_FAILED,
                format!("copied all but {skipped} of the entries"),
            )
        })
    }
}

fn failed(error: std::io::Error) -> Failure {
    Failure::new(WORK_FAILED, format!("cannot copy: {error}"))
}

fn put(
    config: &Config,
    source: &str,
    node: &str,
    path: &str,
    progress: &mut dyn FnMut(Progress),
) -> Result {
    std::fs::metadata(source)
        .map_err(|error| Failure::usage(format!("cannot read {source}: {error}")))?;
    let (sender, mut receiver) = stream::open(
        config,
        node,
        &Request::Put {
            path: path.to_owned(),
            name: name_of(source).to_owned(),
        },
    )?;
    match tree::pack(
        Path::new(source),
        &mut BufWriter::new(sender.clone()),
        progress,
    ) {
        // If the stream has closed, its last packet says why.
        Err(error) if error.kind() != std::io::ErrorKind::ConnectionAborted => Err(failed(error)),
        _ => stream::ending(
            receiver.find(|packet| matches!(packet, Packet::Control(Control::End { .. }))),
        )
        .map(drop),
    }
}

fn get(
    config: &Config,
    node: &str,
    path: &str,
    destination: &str,
    progress: &mut dyn FnMut(Progress),
) -> Result {
    let root = tree::destination(Path::new(destination), name_of(path)).map_err(failed)?;
    let (_sender, mut receiver) = stream::open(
        config,
        node,
        &Request::Get {
            path: path.to_owned(),
        },
    )?;
    tree::unpack(&root, &mut receiver, false, progress).map_err(failed)
}
