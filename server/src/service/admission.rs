//! Lets a machine in: checks its proof, and settles who holds the identity.

use std::net::IpAddr;
use std::sync::Arc;

use dialhome_shared::name;
use dialhome_shared::units::{Span, Time};
use dialhome_shared::wire::{self, Hello, Refusal, RefusalCode, Welcome};
use ring::signature::{ED25519, UnparsedPublicKey};
use tokio::sync::oneshot;

use super::audit::{Actor, AuditEvent};
use super::connections::{Connection, Connections};
use super::database::Database;
use super::error::Error;
use super::peers::Peers;
use super::random::new_id;
use super::refusals::Refusals;
use super::settings::Settings;
use super::{clock_mark, removal, retirement, webhook_events};
use crate::domain::joining::{self, Applicant, Joined, Origin};
use crate::domain::node::{CLONE_SUSPECTED, Node, refusal_of_known};
use crate::domain::round::{Connected, Inbound};
use crate::domain::timeline::FirstBoot;
use crate::domain::token::JoinToken;
use crate::store::{Db, first_boots, nodes, retired_keys, tokens};
use crate::{clock, lock};

/// A hello's keys, in their one stored spelling.
struct Keys {
    current: String,
    next: Option<String>,
}

impl Keys {
    /// The node may not have heard that its next key has been taken.
    async fn holder(&self, db: &mut Db) -> Result<Option<Node>, Error> {
        Ok(
            match (nodes::with_key(db, &self.current).await?, &self.next) {
                (None, Some(next)) => nodes::with_key(db, next).await?,
                (found, _) => found,
            },
        )
    }
}

struct Denied(Refusal);

impl<E: Into<Error>> From<E> for Denied {
    fn from(error: E) -> Self {
        deny(RefusalCode::Unavailable, error.into().to_string())
    }
}

fn deny(code: RefusalCode, message: impl Into<String>) -> Denied {
    Denied(Refusal {
        code,
        message: message.into(),
    })
}

pub struct Admission {
    pub(super) database: Arc<Database>,
    pub(super) connections: Arc<Connections>,
    pub(super) peers: Arc<Peers>,
    pub(super) refusals: Arc<Refusals>,
    pub(super) settings: Arc<Settings>,
}

impl Admission {
    pub async fn admit(
        &self,
        hello: &Hello,
        nonce: &str,
        from: Origin,
    ) -> Result<(Arc<Connection>, Welcome), Refusal> {
        match self.try_admit(hello, nonce, from).await {
            Ok(admitted) => Ok(admitted),
            Err(Denied(refusal)) => Err(self.refusals.refuse(refusal, hello, from.address).await),
        }
    }

    /// Says whether a hello would be admitted, and changes nothing.
    pub async fn check_only(
        &self,
        hello: &Hello,
        nonce: &str,
        from: Origin,
    ) -> Result<String, Refusal> {
        let answer = async {
            let keys = self.check_hello(hello, nonce)?;
            let known = keys.holder(&mut self.database.read().await?).await?;
            let Some(node) = known else {
                return Ok(format!(
                    "token {} would let it join",
                    self.check_token(hello, &keys.current, from).await?.id
                ));
            };
            let known = format!(
                "the server knows it as {}, which is {}",
                node.name,
                node.status().as_str()
            );
            refusal_of_known(Some(&node)).map_or(Ok(known), |refusal| Err(Denied(refusal)))
        };
        match answer.await {
            Ok(assurance) => Ok(assurance),
            Err(Denied(refusal)) => Err(self.refusals.refuse(refusal, hello, from.address).await),
        }
    }

    async fn try_admit(
        &self,
        hello: &Hello,
        nonce: &str,
        from: Origin,
    ) -> Result<(Arc<Connection>, Welcome), Denied> {
        let keys = self.check_hello(hello, nonce)?;
        let known = keys.holder(&mut self.database.read().await?).await?;
        let node = match known {
            Some(node) => node,
            None => self.join(hello, &keys.current, from).await?,
        };
        if let Some(refusal) = refusal_of_known(Some(&node)) {
            return Err(Denied(refusal));
        }

        if self.connections.is_banned(&node.id) {
            return Err(deny(
                RefusalCode::Unavailable,
                format!(
                    "{0} is cut off for a minute; see `dialhome node show {0}`",
                    node.name
                ),
            ));
        }
        if self.peers.is_alive_elsewhere(&node).await {
            return Err(self.refuse_clone(&node, from.address).await?);
        }
        let connection = self.connections.create(node.id.clone());
        let mut replaces_connection = false;
        while let Some(holder) = self.connections.claim(&connection) {
            if holder.is_alive(self.settings.probe_time()).await {
                return Err(self.refuse_clone(&node, from.address).await?);
            }
            replaces_connection |= !holder.is_ended();
            self.connections.end(&holder);
        }
        let connected = Connected {
            address: from.address,
            protocol: hello.protocol,
            boot_id: hello.boot_id.clone(),
            uptime: Span(hello.uptime_ms),
            clock: Time(hello.clock_ms),
            labels: hello.labels.clone(),
            next_key: keys.next,
            replaces_connection,
        };
        let node = self
            .store_connection(&connection, connected)
            .await
            .inspect_err(|_| self.connections.end(&connection))?;
        tracing::info!(node = node.name, address = %from.address, "node connected");
        let welcome = Welcome {
            node: node.id,
            name: node.name,
            urls: self.settings.urls.clone(),
            heartbeat: self.settings.heartbeat,
            roots: self.settings.roots.clone(),
            pin: self.settings.pin,
            rotate_key: node.is_key_due,
        };
        Ok((connection, welcome))
    }

    /// Its first round makes it the one that speaks for the node.
    async fn store_connection(
        &self,
        connection: &Arc<Connection>,
        connected: Connected,
    ) -> Result<Node, Denied> {
        let (sender, admitted) = oneshot::channel();
        lock(&connection.mailbox).admitted = Some(sender);
        self.connections
            .queue
            .deliver(connection, Inbound::Connected(Box::new(connected)), 0);
        admitted
            .await
            .map_err(|_| deny(RefusalCode::Unavailable, "the server is stopping"))?
            .map_err(Denied)
    }

    /// Makes a node of a new key that comes with a good token: loads, has the [domain](joining::join) decide, and stores.
    async fn join(&self, hello: &Hello, key: &str, origin: Origin) -> Result<Node, Denied> {
        // Checked once on a reader, so that bad tokens never hold up the writer.
        self.check_token(hello, key, origin).await?;
        let mut db = self.database.write().await?;
        if let Some(node) = nodes::with_key(&mut db, key).await? {
            return Ok(node);
        }
        let token = stored_token(&mut db, hello).await?;
        let name = joining::wanted_name(hello, token.as_ref());
        let has_name = token
            .as_ref()
            .is_some_and(|token| token.terms.name.is_some());
        let loaded = joining::Loaded {
            name_holder: nodes::find(&mut db, name).await?,
            name_tokens: if has_name {
                tokens::for_name(&mut db, name).await?
            } else {
                Vec::new()
            },
            original: match &hello.cloned_from {
                Some(original) => nodes::find(&mut db, original).await?,
                None => None,
            },
            token,
        };
        let now = clock_mark::time_of_joining(&mut db).await?;

        let applicant = Applicant {
            hello,
            key,
            origin,
            now,
            ahead: clock::ahead(),
        };
        let Joined {
            mut node,
            token,
            mut replaced,
            rival_tokens,
        } = joining::join(&applicant, loaded, new_id(name::NODE_ID_PREFIX)?).map_err(Denied)?;

        let actor = Actor::Machine(origin.address);
        tokens::update(&mut db, &token).await?;
        if let Some(holder) = &mut replaced {
            removal::replace_node(&mut db, holder, &node, &token.id, actor).await?;
            retirement::begin_for_replaced(&mut db, holder, &mut node, actor).await?;
        }
        removal::revoke_rival_tokens(&mut db, rival_tokens, &token.id, actor).await?;
        nodes::save(&mut db, &node).await?;
        let boot = FirstBoot {
            token_at: token.created_at,
            is_token_shared: token.terms.uses != Some(1),
            boot_id: hello.boot_id.clone(),
            booted_at: now.minus(Span(hello.uptime_ms)),
            joined_at: now,
            phases: Vec::new(),
        };
        first_boots::save(&mut db, &node.id, &boot).await?;
        db.note_fleet_change(&node.id);
        db.emit(webhook_events::node_joined(&node)).await?;
        AuditEvent::new("node.join", format!("with the token {}", token.id))
            .on(Some(&node.name))
            .record_by(&mut db, actor)
            .await?;
        db.commit().await?;
        tracing::info!(node = node.name, id = node.id, token = token.id, address = %origin.address, "node joined");
        replaced.inspect(|old| removal::log(old, "replaced"));
        Ok(node)
    }

    async fn check_token(
        &self,
        hello: &Hello,
        key: &str,
        origin: Origin,
    ) -> Result<JoinToken, Denied> {
        let mut db = self.database.read().await?;
        let stored = stored_token(&mut db, hello).await?;
        let retired_at = retired_keys::retired_at(&mut db, key).await?;
        let token = joining::check_token(
            &Applicant {
                hello,
                key,
                origin,
                now: clock::now(),
                ahead: clock::ahead(),
            },
            stored,
        );
        token
            .and_then(|token| joining::check_return(token, retired_at))
            .map_err(Denied)
    }

    fn check_hello(&self, hello: &Hello, nonce: &str) -> Result<Keys, Denied> {
        let check = |key: &str, signature: &str| {
            let key = hex::decode(key).unwrap_or_default();
            let signature = hex::decode(signature).unwrap_or_default();
            let is_for = |pin: &_| {
                UnparsedPublicKey::new(&ED25519, &key)
                    .verify(wire::challenge_text(*pin, nonce).as_bytes(), &signature)
                    .is_ok()
            };
            let is_good =
                is_for(&self.settings.pin) || self.settings.former_pins.iter().any(is_for);
            let fault = "its signature does not match its key, or is meant for a different server";
            is_good
                .then(|| hex::encode(key))
                .ok_or_else(|| deny(RefusalCode::BadHello, fault))
        };
        let current = check(&hello.key, &hello.signature)?;
        let next = hello
            .next
            .as_ref()
            .map(|next| check(&next.key, &next.signature))
            .transpose()?;
        name::check_name(&hello.name)
            .and(name::check_labels(&hello.labels))
            .map_err(|cause| deny(RefusalCode::BadHello, cause))?;
        Ok(Keys { current, next })
    }

    async fn refuse_clone(&self, node: &Node, from: IpAddr) -> Result<Denied, Denied> {
        let mut db = self.database.write().await?;
        if let Some(mut node) = nodes::find(&mut db, &node.id).await? {
            let message = format!(
                "a second machine, at {from}, dialled with this node's key at {}: a clone of it",
                clock::wall()
            );
            node.set_warning(CLONE_SUSPECTED, Some(message));
            nodes::save(&mut db, &node).await?;
        }
        db.commit().await?;
        let message = format!(
            "it is a clone of {}, which is connected and keeps the identity; the clone must join with a valid token",
            node.name
        );
        Ok(deny(RefusalCode::Clone, message))
    }
}

async fn stored_token(db: &mut Db, hello: &Hello) -> Result<Option<JoinToken>, Error> {
    let Some(token) = &hello.token else {
        return Ok(None);
    };
    Ok(tokens::get(db, &token.id()).await?)
}
