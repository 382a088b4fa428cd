//! The console's cookies and its one-time links. Each stands for an operator's key.

use dialhome_shared::id::Sha256;
use dialhome_shared::units::Time;

use super::{Db, Result, sql};

const KEPT_FOR_A_KEY: i64 = 50;

pub async fn insert(
    db: &mut Db,
    hash: Sha256,
    is_link: bool,
    key_hash: Sha256,
    expires_at: Time,
    now: Time,
) -> Result<()> {
    let text = "DELETE FROM console_logins WHERE expires_at <= $1
        OR key_hash = $2 AND hash NOT IN (SELECT hash FROM console_logins WHERE key_hash = $2 ORDER BY expires_at DESC LIMIT $3)";
    sql!(text, now, key_hash, KEPT_FOR_A_KEY)
        .execute(db)
        .await?;
    sql!(
        "INSERT INTO console_logins (hash, is_link, key_hash, expires_at) VALUES ($1, $2, $3, $4)",
        hash,
        is_link,
        key_hash,
        expires_at
    )
    .execute(db)
    .await
    .map(drop)
}

pub async fn key_hash(
    db: &mut Db,
    hash: Sha256,
    is_link: bool,
    now: Time,
) -> Result<Option<Sha256>> {
    let text =
        "SELECT key_hash FROM console_logins WHERE hash = $1 AND is_link = $2 AND expires_at > $3";
    sql!(text, hash, is_link, now)
        .fetch_optional(db)
        .await?
        .map(|row| row.field("key_hash"))
        .transpose()
}

/// Says whether it was there.
pub async fn delete(db: &mut Db, hash: Sha256) -> Result<bool> {
    Ok(sql!("DELETE FROM console_logins WHERE hash = $1", hash)
        .execute(db)
        .await?
        > 0)
}
