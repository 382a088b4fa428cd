//! Webhook calls that are still to be made.

use dialhome_shared::units::Time;

use super::row::Row;
use super::{Db, Result, sql};

/// Past this many, the oldest are dropped.
const MAX_PENDING: i64 = 100_000;

pub struct Delivery {
    pub id: String,
    /// The hash of the webhook's URL, which may itself be a secret.
    pub hook: String,
    pub body: String,
    pub attempts: u32,
    pub created_at: Time,
}

pub async fn insert(
    db: &mut Db,
    Delivery {
        id,
        hook,
        body,
        created_at,
        ..
    }: &Delivery,
) -> Result<()> {
    let text = "INSERT INTO deliveries (id, hook, body, created_at, due_at) VALUES ($1, $2, $3, $4, $4) RETURNING seq";
    let seq: i64 = sql!(text, id, hook, body, created_at)
        .fetch_one(db)
        .await?
        .field("seq")?;
    sql!("DELETE FROM deliveries WHERE seq <= $1", seq - MAX_PENDING)
        .execute(db)
        .await
        .map(drop)
}

pub async fn count(db: &mut Db, due_by: Time) -> Result<u64> {
    sql!(
        "SELECT COUNT(*) AS found FROM deliveries WHERE due_at <= $1",
        due_by
    )
    .fetch_one(db)
    .await?
    .field("found")
}

/// Takes some that are due; nobody else will until `held_until`.
pub async fn claim(db: &mut Db, now: Time, held_until: Time) -> Result<Vec<Delivery>> {
    let text = "UPDATE deliveries SET due_at = $2, attempts = attempts + 1
                WHERE seq IN (SELECT seq FROM deliveries WHERE due_at <= $1 ORDER BY due_at LIMIT 32) RETURNING *";
    let delivery = |row: &Row| {
        Ok(Delivery {
            id: row.field("id")?,
            hook: row.field("hook")?,
            body: row.field("body")?,
            attempts: row.field("attempts")?,
            created_at: row.field("created_at")?,
        })
    };
    sql!(text, now, held_until).fetch_as(db, delivery).await
}

/// The calls to one webhook that have failed, and are still to be made.
pub struct Failing {
    pub waiting: u64,
    pub since: Time,
    pub cause: String,
}

pub async fn failing(db: &mut Db) -> Result<Vec<Failing>> {
    let text = "SELECT COUNT(*) AS waiting, MIN(created_at) AS since, MAX(last_error) AS cause
                FROM deliveries WHERE last_error IS NOT NULL GROUP BY hook";
    let failing = |row: &Row| {
        Ok(Failing {
            waiting: row.field("waiting")?,
            since: row.field("since")?,
            cause: row.field("cause")?,
        })
    };
    sql!(text).fetch_as(db, failing).await
}

/// `None` is never again.
pub async fn put_off(
    db: &mut Db,
    id: &str,
    until: Option<Time>,
    cause: Option<&str>,
) -> Result<()> {
    match until {
        Some(time) => {
            sql!(
                "UPDATE deliveries SET due_at = $2, last_error = $3 WHERE id = $1",
                id,
                time,
                cause
            )
            .execute(db)
            .await
        }
        None => {
            sql!("DELETE FROM deliveries WHERE id = $1", id)
                .execute(db)
                .await
        }
    }
    .map(drop)
}
