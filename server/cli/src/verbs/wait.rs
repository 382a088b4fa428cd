//! `dialhome wait`: blocks until enough nodes are online, and explains it if they never are.

use std::time::{Duration, Instant};

use dialhome_shared::api::{Node, NodeStatus, Refused};
use dialhome_shared::selector::Selector;
use dialhome_shared::text::count;
use dialhome_shared::units::Span;

use super::nodes;
use crate::client::{Client, Error, Outage, node_path};
use crate::failure::{Failure, NO_ACCESS, Result, WORK_FAILED};
use crate::json::{self, Format};
use crate::{output, table};

const FIRST_POLL: Duration = Duration::from_millis(25);
const SLOWEST_POLL: Duration = Duration::from_millis(500);
/// A request may outlast the time-out by this much, so that even `--timeout 0s` looks once.
const LEAST_PATIENCE: Duration = Duration::from_secs(3);
const MAX_LISTED_NODES: usize = 20;
const MAX_EXPLAINED_NODES: usize = 5;
const MAX_LISTED_REFUSALS: usize = 5;
/// A refusal this long before the wait began may still be about the machine that is missing.
const RECENT: Span = Span::seconds(3600);

#[derive(clap::Args)]
pub struct Args {
    /// all, a name, a glob, KEY=VALUE or KEY!=VALUE; a comma means "and"
    selector: Selector,
    /// How many matching nodes must be online
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// Give up after this long
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Span,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        let Self {
            selector, timeout, ..
        } = &self;
        let wanted = self.count;
        let began = Instant::now();
        let left = || timeout.duration().saturating_sub(began.elapsed());
        let usual = client.patience;
        let mut said = None;
        let mut pause = FIRST_POLL;
        loop {
            client.patience = left().clamp(LEAST_PATIENCE, usual);
            let answer = Outage::at_most(left()).retry(|| nodes::matching(client, Some(selector)));
            let matching = answer.map_err(|error| match error {
                _ if error.may_pass() => {
                    Failure::new(NO_ACCESS, format!("timed out after {timeout}: {error}"))
                }
                _ => error.into(),
            })?;
            let (online, others): (Vec<_>, Vec<_>) = matching
                .into_iter()
                .partition(|node| node.status == NodeStatus::Online);
            let have = online.len();
            if have >= self.count as usize || left().is_zero() {
                // Only now, as the nodes that have the label may have been the ones to wait for.
                let _ = nodes::warn_of_slips(client, selector);
            }
            if have >= self.count as usize {
                output::note(format!(
                    "{} matching `{selector}` online",
                    count(have, "node")
                ));
                return if self.format.json {
                    json::print(&online)
                } else {
                    Ok(())
                };
            }
            if left().is_zero() {
                output::note(format!(
                    "error: timed out after {timeout} waiting for `{selector}`: {have} of {wanted} online"
                ));
                if let Err(error) = self.explain(client, have, &others) {
                    output::note(format!("Cannot look for the cause: {error}"));
                }
                return Err(Failure::silent(WORK_FAILED));
            }
            if said.replace(have) != Some(have) {
                output::note(format!(
                    "Waiting up to {timeout} for `{selector}`: {have} of {wanted} online"
                ));
            }
            std::thread::sleep(pause.min(left()));
            pause = (pause * 2).min(SLOWEST_POLL);
        }
    }

    fn explain(&self, client: &mut Client, online: usize, others: &[Node]) -> Result<(), Error> {
        for node in others.iter().take(MAX_LISTED_NODES) {
            let detail = match node.status {
                NodeStatus::Unapproved => format!("run `dialhome node approve {}`", node.name),
                NodeStatus::Expected => "its token has not been used".to_owned(),
                _ => format!("last seen {}", nodes::seen(node)),
            };
            output::note(format!(
                "  {} is {}; {detail}",
                node.name,
                node.status.as_str()
            ));
        }
        if others.len() > MAX_LISTED_NODES {
            output::note(format!("  … and {} more", others.len() - MAX_LISTED_NODES));
        }
        match online + others.len() {
            0 => output::note(format!(
                "  No node matches; {}",
                nodes::advice(client, &self.selector)?
            )),
            known if known < self.count as usize => {
                output::note(format!("  Only {known} matching so far"))
            }
            _ => {}
        }
        let since = table::now().minus(self.timeout).minus(RECENT);
        let mut refusals: Vec<Refused> = client.list_first("/v1/refusals", MAX_LISTED_REFUSALS)?;
        refusals.retain(|refused| refused.time >= since);
        for Refused {
            time,
            address,
            message,
            ..
        } in &refusals
        {
            output::note(format!(
                "  The server refused {address} {}: {message}",
                table::ago(*time)
            ));
        }
        if refusals.is_empty() {
            output::note(
                "  The server has refused no machine recently. On a missing machine, read its console or \
                 `journalctl -u dialhome-agent -u dialhome-bootstrap`",
            );
        }
        for node in others.iter().take(MAX_EXPLAINED_NODES) {
            crate::findings::print_causes(client, &node_path(&node.id, "/why"))?;
        }
        Ok(())
    }
}
