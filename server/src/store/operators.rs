//! Operators, and the people who have signed in. Only the hash of a key is stored.

use dialhome_shared::id::Sha256;
use dialhome_shared::units::Time;

use super::row::Row;
use super::{Db, Result, sql};
use crate::domain::access::Operator;

fn operator(row: &Row) -> Result<Operator> {
    Ok(Operator {
        name: row.field("name")?,
        key_hash: row.field("key_hash")?,
        role: row.field("role")?,
        scope: row.field("scope")?,
        created_at: row.field("created_at")?,
        expires_at: row.field("expires_at")?,
        revoked: row.field("revoked")?,
        is_person: row.field("is_person")?,
    })
}

pub async fn save(
    db: &mut Db,
    Operator {
        name,
        key_hash,
        role,
        scope,
        created_at,
        expires_at,
        revoked,
        is_person: _,
    }: &Operator,
) -> Result<()> {
    let text = "INSERT INTO operators (name, key_hash, role, scope, created_at, expires_at, revoked) VALUES ($1, $2, $3, $4, $5, $6, $7)
                ON CONFLICT (name) DO UPDATE SET key_hash = $2, role = $3, scope = $4, created_at = $5, expires_at = $6, revoked = $7";
    sql!(
        text, name, key_hash, role, scope, created_at, expires_at, revoked
    )
    .execute(db)
    .await
    .map(drop)
}

pub async fn with_key(db: &mut Db, hash: Sha256) -> Result<Option<Operator>> {
    sql!("SELECT * FROM all_keys WHERE key_hash = $1", hash)
        .fetch_optional(db)
        .await?
        .as_ref()
        .map(operator)
        .transpose()
}

pub async fn get(db: &mut Db, name: &str) -> Result<Option<Operator>> {
    sql!(
        "SELECT * FROM all_keys WHERE name = $1 AND is_person = 0",
        name
    )
    .fetch_optional(db)
    .await?
    .as_ref()
    .map(operator)
    .transpose()
}

/// Every operator, and the sign-ins that have yet to expire. Of a person's, the newest that is good comes first.
pub async fn current(db: &mut Db, now: Time) -> Result<Vec<Operator>> {
    let text = "SELECT * FROM all_keys WHERE is_person = 0 OR expires_at > $1 ORDER BY name, is_person, revoked, created_at DESC";
    sql!(text, now).fetch_as(db, operator).await
}
