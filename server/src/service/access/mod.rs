//! Who is calling, whether they still may, and what a scope keeps them from.

mod console_logins;
mod single_sign_on;

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dialhome_shared::api::{AuditEntry, NewOperator, OperatorInfo, Page, Role};
use dialhome_shared::id::Sha256;
use dialhome_shared::name;

use super::audit::{Actor, AuditEvent};
use super::caller::Caller;
use super::database::Database;
use super::error::{Error, Result};
use super::lookup;
use super::paging::Paging;
use super::random::random;
use crate::clock::now;
use crate::domain::access::{MAX_NAME, Operator, checked_scope};
use crate::domain::exchange_limit::ExchangeLimit;
use crate::oidc::Provider;
use crate::store::{audit, operators, sign_ins};
pub use single_sign_on::{Callback, SignedIn};

/// For expiry, and for what another server has changed.
const RECHECK: Duration = Duration::from_secs(1);

/// Entries of the audit log, in one request.
const SEARCHED_AT_ONCE: usize = 20_000;

/// The pin rides along, so that a key and a URL are enough to log in.
pub fn new_api_key(pin: Sha256) -> Result<String> {
    Ok(format!("dhk1-{}-{pin}", hex::encode(random::<32>()?)))
}

pub struct Access {
    pub(super) database: Arc<Database>,
    pub(super) pin: Sha256,
    pub(super) provider: Option<Provider>,
    pub(super) exchanges: Mutex<ExchangeLimit>,
}

impl Access {
    pub async fn authenticate(&self, key_hash: Sha256, address: IpAddr) -> Result<Caller> {
        match operators::with_key(&mut self.database.read().await?, key_hash).await? {
            Some(operator) if operator.is_active(now()) => Ok(Caller { operator, address }),
            Some(operator) => Err(Error::Unauthorized(operator.refusal(now()))),
            None => Err(Error::no_key()),
        }
    }

    /// What does not exist is no concern here.
    pub async fn check_reach(
        &self,
        caller: &Caller,
        node: Option<&str>,
        run: Option<&str>,
    ) -> Result<()> {
        if caller.scope().is_none() {
            return Ok(());
        }
        let mut db = self.database.read().await?;
        if let Some(name) = node {
            lookup::node(&mut db, caller, name).await?;
        }
        if let Some(id) = run {
            caller.confine(
                caller
                    .operator
                    .covers(lookup::run(&mut db, id).await?.options.scope.as_ref()),
                id,
            )?;
        }
        Ok(())
    }

    pub async fn run_id(&self, caller: &Caller, word: &str) -> Result<String> {
        lookup::run_id(&self.database, caller, word).await
    }

    /// Ends once the caller's key is no longer good, or no longer reaches the node.
    pub async fn until_access_ends(&self, caller: &Caller, node: Option<&str>) -> Error {
        let mut changes = self.database.signals.access.subscribe();
        loop {
            let _ = tokio::time::timeout(RECHECK, changes.changed()).await;
            let checked = async {
                self.check_reach(
                    &self
                        .authenticate(caller.operator.key_hash, caller.address)
                        .await?,
                    node,
                    None,
                )
                .await
            };
            match checked.await {
                Ok(()) | Err(Error::Unavailable(_)) => {}
                Err(refusal) => return refusal,
            }
        }
    }

    /// Only a new key takes the place of another, so a stale `admin.toml` undoes no revocation or replacement.
    pub async fn set_admin_key(&self, key: &str, is_new: bool) -> Result<()> {
        let key_hash = Sha256::of(key.as_bytes());
        let earlier = operators::get(&mut self.database.read().await?, "admin").await?;
        if let Some(admin) = earlier.as_ref().filter(|_| !is_new) {
            if admin.key_hash != key_hash {
                tracing::warn!(
                    "the key in admin.toml has been replaced; copy that file from the server that made the new one"
                );
            }
            return Ok(());
        }
        let admin = Operator {
            name: "admin".to_owned(),
            key_hash,
            role: Role::Admin,
            scope: None,
            created_at: now(),
            expires_at: None,
            revoked: false,
            is_person: false,
        };
        let mut db = self.database.write().await?;
        if earlier.is_some_and(|earlier| earlier.is_active(now())) {
            let detail = "admin: its key was replaced, as the server started without an admin.toml";
            AuditEvent::new("operator.revoke", detail)
                .record_by(&mut db, Actor::Server)
                .await?;
        }
        operators::save(&mut db, &admin).await?;
        db.commit().await
    }

    pub async fn create_operator(
        &self,
        caller: &Caller,
        NewOperator {
            name,
            role,
            scope,
            ttl,
        }: NewOperator,
    ) -> Result<OperatorInfo> {
        if name.len() > MAX_NAME
            || !name.starts_with(|first: char| first.is_ascii_alphanumeric())
            || !name.chars().all(|c| name::is_name_character(c) || c == '@')
        {
            return Err(Error::BadRequest(
                "an operator's name has up to 100 letters, digits, `-`, `_`, `.` and `@`"
                    .to_owned(),
            ));
        }
        let scope = checked_scope(scope).map_err(|cause| Error::BadRequest(cause.to_owned()))?;
        let key = new_api_key(self.pin)?;
        caller.confine(
            caller.operator.covers(scope.as_ref()),
            "a key with that scope",
        )?;
        // No key makes one that outlives it.
        let expires_at = [ttl.map(|ttl| now().plus(ttl)), caller.operator.expires_at]
            .into_iter()
            .flatten()
            .min();
        let mut db = self.database.write().await?;
        if let Some(scope) = &scope {
            lookup::check_for_slips(&mut db, caller, scope).await?;
        }
        if sign_ins::knows(&mut db, &name).await? {
            return Err(Error::Conflict(format!(
                "{name} is a person who uses single sign-on, and the audit log could not tell the two apart; choose another name"
            )));
        }
        if let Some(holder) = operators::get(&mut db, &name).await? {
            caller.confine(caller.operator.covers(holder.scope.as_ref()), &name)?;
            if holder.is_active(now()) || name == "admin" {
                return Err(Error::Conflict(format!(
                    "there is already an operator {name}; revoke that key first, or choose another name"
                )));
            }
        }
        let operator = Operator {
            name,
            key_hash: Sha256::of(key.as_bytes()),
            role,
            scope,
            created_at: now(),
            expires_at,
            revoked: false,
            is_person: false,
        };
        operators::save(&mut db, &operator).await?;
        AuditEvent::new(
            "operator.create",
            format!("{} as {}", operator.name, operator.rights()),
        )
        .record(&mut db, caller)
        .await?;
        db.commit().await?;
        Ok(OperatorInfo {
            key: Some(key),
            ..operator.info(now())
        })
    }

    /// A person is listed once for each role and scope that they hold, however often they have signed in.
    pub async fn operators(&self, caller: &Caller, paging: &Paging) -> Result<Page<OperatorInfo>> {
        let mut all = operators::current(&mut self.database.read().await?, now()).await?;
        all.retain(|other| caller.operator.covers(other.scope.as_ref()));
        // No name has a line break, so a person comes just after an operator of the same name.
        let place = |one: &Operator| match one.is_person {
            true => format!("{}\n{}", one.name, one.rights()),
            false => one.name.clone(),
        };
        let mut rows = Vec::from_iter(all.iter().map(|one| (place(one), one.info(now()))));
        rows.retain(|(place, _)| Some(place) > paging.after.as_ref());
        rows.sort_by(|(one, _), (other, _)| one.cmp(other));
        rows.dedup_by(|(one, _), (other, _)| one == other);
        Ok(paging.page(rows))
    }

    /// Every key of that name: an operator's, and a person's sign-ins.
    pub async fn revoke_operator(&self, caller: &Caller, name: &str) -> Result<OperatorInfo> {
        let mut db = self.database.write().await?;
        let mut keys = operators::current(&mut db, now()).await?;
        keys.retain(|key| key.name == name);
        for key in &mut keys {
            caller.confine(caller.operator.covers(key.scope.as_ref()), name)?;
            key.revoked = true;
            match key.is_person {
                true => sign_ins::revoke(&mut db, key.key_hash).await?,
                false => operators::save(&mut db, key).await?,
            }
        }
        let operator = keys.first().ok_or_else(|| {
            Error::NotFound(
                "there is no operator of that name; `dialhome operator list` shows them".to_owned(),
            )
        })?;
        AuditEvent::new("operator.revoke", name)
            .record(&mut db, caller)
            .await?;
        db.note_access_change();
        db.commit().await?;
        Ok(operator.info(now()))
    }

    /// For what changes nothing in the database. It must not be done if this fails.
    pub async fn audit(&self, caller: &Caller, event: AuditEvent) -> Result<()> {
        event.commit(&self.database, caller).await
    }

    pub async fn audit_log(
        &self,
        caller: &Caller,
        filter: &audit::Filter,
        paging: &Paging,
    ) -> Result<Page<AuditEntry>> {
        let reach = match filter.search {
            Some(_) => SEARCHED_AT_ONCE,
            None => paging.reach(caller),
        };
        let before = paging.number(i64::MAX)?;
        let rows = audit::page(&mut self.database.read().await?, filter, before, reach).await?;
        let rows = rows
            .into_iter()
            .map(|(key, scope, entry)| (key, (scope, entry)))
            .collect();
        let Page { items, next } = paging.page_of(rows, reach, |(scope, entry)| {
            caller.operator.covers(scope.as_ref()) && filter.finds(entry)
        });
        Ok(Page {
            items: items.into_iter().map(|(_, entry)| entry).collect(),
            next,
        })
    }
}
