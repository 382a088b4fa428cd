//! The database. Each query is written once and runs on SQLite and on PostgreSQL.
//!
//! A transaction may read, decide and write without a race: it is alone, or holds the rows of its nodes and runs.

pub mod audit;
pub mod blobs;
pub mod console_logins;
mod contents;
mod db;
pub mod delegations;
pub mod deliveries;
pub mod drift;
mod error;
pub mod expiry;
pub mod failures;
pub mod first_boots;
pub mod free_space;
mod health;
pub mod inventory;
pub mod job_states;
pub mod jobs;
pub mod kept_leaves;
pub mod masks;
pub mod members;
pub mod metrics;
pub mod nodes;
pub mod operators;
pub mod output;
mod postgres;
mod postgres_url;
mod primary;
pub mod products;
pub mod rendered_steps;
pub mod restarts;
pub mod retired_keys;
mod row;
mod rows;
pub mod run_changes;
pub mod runs;
pub mod schedules;
pub mod schema;
pub mod secrets;
pub mod servers;
mod settings;
pub mod sign_ins;
pub mod snapshot;
mod sqlite;
mod step_changes;
pub mod steps;
pub mod successes;
pub mod tokens;
pub mod transfer;
mod writer;

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub use contents::Contents;
pub use db::Db;
use db::Pool;
pub use error::{Error, Result};
use health::Health;
pub use postgres_url::PostgresUrl;
pub use settings::{
    add_refusal, clock_mark, date_restore, latest_refusals, refusals, restored_at, set_clock_mark,
};
pub use writer::Savepoint;
use writer::Writer;

/// A query with its parameters.
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::store::db::Query($text, vec![$($crate::store::row::Param::value(&$value)),*])
    };
}
use rows::rows;
use sql;

pub const READERS: u32 = 4;

pub struct Store {
    /// This server's number, new at each start.
    pub server: i64,
    writer: Writer,
    /// On PostgreSQL, for transactions that servers make side by side.
    shared_writer: Option<Writer>,
    readers: Pool,
    health: Health,
}

impl Store {
    pub async fn sqlite(path: &Path) -> anyhow::Result<Self> {
        // SQLite gives its other files the mode of this one.
        let file = std::fs::OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)?;
        let is_new = file.metadata()?.len() == 0;
        drop(file);
        if is_new {
            snapshot::connect(path)
                .await?
                .script(free_space::MAKE_SHRINKABLE)
                .await?;
        }
        let pool = |size, more| {
            sqlite::Pool::open(path, size, &format!("{}; {more}", sqlite::FOR_SERVING))
                .map(Pool::Sqlite)
        };
        let writer = Writer::new(pool(1, "PRAGMA cache_size = -32000")?, "BEGIN IMMEDIATE");
        let readers = pool(READERS, "PRAGMA query_only = 1")?;
        let health = Health::of_file(path)?;
        let store = Self {
            server: fastrand::i64(..),
            writer,
            shared_writer: None,
            readers,
            health,
        }
        .migrate()
        .await?;
        if let Err(error) = free_space::rewrite_if_worthwhile(path).await {
            tracing::warn!(
                "cannot rewrite the database, which therefore keeps its free space: {error}"
            );
        }
        Ok(store)
    }

    /// Only connects; [`Self::migrate`] makes it ready for use.
    pub async fn postgres(url: &PostgresUrl) -> anyhow::Result<Self> {
        let server = fastrand::i64(..);
        let [writing, sharing, readers] = primary::connect(url, server, [2, 2, 2 * READERS])
            .await?
            .map(Pool::Postgres);
        let writer = Writer::new(
            writing,
            "BEGIN; SELECT 1 FROM pg_advisory_xact_lock(7235438058)",
        );
        let shared_writer = Some(Writer::new(
            sharing,
            "BEGIN; SELECT 1 FROM pg_advisory_xact_lock_shared(7235438058)",
        ));
        Ok(Self {
            server,
            writer,
            shared_writer,
            readers,
            health: Health::default(),
        })
    }

    pub async fn migrate(self) -> anyhow::Result<Self> {
        schema::migrate(self).await
    }

    /// Changes at each failover. SQLite has none.
    pub fn failovers(&self) -> Option<postgres::Pools> {
        if let Pool::Postgres(pool) = &self.readers {
            Some(pool.pools.clone())
        } else {
            None
        }
    }

    pub async fn read(&self) -> Result<Db> {
        self.readers.acquire().await
    }

    /// No other transaction is open meanwhile, on any server.
    pub async fn write(&self) -> Result<Savepoint> {
        self.writer.begin().await
    }

    /// For rounds, which [lock](nodes::lock) their nodes and touch no others. Servers do this side by side.
    pub async fn write_nodes(&self) -> Result<Savepoint> {
        self.shared_writer
            .as_ref()
            .unwrap_or(&self.writer)
            .begin()
            .await
    }

    pub async fn close(&self) {
        self.readers.close().await;
        for writer in self.shared_writer.iter().chain([&self.writer]) {
            writer.pool.close().await;
        }
    }
}
