//! Moves everything from SQLite to PostgreSQL.

use anyhow::{Result, ensure};

use super::db::Query;
use super::row::Value;
use super::{Db, Store, settings, sql};

/// A row may hold 256 KiB.
const ROWS_AT_ONCE: usize = 100;

/// In one transaction, so that a failure leaves both as they were. Gives the number of rows.
pub async fn transfer(from: &Store, to: &Store) -> Result<usize> {
    let mut source = from.write().await?;
    let mut target = to.write().await?;
    let mut rows = 0;
    ensure!(
        settings::get(&mut target, "pin").await?.is_none(),
        "a server has already used that database; give an empty one"
    );
    target.script("DELETE FROM settings").await?;
    let tables =
        sql!("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'");
    for table in tables.fetch_all(&mut source).await? {
        rows += copy_table(&mut source, &mut target, &table.field::<String>("name")?).await?;
    }
    target.commit().await?;
    settings::set(&mut source, settings::MOVED, "").await?;
    source.commit().await?;
    Ok(rows)
}

async fn copy_table(source: &mut Db, target: &mut Db, table: &str) -> Result<usize> {
    let mut names = Vec::new();
    let mut nulls = Vec::new();
    let mut serial = None;
    for column in sql!("SELECT name, type FROM pragma_table_info($1)", table)
        .fetch_all(source)
        .await?
    {
        let name: String = column.field("name")?;
        let kind: String = column.field("type")?;
        serial = serial.or((kind == "INTEGER").then(|| name.clone()));
        names.push(name);
        nulls.push(match &*kind {
            "TEXT" => Value::Text(None),
            "BLOB" => Value::Bytes(None),
            _ => Value::Integer(None),
        });
    }
    // Queries are known by their address, and this process ends soon.
    let select =
        &*format!("SELECT *, rowid AS mark FROM {table} WHERE rowid > $1 ORDER BY rowid LIMIT $2")
            .leak();
    let places: Vec<String> = (1..=names.len())
        .map(|number| format!("${number}"))
        .collect();
    let insert = &*format!(
        "INSERT INTO {table} ({}) VALUES ({})",
        names.join(", "),
        places.join(", ")
    )
    .leak();
    let mut after = 0_i64;
    let mut copied = 0;
    while let rows @ [.., last] = &sql!(select, after, ROWS_AT_ONCE).fetch_all(source).await?[..] {
        for row in rows {
            let values = row.values.iter().zip(&nulls).map(|(value, null)| {
                if matches!(value, Value::Integer(None)) {
                    null
                } else {
                    value
                }
            });
            Query(insert, values.cloned().collect())
                .execute(target)
                .await?;
        }
        after = last.field("mark")?;
        copied += rows.len();
    }
    if let Some(column) = serial {
        target
            .script(&format!(
                "SELECT setval(pg_get_serial_sequence('{table}', '{column}'), {})",
                after.max(1)
            ))
            .await?;
    }
    Ok(copied)
}
