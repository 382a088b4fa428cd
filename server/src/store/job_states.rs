//! The little that is needed to count and sort all of a run's jobs.

use dialhome_shared::id::JobId;
use dialhome_shared::step::Status;

use super::row::Row;
use super::{Db, Result, sql};

pub struct JobState {
    pub id: JobId,
    pub stage: u32,
    pub node_id: String,
    pub node_name: String,
    pub has_begun: bool,
    pub ended: Option<Status>,
    pub differs: bool,
    /// In a drift check, some step has no verdict.
    pub is_in_doubt: bool,
}

/// Of the stages' own jobs, not those for `on_failure` or `run_on`.
pub async fn of_run(db: &mut Db, run: &str, checks_drift: bool) -> Result<Vec<JobState>> {
    let text = "SELECT id, stage, node_id, node_name, ended, total,
                    CAST(CASE WHEN at_step > 0 OR at_attempt > 0 OR delegation IS NOT NULL THEN 1 ELSE 0 END AS BIGINT) AS has_begun,
                    CASE WHEN $2 = 1 THEN (SELECT COUNT(s.drift) FROM steps s WHERE s.job_id = j.id) ELSE total END AS compared,
                    CASE WHEN $2 = 1 THEN (SELECT COUNT(*) FROM steps s WHERE s.job_id = j.id AND s.drift = 'differs') ELSE 0 END AS differing
                FROM jobs j WHERE run_id = $1 AND is_rescue = 0 AND owner_job IS NULL";
    let state = |row: &Row| {
        Ok(JobState {
            id: row.field("id")?,
            stage: row.field("stage")?,
            node_id: row.field("node_id")?,
            node_name: row.field("node_name")?,
            has_begun: row.field("has_begun")?,
            ended: row.field("ended")?,
            differs: row.field::<u32>("differing")? > 0,
            is_in_doubt: row.field::<u32>("compared")? < row.field("total")?,
        })
    };
    sql!(text, run, checks_drift).fetch_as(db, state).await
}
