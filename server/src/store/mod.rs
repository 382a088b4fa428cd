//! The database. Each query is written once and runs on SQLite and on PostgreSQL.
//!
//! Writers take turns, so a write transaction may read, decide and write without a race.

pub mod audit;
pub mod blobs;
pub mod console_logins;
mod contents;
mod db;
pub mod deliveries;
pub mod expiry;
pub mod failures;
mod health;
pub mod jobs;
pub mod members;
pub mod metrics;
pub mod nodes;
pub mod operators;
pub mod output;
mod postgres;
mod postgres_url;
mod primary;
pub mod products;
pub mod restarts;
mod row;
pub mod runs;
mod schema;
pub mod secrets;
pub mod servers;
mod settings;
pub mod snapshot;
mod sqlite;
pub mod steps;
pub mod tokens;
pub mod transfer;
mod writer;

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub use contents::Contents;
pub use db::Db;
use db::Pool;
use health::Health;
pub use postgres_url::PostgresUrl;
pub use settings::{add_refusal, clock_mark, refusal_of, refusals, set_clock_mark};
pub use writer::Transaction;
use writer::Writer;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the database's disk is full")]
    Full,
    #[error("the database is read-only")]
    ReadOnly,
    #[error("the database is closed")]
    Closed,
    #[error("{0}")]
    Failed(String),
}

/// A query with its parameters.
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::store::db::Query($text, vec![$($crate::store::row::Param::value(&$value)),*])
    };
}
use sql;

pub const READERS: u32 = 4;

pub struct Store {
    /// This server's number, new at each start.
    pub server: i64,
    writer: Writer,
    /// On PostgreSQL, for what touches only the rows of a node that is connected here.
    local_writer: Option<Writer>,
    readers: Pool,
    health: Health,
}

impl Store {
    pub async fn sqlite(path: &Path) -> anyhow::Result<Self> {
        // SQLite gives its other files the mode of this one.
        std::fs::OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        let pool = |size, more| {
            sqlite::Pool::open(path, size, &format!("{}; {more}", sqlite::FOR_SERVING)).map(Pool::Sqlite)
        };
        let writer = Writer::new(pool(1, "PRAGMA cache_size = -32000")?, "BEGIN IMMEDIATE");
        let readers = pool(READERS, "PRAGMA query_only = 1")?;
        let health = Health::of_file(path)?;
        Self { server: fastrand::i64(..), writer, local_writer: None, readers, health }.migrate().await
    }

    /// Only connects; [`Self::migrate`] makes it ready for use.
    pub async fn postgres(url: &PostgresUrl) -> anyhow::Result<Self> {
        let server = fastrand::i64(..);
        let [writing, writing_locally, readers] =
            primary::connect(url, server, [2, 2, 2 * READERS]).await?.map(Pool::Postgres);
        let writer = Writer::new(writing, "BEGIN; SELECT 1 FROM pg_advisory_xact_lock(7235438058)");
        let local_writer = Some(Writer::new(
            writing_locally,
            "BEGIN; SELECT 1 FROM pg_advisory_xact_lock_shared(7235438058)",
        ));
        Ok(Self { server, writer, local_writer, readers, health: Health::default() })
    }

    pub async fn migrate(self) -> anyhow::Result<Self> {
        schema::migrate(self).await
    }

    /// Changes at each failover. SQLite has none.
    pub fn failovers(&self) -> Option<postgres::Pools> {
        if let Pool::Postgres(pool) = &self.readers { Some(pool.pools.clone()) } else { None }
    }

    pub async fn read(&self) -> Result<Db> {
        self.readers.lend().await
    }

    pub async fn write(&self) -> Result<Transaction> {
        self.writer.begin().await
    }

    /// For the rows of a node that is connected here, and no others. Servers can do this side by side.
    pub async fn write_local(&self) -> Result<Transaction> {
        self.local_writer.as_ref().unwrap_or(&self.writer).begin().await
    }

    pub async fn close(&self) {
        self.readers.close().await;
        for writer in self.local_writer.iter().chain([&self.writer]) {
            writer.pool.close().await;
        }
    }
}
