//! Sign-ins through the identity provider. Each is a key of its own, so a person may have several.

use dialhome_shared::id::Sha256;
use dialhome_shared::units::{Span, Time};

use super::row::Row;
use super::{Db, Result, sql};
use crate::domain::access::Operator;
use crate::domain::person::GroupRole;

const KEPT_FOR_A_PERSON: i64 = 200;
/// For so long after its expiry, a key is refused with the advice to sign in again.
const REMEMBERED: Span = Span::seconds(90 * 86_400);

/// `code_hash` is for the command line; a sign-in without one is the console's.
pub async fn insert(
    db: &mut Db,
    person: &Operator,
    group: &str,
    state_hash: Sha256,
    code_hash: Option<Sha256>,
) -> Result<()> {
    let text = "DELETE FROM sign_ins WHERE expires_at <= $1
        OR name = $2 AND key_hash NOT IN (SELECT key_hash FROM sign_ins WHERE name = $2 ORDER BY created_at DESC LIMIT $3)";
    let forgotten = person.created_at.minus(REMEMBERED);
    sql!(text, forgotten, person.name, KEPT_FOR_A_PERSON)
        .execute(db)
        .await?;
    let text = "INSERT INTO sign_ins (key_hash, name, role, scope, created_at, expires_at, revoked, state_hash, is_console, code_hash, group_name)
                VALUES ($1, $2, $3, $4, $5, $6, 0, $7, $8, $9, $10)";
    sql!(
        text,
        person.key_hash,
        person.name,
        person.role,
        person.scope,
        person.created_at,
        person.expires_at,
        state_hash,
        code_hash.is_none(),
        code_hash,
        group
    )
    .execute(db)
    .await
    .map(drop)
}

pub async fn knows(db: &mut Db, name: &str) -> Result<bool> {
    let found = sql!("SELECT 1 FROM sign_ins WHERE name = $1 LIMIT 1", name);
    Ok(found.fetch_optional(db).await?.is_some())
}

/// Each with its key, its person's name, and the entry of `roles` that it came from.
pub async fn active(db: &mut Db, now: Time) -> Result<Vec<(Sha256, String, GroupRole)>> {
    let read = |row: &Row| {
        let granted = GroupRole {
            group: row.field("group_name")?,
            role: row.field("role")?,
            scope: row.field("scope")?,
        };
        Ok((row.field("key_hash")?, row.field("name")?, granted))
    };
    let text = "SELECT * FROM sign_ins WHERE revoked = 0 AND expires_at > $1";
    sql!(text, now).fetch_as(db, read).await
}

pub async fn has_state(db: &mut Db, state_hash: Sha256) -> Result<bool> {
    let found = sql!("SELECT 1 FROM sign_ins WHERE state_hash = $1", state_hash);
    Ok(found.fetch_optional(db).await?.is_some())
}

pub async fn has_code(db: &mut Db, code_hash: Sha256) -> Result<bool> {
    let found = sql!("SELECT 1 FROM sign_ins WHERE code_hash = $1", code_hash);
    Ok(found.fetch_optional(db).await?.is_some())
}

/// Spends the code. It does nothing unless that was made after `since`.
pub async fn set_key(db: &mut Db, code_hash: Sha256, key_hash: Sha256, since: Time) -> Result<()> {
    let text = "UPDATE sign_ins SET key_hash = $2, code_hash = NULL WHERE code_hash = $1 AND created_at > $3 AND revoked = 0";
    sql!(text, code_hash, key_hash, since)
        .execute(db)
        .await
        .map(drop)
}

pub async fn revoke(db: &mut Db, key_hash: Sha256) -> Result<()> {
    let text = "UPDATE sign_ins SET revoked = 1 WHERE key_hash = $1";
    sql!(text, key_hash).execute(db).await.map(drop)
}

/// A key that `dialhome login` holds outlasts a console session that was opened with it.
pub async fn end_if_console(db: &mut Db, key_hash: Sha256, now: Time) -> Result<()> {
    let text = "UPDATE sign_ins SET expires_at = $2 WHERE key_hash = $1 AND is_console = 1";
    sql!(text, key_hash, now).execute(db).await.map(drop)
}
