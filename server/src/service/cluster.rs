//! What a server does for the others that share its database.

use std::collections::HashMap;
use std::net::IpAddr;

use axum::body::Body;
use axum::http::{Request, Response, header, request};
use dialhome_shared::id::Sha256;
use dialhome_shared::url::ServerUrl;
use dialhome_shared::wire;
use serde::{Deserialize, Serialize};

use super::{Error, Result, Service};
use crate::domain::node::Node;
use crate::peer;
use crate::store::servers;

/// Counted in this server's own looks, so that neither clocks nor an outage of the database matter.
const MISSED_BEATS: u32 = 10;
const NODES_IN_A_NOTICE: usize = 400;
const ERRAND: &str = "errand";

/// Each other server's last beat, and how many looks have found it unchanged.
pub type Beats = HashMap<i64, (i64, u32)>;

/// What one server asks of the one that holds a node's link.
#[derive(Serialize, Deserialize)]
pub struct Errand {
    to: i64,
    pub node: String,
    /// The hash of the operator's key, and the operator's address.
    pub caller: Option<(Sha256, IpAddr)>,
}

impl Service {
    pub fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    /// Says that this server lives, and gives up on those that no longer do.
    pub async fn beat(&self, beats: &mut Beats) -> Result<()> {
        let (mut db, own, mut has_evicted) = (self.store.read().await?, self.store.server, false);
        servers::beat(&mut db, own, &self.settings.peer_url).await?;
        let earlier = std::mem::take(beats);
        for server in servers::all(&mut db).await?.into_iter().filter(|server| server.id != own) {
            let missed = earlier
                .get(&server.id)
                .filter(|(beat, _)| *beat == server.beat)
                .map_or(0, |(_, missed)| missed + 1);
            beats.insert(server.id, (server.beat, missed));
            if missed >= MISSED_BEATS {
                tracing::warn!(
                    url = server.url,
                    "another server has stopped; its nodes count as offline until they dial again"
                );
                servers::evict(&mut db, server.id).await?;
                has_evicted = true;
            }
        }
        servers::owed_work(&mut db, own).await?.iter().for_each(|node| self.hub.wake_here(node));
        self.hub.wake_watchers_here();
        drop(db);
        if has_evicted { self.forget_dead_sessions().await } else { Ok(()) }
    }

    /// Waits for wake-ups that others may need, and passes them on. A notice is its sender, then nodes.
    pub async fn publish(&self) -> Result<()> {
        let nodes = self.hub.news().await;
        let mut db = self.store.read().await?;
        for some in nodes.chunks(NODES_IN_A_NOTICE).chain(nodes.is_empty().then_some(&nodes[..])) {
            servers::notify(&mut db, &format!("{} {}", self.store.server, some.join(" "))).await?;
        }
        Ok(())
    }

    pub async fn listen(&self) -> Result<()> {
        let own = self.store.server.to_string();
        let hear = |notice: &str| {
            let mut words = notice.split(' ');
            if words.next() != Some(&own) {
                words.for_each(|node| self.hub.wake_here(node));
                self.hub.wake_watchers_here();
            }
        };
        Ok(self.store.listen(hear).await?)
    }

    pub fn is_elsewhere(&self, node: &Node) -> bool {
        node.session.is_some() && node.server != Some(self.store.server)
    }

    /// Whether the node answers on the link that another server holds.
    pub(super) async fn is_alive_elsewhere(&self, node: &Node) -> bool {
        self.is_elsewhere(node)
            && self
                .ask_holder(node, None, Request::get(peer::PROBE_PATH))
                .await
                .is_ok_and(|answer| answer.status().is_success())
    }

    pub async fn ask_holder(
        &self,
        node: &Node,
        caller: Option<(Sha256, IpAddr)>,
        request: request::Builder,
    ) -> Result<Response<Body>> {
        let all = servers::all(&mut self.store.read().await?).await?;
        let holder = all.into_iter().find(|server| Some(server.id) == node.server);
        let found = holder.and_then(|server| Some((server.id, server.url.parse::<ServerUrl>().ok()?)));
        let (to, url) = found
            .ok_or_else(|| Error::Conflict(format!("{} has just lost its link; try again", node.name)))?;
        let errand =
            self.sealed(ERRAND, wire::to_json(&Errand { to, node: node.id.clone(), caller }).as_bytes())?;
        let request = request
            .header(header::HOST, url.authority())
            .header(peer::ERRAND_HEADER, hex::encode(errand))
            .body(Body::empty());
        let answer = async { peer::call(&url, self.settings.pin, request?).await };
        answer.await.map_err(|error| {
            Error::Unavailable(format!("{} is connected to the server at {url}, which this one cannot reach: {error:#}; if that server runs, check its `peer_url`", node.name))
        })
    }

    pub fn open_errand(&self, sealed: &[u8]) -> Result<Errand> {
        let errand = hex::decode(sealed)
            .ok()
            .and_then(|sealed| serde_json::from_slice::<Errand>(&self.seal.undo(ERRAND, &sealed)?).ok());
        errand
            .filter(|errand| errand.to == self.store.server)
            .ok_or_else(|| Error::Conflict("the node's server has been restarted; try again".to_owned()))
    }

    /// For another server, at which the node's key has turned up. A link that does not answer is ended.
    pub async fn probe(&self, node: &str) -> bool {
        let Some(session) = self.hub.session(node) else { return false };
        let is_alive = session.is_alive(self.probe_time()).await;
        if !is_alive {
            self.hub.end(&session);
        }
        is_alive
    }
}
