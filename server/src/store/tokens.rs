//! Join tokens. Only the hash of a secret is stored.

use dialhome_shared::units::Time;

use super::row::{Row, json};
use super::{Db, Result, rows, sql};
use crate::domain::token::JoinToken;

fn join_token(row: &Row) -> Result<JoinToken> {
    Ok(JoinToken {
        id: row.field("id")?,
        secret_hash: row.field("secret_hash")?,
        terms: row.json("terms")?,
        scope: row.field("scope")?,
        used: row.field("used")?,
        revoked: row.field("revoked")?,
        created_at: row.field("created_at")?,
        fetched: row
            .field::<Option<_>>("fetched_at")?
            .zip(row.field("fetched_from")?),
    })
}

pub async fn insert(db: &mut Db, join_token: &JoinToken) -> Result<()> {
    let text = "INSERT INTO tokens (id, secret_hash, terms, reserved_name, created_at, scope) VALUES ($1, $2, $3, $4, $5, $6)";
    sql!(
        text,
        join_token.id,
        join_token.secret_hash,
        json(&join_token.terms),
        join_token.terms.name,
        join_token.created_at,
        join_token.scope
    )
    .execute(db)
    .await
    .map(drop)
}

pub async fn update(db: &mut Db, join_token: &JoinToken) -> Result<()> {
    let (time, address) = join_token.fetched.clone().unzip();
    let text = "UPDATE tokens SET used = $2, revoked = $3, fetched_at = $4, fetched_from = $5 WHERE id = $1";
    sql!(
        text,
        join_token.id,
        join_token.used,
        join_token.revoked,
        time,
        address
    )
    .execute(db)
    .await
    .map(drop)
}

pub async fn get(db: &mut Db, id: &str) -> Result<Option<JoinToken>> {
    sql!("SELECT * FROM tokens WHERE id = $1", id)
        .fetch_optional(db)
        .await?
        .as_ref()
        .map(join_token)
        .transpose()
}

pub async fn for_name(db: &mut Db, name: &str) -> Result<Vec<JoinToken>> {
    sql!(
        "SELECT * FROM tokens WHERE reserved_name = $1 ORDER BY seq",
        name
    )
    .fetch_as(db, join_token)
    .await
}

/// Newest first, each with its paging key.
pub async fn page(db: &mut Db, before: i64, limit: usize) -> Result<Vec<(i64, JoinToken)>> {
    let rows = sql!(
        "SELECT * FROM tokens WHERE seq < $1 ORDER BY seq DESC LIMIT $2",
        before,
        limit
    )
    .fetch_all(db)
    .await?;
    rows.iter()
        .map(|row| Ok((row.field("seq")?, join_token(row)?)))
        .collect()
}

/// Notes when these were first seen to let nobody in.
pub async fn note_ended(db: &mut Db, ids: &[String], now: Time) -> Result<()> {
    rows!(ids, |id| { id: id, ended_at: now })
        .update(db, "tokens")
        .await
}

/// Some that are not known to have ended, after this key, each with its own.
pub async fn not_ended(db: &mut Db, after: i64) -> Result<Vec<(i64, JoinToken)>> {
    let rows = sql!(
        "SELECT * FROM tokens WHERE seq > $1 AND ended_at IS NULL ORDER BY seq LIMIT 1000",
        after
    )
    .fetch_all(db)
    .await?;
    rows.iter()
        .map(|row| Ok((row.field("seq")?, join_token(row)?)))
        .collect()
}

/// Deletes some that ended before then, and says whether there were any. A token stays for as long as a node
/// waits for its name, or waits to take that over.
pub async fn prune(db: &mut Db, before: Time) -> Result<bool> {
    let text = "DELETE FROM tokens WHERE seq IN (SELECT seq FROM tokens t WHERE ended_at < $1
                AND NOT EXISTS (SELECT 1 FROM nodes WHERE name = t.reserved_name AND membership = 'expected')
                AND NOT EXISTS (SELECT 1 FROM nodes WHERE replaces <> 'null' AND replaces LIKE '%' || t.id || '%') LIMIT 1000)";
    Ok(sql!(text, before).execute(db).await? > 0)
}
