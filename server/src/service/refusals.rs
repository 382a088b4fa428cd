//! Records the machines and keys that are turned away.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use dialhome_shared::api::{Page, Refused};
use dialhome_shared::id::Sha256;
use dialhome_shared::wire::{self, Hello, Refusal, RefusalCode};
use dialhome_shared::{name, text};

use super::audit::AuditEvent;
use super::caller::Caller;
use super::database::Database;
use super::error::{Error, Result};
use super::paging::Paging;
use crate::clock::now;
use crate::domain::findings::node::{NO_AGENT_ADVICE, NO_AGENT_CODE};
use crate::domain::refusal_limit::{LeftOut, RefusalLimit, Source};
use crate::store::{self, operators, tokens};

/// These codes are given only after the token's secret or the node's signature has been checked.
fn source_of(code: RefusalCode, hello: &Hello) -> Source {
    use RefusalCode::{Clone, NodeRevoked, TokenAddress, TokenExpired, TokenRevoked, TokenSpent};
    match (code, &hello.token) {
        (TokenAddress | TokenExpired | TokenRevoked | TokenSpent, Some(token)) => {
            Source::Known(format!("the token {}", token.id()))
        }
        (Clone | NodeRevoked, _) => Source::Known("revoked or cloned nodes".to_owned()),
        _ => Source::UnknownMachines,
    }
}

pub struct Refusals {
    database: Arc<Database>,
    limit: Mutex<RefusalLimit>,
}

impl Refusals {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            limit: Mutex::default(),
        }
    }

    /// A machine that was turned away is in no scope.
    pub async fn list(&self, caller: &Caller, paging: &Paging) -> Result<Page<Refused>> {
        if caller.scope().is_some() {
            return Ok(Page {
                items: Vec::new(),
                next: None,
            });
        }
        let mut db = self.database.read().await?;
        Ok(
            paging
                .page(store::refusals(&mut db, paging.number(i64::MAX)?, paging.limit + 1).await?),
        )
    }

    pub(super) async fn refuse(&self, refusal: Refusal, hello: &Hello, from: IpAddr) -> Refusal {
        let code = wire::to_json(&refusal.code);
        let code = code.trim_matches('"');
        let source = source_of(refusal.code, hello);
        let own_name = text::shorten(&hello.name, name::MAX_NAME);
        let message = text::harmless(&format!("{} (it calls itself {own_name})", refusal.message));
        if self.admits_refusal(&source, from, &message) {
            let name = if code.starts_with("token_") {
                Some(self.name_behind(hello).await)
            } else {
                None
            };
            self.record_machine(source, from, code, message, name.as_deref())
                .await;
        }
        refusal
    }

    /// The name that its token holds, or else its own.
    async fn name_behind(&self, hello: &Hello) -> String {
        let join_token = async {
            tokens::get(
                &mut self.database.read().await.ok()?,
                &hello.token.as_ref()?.id(),
            )
            .await
            .ok()?
        };
        join_token
            .await
            .and_then(|join_token| join_token.terms.name)
            .unwrap_or_else(|| hello.name.clone())
    }

    /// Of a machine that has not come as far as a hello.
    pub async fn note_refusal(&self, from: IpAddr, code: &str, message: &str) {
        let message = text::harmless(message);
        if self.admits_refusal(&Source::UnknownMachines, from, &message) {
            self.record_machine(Source::UnknownMachines, from, code, message, None)
                .await;
        }
    }

    /// Of a machine whose boot document has no agent for `arch`. It shows only its token's public ID.
    pub async fn note_missing_agent(&self, from: IpAddr, token_id: &str, arch: &str) -> Result<()> {
        let found = tokens::get(&mut self.database.read().await?, token_id).await?;
        let Some(join_token) = found.filter(|join_token| join_token.is_active(now())) else {
            return Ok(());
        };
        let message = format!(
            "the boot document with the token {token_id} has no agent for {arch}. {NO_AGENT_ADVICE}"
        );
        if self.admits_refusal(&Source::UnknownMachines, from, &message) {
            let name = join_token.terms.name.as_deref();
            self.record_machine(Source::UnknownMachines, from, NO_AGENT_CODE, message, name)
                .await;
        }
        Ok(())
    }

    /// Of a request whose key is unknown, revoked or expired.
    pub async fn note_refused_key(&self, from: IpAddr, key_hash: Sha256, detail: &str) {
        let holder = async {
            operators::with_key(&mut self.database.read().await.ok()?, key_hash)
                .await
                .ok()?
        };
        let source = match holder.await {
            Some(operator) => Source::Known(format!("the key of {}", operator.name)),
            None => Source::UnknownKeys,
        };
        let detail = text::shorten(detail, 600);
        if self.admits_refusal(&source, from, &detail) {
            self.record(source, from, AuditEvent::new("refused", detail), None)
                .await;
        }
    }

    /// `Forbidden` comes only after the provider has vouched for the person.
    pub async fn note_failed_sign_on(&self, from: IpAddr, error: &Error) {
        let source = match error {
            Error::Forbidden(_) => Source::Known("people without a role".to_owned()),
            _ => Source::UnknownKeys,
        };
        let detail = text::harmless(&text::shorten(&format!("single sign-on: {error}"), 600));
        if self.admits_refusal(&source, from, &detail) {
            tracing::warn!(address = %from, "{detail}");
            self.record(source, from, AuditEvent::new("refused", detail), None)
                .await;
        }
    }

    fn admits_refusal(&self, source: &Source, from: IpAddr, message: &str) -> bool {
        crate::lock(&self.limit).admits(source, from, message, now())
    }

    async fn record_machine(
        &self,
        source: Source,
        from: IpAddr,
        code: &str,
        message: String,
        name: Option<&str>,
    ) {
        tracing::warn!(address = %from, code, "refused a machine: {message}");
        let entry = AuditEvent::new("refused", &message).on(name);
        let refused = Refused {
            time: now(),
            address: from.to_string(),
            code: code.to_owned(),
            message,
        };
        self.record(source, from, entry, Some((refused, name)))
            .await;
    }

    async fn record(
        &self,
        source: Source,
        from: IpAddr,
        entry: AuditEvent,
        machine: Option<(Refused, Option<&str>)>,
    ) {
        let stored: Result<()> = async {
            let mut db = self.database.write().await?;
            if let Some((refused, name)) = &machine {
                store::add_refusal(&mut db, refused, *name, source.class()).await?;
            }
            entry.record_refusal(&mut db, from, &source).await?;
            db.commit().await
        }
        .await;
        if stored.is_err() {
            crate::lock(&self.limit).count(LeftOut {
                source,
                count: 1,
                last_address: from,
                due: now(),
            });
        }
    }

    /// Gives the refusals that had no entry of their own one for each source.
    pub async fn record_left_out_refusals(&self) -> Result<()> {
        let left_out = crate::lock(&self.limit).take_left_out(now());
        if left_out.is_empty() {
            return Ok(());
        }
        let stored = async {
            let mut db = self.database.write().await?;
            for some in &left_out {
                let entry = AuditEvent::new("refused.left_out", some.describe());
                entry
                    .record_refusal(&mut db, some.last_address, &some.source)
                    .await?;
            }
            db.commit().await
        };
        let stored = stored.await;
        if stored.is_err() {
            left_out
                .into_iter()
                .for_each(|some| crate::lock(&self.limit).count(some));
        }
        stored
    }
}
