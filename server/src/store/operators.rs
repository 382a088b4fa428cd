//! Operators. Only the hash of a key is stored.

use dialhome_shared::id::Sha256;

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
    sql!("SELECT * FROM operators WHERE key_hash = $1", hash)
        .fetch_optional(db)
        .await?
        .as_ref()
        .map(operator)
        .transpose()
}

pub async fn get(db: &mut Db, name: &str) -> Result<Option<Operator>> {
    sql!("SELECT * FROM operators WHERE name = $1", name)
        .fetch_optional(db)
        .await?
        .as_ref()
        .map(operator)
        .transpose()
}

pub async fn page(db: &mut Db, after: &str, limit: usize) -> Result<Vec<Operator>> {
    sql!(
        "SELECT * FROM operators WHERE name > $1 ORDER BY name LIMIT $2",
        after,
        limit
    )
    .fetch_as(db, operator)
    .await
}
