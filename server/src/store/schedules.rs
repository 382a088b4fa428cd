//! Schedules, each with the request that it repeats.

use dialhome_shared::api::NewRun;
use dialhome_shared::units::Time;

use super::row::{Row, json};
use super::{Db, Result, sql};
use crate::domain::schedule::Schedule;

fn schedule(row: &Row) -> Result<Schedule> {
    row.json("schedule")
}

pub async fn insert(db: &mut Db, schedule: &Schedule, request: &NewRun) -> Result<()> {
    let text = "INSERT INTO schedules (id, name, kind, schedule, request, key_hash, next_at) VALUES ($1, $2, $3, $4, $5, $6, $7)";
    let Schedule {
        id,
        name,
        kind,
        key_hash,
        next_at,
        ..
    } = schedule;
    sql!(
        text,
        id,
        name,
        kind.as_str(),
        json(schedule),
        json(request),
        key_hash,
        next_at
    )
    .execute(db)
    .await
    .map(drop)
}

pub async fn update(db: &mut Db, schedule: &Schedule) -> Result<()> {
    let text = "UPDATE schedules SET schedule = $2, next_at = $3 WHERE id = $1";
    sql!(text, schedule.id, json(schedule), schedule.next_at)
        .execute(db)
        .await
        .map(drop)
}

pub async fn all(db: &mut Db) -> Result<Vec<Schedule>> {
    sql!("SELECT schedule FROM schedules ORDER BY name, kind")
        .fetch_as(db, schedule)
        .await
}

pub async fn get(db: &mut Db, id: &str) -> Result<Option<Schedule>> {
    Ok(sql!("SELECT schedule FROM schedules WHERE id = $1", id)
        .fetch_as(db, schedule)
        .await?
        .pop())
}

pub async fn request(db: &mut Db, id: &str) -> Result<Option<NewRun>> {
    let request = |row: &Row| row.json("request");
    Ok(sql!("SELECT request FROM schedules WHERE id = $1", id)
        .fetch_as(db, request)
        .await?
        .pop())
}

/// Those that are due, and those that have yet to stop though their maker's key has ended.
pub async fn needing_attention(db: &mut Db, now: Time) -> Result<Vec<Schedule>> {
    let text = "SELECT schedule FROM schedules s WHERE next_at <= $1 OR next_at IS NOT NULL AND NOT EXISTS (
                    SELECT 1 FROM all_keys o WHERE o.key_hash = s.key_hash AND o.revoked = 0 AND COALESCE(o.expires_at > $1, TRUE))
                ORDER BY next_at";
    sql!(text, now).fetch_as(db, schedule).await
}

/// Its files go later, unless something else names them.
pub async fn delete(db: &mut Db, id: &str) -> Result<()> {
    sql!("DELETE FROM run_blobs WHERE run_id = $1", id)
        .execute(db)
        .await?;
    sql!("DELETE FROM schedules WHERE id = $1", id)
        .execute(db)
        .await
        .map(drop)
}
