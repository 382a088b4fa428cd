//! `dialhome nodes`: the fleet at a glance.

use dialhome_shared::api::{DriftVerdict, Node, NodeStatus, Warning};
use dialhome_shared::name::Labels;
use dialhome_shared::selector::{Candidate, Selector};
use dialhome_shared::text::{count, harmless, some_names};
use dialhome_shared::units::Time;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::client::{Client, Error, query};
use crate::failure::Result;
use crate::json::{self, Format};
use crate::{output, table};

#[derive(clap::Args)]
pub struct Args {
    /// all, a name, a glob, KEY=VALUE or KEY!=VALUE; a comma means "and"
    selector: Option<Selector>,
    /// List each revoked node instead of one summary line; --json always includes them
    #[arg(long)]
    revoked: bool,
    #[command(flatten)]
    format: Format,
}

/// What the table shows of a node. In a large fleet, reading the rest would take most of the time.
#[derive(Deserialize)]
struct Row {
    name: String,
    status: NodeStatus,
    #[serde(deserialize_with = "labels_as_text")]
    labels: String,
    facts: RowFacts,
    last_seen_at: Option<Time>,
    warnings: Vec<Warning>,
    #[serde(default)]
    drift: Vec<DriftVerdict>,
}

#[derive(Deserialize)]
struct RowFacts {
    address: Option<String>,
    os: Option<String>,
    os_version: Option<String>,
}

/// A map for each node would be most of the command's memory.
fn labels_as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Labels::deserialize(deserializer).map(|labels| table::labels(&labels))
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        if self.format.json {
            return json::print(&self.list::<Node>(client)?);
        }
        let mut nodes: Vec<Row> = self.list(client)?;
        let is_named = self
            .selector
            .as_ref()
            .is_some_and(|one| one.literal().is_some());
        let is_folded =
            |node: &mut Row| node.status == NodeStatus::Revoked && !self.revoked && !is_named;
        let folded = Vec::from_iter(nodes.extract_if(.., is_folded).map(|node| node.name));
        let verdicts: Vec<String> = nodes.iter().map(|node| drift_text(&node.drift)).collect();
        let rows = nodes.iter_mut().map(
            |Row {
                 name,
                 status,
                 labels,
                 facts,
                 last_seen_at,
                 ..
             }| {
                [
                    name.clone(),
                    status.as_str().into(),
                    facts.address.take().unwrap_or_default(),
                    os_text(&facts.os, &facts.os_version),
                    seen_text(*status, *last_seen_at),
                    std::mem::take(labels),
                ]
            },
        );
        let headings = ["NAME", "STATUS", "ADDRESS", "OS", "SEEN", "LABELS"];
        // Only a fleet that has been checked has that column.
        output::print(match verdicts.iter().all(String::is_empty) {
            true => table::render(headings, rows),
            false => table::render(
                with_drift(headings, "DRIFT"),
                rows.zip(verdicts)
                    .map(|(row, drift)| with_drift(row, drift)),
            ),
        })?;
        if !folded.is_empty() {
            output::note(format!(
                "{}: {} (--revoked lists them)",
                count(folded.len(), "revoked node"),
                some_names(&folded)
            ));
        }
        for node in &nodes {
            for verdict in node.drift.iter().filter(|verdict| verdict.count > 0) {
                output::note(harmless(&format!(
                    "drift: {}: {}",
                    node.name,
                    describe_drift(verdict)
                )));
            }
            for warning in &node.warnings {
                output::note(format!(
                    "warning: {}: {} ({})",
                    node.name, warning.message, warning.code
                ));
            }
        }
        if nodes.is_empty() && folded.is_empty() {
            output::note(match &self.selector {
                Some(selector) => format!("No node matches `{selector}`; {}", advice(client, selector)?),
                None => {
                    "No node has joined yet; `dialhome bootstrap cloud-init` prints user-data for one".into()
                }
            });
        }
        Ok(())
    }

    fn list<T: DeserializeOwned>(&self, client: &mut Client) -> Result<Vec<T>, Error> {
        let nodes = client.list(&path(self.selector.as_ref()))?;
        if let Some(selector) = &self.selector {
            warn_of_slips(client, selector)?;
        }
        Ok(nodes)
    }
}

fn with_drift<T>([name, status, address, os, seen, labels]: [T; 6], drift: T) -> [T; 7] {
    [name, status, address, os, seen, drift, labels]
}

fn drift_text(verdicts: &[DriftVerdict]) -> String {
    match verdicts.iter().map(|verdict| verdict.count as usize).sum() {
        _ if verdicts.is_empty() => String::new(),
        0 if verdicts.iter().any(|verdict| verdict.differs.is_none()) => "unknown".to_owned(),
        0 => "none".to_owned(),
        steps => count(steps, "step"),
    }
}

pub fn describe_drift(
    DriftVerdict {
        plan,
        run,
        checked_at,
        differs,
        steps,
        ..
    }: &DriftVerdict,
) -> String {
    let names: Vec<String> = steps
        .iter()
        .map(|step| format!("step {} ({})", step.number, step.name))
        .collect();
    let found = match differs {
        Some(true) => format!("differs from {plan} in {}", some_names(&names)),
        Some(false) => format!("matches {plan}"),
        None => format!("could not be compared with {plan}"),
    };
    format!("{found}; {run}, {}", table::ago(*checked_at))
}

pub fn matching(client: &mut Client, selector: Option<&Selector>) -> Result<Vec<Node>, Error> {
    client.list(&path(selector))
}

fn path(selector: Option<&Selector>) -> String {
    query(
        "/v1/nodes",
        [("selector", selector.map(ToString::to_string))],
    )
}

/// Warns of each part of a selector that does nothing. The server refuses those that are slips.
pub fn warn_of_slips(client: &mut Client, selector: &Selector) -> Result<(), Error> {
    if selector.can_hide_a_slip() {
        let fleet = matching(client, None)?;
        let candidates = fleet
            .iter()
            .map(|node| Candidate::new(&node.id, &node.name, &node.labels));
        let warnings = selector.check_for_slips(&candidates.collect::<Vec<_>>());
        warnings
            .iter()
            .flatten()
            .for_each(|warning| output::warn(warning));
    }
    Ok(())
}

/// What the operator may have meant by a selector that matches nothing.
pub fn advice(client: &mut Client, selector: &Selector) -> Result<String, Error> {
    let fleet = matching(client, None)?;
    let names: Vec<_> = fleet.iter().map(|node| node.name.clone()).collect();
    let labels: Vec<_> = fleet
        .iter()
        .flat_map(|node| &node.labels)
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    Ok(selector.advice(&names, &labels))
}

pub fn os(node: &Node) -> String {
    os_text(&node.facts.os, &node.facts.os_version)
}

fn os_text(name: &Option<String>, version: &Option<String>) -> String {
    match (name, version) {
        (Some(name), Some(version)) => [name, " ", version].concat(),
        _ => name
            .as_ref()
            .or(version.as_ref())
            .cloned()
            .unwrap_or_default(),
    }
}

pub fn seen(node: &Node) -> String {
    seen_text(node.status, node.last_seen_at)
}

fn seen_text(status: NodeStatus, last_seen_at: Option<Time>) -> String {
    match last_seen_at {
        _ if status == NodeStatus::Online => "now".to_owned(),
        Some(time) => table::ago(time),
        None => "never".to_owned(),
    }
}
