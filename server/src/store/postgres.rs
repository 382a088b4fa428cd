//! PostgreSQL, through sqlx, with every wait bounded.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgPoolOptions, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Column, Executor, PgPool, Row as _, TypeInfo};
use tokio::sync::watch;

use super::row::{Cell, Row, RowSink, Value};
use super::{Error, Result};

/// Short, so that during an outage callers hear of it.
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const ANSWER_PATIENCE: Duration = Duration::from_secs(120);
/// A server that freezes in a transaction must not keep the others from writing. Every query is written for its
/// index, and a table can grow from nothing to a fleet's size before the planner's statistics know of it.
const SET_UP: &str = "SET client_min_messages = warning; SET idle_in_transaction_session_timeout = '10s'; \
    SET jit = off; SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off";

/// The driver's pools, which a failover replaces.
pub type Pools = watch::Receiver<Vec<PgPool>>;

#[derive(Clone)]
pub struct Pool {
    pub pools: Pools,
    index: usize,
}

pub struct Postgres {
    connection: PoolConnection<sqlx::Postgres>,
    /// Unchanged for as long as the connection leads to the primary.
    pools: Pools,
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::PoolClosed => Self::Closed,
            sqlx::Error::PoolTimedOut => Self::Failed(format!(
                "PostgreSQL gave no connection in {CONNECT_PATIENCE:?}"
            )),
            sqlx::Error::Database(error) if error.code().as_deref() == Some("53100") => Self::Full,
            sqlx::Error::Database(error) if error.code().as_deref() == Some("25006") => {
                Self::ReadOnly
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// What PostgreSQL calls a server's connections.
pub fn client_name(server: i64) -> String {
    format!("dialhome {server:016x}")
}

pub fn lazy_pool(host: &PgConnectOptions, size: u32) -> PgPool {
    PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(CONNECT_PATIENCE)
        .idle_timeout(None)
        .max_lifetime(None)
        .after_connect(|db, _| Box::pin(async move { db.execute(SET_UP).await.map(drop) }))
        .connect_lazy_with(host.clone())
}

impl Pool {
    pub fn new(pools: Pools, index: usize) -> Self {
        Self { pools, index }
    }

    /// Closed by the next failover.
    pub fn current(&self) -> PgPool {
        self.pools.borrow()[self.index].clone()
    }

    pub async fn acquire(&self) -> Result<Postgres> {
        let mut pools = self.pools.clone();
        loop {
            let pool = pools.borrow_and_update()[self.index].clone();
            tokio::select! {
                biased;
                Ok(()) = pools.changed() => {}
                connection = pool.acquire() => return Ok(Postgres { connection: connection?, pools }),
            }
        }
    }
}

/// An error here means that the connection is of no more use.
async fn answered<T>(
    pools: &Pools,
    work: impl Future<Output = sqlx::Result<T>>,
) -> Result<Result<T>> {
    let mut pools = pools.clone();
    let answer = tokio::select! {
        biased;
        Ok(()) = pools.changed() => return Err(Error::Failed("PostgreSQL failed over meanwhile".to_owned())),
        answer = tokio::time::timeout(ANSWER_PATIENCE, work) => answer,
    };
    match answer.map(|answer| answer.map_err(Error::from)) {
        Err(_) => Err(Error::Failed(format!(
            "PostgreSQL gave no answer in {ANSWER_PATIENCE:?}"
        ))),
        // A new connection to the same address may reach a host that can write.
        Ok(Err(Error::ReadOnly)) => Err(Error::ReadOnly),
        Ok(answer) => Ok(answer),
    }
}

impl Postgres {
    pub fn close_on_drop(&mut self) {
        self.connection.close_on_drop();
    }

    pub async fn script(&mut self, text: &str) -> Result<()> {
        let work = sqlx::raw_sql(AssertSqlSafe(text)).execute(&mut *self.connection);
        answered(&self.pools, work)
            .await
            .inspect_err(|_| self.close_on_drop())?
            .map(drop)
    }

    /// Gives the number of rows that it changed.
    pub async fn query(
        &mut self,
        text: &'static str,
        values: Vec<Value>,
        take: RowSink<'_>,
    ) -> Result<u64> {
        let query = values
            .into_iter()
            .fold(sqlx::query(text), |query, value| match value {
                Value::Integer(integer) => query.bind(integer),
                Value::Text(text) => query.bind(text),
                Value::Bytes(bytes) => query.bind(bytes),
            });
        self.fetch(query, take).await
    }

    /// `values` are rows of `width` each. Every column is one parameter.
    pub async fn query_arrays(
        &mut self,
        text: String,
        mut values: Vec<Value>,
        width: usize,
        keeps_plan: bool,
        take: RowSink<'_>,
    ) -> Result<()> {
        let mut query = sqlx::query(AssertSqlSafe(text)).persistent(keeps_plan);
        for index in 0..width {
            let cells = &mut values[index..];
            query = match cells.first() {
                Some(Value::Text(_)) => query.bind(take_column::<String>(cells, width)),
                Some(Value::Bytes(_)) => query.bind(take_column::<Vec<u8>>(cells, width)),
                _ => query.bind(take_column::<i64>(cells, width)),
            };
        }
        self.fetch(query, take).await.map(drop)
    }

    async fn fetch(
        &mut self,
        query: Query<'_, sqlx::Postgres, PgArguments>,
        take: RowSink<'_>,
    ) -> Result<u64> {
        let answer = async {
            let mut parts = self.connection.fetch_many(query);
            let mut names = None;
            let mut changed = 0;
            let mut taken = Ok(());
            while let Some(part) = parts.try_next().await? {
                match part {
                    sqlx::Either::Left(done) => changed = done.rows_affected(),
                    sqlx::Either::Right(row) if taken.is_ok() => {
                        taken = take(&mut convert(&row, &mut names)?)
                    }
                    sqlx::Either::Right(_) => {}
                }
            }
            Ok(taken.map(|()| changed))
        };
        answered(&self.pools, answer)
            .await
            .inspect_err(|_| self.close_on_drop())??
    }
}

fn take_column<T: Cell>(cells: &mut [Value], width: usize) -> Vec<Option<T>> {
    cells.iter_mut().step_by(width).map(T::take).collect()
}

fn convert(row: &PgRow, names: &mut Option<Arc<[String]>>) -> sqlx::Result<Row> {
    let own_names = || {
        row.columns()
            .iter()
            .map(|column| column.name().to_owned())
            .collect()
    };
    let values = row.columns().iter().map(|column| {
        let index = column.ordinal();
        match column.type_info().name() {
            "INT8" => row.try_get_unchecked(index).map(Value::Integer),
            "INT4" => row
                .try_get_unchecked::<Option<i32>, _>(index)
                .map(|number| Value::Integer(number.map(i64::from))),
            "TEXT" => row.try_get_unchecked(index).map(Value::Text),
            "BYTEA" => row.try_get_unchecked(index).map(Value::Bytes),
            other => Err(sqlx::Error::Decode(
                format!(
                    "the column {} is of the type {other}, which dialhome never stores",
                    column.name()
                )
                .into(),
            )),
        }
    });
    Ok(Row {
        names: Arc::clone(names.get_or_insert_with(own_names)),
        values: values.collect::<sqlx::Result<_>>()?,
    })
}
