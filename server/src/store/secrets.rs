//! Secrets. They arrive here sealed.

use dialhome_shared::api::SecretInfo;
use dialhome_shared::selector::Selector;

use super::row::Row;
use super::{Db, Result, sql};

fn info(row: &Row) -> Result<SecretInfo> {
    Ok(SecretInfo {
        name: row.field("name")?,
        scope: row.field("scope")?,
        updated_at: row.field("updated_at")?,
    })
}

pub async fn save(
    db: &mut Db,
    info: &SecretInfo,
    setter: Option<&Selector>,
    sealed: &[u8],
) -> Result<()> {
    let text =
        "INSERT INTO secrets (name, scope, sealed, updated_at, setter_scope) VALUES ($1, $2, $3, $4, $5)
                ON CONFLICT (name) DO UPDATE SET scope = $2, sealed = $3, updated_at = $4, setter_scope = $5";
    sql!(text, info.name, info.scope, sealed, info.updated_at, setter)
        .execute(db)
        .await
        .map(drop)
}

pub async fn get(db: &mut Db, name: &str) -> Result<Option<(SecretInfo, Vec<u8>)>> {
    let row = sql!("SELECT * FROM secrets WHERE name = $1", name)
        .fetch_optional(db)
        .await?;
    row.map(|row| Ok((info(&row)?, row.field("sealed")?)))
        .transpose()
}

/// The scope of the key that set it, if that was confined.
pub async fn setter(db: &mut Db, name: &str) -> Result<Option<Selector>> {
    let row = sql!("SELECT setter_scope FROM secrets WHERE name = $1", name)
        .fetch_optional(db)
        .await?;
    row.map_or(Ok(None), |row| row.field("setter_scope"))
}

pub async fn page(db: &mut Db, after: &str, limit: usize) -> Result<Vec<SecretInfo>> {
    let text = "SELECT name, scope, updated_at FROM secrets WHERE name > $1 ORDER BY name LIMIT $2";
    sql!(text, after, limit).fetch_as(db, info).await
}

pub async fn delete(db: &mut Db, name: &str) -> Result<()> {
    sql!("DELETE FROM secrets WHERE name = $1", name)
        .execute(db)
        .await
        .map(drop)
}
