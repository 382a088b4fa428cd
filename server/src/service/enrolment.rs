//! Makes a node of a new key that comes with a good token.

use dialhome_shared::id::Sha256;
use dialhome_shared::name::NODE_ID_PREFIX;
use dialhome_shared::wire::{Hello, RefusalCode};

use super::admission::{Denied, deny};
use super::audit::Actor;
use super::{AuditEvent, Origin, Service, clock_mark, new_id, now, removal};
use crate::clock;
use crate::domain::node::{CLONE_SUSPECTED, Membership, NAME_CLASH, Node};
use crate::domain::token::{self, JoinToken};
use crate::store::{Db, nodes, tokens};

impl Service {
    pub(super) async fn enrol(&self, hello: &Hello, key: String, from: Origin) -> Result<Node, Denied> {
        // Checked once on a reader, so that bad tokens never hold up the writer.
        good_token(&mut self.store.read().await?, hello, from).await?;
        let mut db = self.store.write().await?;
        if let Some(node) = nodes::with_key(&mut db, &key).await? {
            return Ok(node);
        }
        let mut join_token = good_token(&mut db, hello, from).await?;
        join_token.used = join_token.used.saturating_add(1);
        tokens::update(&mut db, &join_token).await?;

        let terms = join_token.terms;
        let wanted = terms.name.clone().unwrap_or_else(|| hello.name.clone());
        let joined_at = clock_mark::time_of_joining(&mut db).await?;
        let mut node =
            Node::expected(new_id(NODE_ID_PREFIX)?, wanted.clone(), terms.labels.clone(), joined_at);
        node.name_trusted = terms.name.is_some();
        let actor = Actor::Machine(from.address);
        let mut replaced = None;
        match nodes::find(&mut db, &wanted).await? {
            None => {}
            Some(holder)
                if holder.membership == Membership::Expected
                    && node.name_trusted
                    && holder.is_in(join_token.scope.as_ref()) =>
            {
                let all = tokens::for_name(&mut db, &wanted).await?;
                let labels = token::labels_on_joining(&holder, &all, &join_token.id, &terms.labels);
                node = Node { labels, ..holder };
            }
            // A clone carries its original's token, but is not its rebuild.
            Some(mut holder)
                if terms.replace
                    && holder.is_in(join_token.scope.as_ref())
                    && hello.cloned_from.as_ref() != Some(&holder.id) =>
            {
                if terms.approval && holder.membership != Membership::Revoked {
                    node.wait_to_replace(&wanted, &join_token.id);
                } else {
                    removal::replace_node(&mut db, &mut holder, &node, &join_token.id, actor).await?;
                    replaced = Some(holder);
                }
            }
            Some(_) => {
                (node.name, node.name_trusted) = (node.suffixed_name(&wanted), false);
                let advice = format!("if it is {wanted} rebuilt, remove the old node and rename this one");
                node.set_warning(
                    NAME_CLASH,
                    Some(format!("it asked for the name {wanted}, which another node holds; {advice}")),
                );
            }
        }
        if terms.name.as_ref() == Some(&node.name) {
            removal::revoke_rival_tokens(&mut db, &node.name, &join_token.id, actor).await?;
        }
        if let Some(original) = &hello.cloned_from
            && let Some(original) = nodes::find(&mut db, original).await?
        {
            node.set_warning(
                CLONE_SUSPECTED,
                Some(format!("it says that it is a clone of {}", original.name)),
            );
        }
        node.membership = if terms.approval { Membership::Unapproved } else { Membership::Member };
        (node.public_key, node.ephemeral, node.last_seen_at) = (Some(key), terms.ephemeral, Some(now()));
        nodes::save(&mut db, &node).await?;
        self.emit_node_joined(&mut db, &node).await?;
        AuditEvent::new("node.join", format!("with the token {}", join_token.id))
            .on(Some(&node.name))
            .record_from(&mut db, from.address)
            .await?;
        self.commit(db, Vec::new()).await?;
        self.hub.fleet.notify_one();
        tracing::info!(node = node.name, id = node.id, token = join_token.id, address = %from.address, "node joined");
        replaced.inspect(|old| self.announce(old, "replaced"));
        Ok(node)
    }
}

pub(super) async fn good_token(db: &mut Db, hello: &Hello, from: Origin) -> Result<JoinToken, Denied> {
    let Some(token) = &hello.token else {
        let message = "the server does not know this node, which has no token; give it one from `dialhome token create`";
        return Err(deny(RefusalCode::NodeUnknown, message));
    };
    let join_token = tokens::get(db, &token.id())
        .await?
        .filter(|join_token| join_token.secret_hash == Sha256::of(&token.secret));
    let wrong =
        || format!("token {} is wrong: this server did not make it; check it for typing errors", token.id());
    let join_token = join_token.ok_or_else(|| deny(RefusalCode::TokenUnknown, wrong()))?;
    if let Some(doubt) =
        from.doubt.filter(|_| !join_token.terms.from.is_empty() && join_token.is_active(now()))
    {
        let (id, address) = (&join_token.id, from.address);
        let message = format!(
            "token {id} is only for some addresses, and this machine's is not known: {address} {doubt}"
        );
        return Err(deny(RefusalCode::TokenAddress, message));
    }
    join_token.admits(from.address, now(), clock::ahead()).map_err(Denied)?;
    Ok(join_token)
}
