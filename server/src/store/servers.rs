//! The servers that share a PostgreSQL database, and their notices to each other.

use dialhome_shared::url::ServerUrl;
use sqlx::postgres::PgListener;

use super::db::Pool;
use super::row::Row;
use super::{Db, Error, Result, Store, postgres, sql};

const CHANNEL: &str = "dialhome";
/// A server that falls further behind wakes all its nodes.
const KEPT_WAKEUPS: i64 = 1000;

pub struct Server {
    pub id: i64,
    pub url: String,
    pub beat: i64,
}

/// Outside any transaction, so that it never waits for a server that is stuck in one.
pub async fn beat(db: &mut Db, id: i64, url: &ServerUrl) -> Result<()> {
    let text = "INSERT INTO servers (id, url, beat) VALUES ($1, $2, 0) ON CONFLICT (id) DO UPDATE SET beat = servers.beat + 1";
    sql!(text, id, url.to_string()).execute(db).await.map(drop)
}

/// Also runs before a migration, after which PostgreSQL would refuse a prepared `SELECT *`.
pub async fn all(db: &mut Db) -> Result<Vec<Server>> {
    let rows = sql!("SELECT id, url, beat FROM servers")
        .fetch_all(db)
        .await?;
    rows.iter()
        .map(|row| {
            Ok(Server {
                id: row.field("id")?,
                url: row.field("url")?,
                beat: row.field("beat")?,
            })
        })
        .collect()
}

pub async fn remove(db: &mut Db, id: i64) -> Result<()> {
    sql!("DELETE FROM servers WHERE id = $1", id)
        .execute(db)
        .await
        .map(drop)
}

/// Also ends its connections, and with them any lock that it holds.
pub async fn evict(db: &mut Db, id: i64) -> Result<()> {
    let text = "SELECT COUNT(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = $1 AND usename = current_user";
    sql!(text, postgres::client_name(id)).execute(db).await?;
    remove(db, id).await
}

/// Tells every server that these nodes have something new to hear, once the transaction is committed.
/// The transaction must be alone, so that the numbers rise without a gap in the order of the commits.
pub async fn add_wakeups(db: &mut Db, server: i64, run: &str, nodes: &[String]) -> Result<()> {
    let text = "INSERT INTO wakeups (number, server, run_id, nodes)
                SELECT COALESCE(MAX(number), 0) + 1, $1, $2, $3 FROM wakeups RETURNING number";
    let number: i64 = sql!(text, server, run, nodes.join(" "))
        .fetch_one(db)
        .await?
        .field("number")?;
    sql!(
        "DELETE FROM wakeups WHERE number = $1",
        number - KEPT_WAKEUPS
    )
    .execute(db)
    .await
    .map(drop)
}

pub struct Wakeup {
    pub number: i64,
    pub server: i64,
    pub run: String,
    /// With spaces between them.
    pub nodes: String,
}

pub async fn wakeups_after(db: &mut Db, number: i64) -> Result<Vec<Wakeup>> {
    let rows = sql!(
        "SELECT * FROM wakeups WHERE number > $1 ORDER BY number",
        number
    )
    .fetch_all(db)
    .await?;
    let wakeup = |row: &Row| {
        Ok(Wakeup {
            number: row.field("number")?,
            server: row.field("server")?,
            run: row.field("run_id")?,
            nodes: row.field("nodes")?,
        })
    };
    rows.iter().map(wakeup).collect()
}

/// At most 8,000 bytes.
pub async fn notify(db: &mut Db, notice: &str) -> Result<()> {
    sql!("SELECT 1 FROM pg_notify($1, $2)", CHANNEL, notice)
        .execute(db)
        .await
        .map(drop)
}

impl Store {
    pub fn is_shared(&self) -> bool {
        matches!(self.readers, Pool::Postgres(_))
    }

    /// Passes on every server's notices, until the connection fails.
    pub async fn listen(&self, hear: impl Fn(&str)) -> Result<()> {
        let pool = self.readers.for_listening().ok_or(Error::Closed)?;
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.listen(CHANNEL).await?;
        while let Some(notice) = listener.try_recv().await? {
            hear(notice.payload());
        }
        Ok(())
    }
}
