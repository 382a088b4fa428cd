//! How each node came to join, for its timeline.

use dialhome_shared::api::StepResult;

use super::row::json;
use super::{Db, Result, sql, steps};
use crate::domain::timeline::FirstBoot;

pub async fn save(db: &mut Db, node: &str, boot: &FirstBoot) -> Result<()> {
    let text = "INSERT INTO first_boots (node_id, boot) VALUES ($1, $2) ON CONFLICT (node_id) DO UPDATE SET boot = excluded.boot";
    sql!(text, node, json(boot)).execute(db).await.map(drop)
}

/// `None` for a node that joined a server of 0.1.0.
pub async fn get(db: &mut Db, node: &str) -> Result<Option<FirstBoot>> {
    let row = sql!("SELECT boot FROM first_boots WHERE node_id = $1", node)
        .fetch_optional(db)
        .await?;
    row.map(|row| row.json("boot")).transpose()
}

/// Of the oldest plan that is kept: its run, and those of the node's steps that have started.
pub async fn first_plan(db: &mut Db, node: &str) -> Result<Option<(String, Vec<StepResult>)>> {
    let text = "SELECT j.run_id FROM jobs j JOIN runs r ON r.id = j.run_id
                WHERE j.node_id = $1 AND j.offered = 1 AND j.owner_job IS NULL AND r.kind = 'plan' ORDER BY j.seq LIMIT 1";
    let Some(row) = sql!(text, node).fetch_optional(db).await? else {
        return Ok(None);
    };
    let run: String = row.field("run_id")?;
    let started = steps::started_in(db, &run, node).await?;
    Ok(Some((run, started)))
}

pub(super) async fn delete(db: &mut Db, node: &str) -> Result<()> {
    sql!("DELETE FROM first_boots WHERE node_id = $1", node)
        .execute(db)
        .await
        .map(drop)
}
