//! The rows of `run_on` steps. A delegate's step has two: its own for what is sent, and its owner's for what comes of it.

use dialhome_shared::id::JobId;

use super::{Db, Result, jobs, rows, sql};
use crate::domain::job::{Change, Job};
use crate::domain::rollout::RunChange;

/// The open jobs that are at a `run_on` step or retire a dead machine, oldest first.
pub async fn open_jobs(db: &mut Db) -> Result<Vec<Job>> {
    let text = "SELECT * FROM jobs WHERE ended IS NULL AND (delegation IS NOT NULL OR is_node_gone = 1) ORDER BY seq";
    sql!(text).fetch_as(db, jobs::job).await
}

/// After the steps' own rows are stored.
pub(super) async fn store(db: &mut Db, changes: &[RunChange]) -> Result<()> {
    let mut notes = Vec::new();
    let mut ended = Vec::new();
    for (_, update) in changes.iter().flat_map(|change| &change.updates) {
        let job = &update.job;
        let mut note = None;
        for (_, change) in &update.changes {
            match change {
                Change::Delegated { step, name, ran_on } => {
                    let earlier_name = note.and_then(|(_, _, name, _)| name);
                    note = Some((
                        job.id,
                        job.first_place + step,
                        name.as_ref().or(earlier_name),
                        ran_on,
                    ));
                }
                Change::Ended(_) if job.owner.is_some() => ended.push(job.id),
                _ => {}
            }
        }
        notes.extend(note);
    }
    let text = "UPDATE steps SET name = COALESCE(@name, name), ran_on = @node {ROWS} WHERE job_id = @job AND place = @place";
    rows!(notes, |(job, place, name, node)| { job: job, place: place, name: name, node: node })
        .execute(db, text)
        .await?;
    rows!(ended, |job| { job: job })
        .execute(db, "DELETE FROM steps {ROWS} WHERE job_id = @job")
        .await
}

/// The job in which a node runs the owner's present step.
pub async fn open_delegate(db: &mut Db, owner: JobId, node: &str) -> Result<Option<JobId>> {
    let text = "SELECT id FROM jobs WHERE node_id = $2 AND ended IS NULL AND owner_job = $1";
    let row = sql!(text, owner, node).fetch_optional(db).await?;
    row.map(|row| row.field("id")).transpose()
}
