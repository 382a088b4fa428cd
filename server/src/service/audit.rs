//! Writes and reads the audit log. A change and its entry are one transaction.

use std::net::IpAddr;

use dialhome_shared::api::{AuditEntry, Page};
use dialhome_shared::text;

use super::{Caller, Paging, Result, Service};
use crate::clock;
use crate::domain::refusal_limit::Source;
pub use crate::store::audit::Filter;
use crate::store::{Db, audit};

pub struct AuditEvent(AuditEntry);

/// Who has caused a change.
#[derive(Clone, Copy)]
pub(super) enum Actor<'a> {
    Operator(&'a Caller),
    Machine(IpAddr),
    Server,
}

impl AuditEvent {
    pub fn new(action: &str, detail: impl AsRef<str>) -> Self {
        Self(AuditEntry {
            // A record must not move when the clock is set.
            time: clock::wall(),
            action: action.to_owned(),
            detail: text::shorten(detail.as_ref().trim(), 600),
            ..AuditEntry::default()
        })
    }

    pub fn on(self, node: Option<&str>) -> Self {
        Self(AuditEntry { node: node.map(|node| text::shorten(node, 80)), ..self.0 })
    }

    pub fn in_run(self, run: &str) -> Self {
        Self(AuditEntry { run: Some(run.to_owned()), ..self.0 })
    }

    pub(super) async fn record(self, db: &mut Db, caller: &Caller) -> Result<()> {
        let entry = AuditEntry {
            operator: Some(caller.operator.name.clone()),
            address: caller.address.to_string(),
            ..self.0
        };
        Ok(audit::insert(db, &entry, caller.scope(), None).await?)
    }

    /// Of a machine.
    pub(super) async fn record_from(self, db: &mut Db, address: impl ToString) -> Result<()> {
        Ok(audit::insert(db, &AuditEntry { address: address.to_string(), ..self.0 }, None, None).await?)
    }

    pub(super) async fn record_refusal(self, db: &mut Db, address: IpAddr, source: &Source) -> Result<()> {
        let entry = AuditEntry { address: address.to_string(), ..self.0 };
        Ok(audit::insert(db, &entry, None, Some(source.class())).await?)
    }

    pub(super) async fn record_by(self, db: &mut Db, actor: Actor<'_>) -> Result<()> {
        match actor {
            Actor::Operator(caller) => self.record(db, caller).await,
            Actor::Machine(address) => self.record_from(db, address).await,
            Actor::Server => self.record_from(db, "").await,
        }
    }
}

impl Service {
    /// For what changes nothing in the database. It must not be done if this fails.
    pub async fn audit(&self, caller: &Caller, event: AuditEvent) -> Result<()> {
        let mut db = self.store.write().await?;
        event.record(&mut db, caller).await?;
        Ok(db.commit().await?)
    }

    pub async fn audit_log(
        &self,
        caller: &Caller,
        filter: &Filter,
        paging: &Paging,
    ) -> Result<Page<AuditEntry>> {
        let rows = audit::page(
            &mut self.store.read().await?,
            filter,
            paging.number(i64::MAX)?,
            paging.reach(caller),
        )
        .await?;
        let rows = rows.into_iter().map(|(key, scope, entry)| (key, (scope, entry))).collect();
        let Page { items, next } = paging.page_of_seen(caller, rows, |(scope, _)| scope.as_ref());
        Ok(Page { items: items.into_iter().map(|(_, entry)| entry).collect(), next })
    }
}
