//! SQLite, called directly: a statement takes microseconds, less than handing it to another thread would.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rusqlite::types::{Null, ValueRef};
use rusqlite::{Connection, OpenFlags, Statement, ffi};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::row::{Cell, Row, RowSink, Value};
use super::{Error, Result};
use crate::lock;

pub const FOR_SERVING: &str = "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
    PRAGMA journal_size_limit = 67108864; PRAGMA wal_autocheckpoint = 4000; PRAGMA temp_store = MEMORY";

pub struct Sqlite {
    connection: Connection,
    /// By the address and the length of a query's text.
    known: HashMap<(usize, usize), Known>,
}

/// A query in SQLite's spelling, and the names of its columns.
type Known = (String, Arc<[String]>);

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error().map(|error| error.extended_code.get()) {
            Some(ffi::SQLITE_FULL | ffi::SQLITE_IOERR_SHMSIZE) => Self::Full,
            Some(code) if code & 0xFF == ffi::SQLITE_READONLY => Self::ReadOnly,
            Some(code) if matches!(code & 0xFF, ffi::SQLITE_CORRUPT | ffi::SQLITE_NOTADB) => {
                Self::Failed(format!(
                    "{error}; restore a backup with `dialhome-server restore`"
                ))
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        connection.set_prepared_statement_cache_capacity(256);
        // Otherwise a statement whose plan might depend on its values is compiled anew each time.
        connection.set_db_config(
            rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG,
            true,
        )?;
        Ok(Self {
            connection,
            known: HashMap::new(),
        })
    }

    pub fn script(&self, text: &str) -> Result<()> {
        Ok(self.connection.execute_batch(text)?)
    }

    /// Gives the number of rows that it changed.
    pub fn query(&mut self, text: &'static str, values: &[Value], take: RowSink) -> Result<u64> {
        let (text, names) = self
            .known
            .entry((text.as_ptr().addr(), text.len()))
            .or_insert_with(|| (text.replace('$', "?"), Arc::default()));
        let mut statement = self.connection.prepare_cached(text)?;
        let mut buffer = Row::empty(Arc::clone(names));
        run(&mut statement, values, &mut buffer, take)?;
        *names = buffer.names;
        Ok(self.connection.changes())
    }

    pub fn query_each<'a>(
        &mut self,
        text: &str,
        rows: impl Iterator<Item = &'a [Value]>,
        take: RowSink,
    ) -> Result<()> {
        let mut statement = self.connection.prepare_cached(text)?;
        // Or each row would lock and unlock the file by itself.
        let _reading = (self.connection.is_autocommit() && statement.readonly())
            .then(|| self.connection.unchecked_transaction())
            .transpose()?;
        let mut buffer = Row::empty(Arc::default());
        for values in rows {
            run(&mut statement, values, &mut buffer, take)?;
        }
        Ok(())
    }
}

/// Reads each row into the same buffer, which saves an allocation for each text.
fn run(statement: &mut Statement, values: &[Value], buffer: &mut Row, take: RowSink) -> Result<()> {
    for (number, value) in (1..).zip(values) {
        match value {
            Value::Integer(Some(integer)) => statement.raw_bind_parameter(number, integer),
            Value::Text(Some(text)) => statement.raw_bind_parameter(number, text),
            Value::Bytes(Some(bytes)) => statement.raw_bind_parameter(number, bytes),
            _ => statement.raw_bind_parameter(number, Null),
        }?;
    }
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next()? {
        let Row { names, values } = buffer;
        // Not before the first row: only then does a connection notice that another has migrated the schema.
        let statement: &Statement = row.as_ref();
        if names.len() != statement.column_count() {
            *names = statement.column_names().map(str::to_owned).collect();
        }
        values.resize(names.len(), Value::Integer(None));
        for (index, (name, value)) in names.iter().zip(values).enumerate() {
            let unknown = |what| {
                Error::Failed(format!(
                    "the column {name} holds {what}, which dialhome never stores"
                ))
            };
            *value = match row.get_ref(index)? {
                ValueRef::Null => Value::Integer(None),
                ValueRef::Integer(integer) => Value::Integer(Some(integer)),
                ValueRef::Text(bytes) => {
                    let mut text = String::take(value).unwrap_or_default();
                    str::from_utf8(bytes)
                        .map_err(|_| unknown("text that is not UTF-8"))?
                        .clone_into(&mut text);
                    Value::Text(Some(text))
                }
                ValueRef::Blob(bytes) => Value::Bytes(Some(bytes.to_vec())),
                ValueRef::Real(_) => return Err(unknown("a fraction")),
            };
        }
        take(buffer)?;
    }
    Ok(())
}

#[derive(Clone)]
pub struct Pool {
    idle: Arc<Mutex<Vec<Sqlite>>>,
    free: Arc<Semaphore>,
    size: u32,
}

/// Goes back to its pool when it is dropped.
pub struct PooledConnection {
    pub sqlite: Option<Sqlite>,
    home: Option<(Arc<Mutex<Vec<Sqlite>>>, OwnedSemaphorePermit)>,
}

impl Pool {
    pub fn open(path: &Path, size: u32, set_up: &str) -> Result<Self> {
        let open = |_| Sqlite::open(path).and_then(|sqlite| sqlite.script(set_up).map(|()| sqlite));
        let idle = (0..size).map(open).collect::<Result<_>>()?;
        Ok(Self {
            idle: Arc::new(Mutex::new(idle)),
            free: Arc::new(Semaphore::new(size as usize)),
            size,
        })
    }

    pub async fn acquire(&self) -> Result<PooledConnection> {
        let permit = Arc::clone(&self.free)
            .acquire_owned()
            .await
            .map_err(|_| Error::Closed)?;
        Ok(PooledConnection {
            sqlite: lock(&self.idle).pop(),
            home: Some((Arc::clone(&self.idle), permit)),
        })
    }

    pub async fn close(&self) {
        let _all = self.free.acquire_many(self.size).await;
        self.free.close();
        lock(&self.idle).clear();
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        if let Some((idle, _permit)) = self.home.take() {
            lock(&idle).extend(self.sqlite.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_reads_a_column_that_another_has_added() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let writer = Sqlite::open(file.path()).unwrap();
        writer
            .script("CREATE TABLE t (old INTEGER); INSERT INTO t VALUES (1)")
            .unwrap();
        let [mut one, mut each] = [(); 2].map(|()| Sqlite::open(file.path()).unwrap());
        one.script("SELECT old FROM t").unwrap();
        each.script("SELECT old FROM t").unwrap();
        writer
            .script("ALTER TABLE t ADD COLUMN new INTEGER DEFAULT 7")
            .unwrap();

        let mut read = Vec::<i64>::new();
        let mut take = |row: &mut Row| row.field("new").map(|value| read.push(value));
        one.query("SELECT * FROM t", &[], &mut take).unwrap();
        each.query_each("SELECT * FROM t", [&[][..]].into_iter(), &mut take)
            .unwrap();
        assert_eq!(read, [7, 7]);
    }
}
