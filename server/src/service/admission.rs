//! Lets a machine in: checks its proof, and settles who holds the identity.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use dialhome_shared::units::{Span, Time};
use dialhome_shared::wire::{self, Hello, Refusal, RefusalCode, Welcome};
use dialhome_shared::{name, text};
use ring::signature::{ED25519, UnparsedPublicKey};

use super::enrolment::good_token;
use super::{AuditEvent, Connection, Error, Service, now};
use crate::clock;
use crate::domain::node::{CLONE_SUSPECTED, Disconnect, Membership, Node};
use crate::store::{Db, jobs, nodes};

/// An earlier connection has one heartbeat to answer a probe, within these bounds.
const PROBE_TIME: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(15));
/// Where a request came from.
#[derive(Clone, Copy)]
pub struct Origin {
    pub address: IpAddr,
    /// Why that may be a proxy's address rather than the client's, in words that follow it.
    pub doubt: Option<&'static str>,
}

impl From<IpAddr> for Origin {
    fn from(address: IpAddr) -> Self {
        Self { address, doubt: None }
    }
}

/// A hello's keys, in their one stored spelling.
struct Keys {
    current: String,
    next: Option<String>,
}

impl Keys {
    /// The node may not have heard that its next key has been taken.
    async fn holder(&self, db: &mut Db) -> super::Result<Option<Node>> {
        Ok(match (nodes::with_key(db, &self.current).await?, &self.next) {
            (None, Some(next)) => nodes::with_key(db, next).await?,
            (found, _) => found,
        })
    }
}

pub(super) struct Denied(pub Refusal);

impl<E: Into<Error>> From<E> for Denied {
    fn from(error: E) -> Self {
        deny(RefusalCode::Unavailable, error.into().to_string())
    }
}

pub(super) fn deny(code: RefusalCode, message: impl Into<String>) -> Denied {
    Denied(Refusal { code, message: message.into() })
}

/// Why a node that the server knew may not stay connected, if it may not.
pub(super) fn refusal_of_known(node: Option<&Node>) -> Option<Refusal> {
    let (code, message) = match node {
        None => (
            RefusalCode::NodeUnknown,
            "this node was removed from the server; it needs a new token".to_owned(),
        ),
        Some(node) if node.membership == Membership::Revoked => {
            let name = &node.name;
            (
                RefusalCode::NodeRevoked,
                format!(
                    "node {name} was revoked; to let it back, `dialhome node remove {name}` and give it a new token"
                ),
            )
        }
        Some(_) => return None,
    };
    Some(Refusal { code, message })
}

impl Service {
    pub async fn admit(
        &self,
        hello: &Hello,
        nonce: &str,
        from: Origin,
    ) -> Result<(Arc<Connection>, Welcome), Refusal> {
        match self.try_admit(hello, nonce, from).await {
            Ok(admitted) => Ok(admitted),
            Err(denied) => Err(self.refuse(denied, hello, from.address).await),
        }
    }

    /// Says whether a hello would be admitted, and changes nothing.
    pub async fn enquire(&self, hello: &Hello, nonce: &str, from: Origin) -> Result<String, Refusal> {
        let answer = async {
            let keys = self.check_hello(hello, nonce)?;
            let mut db = self.store.read().await?;
            let Some(node) = keys.holder(&mut db).await? else {
                return Ok(format!("token {} would let it join", good_token(&mut db, hello, from).await?.id));
            };
            let known = format!("the server knows it as {}, which is {}", node.name, node.status().as_str());
            refusal_of_known(Some(&node)).map_or(Ok(known), |refusal| Err(Denied(refusal)))
        };
        match answer.await {
            Ok(assurance) => Ok(assurance),
            Err(denied) => Err(self.refuse(denied, hello, from.address).await),
        }
    }

    pub(super) fn probe_time(&self) -> Duration {
        self.settings.heartbeat.duration().clamp(PROBE_TIME.0, PROBE_TIME.1)
    }

    async fn try_admit(
        &self,
        hello: &Hello,
        nonce: &str,
        from: Origin,
    ) -> Result<(Arc<Connection>, Welcome), Denied> {
        let keys = self.check_hello(hello, nonce)?;
        let known = keys.holder(&mut self.store.read().await?).await?;
        let node = match known {
            Some(node) => node,
            None => self.enrol(hello, keys.current, from).await?,
        };
        if let Some(refusal) = refusal_of_known(Some(&node)) {
            return Err(Denied(refusal));
        }

        if self.hub.is_banned(&node.id) {
            return Err(deny(
                RefusalCode::Unavailable,
                format!("{0} is cut off for a minute; see `dialhome node show {0}`", node.name),
            ));
        }
        if self.is_alive_elsewhere(&node).await {
            return Err(self.refuse_clone(&node, from.address).await?);
        }
        let session = Arc::new(Connection::new(node.id.clone()));
        let mut was_held = false;
        while let Some(holder) = self.hub.claim(&session) {
            if holder.is_alive(self.probe_time()).await {
                return Err(self.refuse_clone(&node, from.address).await?);
            }
            was_held |= !*holder.ended.borrow();
            self.hub.end(&holder);
        }
        let opened = self
            .open_session(&session, hello, keys.next, from.address, was_held)
            .await
            .inspect_err(|_| self.hub.end(&session))?;
        let (urls, heartbeat) = (self.settings.urls.clone(), self.settings.heartbeat);
        Ok((
            session,
            Welcome {
                node: opened.id,
                name: opened.name,
                urls,
                heartbeat,
                roots: self.settings.roots.clone(),
                pin: self.settings.pin,
                rotate_key: opened.is_key_due,
            },
        ))
    }

    fn check_hello(&self, hello: &Hello, nonce: &str) -> Result<Keys, Denied> {
        let check = |key: &str, signature: &str| {
            let (key, signature) =
                (hex::decode(key).unwrap_or_default(), hex::decode(signature).unwrap_or_default());
            let is_for = |pin: &_| {
                UnparsedPublicKey::new(&ED25519, &key)
                    .verify(wire::challenge_text(*pin, nonce).as_bytes(), &signature)
                    .is_ok()
            };
            let is_good = is_for(&self.settings.pin) || self.settings.former_pins.iter().any(is_for);
            let fault = "its signature does not match its key, or is meant for another server than this one";
            is_good.then(|| hex::encode(key)).ok_or_else(|| deny(RefusalCode::BadHello, fault))
        };
        let current = check(&hello.key, &hello.signature)?;
        let next = hello.next.as_ref().map(|next| check(&next.key, &next.signature)).transpose()?;
        name::check_name(&hello.name)
            .and(name::check_labels(&hello.labels))
            .map_err(|cause| deny(RefusalCode::BadHello, cause))?;
        Ok(Keys { current, next })
    }

    async fn refuse_clone(&self, node: &Node, from: IpAddr) -> Result<Denied, Denied> {
        let mut db = self.store.write().await?;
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
            "it is a clone of {}, which is connected and keeps the identity; the clone must join with a good token",
            node.name
        );
        Ok(deny(RefusalCode::Clone, message))
    }

    async fn open_session(
        &self,
        session: &Connection,
        hello: &Hello,
        next_key: Option<String>,
        from: IpAddr,
        was_held: bool,
    ) -> Result<Node, Denied> {
        let mut db = self.store.write().await?;
        let found = nodes::find(&mut db, &session.node).await?;
        let mut node =
            found.ok_or_else(|| deny(RefusalCode::NodeUnknown, "this node has just been removed"))?;
        let boot_id = Some(text::shorten(&hello.boot_id, 64));
        if node.boot_id != boot_id {
            let away = now().since(node.last_seen_at.unwrap_or(node.created_at));
            for mut job in jobs::open_on(&mut db, &node.id).await? {
                job.rebooted(away);
                jobs::save(&mut db, &job, Vec::new(), now()).await?;
            }
            node.boot_id = boot_id;
        }
        if next_key.is_some() && next_key != node.public_key {
            (node.public_key, node.is_key_due) = (next_key, false);
            AuditEvent::new("node.new_key", "").on(Some(&node.name)).record_from(&mut db, from).await?;
        }
        if was_held {
            node.note_drop(now(), "the node gave up on it, and dialled again");
        }
        (node.history.booted_at, node.history.disconnect, node.is_silence_reported) =
            (now().minus(Span(hello.uptime_ms)), None, false);
        (node.connection, node.remote_address, node.last_seen_at) =
            (Some(session.id), Some(from.to_string()), Some(now()));
        node.server = Some(self.store.server);
        node.claim_labels(&hello.labels);
        node.note_clock(Time(hello.clock_ms), clock::wall());
        nodes::save(&mut db, &node).await?;
        db.commit().await?;
        tracing::info!(node = node.name, address = %from, "node connected");
        Ok(node)
    }

    /// If this cannot be stored, `forget_dead_sessions` does it later.
    pub async fn close_session(
        &self,
        session: &Connection,
        last_heard: Time,
        disconnect: Option<Disconnect>,
    ) -> super::Result<()> {
        self.hub.end(session);
        let mut db = self.store.write().await?;
        if let Some(mut node) =
            nodes::find(&mut db, &session.node).await?.filter(|node| node.connection == Some(session.id))
        {
            node.part(last_heard, disconnect);
            nodes::save(&mut db, &node).await?;
        }
        db.commit().await?;
        self.hub.fleet.notify_one();
        Ok(())
    }
}
