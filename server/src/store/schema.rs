//! Brings the database to this version's schema, and refuses one from a newer version.

use std::time::Duration;

use anyhow::ensure;
use dialhome_shared::text;

use super::settings::{MOVED, get, set};
use super::{Db, Result, Store, servers, sql};

/// Once released, a migration is never edited: add another.
const MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/1.sql"),
    include_str!("../../migrations/2.sql"),
];

/// A live server beats once a second.
const BEAT_PATIENCE: Duration = Duration::from_secs(3);

/// In one transaction, so that a crash leaves the database as it was.
pub async fn migrate(store: Store) -> anyhow::Result<Store> {
    if store.is_shared() {
        refuse_beside_older_servers(&mut store.read().await?).await?;
    }
    let mut db = store.write().await?;
    db.script("CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
        .await?;
    ensure!(
        get(&mut db, MOVED).await?.is_none(),
        "it has been moved to PostgreSQL, and is out of date; start the server with --database, or with `database` in server.toml"
    );
    let (bytes, serial) = match *db {
        Db::Sqlite(_) => ("BLOB", "INTEGER PRIMARY KEY AUTOINCREMENT"),
        Db::Postgres(_) => ("BYTEA", "BIGSERIAL PRIMARY KEY"),
    };
    let found = version(&mut db).await?;
    for (index, migration) in MIGRATIONS.iter().enumerate().skip(found) {
        let text = migration
            .replace("{BYTES}", bytes)
            .replace("{SERIAL}", serial);
        db.script(&text).await?;
        set(&mut db, "schema_version", &(index + 1).to_string()).await?;
    }
    db.commit().await?;
    if (1..MIGRATIONS.len()).contains(&found) {
        tracing::info!(from = found, to = MIGRATIONS.len(), "database migrated");
    }
    Ok(store)
}

/// They would fail at every query after the migration, and leave their nodes without work.
async fn refuse_beside_older_servers(db: &mut Db) -> anyhow::Result<()> {
    if !exists(db).await? {
        return Ok(());
    }
    // Before the version, so that none of them can be a server that has just migrated.
    let earlier = servers::all(db).await?;
    if earlier.is_empty() || version(db).await? == MIGRATIONS.len() {
        return Ok(());
    }
    tokio::time::sleep(BEAT_PATIENCE).await;
    let mut live = servers::all(db).await?;
    live.retain(|server| {
        earlier
            .iter()
            .any(|was| was.id == server.id && was.beat != server.beat)
    });
    let urls: Vec<String> = live.into_iter().map(|server| server.url).collect();
    ensure!(
        urls.is_empty(),
        "it must be migrated, but an older dialhome is still using it, at {}; \
         stop every older server, then start this one",
        text::some_names(&urls)
    );
    Ok(())
}

pub async fn exists(db: &mut Db) -> Result<bool> {
    let query = match db {
        Db::Sqlite(_) => sql!("SELECT 1 FROM sqlite_master WHERE name = 'settings'"),
        Db::Postgres(_) => sql!("SELECT 1 WHERE to_regclass('settings') IS NOT NULL"),
    };
    Ok(query.fetch_optional(db).await?.is_some())
}

/// Whether a newer server has migrated it since this one started.
pub async fn is_newer(db: &mut Db) -> Result<bool> {
    let version = get(db, "schema_version")
        .await?
        .and_then(|text| text.parse::<usize>().ok());
    Ok(version.is_some_and(|version| version > MIGRATIONS.len()))
}

pub async fn version(db: &mut Db) -> anyhow::Result<usize> {
    let version = get(db, "schema_version")
        .await?
        .map_or(Ok(0), |text| text.parse())?;
    ensure!(
        version <= MIGRATIONS.len(),
        "it is from a newer dialhome (schema {version}; this one knows {}) and is left untouched; use that version",
        MIGRATIONS.len()
    );
    Ok(version)
}
