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
    pub offered: bool,
    pub ended: Option<Status>,
    pub differs: bool,
}

/// Of the stages' own jobs, not those for `on_failure` or `run_on`.
pub async fn of_run(db: &mut Db, run: &str, checks_drift: bool) -> Result<Vec<JobState>> {
    let text = "SELECT id, stage, node_id, node_name, offered, ended,
                    CAST(CASE WHEN $2 = 1 AND EXISTS (SELECT 1 FROM steps s WHERE s.job_id = j.id AND s.drift = 'differs')
                        THEN 1 ELSE 0 END AS BIGINT) AS differs
                FROM jobs j WHERE run_id = $1 AND is_rescue = 0 AND owner_job IS NULL";
    let state = |row: &Row| {
        Ok(JobState {
            id: row.field("id")?,
            stage: row.field("stage")?,
            node_id: row.field("node_id")?,
            node_name: row.field("node_name")?,
            offered: row.field("offered")?,
            ended: row.field("ended")?,
            differs: row.field("differs")?,
        })
    };
    sql!(text, run, checks_drift).fetch_as(db, state).await
}
