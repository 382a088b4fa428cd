//! Reads the steps of jobs. A step that is pending or was dropped may have no row; its job then says what it is.

use std::collections::BTreeMap;

use dialhome_shared::api::{Outcome, StepResult};
use dialhome_shared::id::JobId;
use dialhome_shared::step::{Status, Verdict};

use super::row::Row;
use super::{Db, Result, jobs, rows, sql};
use crate::domain::job::Job;
use crate::domain::outcome::outcome_of;

macro_rules! select_results {
    ($rest:literal) => {
        concat!(
            "SELECT s.place, s.revision, s.status, s.exit_code, s.attempts, s.changed, s.halted, s.message,
                 s.output_bytes, s.started_at, s.finished_at, s.duration_ms, s.usage, s.drift, s.ran_on, s.job_id, s.run_id, j.seq, j.node_name, j.node_id,
                 j.first_place,
                 COALESCE(s.name, p.name) AS name, p.stage
             FROM jobs j JOIN steps s ON s.job_id = j.id JOIN plan_steps p ON p.run_id = j.run_id AND p.place = s.place ",
            $rest
        )
    };
}

fn result(row: &Row) -> Result<StepResult> {
    let mut step = StepResult {
        stage: row.field("stage")?,
        node: row.field("node_name")?,
        node_id: row.field("node_id")?,
        number: row.field::<u32>("place")? + 1,
        name: row.field("name")?,
        status: row.field("status")?,
        outcome: Outcome::NotRepeated,
        exit_code: row.field("exit_code")?,
        attempts: row.field("attempts")?,
        changed: row.field("changed")?,
        message: row.field("message")?,
        halted: row.field("halted")?,
        output_bytes: row.field("output_bytes")?,
        started_at: row.field("started_at")?,
        finished_at: row.field("finished_at")?,
        duration_ms: row.field("duration_ms")?,
        usage: row.json("usage")?,
        drift: row.field("drift")?,
        ran_on: row.field("ran_on")?,
    };
    // A retry's job begins where the earlier one stopped.
    if step.number > row.field::<u32>("first_place")? {
        step.outcome = outcome_of(&step);
    }
    Ok(step)
}

/// The steps at these places of these jobs, which are all of one run.
pub async fn at(db: &mut Db, wanted: &[(&Job, u32)]) -> Result<Vec<StepResult>> {
    let is_dropped = |job: &Job, place: u32| job.dropped.is_some() && place >= job.next_place();
    let may_have_rows = wanted
        .iter()
        .filter(|(job, place)| !is_dropped(job, *place));
    let text = select_results!("WHERE j.id = @job AND s.place = @place");
    let mut stored = BTreeMap::new();
    for row in rows!(may_have_rows, |(job, place)| { job: job.id, place: place })
        .select(db, text)
        .await?
    {
        stored.insert(
            (row.field::<JobId>("job_id")?, row.field::<u32>("place")?),
            result(&row)?,
        );
    }

    let lacking = wanted
        .iter()
        .filter(|(job, place)| !stored.contains_key(&(job.id, *place)));
    let places: BTreeMap<u32, &String> = lacking.map(|(job, place)| (*place, &job.run)).collect();
    let text = "SELECT place, stage, name FROM plan_steps WHERE run_id = @run AND place = @place";
    let mut names = BTreeMap::new();
    for row in rows!(places, |(place, run)| { run: run, place: place })
        .select(db, text)
        .await?
    {
        names.insert(
            row.field::<u32>("place")?,
            (row.field::<String>("stage")?, row.field::<String>("name")?),
        );
    }
    let mut steps = Vec::new();
    for (job, place) in wanted {
        steps.extend(stored.remove(&(job.id, *place)).or_else(|| {
            let (stage, name) = names.get(place)?.clone();
            Some(without_row(job, *place, stage, name))
        }));
    }
    Ok(steps)
}

fn without_row(job: &Job, place: u32, stage: String, name: String) -> StepResult {
    let stopped_at = job.next_place();
    let (status, message) = match job.dropped {
        None => (Status::Pending, String::new()),
        Some(Status::Interrupted) => (
            Status::Interrupted,
            format!(
                "it may have run: nothing is known of the node's work from step {stopped_at} on"
            ),
        ),
        Some(status) => (
            status,
            format!("not run: the node stopped at step {stopped_at}"),
        ),
    };
    let mut step = StepResult {
        stage,
        node: job.node_name.clone(),
        node_id: job.node.clone(),
        number: place + 1,
        name,
        status,
        outcome: Outcome::Unknown,
        exit_code: None,
        attempts: 0,
        changed: false,
        message,
        halted: false,
        output_bytes: 0,
        started_at: None,
        finished_at: None,
        duration_ms: None,
        usage: None,
        drift: None,
        ran_on: None,
    };
    step.outcome = outcome_of(&step);
    step
}

/// How steps of this job's node ended, in this job or in the one that it rescues. By place.
pub async fn verdicts(db: &mut Db, job: &Job, places: &[u32]) -> Result<BTreeMap<u32, Verdict>> {
    let is_rescued = |other: &Job| other.stage == job.stage && other.is_members();
    let needs_other = job.is_rescue && places.iter().any(|place| *place < job.first_place);
    let others = if needs_other {
        jobs::of_member(db, &job.run, &job.node).await?
    } else {
        Vec::new()
    };
    let rescued = others.iter().find(|other| is_rescued(other)).unwrap_or(job);
    let wanted: Vec<_> = places
        .iter()
        .map(|place| {
            (
                if *place < job.first_place {
                    rescued
                } else {
                    job
                },
                *place,
            )
        })
        .collect();
    let verdict = |step: StepResult| {
        let verdict = Verdict {
            exit_code: step.exit_code,
            changed: step.changed,
            ..Verdict::new(step.status, step.message)
        };
        (step.number - 1, verdict)
    };
    Ok(at(db, &wanted).await?.into_iter().map(verdict).collect())
}

/// Those that have failed or are running, first those that stopped their node. `node` is an ID.
pub async fn failed_or_running(
    db: &mut Db,
    run: &str,
    node: Option<&str>,
    limit: usize,
) -> Result<Vec<(JobId, StepResult)>> {
    let text = select_results!(
        "WHERE s.run_id = $1 AND s.status IN ('failed', 'timed_out', 'interrupted', 'running')
         AND (s.attempts > 0 OR s.halted = 1) AND ($3 IS NULL OR j.node_id = $3)
         ORDER BY s.halted DESC, s.status = 'running', j.seq, s.place LIMIT $2"
    );
    sql!(text, run, limit, node)
        .fetch_all(db)
        .await?
        .iter()
        .map(|row| Ok((row.field("job_id")?, result(row)?)))
        .collect()
}

/// Each node that has itself run the step at this place to its end, and whether it failed there.
pub async fn results_at(db: &mut Db, run: &str, place: u32) -> Result<Vec<(String, bool)>> {
    let text = "SELECT j.node_id, s.status FROM jobs j JOIN steps s ON s.job_id = j.id AND s.place = $2
                WHERE j.run_id = $1 AND s.status IN ('succeeded', 'failed', 'timed_out') AND s.attempts > 0 AND s.ran_on IS NULL ORDER BY j.seq";
    let result = |row: &Row| {
        Ok((
            row.field("node_id")?,
            row.field::<Status>("status")?.is_failure(),
        ))
    };
    sql!(text, run, place).fetch_as(db, result).await
}

/// Those of a node in one run that have started, in their order.
pub async fn started_in(db: &mut Db, run: &str, node: &str) -> Result<Vec<StepResult>> {
    let text = select_results!(
        "WHERE j.run_id = $1 AND j.node_id = $2 AND j.owner_job IS NULL AND s.started_at IS NOT NULL ORDER BY j.seq, s.place"
    );
    sql!(text, run, node).fetch_as(db, result).await
}

/// A node's steps that have started, newest first, before the pair given; each with its job's key and its run.
pub async fn of_node(
    db: &mut Db,
    node: &str,
    before: (i64, u32),
    limit: usize,
) -> Result<Vec<(i64, String, StepResult)>> {
    let text = select_results!(
        "WHERE j.node_id = $1 AND j.offered = 1 AND j.seq <= $2 AND (j.seq < $2 OR s.place + 1 < $3) AND s.started_at IS NOT NULL
         AND EXISTS (SELECT 1 FROM runs r WHERE r.id = j.run_id)
         ORDER BY j.seq DESC, s.place DESC LIMIT $4"
    );
    let rows = sql!(text, node, before.0, before.1, limit)
        .fetch_all(db)
        .await?;
    rows.iter()
        .map(|row| Ok((row.field("seq")?, row.field("run_id")?, result(row)?)))
        .collect()
}

/// Each with its revision, in that order.
pub async fn revised(
    db: &mut Db,
    run: &str,
    after: u64,
    through: u64,
    limit: usize,
) -> Result<Vec<(u64, StepResult)>> {
    let text = select_results!(
        "WHERE s.run_id = $1 AND s.revision > 0 AND s.revision > $2 AND s.revision <= $3 ORDER BY s.revision LIMIT $4"
    );
    let revised = |row: &Row| Ok((row.field("revision")?, result(row)?));
    let mut found = sql!(text, run, after, through, limit)
        .fetch_as(db, revised)
        .await?;
    let through = found.get(limit - 1).map_or(through, |(last, _)| *last);

    let dropping = jobs::dropped_after(db, run, after, limit).await?;
    let mut revisions = Vec::new();
    let mut dropped = Vec::new();
    for job in &dropping {
        let last = job.dropped_through.unwrap_or_default();
        let revision_of =
            |place: u32| (last + 1).saturating_sub(u64::from(job.end_place() - place));
        let places = (job.next_place()..job.end_place())
            .filter(|place| (after + 1..=through).contains(&revision_of(*place)));
        for place in places.take(limit - dropped.len()) {
            revisions.push(revision_of(place));
            dropped.push((job, place));
        }
    }
    found.extend(revisions.into_iter().zip(at(db, &dropped).await?));
    found.sort_by_key(|(revision, _)| *revision);
    found.truncate(limit);
    Ok(found)
}
