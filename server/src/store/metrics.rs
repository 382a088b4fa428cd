//! Samples, in blocks. Each node's newest block is kept apart, and moves to the others when it is full.

use std::collections::BTreeMap;

use dialhome_shared::api::Metric;
use dialhome_shared::metrics::Totals;
use dialhome_shared::units::{Span, Time};

use super::row::{Row, json};
use super::{Db, Result, failures, rows, sql};
use crate::domain::block::Block;
use crate::domain::round::{NewSamples, RecentSamples};
use crate::domain::series;

const COARSE_STEP: Span = Span::seconds(300);

/// By node.
pub async fn recent<'a>(
    db: &mut Db,
    nodes: impl Iterator<Item = &'a String>,
) -> Result<BTreeMap<String, RecentSamples>> {
    let text =
        "SELECT node_id, boot_id, sampled_through, block FROM recent_samples WHERE node_id = @node";
    let recent = |row: &Row| {
        let block = Block::open(&row.field::<Vec<u8>>("block")?);
        let recent = RecentSamples {
            boot_id: row.field("boot_id")?,
            sampled_through: row.field("sampled_through")?,
            block,
        };
        Ok((row.field("node_id")?, recent))
    };
    rows!(nodes, |node| { node: node })
        .select(db, text)
        .await?
        .iter()
        .map(recent)
        .collect()
}

/// Each with its node.
pub async fn append(db: &mut Db, all: &[(&String, &NewSamples)]) -> Result<()> {
    let full = all
        .iter()
        .flat_map(|(node, new)| new.full_blocks.iter().map(|block| (node.as_str(), block)));
    insert(db, false, full.collect()).await?;
    let rows = rows!(all, |(node, new)| {
        node_id: node,
        boot_id: new.recent.boot_id,
        sampled_through: new.recent.sampled_through,
        sampled_at: new.latest.time,
        latest: Block::of(std::slice::from_ref(&new.latest)).bytes(),
        totals: json(&new.totals),
        from_at: new.recent.block.span.map(|(first, _)| first),
        block: new.recent.block.bytes(),
    });
    let on_conflict = rows.replacing("node_id");
    rows.insert(db, "recent_samples", &on_conflict).await
}

async fn insert(db: &mut Db, is_coarse: bool, blocks: Vec<(&str, &Block)>) -> Result<()> {
    let filled = blocks
        .into_iter()
        .filter_map(|(node, block)| Some((node, block, block.span?)));
    let rows = rows!(filled, |(node, block, (from, until))| {
        node_id: node,
        is_coarse: is_coarse,
        from_at: from,
        until_at: until,
        block: block.bytes(),
    });
    rows.insert(db, "metric_blocks", "").await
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
                UNION ALL SELECT sampled_at, block FROM recent_samples WHERE node_id = $1 ORDER BY 1 LIMIT $4";
    let rows = sql!(text, node, after, through, blocks)
        .fetch_all(db)
        .await?;
    let more = rows
        .get(blocks - 1)
        .map(|row| row.field("until_at"))
        .transpose()?;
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
) -> Result<BTreeMap<String, (Metric, Option<Totals>)>> {
    let text = "SELECT p.node_id, p.latest, CASE $3 WHEN 1 THEN p.totals ELSE 'null' END AS totals
                FROM nodes n JOIN recent_samples p ON p.node_id = n.id WHERE n.name >= $1 AND n.name <= $2";
    let mut found = BTreeMap::new();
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
                UNION SELECT node_id FROM recent_samples WHERE sampled_at < $1 AND from_at IS NOT NULL LIMIT 50";
    sql!(text, time)
        .fetch_all(db)
        .await?
        .iter()
        .map(|row| row.field("node_id"))
        .collect()
}

/// Removes and gives some of a node's detail from before then, oldest first.
async fn take_detail(db: &mut Db, node: &str, before: Time) -> Result<Vec<Metric>> {
    let text = "DELETE FROM metric_blocks WHERE seq IN (SELECT seq FROM metric_blocks
                    WHERE node_id = $1 AND is_coarse = 0 AND until_at < $2 ORDER BY until_at LIMIT 500) RETURNING block";
    let mut rows = sql!(text, node, before).fetch_all(db).await?;
    if rows.is_empty() {
        rows = sql!(
            "SELECT block FROM recent_samples WHERE node_id = $1 AND sampled_at < $2",
            node,
            before
        )
        .fetch_all(db)
        .await?;
        let text = "UPDATE recent_samples SET block = $3, from_at = NULL WHERE node_id = $1 AND sampled_at < $2";
        sql!(text, node, before, Vec::new()).execute(db).await?;
    }
    in_order(&rows)
}

/// Replaces a node's detail from before then with its peaks.
pub async fn thin(db: &mut Db, node: &str, before: Time) -> Result<()> {
    while let detail @ [_, ..] = &take_detail(db, node, before).await?[..] {
        failures::keep(db, node, detail).await?;
        add_coarse(db, node, &series::peaks(detail, COARSE_STEP)).await?;
    }
    Ok(())
}

async fn add_coarse(db: &mut Db, node: &str, metrics: &[Metric]) -> Result<()> {
    let mut blocks: Vec<Block> = Vec::new();
    for metric in metrics {
        match blocks.last_mut().filter(|block| !block.is_full()) {
            Some(open) => open.push(metric),
            None => blocks.push(Block::of(std::slice::from_ref(metric))),
        }
    }
    insert(db, true, blocks.iter().map(|block| (node, block)).collect()).await
}

/// Says whether there may be more.
pub async fn prune(db: &mut Db, before: Time) -> Result<bool> {
    let text = "DELETE FROM metric_blocks WHERE seq IN (SELECT seq FROM metric_blocks WHERE is_coarse = 1 AND until_at < $1 LIMIT 1000)";
    Ok(sql!(text, before).execute(db).await? == 1000)
}

pub async fn delete(db: &mut Db, node: &str) -> Result<()> {
    sql!("DELETE FROM metric_blocks WHERE node_id = $1", node)
        .execute(db)
        .await?;
    sql!("DELETE FROM recent_samples WHERE node_id = $1", node)
        .execute(db)
        .await
        .map(drop)
}

/// Of the nodes that have sent a sample since then.
pub async fn clock_skews(db: &mut Db, since: Time) -> Result<Vec<i64>> {
    let skew = |row: &Row| {
        Ok(Block::read(row.bytes("latest")?)
            .pop()
            .and_then(|latest| latest.sample.clock_skew_ms))
    };
    let text = "SELECT latest FROM recent_samples WHERE sampled_at >= $1";
    Ok(sql!(text, since)
        .fetch_as(db, skew)
        .await?
        .into_iter()
        .flatten()
        .collect())
}
