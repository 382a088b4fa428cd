//! Stores what a group of rounds has decided, with one statement for each kind of thing.

use crate::domain::round::Outcome;
use crate::seal::Seal;
use crate::service::audit::AuditEvent;
use crate::service::database::Transaction;
use crate::service::error::Result;
use crate::store::{masks, metrics, nodes, products, rendered_steps};

/// Each outcome comes with its node's ID.
pub async fn store(
    db: &mut Transaction<'_>,
    seal: &Seal,
    mut outcomes: Vec<(&String, &mut Outcome)>,
) -> Result<()> {
    let mut jobs = Vec::new();
    for (node, outcome) in &mut outcomes {
        jobs.append(&mut outcome.writes.jobs);
        if outcome.changes_fleet {
            db.note_fleet_change(node);
        }
    }
    let mut changed_nodes = Vec::new();
    let mut samples = Vec::new();
    let mut steps = Vec::new();
    let mut all_masks = Vec::new();
    let mut all_products = Vec::new();
    for (id, outcome) in &outcomes {
        let writes = &outcome.writes;
        changed_nodes.extend(&writes.node);
        samples.extend(writes.samples.as_ref().map(|samples| (*id, samples)));
        steps.extend(&writes.steps);
        all_masks.extend(writes.masks.iter().map(|(run, masks)| (run, *id, masks)));
        all_products.extend(&writes.products);
        if let Some(node) = writes.node.as_ref().filter(|_| writes.has_new_key) {
            let address = node.remote_address.as_deref().unwrap_or_default();
            AuditEvent::new("node.new_key", "")
                .on(Some(&node.name))
                .record_from(db, address)
                .await?;
        }
    }
    nodes::save_all(db, changed_nodes.into_iter()).await?;
    metrics::append(db, &samples).await?;
    rendered_steps::insert(db, seal, steps).await?;
    masks::save(db, seal, all_masks).await?;
    products::insert(db, all_products).await?;
    // Last, as it locks the jobs' runs.
    db.update_jobs(jobs).await
}
