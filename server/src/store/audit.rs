//! The audit log.

use dialhome_shared::api::AuditEntry;
use dialhome_shared::selector::Selector;
use dialhome_shared::units::Time;

use super::row::Row;
use super::{Db, Result, sql};
use crate::domain::audit_sentence::sentence;
use crate::domain::refusal_limit::Source;

/// Anyone can cause refusals, so only so many of each class are kept.
const KEPT_REFUSALS: i64 = 100_000;

#[derive(Default)]
pub struct Filter {
    pub operator: Option<String>,
    /// An action, or its part before the dot.
    pub action: Option<String>,
    pub node: Option<String>,
    /// In lower case. The database cannot look for it, since the sentence is not stored.
    pub search: Option<String>,
    pub since: Time,
}

impl Filter {
    pub fn finds(&self, entry: &AuditEntry) -> bool {
        self.search.as_ref().is_none_or(|text| {
            entry.summary.to_lowercase().contains(text) || entry.run.as_ref() == Some(text)
        })
    }
}

/// `scope` is that of the operator's key.
pub async fn insert(
    db: &mut Db,
    entry: &AuditEntry,
    scope: Option<&Selector>,
    refusal_class: Option<&str>,
) -> Result<()> {
    let AuditEntry {
        time,
        operator,
        address,
        action,
        node,
        run,
        detail,
        summary: _,
    } = entry;
    let text = "INSERT INTO audit (happened_at, operator, address, action, node, run_id, detail, scope, refusal_class)
                VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)";
    sql!(
        text,
        time,
        operator,
        address,
        action,
        node,
        run,
        detail,
        scope,
        refusal_class
    )
    .execute(db)
    .await
    .map(drop)
}

/// Newest first, each with its paging key and its scope.
pub async fn page(
    db: &mut Db,
    filter: &Filter,
    before: i64,
    limit: usize,
) -> Result<Vec<(i64, Option<Selector>, AuditEntry)>> {
    let text = "SELECT * FROM audit a WHERE seq < $1 AND happened_at >= $3 AND ($4 IS NULL OR operator = $4)
                AND ($5 IS NULL OR action = $5 OR substr(action, 1, length($5) + 1) = $5 || '.')
                AND ($6 IS NULL OR node = $6 OR EXISTS (SELECT 1 FROM jobs j WHERE j.run_id = a.run_id AND j.node_name = $6))
                ORDER BY seq DESC LIMIT $2";
    let entry = |row: &Row| {
        let mut entry = AuditEntry {
            time: row.field("happened_at")?,
            operator: row.field("operator")?,
            address: row.field("address")?,
            action: row.field("action")?,
            node: row.field("node")?,
            run: row.field("run_id")?,
            detail: row.field("detail")?,
            summary: String::new(),
        };
        entry.summary = sentence(&entry);
        Ok((row.field("seq")?, row.field("scope")?, entry))
    };
    sql!(
        text,
        before,
        limit,
        filter.since,
        filter.operator,
        filter.action,
        filter.node
    )
    .fetch_as(db, entry)
    .await
}

/// Deletes some entries from before then, and some refusals past the most that are kept. Says whether there were any.
pub async fn prune(db: &mut Db, before: Time) -> Result<bool> {
    // The newest entry stays, whatever its age.
    let old = "DELETE FROM audit WHERE seq IN (SELECT seq FROM (SELECT seq, happened_at FROM audit ORDER BY seq LIMIT 1000) AS oldest
               WHERE happened_at < $1 AND seq < (SELECT MAX(seq) FROM audit))";
    let mut deleted = sql!(old, before).execute(db).await?;
    let surplus = "DELETE FROM audit WHERE seq IN (SELECT seq FROM audit WHERE refusal_class = $2 ORDER BY seq DESC LIMIT 1000 OFFSET $1)";
    for class in Source::CLASSES {
        deleted += sql!(surplus, KEPT_REFUSALS, class).execute(db).await?;
    }
    Ok(deleted > 0)
}
