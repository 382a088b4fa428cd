//! The server's own small tables: settings and recent refusals.

use std::collections::BTreeMap;

use dialhome_shared::api::Refused;
use dialhome_shared::id::Sha256;
use dialhome_shared::units::Time;

use super::row::{Row, json};
use super::{Db, Result, Store, rows, sql};

/// Of each class.
const KEPT_REFUSALS: i64 = 1000;
/// Set in a SQLite database whose rows have gone to PostgreSQL.
pub(super) const MOVED: &str = "moved";
/// A restore leaves it empty.
pub(super) const RESTORED_AT: &str = "restored_at";

pub(super) async fn get(db: &mut Db, name: &str) -> Result<Option<String>> {
    let row = sql!("SELECT value FROM settings WHERE name = $1", name)
        .fetch_optional(db)
        .await?;
    row.map(|row| row.field("value")).transpose()
}

pub(super) async fn set(db: &mut Db, name: &str, value: &str) -> Result<()> {
    let text = "INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
    sql!(text, name, value).execute(db).await.map(drop)
}

impl Store {
    /// The pin of the CA that this database belongs to.
    pub async fn pin(&self) -> Result<Option<Sha256>> {
        Ok(get(&mut self.read().await?, "pin")
            .await?
            .and_then(|text| text.parse().ok()))
    }

    /// Ties the database to its keys.
    pub async fn bind(&self, pin: Sha256, seal_print: &str) -> Result<()> {
        if self.pin().await? == Some(pin) {
            return Ok(());
        }
        let mut db = self.write().await?;
        set(&mut db, "pin", &pin.to_string()).await?;
        set(&mut db, "seal", seal_print).await?;
        db.commit().await
    }
}

/// A time that no server's is to be before, and what the wall clock said then.
pub async fn clock_mark(db: &mut Db) -> Result<Option<(Time, Time)>> {
    let mark = get(db, "clock")
        .await?
        .and_then(|text| serde_json::from_str(&text).ok());
    Ok(mark.map(|(time, wall)| (Time(time), Time(wall))))
}

pub async fn set_clock_mark(db: &mut Db, time: Time, wall: Time) -> Result<()> {
    set(db, "clock", &json(&(time.0, wall.0))).await
}

/// When the database was last restored from a backup. Until a server has dated that, it is after everything.
pub async fn restored_at(db: &mut Db) -> Result<Option<Time>> {
    let text = get(db, RESTORED_AT).await?;
    Ok(text.map(|text| Time(text.parse().unwrap_or(i64::MAX))))
}

pub async fn date_restore(db: &mut Db, time: Time) -> Result<()> {
    let text = "UPDATE settings SET value = $2 WHERE name = $1 AND value = ''";
    sql!(text, RESTORED_AT, time.0.to_string())
        .execute(db)
        .await
        .map(drop)
}

/// A repeat replaces its earlier entry, so that one stubborn machine does not push out the rest.
pub async fn add_refusal(
    db: &mut Db,
    refused: &Refused,
    name: Option<&str>,
    class: &str,
) -> Result<()> {
    let Refused {
        time,
        address,
        code,
        message,
    } = refused;
    sql!(
        "DELETE FROM refusals WHERE address = $1 AND message = $2",
        address,
        message
    )
    .execute(db)
    .await?;
    let insert = "INSERT INTO refusals (happened_at, address, code, message, name, refusal_class) VALUES ($1, $2, $3, $4, $5, $6)";
    sql!(insert, time, address, code, message, name, class)
        .execute(db)
        .await?;
    let prune =
        "DELETE FROM refusals WHERE refusal_class = $2
                 AND seq <= (SELECT seq FROM refusals WHERE refusal_class = $2 ORDER BY seq DESC LIMIT 1 OFFSET $1)";
    sql!(prune, KEPT_REFUSALS, class)
        .execute(db)
        .await
        .map(drop)
}

pub async fn refusals(db: &mut Db, before: i64, limit: usize) -> Result<Vec<(i64, Refused)>> {
    let rows = sql!(
        "SELECT * FROM refusals WHERE seq < $1 ORDER BY seq DESC LIMIT $2",
        before,
        limit
    )
    .fetch_all(db)
    .await?;
    rows.iter()
        .map(|row| Ok((row.field("seq")?, refused(row)?)))
        .collect()
}

/// The latest refusal of a token that goes by this name.
pub async fn latest_refusals(
    db: &mut Db,
    names: impl Iterator<Item = impl AsRef<str>>,
) -> Result<BTreeMap<String, Refused>> {
    let mut found = rows!(names, |name| { name: name.as_ref() })
        .select(db, "SELECT * FROM refusals WHERE name = @name")
        .await?;
    found.sort_by_key(|row| row.field::<i64>("seq").ok());
    let named = |row: &Row| Ok((row.field("name")?, refused(row)?));
    found.iter().map(named).collect()
}

fn refused(row: &Row) -> Result<Refused> {
    let time = row.field("happened_at")?;
    let address = row.field("address")?;
    Ok(Refused {
        time,
        address,
        code: row.field("code")?,
        message: row.field("message")?,
    })
}
