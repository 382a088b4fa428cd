//! Who is calling, whether they still may, and what a scope keeps them from.

use std::net::IpAddr;
use std::time::Duration;

use dialhome_shared::api::{NewOperator, OperatorInfo, Page, Role};
use dialhome_shared::id::Sha256;
use dialhome_shared::name;
use dialhome_shared::selector::Selector;

use super::audit::{Actor, AuditEvent};
use super::{Error, Paging, Result, Service, nodes, now, random, results};
use crate::domain::access::{Need, Operator};
use crate::domain::node::Node;
use crate::store::{Db, operators, runs, secrets};

/// For expiry, and for what another server has changed.
const RECHECK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Caller {
    pub operator: Operator,
    pub address: IpAddr,
}

impl Caller {
    pub fn scope(&self) -> Option<&Selector> {
        self.operator.scope.as_ref()
    }

    pub fn needs(&self, need: Need) -> Result<()> {
        let Operator { name, role, .. } = &self.operator;
        let least = Role::ALL.into_iter().find(|role| need.is_met_by(*role)).map_or("", Role::as_str);
        let refusal =
            || Error::Forbidden(format!("{name} has the role {}, and this needs {least}", role.as_str()));
        need.is_met_by(*role).then_some(()).ok_or_else(refusal)
    }

    /// `what` completes "… is outside".
    pub(super) fn confine(&self, is_inside: bool, what: impl std::fmt::Display) -> Result<()> {
        match self.scope().filter(|_| !is_inside) {
            Some(scope) => Err(Error::Forbidden(format!(
                "{what} is outside `{scope}`, to which the key of {} is confined",
                self.operator.name
            ))),
            None => Ok(()),
        }
    }
}

/// The pin rides along, so that a key and a URL are enough to log in.
pub fn new_api_key(pin: Sha256) -> Result<String> {
    Ok(format!("dhk1-{}-{pin}", hex::encode(random::<32>()?)))
}

/// Refuses a confined key a node, new or changed, that would be outside its scope or would be sent what is others'.
pub(super) async fn check_gain(
    db: &mut Db,
    caller: &Caller,
    before: Option<&Node>,
    after: &Node,
) -> Result<()> {
    let operator = &caller.operator;
    if operator.scope.is_none() {
        return Ok(());
    }
    caller.confine(operator.reaches(after), "a node with that name and those labels")?;
    for id in runs::open_plans(db).await? {
        let (run, _) = results::require(db, &id).await?;
        let gains = after.is_in(run.terms.scope.as_ref())
            && run.stages.iter().any(|stage| operator.would_gain(&stage.plan.target, before, after));
        caller.confine(
            !gains || operator.covers(run.terms.scope.as_ref()),
            "an open plan that would take in such a node",
        )?;
    }
    for scope in secrets::page(db, "", usize::MAX).await?.iter().filter_map(|secret| secret.scope.as_ref()) {
        caller.confine(
            operator.covers(Some(scope)) || !operator.would_gain(scope, before, after),
            "a secret that is meant for such a node",
        )?;
    }
    Ok(())
}

impl Service {
    pub async fn authenticate(&self, key_hash: Sha256, address: IpAddr) -> Result<Caller> {
        match operators::with_key(&mut self.store.read().await?, key_hash).await? {
            Some(operator) if operator.is_active(now()) => Ok(Caller { operator, address }),
            Some(operator) => Err(Error::Unauthorized(format!(
                "the key of {} is {}; ask an admin for another",
                operator.name,
                operator.status(now())
            ))),
            None => Err(Error::no_key()),
        }
    }

    /// What does not exist is no concern here.
    pub async fn check_reach(&self, caller: &Caller, node: Option<&str>, run: Option<&str>) -> Result<()> {
        if caller.scope().is_none() {
            return Ok(());
        }
        let mut db = self.store.read().await?;
        if let Some(name) = node {
            nodes::require(&mut db, caller, name).await?;
        }
        if let Some(id) = run {
            caller.confine(
                caller.operator.covers(results::require(&mut db, id).await?.0.terms.scope.as_ref()),
                id,
            )?;
        }
        Ok(())
    }

    /// Ends once the caller's key is no longer good, or no longer reaches the node.
    pub async fn until_access_ends(&self, caller: &Caller, node: Option<&str>) -> Error {
        let mut changes = self.hub.access.subscribe();
        loop {
            let _ = tokio::time::timeout(RECHECK, changes.changed()).await;
            let checked = async {
                self.check_reach(
                    &self.authenticate(caller.operator.key_hash, caller.address).await?,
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
        let operators = operators::page(&mut self.store.read().await?, "", usize::MAX).await?;
        if let Some(admin) = operators.iter().find(|operator| operator.name == "admin" && !is_new) {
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
        };
        let mut db = self.store.write().await?;
        if operators.iter().any(|earlier| earlier.name == "admin" && earlier.is_active(now())) {
            let detail = "admin: its key was replaced, as the server started without an admin.toml";
            AuditEvent::new("operator.revoke", detail).record_by(&mut db, Actor::Server).await?;
        }
        operators::save(&mut db, &admin).await?;
        Ok(db.commit().await?)
    }

    pub async fn create_operator(
        &self,
        caller: &Caller,
        NewOperator { name, role, scope, ttl }: NewOperator,
    ) -> Result<OperatorInfo> {
        if name.len() > 100
            || !name.starts_with(|first: char| first.is_ascii_alphanumeric())
            || !name.chars().all(|c| name::is_name_character(c) || c == '@')
        {
            return Err(Error::BadRequest(
                "an operator's name has up to 100 letters, digits, `-`, `_`, `.` and `@`".to_owned(),
            ));
        }
        if scope.as_ref().is_some_and(Selector::trusts_nodes) {
            return Err(Error::BadRequest(
                "a scope cannot go by `self.` labels, which nodes choose for themselves".to_owned(),
            ));
        }
        let (scope, key) =
            (scope.filter(|scope| scope.to_string() != "all"), new_api_key(self.settings.pin)?);
        caller.confine(caller.operator.covers(scope.as_ref()), "a key with that scope")?;
        // No key makes one that outlives it.
        let expires_at =
            [ttl.map(|ttl| now().plus(ttl)), caller.operator.expires_at].into_iter().flatten().min();
        let mut db = self.store.write().await?;
        if let Some(scope) = &scope {
            nodes::check_exclusions(&mut db, caller, scope).await?;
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
        };
        operators::save(&mut db, &operator).await?;
        let confined = operator.scope.as_ref().map(|scope| format!(" for {scope}")).unwrap_or_default();
        AuditEvent::new("operator.create", format!("{} as {}{confined}", operator.name, role.as_str()))
            .record(&mut db, caller)
            .await?;
        db.commit().await?;
        Ok(OperatorInfo { key: Some(key), ..operator.info(now()) })
    }

    pub async fn operators(&self, caller: &Caller, paging: &Paging) -> Result<Page<OperatorInfo>> {
        let rows = operators::page(
            &mut self.store.read().await?,
            paging.after.as_deref().unwrap_or_default(),
            usize::MAX,
        )
        .await?;
        let seen = rows.into_iter().filter(|other| caller.operator.covers(other.scope.as_ref()));
        Ok(paging.page(seen.map(|operator| (operator.name.clone(), operator.info(now())))))
    }

    pub async fn revoke_operator(&self, caller: &Caller, name: &str) -> Result<OperatorInfo> {
        let mut db = self.store.write().await?;
        let missing = || {
            Error::NotFound(
                "there is no operator of that name; `dialhome operator list` shows them".to_owned(),
            )
        };
        let operator =
            Operator { revoked: true, ..operators::get(&mut db, name).await?.ok_or_else(missing)? };
        caller.confine(caller.operator.covers(operator.scope.as_ref()), name)?;
        operators::save(&mut db, &operator).await?;
        AuditEvent::new("operator.revoke", name).record(&mut db, caller).await?;
        db.commit().await?;
        self.hub.access.send_replace(());
        Ok(operator.info(now()))
    }
}
