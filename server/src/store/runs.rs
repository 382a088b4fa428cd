//! Runs, their stages and their plans.

use std::collections::{BTreeMap, BTreeSet};

use dialhome_shared::api::RunState;
use dialhome_shared::id::Sha256;
use dialhome_shared::plan::{Plan, PlannedStep};

use super::row::{Row, json};
use super::rows::Rows;
use super::{Db, Result, rows, sql};
use crate::domain::rollout::RunChange;
use crate::domain::run::{Run, Stage};
use crate::domain::run_filter::RunFilter;

pub type Vars = serde_json::Map<String, serde_json::Value>;

/// An idempotency key, and the hash of the request that came with it.
pub struct Request {
    pub key: Option<String>,
    pub hash: Sha256,
    /// `None` if a schedule or the server itself has made it.
    pub operator: Option<String>,
}

/// Each with its revision. The stages may be newer than the rest, never older.
async fn load(db: &mut Db, found: &[Row]) -> Result<Vec<(Run, u64)>> {
    let ids = found
        .iter()
        .map(|row| row.field("id"))
        .collect::<Result<Vec<String>>>()?;
    let mut stages: BTreeMap<String, Vec<Stage>> = BTreeMap::new();
    for row in rows!(&ids, |id| { id: id })
        .select(db, "SELECT * FROM stages WHERE run_id = @id ORDER BY stage")
        .await?
    {
        let stage = Stage {
            plan: row.json("planned")?,
            progress: row.json("progress")?,
        };
        stages.entry(row.field("run_id")?).or_default().push(stage);
    }
    let run = |(row, id): (&Row, String)| {
        let run = Run {
            stages: stages.remove(&id).unwrap_or_default(),
            id,
            name: row.field("name")?,
            kind: row.field("kind")?,
            options: row.json("terms")?,
            status: row.field("status")?,
            result: row.field("result")?,
            message: row.field("message")?,
            standing: row.field("standing")?,
            halted: row.field("halted")?,
            uncancelled_from: row.field("uncancelled_from")?,
            nodes: row.field("node_count")?,
            created_at: row.field("created_at")?,
            finished_at: row.field("finished_at")?,
            retry_of: row.field("retry_of")?,
            next_run: row.field("next_run")?,
            operator: row.field("operator")?,
        };
        Ok((run, row.field("revision")?))
    };
    found.iter().zip(ids).map(run).collect()
}

pub async fn insert(db: &mut Db, run: &Run, request: &Request) -> Result<()> {
    sql!(
        "INSERT INTO runs (id, name, kind, terms, status, standing, created_at, retry_of, idempotency_key, request_hash, operator, is_retirement)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
        run.id,
        run.name,
        run.kind,
        json(&run.options),
        run.status,
        run.standing,
        run.created_at,
        run.retry_of,
        request.key,
        request.hash,
        request.operator,
        run.options.retires.is_some(),
    )
    .execute(db)
    .await?;
    let stages = rows!(run.stages.iter().enumerate(), |(index, stage)| {
        run_id: run.id,
        stage: index,
        planned: json(&stage.plan),
        progress: json(&stage.progress),
    });
    stages.insert(db, "stages", "").await
}

/// Stores the runs as these changes leave them.
pub(super) async fn update(db: &mut Db, changes: &[RunChange]) -> Result<()> {
    let mut stages = Vec::new();
    for RunChange { run, before, .. } in changes {
        let pairs = run.stages.iter().zip(&before.stages).enumerate();
        stages.extend(
            pairs
                .filter(|(_, (now, then))| now.progress != then.progress)
                .map(|(index, (now, _))| (&run.id, index, now)),
        );
    }
    let text =
        "UPDATE stages SET progress = @progress {ROWS} WHERE run_id = @run AND stage = @stage";
    rows!(stages, |(run, index, stage)| { run: run, stage: index, progress: json(&stage.progress) })
        .execute(db, text)
        .await?;
    let rows = rows!(changes, |RunChange { run, revision, .. }| {
        id: run.id,
        status: run.status,
        result: run.result,
        message: run.message,
        halted: run.halted,
        uncancelled_from: run.uncancelled_from,
        is_due: run.is_due(),
        watches_fleet: run.watches_fleet(),
        node_count: run.nodes,
        finished_at: run.finished_at,
        next_run: run.next_run,
        revision: revision,
    });
    rows.update(db, "runs").await
}

pub async fn update_options(db: &mut Db, run: &Run) -> Result<()> {
    sql!(
        "UPDATE runs SET terms = $2 WHERE id = $1",
        run.id,
        json(&run.options)
    )
    .execute(db)
    .await
    .map(drop)
}

/// A plan as it is stored. A large one takes a while to write out, so that is done before its transaction.
pub struct PlanRows {
    run: String,
    vars: String,
    steps: Rows,
}

impl PlanRows {
    pub fn new(run: &str, plan: &Plan) -> Self {
        let stage_of = |place| plan.stages.iter().find(|stage| place < stage.end());
        let steps = rows!((0_u32..).zip(&plan.steps), |(place, step)| {
            run_id: run,
            place: place,
            stage: stage_of(place).map_or("", |stage| &stage.name),
            name: step.name,
            planned: json(step),
        });
        Self {
            run: run.to_owned(),
            vars: json(&plan.vars),
            steps,
        }
    }

    pub async fn insert(self, db: &mut Db) -> Result<()> {
        sql!(
            "INSERT INTO plan_vars (run_id, vars) VALUES ($1, $2)",
            self.run,
            self.vars
        )
        .execute(db)
        .await?;
        self.steps.insert(db, "plan_steps", "").await
    }
}

pub async fn copy_plan(db: &mut Db, from: &str, to: &str) -> Result<()> {
    let text =
        "INSERT INTO plan_vars (run_id, vars) SELECT $2, vars FROM plan_vars WHERE run_id = $1";
    sql!(text, from, to).execute(db).await?;
    let text = "INSERT INTO plan_steps (run_id, place, stage, name, planned)
                SELECT $2, place, stage, name, planned FROM plan_steps WHERE run_id = $1";
    sql!(text, from, to).execute(db).await.map(drop)
}

pub async fn vars(db: &mut Db, run: &str) -> Result<Vars> {
    sql!("SELECT vars FROM plan_vars WHERE run_id = $1", run)
        .fetch_one(db)
        .await?
        .json("vars")
}

/// With the size of its JSON.
pub async fn planned_step(db: &mut Db, run: &str, place: u32) -> Result<(PlannedStep, usize)> {
    let row = sql!(
        "SELECT planned FROM plan_steps WHERE run_id = $1 AND place = $2",
        run,
        place
    )
    .fetch_one(db)
    .await?;
    let json: String = row.field("planned")?;
    Ok((serde_json::from_str(&json)?, json.len()))
}

pub async fn step_names(db: &mut Db, run: &str) -> Result<Vec<String>> {
    let rows = sql!(
        "SELECT name FROM plan_steps WHERE run_id = $1 ORDER BY place",
        run
    )
    .fetch_all(db)
    .await?;
    rows.iter().map(|row| row.field("name")).collect()
}

/// The run and its revision.
pub async fn get(db: &mut Db, id: &str) -> Result<Option<(Run, u64)>> {
    let found = sql!("SELECT * FROM runs WHERE id = $1", id)
        .fetch_all(db)
        .await?;
    Ok(load(db, &found).await?.pop())
}

/// Keeps other servers from changing these runs until the commit. All lock in the same order, so none waits for ever.
pub async fn lock(db: &mut Db, ids: BTreeSet<&str>) -> Result<Vec<(Run, u64)>> {
    let found = rows!(ids, |id| { id: id })
        .select(db, "SELECT * FROM runs WHERE id = @id {FOR UPDATE}")
        .await?;
    load(db, &found).await
}

/// The ID of the run that an idempotency key made, and its request's hash.
pub async fn with_key(db: &mut Db, key: &str) -> Result<Option<(String, Sha256)>> {
    let row = sql!(
        "SELECT id, request_hash FROM runs WHERE idempotency_key = $1",
        key
    )
    .fetch_optional(db)
    .await?;
    row.map(|row| Ok((row.field("id")?, row.field("request_hash")?)))
        .transpose()
}

pub async fn retry_of(db: &mut Db, id: &str) -> Result<Option<String>> {
    sql!("SELECT id FROM runs WHERE retry_of = $1", id)
        .fetch_optional(db)
        .await?
        .map(|row| row.field("id"))
        .transpose()
}

pub async fn standing_named(db: &mut Db, name: &str) -> Result<Option<String>> {
    let text = "SELECT id FROM runs WHERE standing = 1 AND name = $1 AND kind = 'plan' AND halted = 0 AND finished_at IS NULL";
    sql!(text, name)
        .fetch_optional(db)
        .await?
        .map(|row| row.field("id"))
        .transpose()
}

/// Those that may yet take in a node.
pub async fn open_plans(db: &mut Db) -> Result<Vec<String>> {
    let rows =
        sql!("SELECT id FROM runs WHERE finished_at IS NULL AND kind = 'plan' AND halted = 0")
            .fetch_all(db)
            .await?;
    rows.iter().map(|row| row.field("id")).collect()
}

/// Those of this plan that have not ended.
pub async fn open_named(db: &mut Db, name: &str) -> Result<Vec<Run>> {
    let text =
        "SELECT * FROM runs WHERE finished_at IS NULL AND kind = 'plan' AND name = $1 ORDER BY seq";
    let found = sql!(text, name).fetch_all(db).await?;
    Ok(load(db, &found)
        .await?
        .into_iter()
        .map(|(run, _)| run)
        .collect())
}

/// The newest run of this plan that has taken in a node.
pub async fn last_of_plan(db: &mut Db, name: &str) -> Result<Option<Run>> {
    let text = "SELECT * FROM runs WHERE kind = 'plan' AND name = $1 AND is_retirement = 0 AND node_count > 0 ORDER BY seq DESC LIMIT 1";
    let found = sql!(text, name).fetch_all(db).await?;
    Ok(load(db, &found).await?.pop().map(|(run, _)| run))
}

pub async fn last_by(db: &mut Db, operator: &str) -> Result<Option<String>> {
    let row = sql!(
        "SELECT id FROM runs WHERE operator = $1 ORDER BY seq DESC LIMIT 1",
        operator
    )
    .fetch_optional(db)
    .await?;
    row.map(|row| row.field("id")).transpose()
}

/// Newest first.
pub async fn with_prefix(db: &mut Db, prefix: &str, limit: usize) -> Result<Vec<Run>> {
    let text = "SELECT * FROM runs WHERE substr(id, 1, length($1)) = $1 ORDER BY seq DESC LIMIT $2";
    let found = sql!(text, prefix, limit).fetch_all(db).await?;
    Ok(load(db, &found)
        .await?
        .into_iter()
        .map(|(run, _)| run)
        .collect())
}

/// Those that have a move to make, oldest first.
pub async fn due(db: &mut Db) -> Result<Vec<String>> {
    let rows = sql!("SELECT id FROM runs WHERE is_due = 1 ORDER BY seq")
        .fetch_all(db)
        .await?;
    rows.iter().map(|row| row.field("id")).collect()
}

/// Those that a change in the fleet may move, oldest first.
pub async fn watching_fleet(db: &mut Db) -> Result<Vec<(Run, u64)>> {
    let found = sql!("SELECT * FROM runs WHERE watches_fleet = 1 ORDER BY seq")
        .fetch_all(db)
        .await?;
    load(db, &found).await
}

/// Newest first, each with its paging key. The caller has yet to see which of them the filter passes.
pub async fn page(
    db: &mut Db,
    before: i64,
    limit: usize,
    filter: &RunFilter,
) -> Result<Vec<(i64, Run)>> {
    macro_rules! select {
        ($also:literal) => {
            concat!(
                "SELECT * FROM runs r WHERE seq < $1 AND ($4 IS NULL OR operator = $4)
                 AND ($3 IS NULL OR replace(lower(name || ' ' || id), lower($3), '') <> lower(name || ' ' || id))
                 AND ($5 IS NULL OR EXISTS (SELECT 1 FROM jobs j WHERE j.run_id = r.id AND j.node_id = $5))
                 AND ($6 IS NULL OR EXISTS (SELECT 1 FROM jobs j WHERE j.run_id = r.id AND j.node_name = $6)) ",
                $also,
                " ORDER BY seq DESC LIMIT $2"
            )
        };
    }
    // These two have indexes.
    let text = match filter.state {
        _ if filter.only_standing || filter.state == Some(RunState::Standing) => {
            select!("AND standing = 1 AND kind = 'plan' AND halted = 0 AND finished_at IS NULL")
        }
        Some(RunState::Open) => select!("AND finished_at IS NULL"),
        _ => select!(""),
    };
    let found = sql!(
        text,
        before,
        limit,
        filter.search,
        filter.operator,
        filter.node,
        filter.former_node
    )
    .fetch_all(db)
    .await?;
    let runs = load(db, &found).await?;
    found
        .iter()
        .zip(runs)
        .map(|(row, (run, _))| Ok((row.field("seq")?, run)))
        .collect()
}

pub async fn count_open(db: &mut Db) -> Result<u64> {
    sql!("SELECT COUNT(*) AS found FROM runs WHERE finished_at IS NULL")
        .fetch_one(db)
        .await?
        .field("found")
}
