//! The nodes of each stage, and the picks that outlast a run.

use dialhome_shared::id::JobId;
use dialhome_shared::step::Status;

use super::row::{Row, json};
use super::{Db, Result, nodes, sql};
use crate::domain::node::Node;
use crate::domain::stage_selection::{NodeResults, Pick};

pub struct Member {
    pub stage: u32,
    pub node: String,
    pub name: String,
    pub status: Option<Status>,
    pub job: Option<JobId>,
}

pub async fn save(db: &mut Db, run: &str, Member { stage, node, name, status, job }: &Member) -> Result<()> {
    let text = "INSERT INTO members (run_id, stage, node_id, node_name, status, job_id) VALUES ($1, $2, $3, $4, $5, $6)
                ON CONFLICT (run_id, stage, node_id) DO UPDATE SET status = $5, job_id = $6";
    sql!(text, run, stage, node, name, status, job).execute(db).await.map(drop)
}

/// In the order in which they came.
pub async fn of_run(db: &mut Db, run: &str) -> Result<Vec<Member>> {
    let rows = sql!("SELECT * FROM members WHERE run_id = $1 ORDER BY seq", run).fetch_all(db).await?;
    let member = |row: &Row| {
        Ok(Member {
            stage: row.field("stage")?,
            node: row.field("node_id")?,
            name: row.field("node_name")?,
            status: row.field("status")?,
            job: row.field("job_id")?,
        })
    };
    rows.iter().map(member).collect()
}

pub async fn node_results(db: &mut Db, run: &str) -> Result<NodeResults> {
    let mut results = NodeResults::default();
    for member in of_run(db, run).await? {
        results.0.entry(member.node).or_default().insert(member.stage, member.status);
    }
    Ok(results)
}

/// A stage's nodes that are still in the fleet and have succeeded, or with `also_open` have not failed.
pub async fn peers(db: &mut Db, run: &str, stage: u32, also_open: bool) -> Result<Vec<Node>> {
    let text = "SELECT n.* FROM members m JOIN nodes n ON n.id = m.node_id
                WHERE m.run_id = $1 AND m.stage = $2 AND n.standing <> 'revoked'
                AND (m.status = 'succeeded' OR m.status IS NULL AND $3 = 1) ORDER BY m.seq";
    sql!(text, run, stage, also_open).fetch_all(db).await?.iter().map(nodes::node).collect()
}

pub async fn pick(db: &mut Db, plan: &str, stage: &str) -> Result<Option<Pick>> {
    let row = sql!("SELECT nodes FROM picks WHERE plan = $1 AND stage = $2", plan, stage)
        .fetch_optional(db)
        .await?;
    row.map(|row| row.json("nodes")).transpose()
}

pub async fn save_pick(db: &mut Db, plan: &str, stage: &str, pick: &Pick) -> Result<()> {
    let text = "INSERT INTO picks (plan, stage, nodes) VALUES ($1, $2, $3) ON CONFLICT (plan, stage) DO UPDATE SET nodes = $3";
    sql!(text, plan, stage, json(pick)).execute(db).await.map(drop)
}
