//! The output of steps: its start and its end.

use dialhome_shared::api::{Event, Output};
use dialhome_shared::id::JobId;
use dialhome_shared::step::Stream;

use super::row::Row;
use super::{Db, Result, rows, sql};
use crate::domain::job::Job;

/// An answer stops at the row that passes this size, or at this many rows.
const ANSWER_BYTES: u64 = 1 << 20;
const ANSWER_ROWS: usize = 1000;

pub(super) struct NewOutput<'a> {
    pub job: &'a Job,
    pub place: u32,
    pub stream: Stream,
    pub offset: u64,
    pub data: &'a [u8],
    pub revision: u64,
}

/// Also deletes what is then neither the start nor the end of its step's output.
pub(super) async fn insert(db: &mut Db, all: &[NewOutput<'_>]) -> Result<()> {
    let end = |new: &NewOutput| new.offset + new.data.len() as u64;
    let rows = rows!(all, |new| {
        job_id: new.job.results_id(),
        place: new.place,
        start_at: new.offset,
        end_at: end(new),
        run_id: new.job.run,
        revision: new.revision,
        stream: new.stream,
        data: new.data,
    });
    rows.insert(db, "output", "").await?;
    let by_step = all.chunk_by(|one, other| (one.job.id, one.place) == (other.job.id, other.place));
    let cuts: Vec<_> = by_step
        .filter_map(<[_]>::last)
        .filter_map(|last| Some((last, last.job.cut(end(last))?)))
        .collect();
    let text = "DELETE FROM output {ROWS} WHERE job_id = @job AND place = @place AND end_at > @start AND end_at <= @end";
    rows!(cuts, |(new, cut)| { job: new.job.results_id(), place: new.place, start: cut.start, end: cut.end })
        .execute(db, text)
        .await
}

/// Shortens the one row that reaches into the cut, for steps that have ended. Each has its job, its place and its length.
pub(super) async fn cut_exactly(db: &mut Db, ended: &[(&Job, u32, u64)]) -> Result<()> {
    let cuts = ended
        .iter()
        .filter_map(|(job, place, length)| Some((job.results_id(), place, job.cut(*length)?)));
    let text = "UPDATE output SET data = substr(data, CAST(@end - start_at + 1 AS INTEGER)), start_at = @end
                {ROWS} WHERE job_id = @job AND place = @place AND start_at < @end AND end_at > @end";
    rows!(cuts, |(job, place, cut)| { job: job, place: place, end: cut.end })
        .execute(db, text)
        .await
}

fn output(row: &Row) -> Result<Output> {
    Ok(Output {
        stream: row.field("stream")?,
        offset: row.field("start_at")?,
        data: row.field("data")?,
    })
}

/// The `mark` of the last of these rows that one answer has room for; `None` if all fit.
fn last_that_fits(rows: &[Row], limit: usize) -> Result<Option<u64>> {
    let mut bytes = 0;
    for (index, row) in rows.iter().enumerate() {
        bytes += row.field::<u64>("bytes")?;
        if bytes >= ANSWER_BYTES || index + 1 == limit {
            return row.field("mark").map(Some);
        }
    }
    Ok(None)
}

/// Chunks that end after `after`, and the offset to go on from if there may be more.
pub async fn page(
    db: &mut Db,
    job: JobId,
    place: u32,
    after: u64,
    limit: usize,
) -> Result<(Vec<Output>, Option<u64>)> {
    let sizes = "SELECT end_at AS mark, end_at - start_at AS bytes FROM output
                 WHERE job_id = $1 AND place = $2 AND end_at > $3 ORDER BY end_at LIMIT $4";
    let sizes = sql!(sizes, job, place, after, limit).fetch_all(db).await?;
    let next = last_that_fits(&sizes, limit)?;
    let through = next
        .or(sizes.last().map(|row| row.field("mark")).transpose()?)
        .unwrap_or(after);
    let text = "SELECT * FROM output WHERE job_id = $1 AND place = $2 AND end_at > $3 AND end_at <= $4 ORDER BY end_at";
    let rows = sql!(text, job, place, after, through).fetch_all(db).await?;
    Ok((rows.iter().map(output).collect::<Result<_>>()?, next))
}

/// Output events with their revisions, and the revision that they are complete through.
pub async fn revised(
    db: &mut Db,
    run: &str,
    after: u64,
    through: u64,
) -> Result<(Vec<(u64, Event)>, u64)> {
    let sizes = "SELECT revision AS mark, end_at - start_at AS bytes FROM output
                 WHERE run_id = $1 AND revision > $2 AND revision <= $3 ORDER BY revision LIMIT $4";
    let through = last_that_fits(
        &sql!(sizes, run, after, through, ANSWER_ROWS)
            .fetch_all(db)
            .await?,
        ANSWER_ROWS,
    )?
    .unwrap_or(through);
    let text = "SELECT o.*, j.node_name, COALESCE(s.name, p.name) AS name FROM output o JOIN jobs j ON j.id = o.job_id
                    LEFT JOIN steps s ON s.job_id = o.job_id AND s.place = o.place
                    JOIN plan_steps p ON p.run_id = o.run_id AND p.place = o.place
                WHERE o.run_id = $1 AND o.revision > $2 AND o.revision <= $3";
    let event = |row: Row| {
        let node = row.field("node_name")?;
        let number = row.field::<u32>("place")? + 1;
        let name = row.field("name")?;
        Ok((
            row.field("revision")?,
            Event::Output {
                node,
                number,
                name,
                output: output(&row)?,
            },
        ))
    };
    let rows = sql!(text, run, after, through).fetch_all(db).await?;
    Ok((rows.into_iter().map(event).collect::<Result<_>>()?, through))
}

/// The last pieces of a step's stored output, each marked if it is stderr.
pub async fn tail(db: &mut Db, job: JobId, place: u32, bytes: u64) -> Result<Vec<(bool, Vec<u8>)>> {
    let text = "SELECT stream, data FROM output WHERE job_id = $1 AND place = $2
                AND end_at > (SELECT MAX(end_at) FROM output WHERE job_id = $1 AND place = $2) - $3 ORDER BY end_at";
    let piece = |row: &Row| {
        Ok((
            row.field::<i64>("stream")? == Stream::Stderr as i64,
            row.field("data")?,
        ))
    };
    let mut pieces: Vec<(bool, Vec<u8>)> =
        sql!(text, job, place, bytes).fetch_as(db, piece).await?;
    let all: usize = pieces.iter().map(|(_, data)| data.len()).sum();
    if let Some((_, first)) = pieces.first_mut() {
        first.drain(..all.saturating_sub(bytes as usize).min(first.len()));
    }
    Ok(pieces)
}
