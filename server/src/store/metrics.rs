//! Samples, in blocks. Each node's newest block is its pulse, which moves to the others when it is full.

use dialhome_shared::api::Metric;
use dialhome_shared::metrics::Totals;
use dialhome_shared::units::Time;

use super::row::{Row, json};
use super::{Db, Result, sql};
use crate::domain::block::Block;

#[derive(Default)]
pub struct RecentSamples {
    pub boot_id: Option<String>,
    /// The last sample's time since that boot.
    pub sampled_through: u64,
    pub block: Block,
}

pub async fn pulse(db: &mut Db, node: &str) -> Result<RecentSamples> {
    let text = "SELECT boot_id, sampled_through, block FROM pulses WHERE node_id = $1";
    let Some(row) = sql!(text, node).fetch_optional(db).await? else { return Ok(RecentSamples::default()) };
    let block = Block::open(&row.field::<Vec<u8>>("block")?);
    Ok(RecentSamples {
        boot_id: row.field("boot_id")?,
        sampled_through: row.field("sampled_through")?,
        block,
    })
}

pub async fn append(
    db: &mut Db,
    node: &str,
    mut pulse: RecentSamples,
    metrics: &[Metric],
    totals: Option<&Totals>,
) -> Result<()> {
    let Some(latest) = metrics.last() else { return Ok(()) };
    add(db, node, false, &mut pulse.block, metrics).await?;
    sql!(
        "INSERT INTO pulses (node_id, boot_id, sampled_through, sampled_at, latest, totals, from_at, block)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
         ON CONFLICT (node_id) DO UPDATE SET boot_id = $2, sampled_through = $3, sampled_at = $4, latest = $5,
             totals = $6, from_at = $7, block = $8",
        node,
        pulse.boot_id,
        pulse.sampled_through,
        latest.time,
        Block::of(std::slice::from_ref(latest)).bytes(),
        json(&totals),
        pulse.block.span.map(|(first, _)| first),
        pulse.block.bytes(),
    )
    .execute(db)
    .await
    .map(drop)
}

/// Stores each block that fills; the rest stays in `open`.
async fn add(db: &mut Db, node: &str, is_coarse: bool, open: &mut Block, metrics: &[Metric]) -> Result<()> {
    for metric in metrics {
        open.push(metric);
        if open.is_full() {
            insert(db, node, is_coarse, &std::mem::take(open)).await?;
        }
    }
    Ok(())
}

async fn insert(db: &mut Db, node: &str, is_coarse: bool, block: &Block) -> Result<()> {
    let Some((from, until)) = block.span else { return Ok(()) };
    let text = "INSERT INTO metric_blocks (node_id, is_coarse, from_at, until_at, block) VALUES ($1, $2, $3, $4, $5)";
    sql!(text, node, is_coarse, from, until, block.bytes()).execute(db).await.map(drop)
}

fn in_order(rows: &[Row]) -> Result<Vec<Metric>> {
    let mut metrics = Vec::new();
    for row in rows {
        metrics.extend(Block::read(&row.field::<Vec<u8>>("block")?));
    }
    metrics.sort_by_key(|metric| metric.time);
    Ok(metrics)
}

/// The samples after `after` and through `through`, from at most so many blocks. If there are more,
/// also the time through which these are complete.
pub async fn between(
    db: &mut Db,
    node: &str,
    after: Time,
    through: Time,
    blocks: usize,
) -> Result<(Vec<Metric>, Option<Time>)> {
    // One statement, so that a block which fills meanwhile is seen once.
    let text =
        "SELECT until_at, block FROM metric_blocks WHERE node_id = $1 AND until_at > $2 AND from_at <= $3
                UNION ALL SELECT sampled_at, block FROM pulses WHERE node_id = $1 ORDER BY 1 LIMIT $4";
    let rows = sql!(text, node, after, through, blocks).fetch_all(db).await?;
    let more = rows.get(blocks - 1).map(|row| row.field("until_at")).transpose()?;
    let mut metrics = in_order(&rows)?;
    metrics.retain(|metric| metric.time > after && metric.time <= through);
    Ok((metrics, more))
}

/// The latest sample of each of the nodes named from `first` to `last`, by ID, and their counters if wanted.
pub async fn latest(
    db: &mut Db,
    first: &str,
    last: &str,
    with_totals: bool,
) -> Result<std::collections::BTreeMap<String, (Metric, Option<Totals>)>> {
    let text = "SELECT p.node_id, p.latest, CASE $3 WHEN 1 THEN p.totals ELSE 'null' END AS totals
                FROM nodes n JOIN pulses p ON p.node_id = n.id WHERE n.name >= $1 AND n.name <= $2";
    let mut found = std::collections::BTreeMap::new();
    for row in sql!(text, first, last, with_totals).fetch_all(db).await? {
        if let Some(metric) = Block::read(&row.field::<Vec<u8>>("latest")?).pop() {
            found.insert(row.field("node_id")?, (metric, row.json("totals")?));
        }
    }
    Ok(found)
}

/// Some nodes that have detail from before then.
pub async fn with_detail_before(db: &mut Db, time: Time) -> Result<Vec<String>> {
    let text = "SELECT node_id FROM (SELECT node_id FROM metric_blocks WHERE is_coarse = 0 AND until_at < $1 LIMIT 200) AS old
                UNION SELECT node_id FROM pulses WHERE sampled_at < $1 AND from_at IS NOT NULL LIMIT 50";
    sql!(text, time).fetch_all(db).await?.iter().map(|row| row.field("node_id")).collect()
}

/// Removes and gives some of a node's detail from before then, oldest first.
pub async fn take_detail(db: &mut Db, node: &str, before: Time) -> Result<Vec<Metric>> {
    let text = "DELETE FROM metric_blocks WHERE seq IN (SELECT seq FROM metric_blocks
                    WHERE node_id = $1 AND is_coarse = 0 AND until_at < $2 ORDER BY until_at LIMIT 500) RETURNING block";
    let mut rows = sql!(text, node, before).fetch_all(db).await?;
    if rows.is_empty() {
        rows = sql!("SELECT block FROM pulses WHERE node_id = $1 AND sampled_at < $2", node, before)
            .fetch_all(db)
            .await?;
        let text = "UPDATE pulses SET block = $3, from_at = NULL WHERE node_id = $1 AND sampled_at < $2";
        sql!(text, node, before, Vec::new()).execute(db).await?;
    }
    in_order(&rows)
}

pub async fn add_coarse(db: &mut Db, node: &str, metrics: &[Metric]) -> Result<()> {
    let mut open = Block::default();
    add(db, node, true, &mut open, metrics).await?;
    insert(db, node, true, &open).await
}

/// Says whether there may be more.
pub async fn prune(db: &mut Db, before: Time) -> Result<bool> {
    let text = "DELETE FROM metric_blocks WHERE seq IN (SELECT seq FROM metric_blocks WHERE is_coarse = 1 AND until_at < $1 LIMIT 1000)";
    Ok(sql!(text, before).execute(db).await? == 1000)
}

pub async fn delete(db: &mut Db, node: &str) -> Result<()> {
    sql!("DELETE FROM metric_blocks WHERE node_id = $1", node).execute(db).await?;
    sql!("DELETE FROM pulses WHERE node_id = $1", node).execute(db).await.map(drop)
}
