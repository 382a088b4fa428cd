//! Writes the audit log. A change and its entry are one transaction.

use std::net::IpAddr;

use dialhome_shared::api::AuditEntry;
use dialhome_shared::text;

use super::caller::Caller;
use super::database::Database;
use super::error::Result;
use crate::clock;
use crate::domain::refusal_limit::Source;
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
        Self(AuditEntry {
            node: node.map(|node| text::shorten(node, 80)),
            ..self.0
        })
    }

    pub fn in_run(self, run: &str) -> Self {
        Self(AuditEntry {
            run: Some(run.to_owned()),
            ..self.0
        })
    }

    pub(super) async fn record(self, db: &mut Db, caller: &Caller) -> Result<()> {
        let entry = AuditEntry {
            operator: Some(caller.operator.name.clone()),
            address: caller.address.to_string(),
            ..self.0
        };
        Ok(audit::insert(db, &entry, caller.scope(), None).await?)
    }

    /// For what changes nothing in the database. It must not be done if this fails.
    pub(super) async fn commit(self, database: &Database, caller: &Caller) -> Result<()> {
        let mut db = database.write().await?;
        self.record(&mut db, caller).await?;
        db.commit().await
    }

    /// Of a machine.
    pub(super) async fn record_from(self, db: &mut Db, address: impl ToString) -> Result<()> {
        Ok(audit::insert(
            db,
            &AuditEntry {
                address: address.to_string(),
                ..self.0
            },
            None,
            None,
        )
        .await?)
    }

    pub(super) async fn record_refusal(
        self,
        db: &mut Db,
        address: IpAddr,
        source: &Source,
    ) -> Result<()> {
        let entry = AuditEntry {
            address: address.to_string(),
            ..self.0
        };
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
