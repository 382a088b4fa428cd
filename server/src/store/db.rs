//! One face for both databases: a pool, a connection and a query.

use tokio::task::block_in_place;

use super::postgres::{self, Postgres};
use super::row::{Row, RowSink, Value};
use super::{Error, Result, sqlite};

#[derive(Clone)]
pub enum Pool {
    Sqlite(sqlite::Pool),
    Postgres(postgres::Pool),
}

pub enum Db {
    Sqlite(sqlite::PooledConnection),
    Postgres(Postgres),
}

impl Pool {
    pub async fn acquire(&self) -> Result<Db> {
        Ok(match self {
            Self::Sqlite(pool) => Db::Sqlite(pool.acquire().await?),
            Self::Postgres(pool) => Db::Postgres(Box::pin(pool.acquire()).await?),
        })
    }

    pub fn for_listening(&self) -> Option<sqlx::PgPool> {
        if let Self::Postgres(pool) = self {
            Some(pool.current())
        } else {
            None
        }
    }

    pub async fn close(&self) {
        match self {
            Self::Sqlite(pool) => pool.close().await,
            Self::Postgres(pool) => pool.current().close().await,
        }
    }
}

impl Db {
    /// Statements with no parameters, which may wait for the disk.
    pub(super) async fn script(&mut self, text: &str) -> Result<()> {
        match self {
            Self::Sqlite(pooled) => pooled
                .sqlite
                .as_mut()
                .ok_or(Error::Closed)
                .and_then(|sqlite| block_in_place(|| sqlite.script(text))),
            Self::Postgres(postgres) => Box::pin(postgres.script(text)).await,
        }
    }
}

pub struct Query(pub &'static str, pub Vec<Value>);

impl Query {
    pub(super) async fn run(self, db: &mut Db, take: RowSink<'_>) -> Result<u64> {
        match db {
            Db::Sqlite(pooled) => {
                // A long series of statements must let other tasks have the thread.
                tokio::task::coop::consume_budget().await;
                pooled
                    .sqlite
                    .as_mut()
                    .ok_or(Error::Closed)?
                    .query(self.0, &self.1, take)
            }
            Db::Postgres(postgres) => Box::pin(postgres.query(self.0, self.1, take)).await,
        }
    }

    /// Gives the number of rows that it changed.
    pub async fn execute(self, db: &mut Db) -> Result<u64> {
        self.run(db, &mut |_| Ok(())).await
    }

    pub async fn fetch_all(self, db: &mut Db) -> Result<Vec<Row>> {
        let mut found = Vec::new();
        self.run(db, &mut |row| {
            found.push(row.take());
            Ok(())
        })
        .await?;
        Ok(found)
    }

    pub async fn fetch_as<T: Send>(
        self,
        db: &mut Db,
        convert: fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.run(db, &mut |row| convert(row).map(|item| found.push(item)))
            .await?;
        Ok(found)
    }

    pub async fn fetch_optional(self, db: &mut Db) -> Result<Option<Row>> {
        Ok(self.fetch_all(db).await?.into_iter().next())
    }

    pub async fn fetch_one(self, db: &mut Db) -> Result<Row> {
        let text = self.0;
        self.fetch_optional(db)
            .await?
            .ok_or_else(|| Error::Failed(format!("no row for {text}")))
    }
}
