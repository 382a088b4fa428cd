//! Keeps each node's last drift verdict, in the transaction that ends the run.

use std::collections::HashMap;

use dialhome_shared::api::RunKind;
use dialhome_shared::step::Status;

use super::caller::Caller;
use super::error::Result;
use super::webhook_events::{self, WebhookEvent};
use crate::clock::now;
use crate::domain::drift::verdicts;
use crate::domain::node::Node;
use crate::domain::run::Run;
use crate::store::{Db, drift};

/// For a run that has just got its result. Gives what webhooks are to hear.
pub async fn conclude(db: &mut Db, run: &Run) -> Result<Option<WebhookEvent>> {
    if run.kind == RunKind::Plan && run.stages.iter().all(|stage| stage.progress.is_open) {
        drift::forget_mended(db, run).await?;
    }
    if !run.options.checks_drift || run.status == Status::Cancelled {
        return Ok(None);
    }
    let mut checked = drift::checked(db, &run.id).await?;
    // Of a node that was away, what is known stays.
    if checked.iter().any(|node| node.compared == 0) {
        let drifted = drift::drifted_nodes(db, &run.name).await?;
        checked.retain(|node| node.compared > 0 || !drifted.contains(&node.node));
    }
    let mut verdicts = verdicts(run, now(), checked, drift::differing(db, &run.id).await?);
    drift::save(db, run, &verdicts).await?;
    verdicts.retain(|found| found.verdict.count > 0);
    verdicts.sort_by(|one, other| one.name.cmp(&other.name));
    Ok((!verdicts.is_empty()).then(|| webhook_events::drift_found(run, &verdicts)))
}

/// `nodes` are in the order of their names. A key sees a verdict only if it may see the check.
pub async fn add_to(db: &mut Db, caller: &Caller, nodes: &mut [Node]) -> Result<()> {
    let (Some(first), Some(last)) = (nodes.first(), nodes.last()) else {
        return Ok(());
    };
    let mut by_node: HashMap<String, Vec<_>> = HashMap::new();
    for (node, scope, verdict) in drift::of_nodes(db, &first.name, &last.name).await? {
        if caller.operator.covers(scope.as_ref()) {
            by_node.entry(node).or_default().push(verdict);
        }
    }
    for node in nodes {
        node.drift = by_node.remove(&node.id).unwrap_or_default();
    }
    Ok(())
}
