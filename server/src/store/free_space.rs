//! Gives the room of deleted rows back to the file system. PostgreSQL's autovacuum does that by itself.

use std::path::Path;

use super::{Db, Result, snapshot, sql};

/// It takes effect in an empty file, or with the next `VACUUM`.
pub(super) const MAKE_SHRINKABLE: &str = "PRAGMA auto_vacuum = INCREMENTAL";

/// Whether more than a tenth of the file is free, and a mebibyte at least.
async fn has_much_free(db: &mut Db) -> Result<bool> {
    let row =
        sql!("SELECT freelist_count, page_count FROM pragma_freelist_count, pragma_page_count")
            .fetch_one(db)
            .await?;
    Ok(row.field::<u64>("freelist_count")? > (row.field::<u64>("page_count")? / 10).max(256))
}

async fn is_shrinkable(db: &mut Db) -> Result<bool> {
    sql!("PRAGMA auto_vacuum")
        .fetch_one(db)
        .await?
        .field("auto_vacuum")
}

/// Says whether there may be more to give back.
pub async fn shrink(db: &mut Db) -> Result<bool> {
    if matches!(db, Db::Postgres(_)) || !is_shrinkable(db).await? || !has_much_free(db).await? {
        return Ok(false);
    }
    sql!("PRAGMA incremental_vacuum(256)")
        .execute(db)
        .await
        .map(|_| true)
}

/// The file is cut only when the log is copied into it, which an idle server would put off for long.
pub async fn checkpoint(db: &mut Db) -> Result<()> {
    match db {
        Db::Sqlite(_) => db.script("PRAGMA wal_checkpoint(PASSIVE)").await,
        Db::Postgres(_) => Ok(()),
    }
}

/// A file that release 0.1.0 made can shrink only after it has been rewritten once.
pub(super) async fn rewrite_if_worthwhile(path: &Path) -> anyhow::Result<()> {
    let mut db = snapshot::connect(path).await?;
    if !is_shrinkable(&mut db).await? && has_much_free(&mut db).await? {
        tracing::info!("rewriting the database once, so that it can give back free space");
        db.script(&format!("{MAKE_SHRINKABLE}; VACUUM")).await?;
    }
    Ok(())
}
