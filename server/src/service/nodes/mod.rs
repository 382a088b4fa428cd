//! Listing and changing nodes.

mod metrics;
mod overview;
mod timeline;

use std::sync::Arc;

use dialhome_shared::api::{self, NodeChange, Page};
use dialhome_shared::name::{self, Labels};
use dialhome_shared::selector::Selector;

use super::audit::{Actor, AuditEvent};
use super::caller::Caller;
use super::confinement::check_gain;
use super::database::{Database, Transaction};
use super::error::{Error, Result};
use super::paging::Paging;
use super::{drift, lookup, removal, retirement};
use crate::clock::now;
use crate::domain::node::{
    CLONE_SUSPECTED, CUT_OFF, Departure, Membership, NAME_CLASH, Node, Replacement,
};
use crate::domain::token;
use crate::store::{nodes, tokens};

/// For a node that has waited for approval to replace another. Gives the one that is revoked.
async fn take_over_name(
    db: &mut Transaction<'_>,
    caller: &Caller,
    node: &mut Node,
) -> Result<Option<Node>> {
    let before = node.clone();
    let Some(Replacement { name, token }) = node.stop_replacing() else {
        return Ok(None);
    };
    node.name = name;
    check_gain(db, caller, Some(&before), node).await?;
    let mut holder = nodes::find(db, &node.name).await?;
    if let Some(holder) = &mut holder {
        caller.confine(
            caller.operator.reaches(holder),
            format!("{}, which it replaces,", holder.name),
        )?;
        let scope = tokens::get(db, &token)
            .await?
            .and_then(|join_token| join_token.scope);
        if !holder.is_in(scope.as_ref()) {
            return Err(Error::Conflict(format!(
                "{} is now outside the scope of the token {token}, which may not replace it; \
                 remove that node first, or rename {}",
                holder.name, before.name
            )));
        }
        removal::replace_node(db, holder, node, &token, Actor::Operator(caller)).await?;
        retirement::begin_for_replaced(db, holder, node, Actor::Operator(caller)).await?;
    }
    let rivals = token::rivals(tokens::for_name(db, &node.name).await?, &token, now());
    removal::revoke_rival_tokens(db, rivals, &token, Actor::Operator(caller)).await?;
    Ok(holder)
}

pub struct Nodes {
    pub(super) database: Arc<Database>,
}

impl Nodes {
    pub async fn nodes(
        &self,
        caller: &Caller,
        selector: Option<&Selector>,
        paging: &Paging,
    ) -> Result<Page<Node>> {
        let after = paging.after.as_deref().unwrap_or_default();
        let mut db = self.database.read().await?;
        let mut found = lookup::list(&mut db, caller, selector, after, paging.limit + 1).await?;
        drift::add_to(&mut db, caller, &mut found).await?;
        Ok(paging.page(found.into_iter().map(|node| (node.name.clone(), node))))
    }

    pub async fn node(&self, caller: &Caller, name_or_id: &str) -> Result<api::Node> {
        let mut db = self.database.read().await?;
        let mut node = lookup::node(&mut db, caller, name_or_id).await?;
        drift::add_to(&mut db, caller, std::slice::from_mut(&mut node)).await?;
        Ok(node.view(now()))
    }

    pub async fn change_node(
        &self,
        caller: &Caller,
        name_or_id: &str,
        change: NodeChange,
    ) -> Result<api::Node> {
        let mut db = self.database.write().await?;
        let mut node = lookup::node(&mut db, caller, name_or_id).await?;
        let labels = change.labels.iter().map(|(key, value)| {
            value
                .as_ref()
                .map_or(format!("{key}-"), |value| format!("{key}={value}"))
        });
        let renaming = change
            .name
            .iter()
            .map(|name| format!("{} becomes {name}", node.name));
        let detail = renaming.chain(labels).collect::<Vec<_>>().join(", ");
        let before = node.clone();
        if let Some(name) = change.name {
            name::check_name(&name).map_err(Error::BadRequest)?;
            if node.membership == Membership::Expected {
                return Err(Error::Conflict(format!(
                    "{} has yet to join, and its token holds its name",
                    node.name
                )));
            }
            if nodes::find(&mut db, &name)
                .await?
                .is_some_and(|holder| holder.id != node.id)
            {
                return Err(Error::Conflict(format!(
                    "another node is named {name}; rename or remove it first"
                )));
            }
            node.name = name;
            node.name_trusted = true;
            node.set_warning(NAME_CLASH, None);
            node.stop_replacing();
        }
        let (claimed, mut given): (Labels, Labels) = node
            .labels
            .into_iter()
            .partition(|(key, _)| key.starts_with(name::SELF_PREFIX));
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
        check_gain(&mut db, caller, Some(&before), &node).await?;
        conclude(
            db,
            caller,
            node,
            AuditEvent::new("node.change", detail),
            "changed",
        )
        .await
    }

    /// It takes effect when the node is next connected.
    pub async fn rotate_node_key(&self, caller: &Caller, name_or_id: &str) -> Result<api::Node> {
        let mut db = self.database.write().await?;
        let node = Node {
            is_key_due: true,
            ..lookup::node(&mut db, caller, name_or_id).await?
        };
        if matches!(node.membership, Membership::Expected | Membership::Revoked) {
            return Err(Error::Conflict(format!(
                "{} is {}, and has no key in use",
                node.name,
                node.status().as_str()
            )));
        }
        conclude(
            db,
            caller,
            node,
            AuditEvent::new("node.rotate_key", ""),
            "asked for a new key",
        )
        .await
    }

    /// Also clears the warnings that asked for an operator's look.
    pub async fn approve_node(&self, caller: &Caller, name_or_id: &str) -> Result<api::Node> {
        let mut db = self.database.write().await?;
        let mut node = lookup::node(&mut db, caller, name_or_id).await?;
        match node.membership {
            Membership::Unapproved | Membership::Member => node.membership = Membership::Member,
            Membership::Expected => {
                return Err(Error::Conflict(format!(
                    "{} has not dialled home yet",
                    node.name
                )));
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
        let node = conclude(
            db,
            caller,
            node,
            AuditEvent::new("node.approve", ""),
            "approved",
        )
        .await?;
        replaced.inspect(|old| removal::log(old, "replaced"));
        Ok(node)
    }

    pub async fn revoke_node(&self, caller: &Caller, name_or_id: &str) -> Result<api::Node> {
        let mut db = self.database.write().await?;
        let mut node = lookup::node(&mut db, caller, name_or_id).await?;
        removal::revoke_node(&mut db, &mut node, Actor::Operator(caller)).await?;
        db.commit().await?;
        removal::log(&node, "revoked");
        Ok(node.view(now()))
    }

    pub async fn remove_node(&self, caller: &Caller, name_or_id: &str) -> Result<api::Node> {
        let mut db = self.database.write().await?;
        let node = lookup::node(&mut db, caller, name_or_id).await?;
        removal::remove_node(&mut db, &node, Actor::Operator(caller), Departure::Removed).await?;
        db.commit().await?;
        removal::log(&node, "removed");
        Ok(node.view(now()))
    }
}

async fn conclude(
    mut db: Transaction<'_>,
    caller: &Caller,
    node: Node,
    event: AuditEvent,
    what: &str,
) -> Result<api::Node> {
    event.on(Some(&node.name)).record(&mut db, caller).await?;
    nodes::save(&mut db, &node).await?;
    db.note_node_change(&node);
    db.commit().await?;
    removal::log(&node, what);
    Ok(node.view(now()))
}
