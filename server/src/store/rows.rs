//! One statement for many rows. PostgreSQL gets them as arrays, in one round trip. SQLite has no round trips,
//! and runs the statement for each row.
//!
//! A text is written as for one row, with `@name` for each of that row's values.

use super::db::Db;
use super::error::{Error, Result};
use super::row::{Row, RowSink, Value};

/// More rows than this take long enough to hold up the other tasks of the thread.
const MANY_ROWS: usize = 100;

pub struct Rows {
    pub names: Vec<&'static str>,
    /// Row after row.
    pub values: Vec<Value>,
}

/// A row for each item.
macro_rules! rows {
    ($items:expr, |$item:pat_param| { $($name:ident: $value:expr),+ $(,)? }) => {{
        let mut values = Vec::new();
        for $item in $items {
            values.extend([$($crate::store::row::Param::value(&$value)),+]);
        }
        $crate::store::rows::Rows { names: vec![$(stringify!($name)),+], values }
    }};
}
pub(super) use rows;

impl Rows {
    /// Each value goes into the column of its name. `on_conflict` may be empty; no two rows may conflict with each other.
    pub async fn insert(self, db: &mut Db, table: &str, on_conflict: &str) -> Result<()> {
        let names = self.names.join(", ");
        let values = self
            .names
            .iter()
            .map(|name| format!("@{name}"))
            .collect::<Vec<_>>()
            .join(", ");
        let text = match db {
            Db::Sqlite(_) => {
                format!("INSERT INTO {table} ({names}) VALUES ({values}) {on_conflict}")
            }
            Db::Postgres(_) => {
                format!(
                    "INSERT INTO {table} ({names}) SELECT {values} FROM {} {on_conflict}",
                    self.table()
                )
            }
        };
        self.run(db, &text, true, &mut |_| Ok(())).await
    }

    /// For [`Self::insert`]: a row replaces the one with the same `key`, which lists columns.
    pub fn replacing(&self, key: &str) -> String {
        self.replacing_but(key, &[])
    }

    pub fn replacing_but(&self, key: &str, kept: &[&str]) -> String {
        let is_replaced =
            |name: &&&str| !kept.contains(name) && !key.split(", ").any(|part| part == **name);
        let others = self.names.iter().filter(is_replaced);
        let set: Vec<String> = others
            .map(|name| format!("{name} = excluded.{name}"))
            .collect();
        format!("ON CONFLICT ({key}) DO UPDATE SET {}", set.join(", "))
    }

    /// The first value is the key, and each other goes into the column of its name.
    pub async fn update(self, db: &mut Db, table: &str) -> Result<()> {
        let set = |name: &&str| format!("{name} = @{name}");
        let key = self.names.first().map(set).unwrap_or_default();
        let rest: Vec<String> = self.names.iter().skip(1).map(set).collect();
        self.execute(
            db,
            &format!(
                "UPDATE {table} SET {} {{ROWS}} WHERE {key}",
                rest.join(", ")
            ),
        )
        .await
    }

    /// `{ROWS}` stands before the `WHERE` of an `UPDATE` or a `DELETE`, or for one more table in an `INSERT`'s `FROM`.
    pub async fn execute(self, db: &mut Db, text: &str) -> Result<()> {
        let rows = match (&db, text.split(' ').next()) {
            (Db::Sqlite(_), _) => String::new(),
            (_, Some("UPDATE")) => format!("FROM {}", self.table()),
            (_, Some("DELETE")) => format!("USING {}", self.table()),
            _ => format!(", {}", self.table()),
        };
        // A join that was planned while a table was small would go on reading all of it.
        self.run(db, &text.replace("{ROWS}", &rows), false, &mut |_| Ok(()))
            .await
    }

    /// What the query finds for each row, one row's after another's.
    pub async fn select(self, db: &mut Db, text: &str) -> Result<Vec<Row>> {
        let mut found = Vec::new();
        self.select_into(db, text, &mut |row| {
            found.push(row.take());
            Ok(())
        })
        .await?;
        Ok(found)
    }

    pub async fn select_as<T: Send>(
        self,
        db: &mut Db,
        text: &str,
        convert: fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.select_into(db, text, &mut |row| {
            convert(row).map(|item| found.push(item))
        })
        .await?;
        Ok(found)
    }

    async fn select_into(self, db: &mut Db, text: &str, take: RowSink<'_>) -> Result<()> {
        let text = match db {
            Db::Sqlite(_) => text
                .replace("{FOR UPDATE}", "")
                .replace("{UNLESS LOCKED}", ""),
            // The offset keeps the planner from making a join of it.
            Db::Postgres(_) => {
                let text = text
                    .replace("{FOR UPDATE}", "FOR UPDATE")
                    .replace("{UNLESS LOCKED}", "SKIP LOCKED");
                format!(
                    "SELECT found.* FROM {}, LATERAL ({text} OFFSET 0) AS found",
                    self.table()
                )
            }
        };
        self.run(db, &text, true, take).await
    }

    fn table(&self) -> String {
        let list = |prefix: &str| {
            (1..=self.names.len())
                .map(|number| format!("{prefix}{number}"))
                .collect::<Vec<_>>()
                .join(", ")
        };
        format!("unnest({}) AS given({})", list("$"), list("c"))
    }

    fn with_parameters(&self, text: &str, prefix: &str) -> String {
        let mut parts = text.split('@');
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let end = part.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
            let (name, rest) = part.split_at(end.unwrap_or(part.len()));
            // The database refuses parameter 0.
            let number = self
                .names
                .iter()
                .position(|known| *known == name)
                .map_or(0, |index| index + 1);
            filled.push_str(&format!("{prefix}{number}{rest}"));
        }
        filled
    }

    async fn run(self, db: &mut Db, text: &str, keeps_plan: bool, take: RowSink<'_>) -> Result<()> {
        if self.values.is_empty() {
            return Ok(());
        }
        let width = self.names.len();
        match db {
            Db::Sqlite(pooled) => {
                let text = self.with_parameters(text, "?");
                let sqlite = pooled.sqlite.as_mut().ok_or(Error::Closed)?;
                let mut run = || sqlite.query_each(&text, self.values.chunks(width), take);
                if self.values.len() > MANY_ROWS * width {
                    tokio::task::block_in_place(run)
                } else {
                    run()
                }
            }
            Db::Postgres(postgres) => {
                let text = self.with_parameters(text, "given.c");
                Box::pin(postgres.query_arrays(text, self.values, width, keeps_plan, take)).await
            }
        }
    }
}
