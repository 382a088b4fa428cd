//! Steps as they are sent to their nodes. They are sealed, and are dropped when the step ends.
//! One that is as its plan has it is not stored for each node.

use std::collections::BTreeMap;
use std::ops::Range;

use dialhome_shared::id::{Blob, JobId, Sha256};
use dialhome_shared::plan::PlannedStep;
use dialhome_shared::plan::restarts::Restarts;
use dialhome_shared::step::Step;

use super::row::{Row, json};
use super::{Db, Result, rows, sql};
use crate::domain::job::Job;
use crate::domain::round::{MESSAGE_BYTES, PreparedStep, STEPS_PER_ROUND};
use crate::seal::Seal;

fn step_purpose(job: JobId, number: u32) -> String {
    format!("step {job} {number}")
}

fn content_purpose(sha256: Sha256) -> String {
    format!("content {sha256}")
}

pub async fn insert(db: &mut Db, seal: &Seal, steps: Vec<&PreparedStep>) -> Result<()> {
    let content = |step: &PreparedStep| {
        let found = step.blob.zip(step.content.as_ref());
        found
            .map(|(sha256, text)| seal.seal(&content_purpose(sha256), text.as_bytes()))
            .transpose()
    };
    let own = steps.into_iter().filter(|step| !step.is_as_planned);
    let rows = rows!(own, |step| {
        job_id: step.job,
        place: step.place,
        run_id: step.run,
        name: step.name,
        rendered: seal.seal(&step_purpose(step.job, step.number), step.json.as_bytes())?,
        blob_sha256: step.blob,
        content: content(step)?,
        product: step.product.as_ref().map(|(product, _)| json(product)),
        product_limit: step.product.as_ref().map(|(_, limit)| limit.0),
        restarts: (step.restarts != Restarts::default()).then(|| json(&step.restarts)),
    });
    let on_conflict = rows.replacing_but("job_id, place", &["run_id"]);
    rows.insert(db, "steps", &on_conflict).await
}

/// Of each job, as many from the start of its range as one message holds. By job and number.
pub async fn load(
    db: &mut Db,
    seal: &Seal,
    wanted: &[(&Job, Range<u32>)],
) -> Result<BTreeMap<(JobId, u32), Step>> {
    let text = "SELECT job_id, place - @first AS number, rendered FROM steps WHERE job_id = @job AND rendered IS NOT NULL AND place >= @start
                AND place <= (SELECT COALESCE(MAX(place), @start) FROM (
                    SELECT place, SUM(LENGTH(rendered)) OVER (ORDER BY place) AS bytes FROM steps
                    WHERE job_id = @job AND place >= @start AND place < @end) AS sizes WHERE bytes <= @bytes)";
    let rows = rows!(wanted, |(job, numbers)| {
        job: job.id,
        first: job.first_place,
        start: job.first_place + numbers.start,
        end: job.first_place + numbers.end.min(numbers.start + STEPS_PER_ROUND),
        bytes: MESSAGE_BYTES,
    });
    let mut steps = BTreeMap::new();
    for row in rows.select(db, text).await? {
        let job = row.field("job_id")?;
        let number = row.field("number")?;
        let json = seal.unseal(
            &step_purpose(job, number),
            &row.field::<Vec<u8>>("rendered")?,
        )?;
        steps.insert((job, number), serde_json::from_slice(&json)?);
    }
    let lacking = wanted
        .iter()
        .filter(|(job, numbers)| !steps.contains_key(&(job.id, numbers.start)));
    let rows = rows!(lacking, |(job, numbers)| {
        job: job.id,
        run: job.run,
        number: numbers.start,
        place: job.first_place + numbers.start,
    });
    let text = "SELECT @job AS job_id, @number AS number, planned FROM plan_steps WHERE run_id = @run AND place = @place";
    for row in rows.select(db, text).await? {
        let key = (row.field("job_id")?, row.field("number")?);
        steps.extend(
            row.json::<PlannedStep>("planned")?
                .into_literal()
                .map(|step| (key, step)),
        );
    }
    Ok(steps)
}

/// `None` unless an open step of the node needs this file; else its content, if the step holds it.
pub async fn needing_blob(
    db: &mut Db,
    seal: &Seal,
    node: &str,
    sha256: Sha256,
) -> Result<Option<Option<Vec<u8>>>> {
    let text = "SELECT s.content FROM jobs j JOIN steps s ON s.job_id = j.id
                WHERE j.node_id = $1 AND j.ended IS NULL AND s.rendered IS NOT NULL AND (s.blob_sha256 = $2
                OR EXISTS (SELECT 1 FROM listed l WHERE l.listing = s.blob_sha256 AND l.sha256 = $2)) LIMIT 1";
    let Some(row) = sql!(text, node, sha256).fetch_optional(db).await? else {
        return Ok(None);
    };
    let sealed: Option<Vec<u8>> = row.field("content")?;
    Ok(Some(
        sealed
            .map(|sealed| seal.unseal(&content_purpose(sha256), &sealed))
            .transpose()?,
    ))
}

/// Those of the folders that the node's open steps send.
pub async fn open_listings(db: &mut Db, node: &str) -> Result<Vec<Blob>> {
    let text = "SELECT DISTINCT b.sha256, b.size FROM jobs j JOIN steps s ON s.job_id = j.id JOIN blobs b ON b.sha256 = s.blob_sha256
                WHERE j.node_id = $1 AND j.ended IS NULL AND s.rendered IS NOT NULL
                AND EXISTS (SELECT 1 FROM listed l WHERE l.listing = s.blob_sha256)";
    let blob = |row: &Row| {
        Ok(Blob {
            sha256: row.field("sha256")?,
            size: row.field("size")?,
        })
    };
    sql!(text, node).fetch_as(db, blob).await
}
