//! Finding and changing nodes.

use dialhome_shared::api::{self, NodeChange, Page, Refused};
use dialhome_shared::name::{self, Labels};
use dialhome_shared::selector::Selector;
use dialhome_shared::text;

use super::audit::Actor;
use super::{AuditEvent, Caller, Error, Paging, Result, Service, access, now, removal};
use crate::domain::node::{CLONE_SUSPECTED, CUT_OFF, Membership, NAME_CLASH, Node, Replacement};
use crate::store::{self, Db, nodes, tokens};

const SCAN_ROWS: usize = 1000;

/// Up to `limit` matching nodes, by name.
pub(super) async fn select(
    db: &mut Db,
    selector: Option<&Selector>,
    scope: Option<&Selector>,
    after: &str,
    limit: usize,
) -> Result<Vec<Node>> {
    if let Some(literal) = selector.and_then(Selector::literal).filter(|_| after.is_empty()) {
        return Ok(nodes::find(db, literal).await?.into_iter().filter(|node| node.is_in(scope)).collect());
    }
    let (mut found, mut after) = (Vec::new(), after.to_owned());
    while found.len() < limit {
        let rows = if selector.or(scope).is_some() { SCAN_ROWS } else { SCAN_ROWS.min(limit - found.len()) };
        let batch = nodes::page(db, &after, rows).await?;
        let Some(last) = batch.last() else { break };
        after = last.name.clone();
        found.extend(
            batch
                .into_iter()
                .filter(|node| node.is_in(scope) && selector.is_none_or(|selector| node.matches(selector))),
        );
    }
    found.truncate(limit);
    Ok(found)
}

/// What a selector that matches nothing may have meant.
pub(super) async fn advice(db: &mut Db, caller: &Caller, selector: &Selector) -> Result<String> {
    let all = select(db, None, caller.scope(), "", usize::MAX).await?;
    let labels = all.iter().flat_map(|node| &node.labels).map(|(key, value)| format!("{key}={value}"));
    let labels: Vec<String> = labels.collect::<std::collections::BTreeSet<_>>().into_iter().collect();
    Ok(selector.advice(&all.into_iter().map(|node| node.name).collect::<Vec<_>>(), &labels))
}

pub(super) async fn require(db: &mut Db, caller: &Caller, name_or_id: &str) -> Result<Node> {
    if let Some(node) = nodes::find(db, name_or_id).await? {
        return caller.confine(caller.operator.reaches(&node), name_or_id).map(|()| node);
    }
    let advice = match name_or_id.parse::<Selector>() {
        Ok(selector) if selector.literal().is_some() => {
            let all = select(db, None, caller.scope(), "", usize::MAX).await?;
            selector.advice(&all.into_iter().map(|node| node.name).collect::<Vec<_>>(), &[])
        }
        _ => "give one node's name or ID".to_owned(),
    };
    Err(Error::NotFound(format!("there is no node `{}`; {advice}", text::shorten(name_or_id, 80))))
}

/// Refuses a `KEY!=VALUE` that is a slip, and so would leave out no node. Gives warnings of the doubtful ones.
pub(super) async fn check_exclusions(
    db: &mut Db,
    caller: &Caller,
    selector: &Selector,
) -> Result<Vec<String>> {
    if !selector.has_exclusions() {
        return Ok(Vec::new());
    }
    let fleet = select(db, None, caller.scope(), "", usize::MAX).await?;
    selector.check_exclusions(fleet.iter().map(|node| &node.labels)).map_err(Error::BadRequest)
}

/// One page of a list that the caller has asked for. The selector is checked with the first.
pub(super) async fn list(
    db: &mut Db,
    caller: &Caller,
    selector: Option<&Selector>,
    after: &str,
    limit: usize,
) -> Result<Vec<Node>> {
    if let Some(selector) = selector.filter(|_| after.is_empty()) {
        check_exclusions(db, caller, selector).await?;
    }
    select(db, selector, caller.scope(), after, limit).await
}

/// For a node that has waited for approval to replace another. Gives the one that is revoked.
async fn take_over_name(db: &mut Db, caller: &Caller, node: &mut Node) -> Result<Option<Node>> {
    let before = node.clone();
    let Some(Replacement { name, token }) = node.stop_replacing() else { return Ok(None) };
    node.name = name;
    access::check_gain(db, caller, Some(&before), node).await?;
    let mut holder = nodes::find(db, &node.name).await?;
    if let Some(holder) = &mut holder {
        caller.confine(caller.operator.reaches(holder), format!("{}, which it replaces,", holder.name))?;
        let scope = tokens::get(db, &token).await?.and_then(|join_token| join_token.scope);
        if !holder.is_in(scope.as_ref()) {
            return Err(Error::Conflict(format!(
                "{} is now outside the scope of the token {token}, which may not replace it; \
                 remove that node first, or rename {}",
                holder.name, before.name
            )));
        }
        removal::replace_node(db, holder, node, &token, Actor::Operator(caller)).await?;
    }
    removal::revoke_rival_tokens(db, &node.name, &token, Actor::Operator(caller)).await?;
    Ok(holder)
}

impl Service {
    pub async fn nodes(
        &self,
        caller: &Caller,
        selector: Option<&Selector>,
        paging: &Paging,
    ) -> Result<Page<api::Node>> {
        let after = paging.after.as_deref().unwrap_or_default();
        let mut db = self.store.read().await?;
        let found = list(&mut db, caller, selector, after, paging.limit + 1).await?;
        Ok(paging.page(found.into_iter().map(|node| (node.name.clone(), node.view(now())))))
    }

    pub async fn node(&self, caller: &Caller, name_or_id: &str) -> Result<api::Node> {
        Ok(require(&mut self.store.read().await?, caller, name_or_id).await?.view(now()))
    }

    pub async fn change_node(
        &self,
        caller: &Caller,
        name_or_id: &str,
        change: NodeChange,
    ) -> Result<api::Node> {
        let mut db = self.store.write().await?;
        let mut node = require(&mut db, caller, name_or_id).await?;
        let labels = change
            .labels
            .iter()
            .map(|(key, value)| value.as_ref().map_or(format!("{key}-"), |value| format!("{key}={value}")));
        let renaming = change.name.iter().map(|name| format!("{} becomes {name}", node.name));
        let (before, detail) = (node.clone(), renaming.chain(labels).collect::<Vec<_>>().join(", "));
        if let Some(name) = change.name {
            name::check_name(&name).map_err(Error::BadRequest)?;
            if node.membership == Membership::Expected {
                return Err(Error::Conflict(format!(
                    "{} has yet to join, and its token holds its name",
                    node.name
                )));
            }
            if nodes::find(&mut db, &name).await?.is_some_and(|holder| holder.id != node.id) {
                return Err(Error::Conflict(format!(
                    "another node is named {name}; rename or remove it first"
                )));
            }
            (node.name, node.name_trusted) = (name, true);
            node.set_warning(NAME_CLASH, None);
            node.stop_replacing();
        }
        let (claimed, mut given): (Labels, Labels) =
            node.labels.into_iter().partition(|(key, _)| key.starts_with(name::SELF_PREFIX));
        for (key, value) in change.labels {
            match value {
                Some(value) => _ = given.insert(key, value),
                None if given.remove(&key).is_some() => {}
                None => {
                    return Err(Error::NotFound(format!(
                        "{} has no label `{key}` that an operator can remove",
                        node.name
                    )));
                }
            }
        }
        name::check_labels(&given).map_err(Error::BadRequest)?;
        node.labels = given.into_iter().chain(claimed).collect();
        access::check_gain(&mut db, caller, Some(&before), &node).await?;
        self.conclude(db, caller, node, AuditEvent::new("node.change", detail), "changed").await
    }

    /// It takes effect when the node is next connected.
    pub async fn rotate_node_key(&self, caller: &Caller, name_or_id: &str) -> Result<api::Node> {
        let mut db = self.store.write().await?;
        let node = Node { is_key_due: true, ..require(&mut db, caller, name_or_id).await? };
        if matches!(node.membership, Membership::Expected | Membership::Revoked) {
            return Err(Error::Conflict(format!(
                "{} is {}, and has no key in use",
                node.name,
                node.status().as_str()
            )));
        }
        self.conclude(db, caller, node, AuditEvent::new("node.rotate_key", ""), "asked for a new key").await
    }

    /// Also clears the warnings that asked for an operator's look.
    pub async fn approve_node(&self, caller: &Caller, name_or_id: &str) -> Result<api::Node> {
        let mut db = self.store.write().await?;
        let mut node = require(&mut db, caller, name_or_id).await?;
        match node.membership {
            Membership::Unapproved | Membership::Member => node.membership = Membership::Member,
            Membership::Expected => {
                return Err(Error::Conflict(format!("{} has not dialled home yet", node.name)));
            }
            Membership::Revoked => {
                return Err(Error::Conflict(format!(
                    "{} is revoked; remove it, and let it join with a new token",
                    node.name
                )));
            }
        }
        node.set_warning(NAME_CLASH, None);
        node.set_warning(CLONE_SUSPECTED, None);
        node.set_warning(CUT_OFF, None);
        let replaced = take_over_name(&mut db, caller, &mut node).await?;
        let node = self.conclude(db, caller, node, AuditEvent::new("node.approve", ""), "approved").await?;
        replaced.inspect(|old| self.announce(old, "replaced"));
        Ok(node)
    }

    pub async fn revoke_node(&self, caller: &Caller, name_or_id: &str) -> Result<api::Node> {
        let mut db = self.store.write().await?;
        let mut node = require(&mut db, caller, name_or_id).await?;
        removal::revoke_node(&mut db, &mut node, Actor::Operator(caller)).await?;
        self.commit(db, Vec::new()).await?;
        self.announce(&node, "revoked");
        Ok(node.view(now()))
    }

    pub async fn remove_node(&self, caller: &Caller, name_or_id: &str) -> Result<api::Node> {
        let mut db = self.store.write().await?;
        let node = require(&mut db, caller, name_or_id).await?;
        removal::remove_node(&mut db, &node, Actor::Operator(caller), None).await?;
        self.commit(db, Vec::new()).await?;
        self.announce(&node, "removed");
        Ok(node.view(now()))
    }

    /// A machine that was turned away is in no scope.
    pub async fn refusals(&self, caller: &Caller, paging: &Paging) -> Result<Page<Refused>> {
        if caller.scope().is_some() {
            return Ok(Page { items: Vec::new(), next: None });
        }

        Ok(paging.page(
            store::refusals(&mut self.store.read().await?, paging.number(i64::MAX)?, paging.limit + 1)
                .await?,
        ))
    }

    async fn conclude(
        &self,
        mut db: store::Transaction,
        caller: &Caller,
        node: Node,
        event: AuditEvent,
        what: &str,
    ) -> Result<api::Node> {
        event.on(Some(&node.name)).record(&mut db, caller).await?;
        nodes::save(&mut db, &node).await?;
        self.commit(db, Vec::new()).await?;
        self.announce(&node, what);
        Ok(node.view(now()))
    }

    pub(super) fn announce(&self, node: &Node, what: &str) {
        tracing::info!(node = node.name, id = node.id, "node {what}");
        self.hub.wake_node(&node.id);
        self.hub.access.send_replace(());
        self.hub.fleet.notify_one();
    }
}
