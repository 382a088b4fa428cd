//! What a server does for the others that share its database.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{Request, Response, header, request};
use dialhome_shared::id::Sha256;
use dialhome_shared::url::ServerUrl;
use dialhome_shared::wire;
use serde::{Deserialize, Serialize};

use super::connections::{Connections, Lane};
use super::database::Database;
use super::error::{Error, Result};
use super::settings::Settings;
use crate::clock::now;
use crate::domain::node::Node;
use crate::store::{schema, servers};
use crate::{lock, peer};

/// Counted in this server's own looks, so that neither clocks nor an outage of the database matter.
const MISSED_BEATS: u32 = 10;
const PURPOSE: &str = "peer request";

/// Each other server's last beat, and how many looks have found it unchanged.
pub type Beats = HashMap<i64, (i64, u32)>;

/// What one server asks of the one that holds a node's link.
#[derive(Serialize, Deserialize)]
pub struct PeerRequest {
    to: i64,
    pub node: String,
    /// The hash of the operator's key, and the operator's address.
    pub caller: Option<(Sha256, IpAddr)>,
}

pub struct Peers {
    pub(super) database: Arc<Database>,
    pub(super) connections: Arc<Connections>,
    pub(super) settings: Arc<Settings>,
}

impl Peers {
    /// Says that this server lives, and gives up on those that no longer do. True if another has gone.
    pub async fn beat(&self, beats: &mut Beats) -> Result<bool> {
        let mut db = self.database.read().await?;
        let own = self.database.store.server;
        // It was frozen or cut off, and so taken for stopped.
        if schema::is_newer(&mut db).await? {
            self.database.signals.is_outdated.notify_one();
            return Ok(false);
        }
        servers::beat(&mut db, own, &self.settings.peer_url).await?;
        lock(&self.database.uptime).note_beat(now());
        let mut latest = Beats::new();
        for server in servers::all(&mut db)
            .await?
            .into_iter()
            .filter(|server| server.id != own)
        {
            let missed = beats
                .get(&server.id)
                .filter(|(beat, _)| *beat == server.beat)
                .map_or(0, |(_, missed)| missed + 1);
            if missed < MISSED_BEATS {
                latest.insert(server.id, (server.beat, missed));
                continue;
            }
            tracing::warn!(
                url = server.url,
                "another server has stopped; its nodes count as offline until they dial again"
            );
            servers::evict(&mut db, server.id).await?;
        }
        let has_one_gone = beats.keys().any(|server| !latest.contains_key(server));
        *beats = latest;
        Ok(has_one_gone)
    }

    /// Says that this server is gone.
    pub async fn leave(&self) -> Result<()> {
        Ok(servers::remove(&mut self.database.read().await?, self.database.store.server).await?)
    }

    /// Tells the others to look at the database now, and not only within a second.
    pub async fn publish(&self) -> Result<()> {
        Ok(servers::notify(
            &mut self.database.read().await?,
            &self.database.store.server.to_string(),
        )
        .await?)
    }

    pub async fn listen(&self) -> Result<()> {
        let own = self.database.store.server.to_string();
        let hear = |sender: &str| {
            if sender != own {
                self.database.signals.news_heard.notify_one();
            }
        };
        Ok(self.database.store.listen(hear).await?)
    }

    /// Acts on what other servers have committed. `last` is the number of the last wake-up that was read.
    pub async fn read_wakeups(&self, last: &mut i64) -> Result<()> {
        self.database.signals.runs.send_replace(());
        for wakeup in servers::wakeups_after(&mut self.database.read().await?, *last).await? {
            if std::mem::replace(last, wakeup.number) + 1 != wakeup.number {
                self.connections.all().iter().for_each(|connection| {
                    self.connections.queue.wake(connection, Lane::general())
                });
            }
            if wakeup.server != self.database.store.server {
                self.connections
                    .wake(wakeup.nodes.split(' '), Lane::of(&wakeup.run));
            }
        }
        Ok(())
    }

    pub fn is_elsewhere(&self, node: &Node) -> bool {
        node.connection.is_some() && node.server != Some(self.database.store.server)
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
        let all = servers::all(&mut self.database.read().await?).await?;
        let holder = all
            .into_iter()
            .find(|server| Some(server.id) == node.server);
        let found =
            holder.and_then(|server| Some((server.id, server.url.parse::<ServerUrl>().ok()?)));
        let (to, url) = found.ok_or_else(|| {
            Error::Conflict(format!(
                "{} has just lost its connection; try again",
                node.name
            ))
        })?;
        let asked = self.database.seal.seal(
            PURPOSE,
            wire::to_json(&PeerRequest {
                to,
                node: node.id.clone(),
                caller,
            })
            .as_bytes(),
        )?;
        let request = request
            .header(header::HOST, url.authority())
            .header(peer::REQUEST_HEADER, hex::encode(asked))
            .body(Body::empty());
        let answer = async { peer::call(&url, self.settings.pin, request?).await };
        answer.await.map_err(|error| {
            Error::Unavailable(format!("{} is connected to the server at {url}, which this one cannot reach: {error:#}; if that server runs, check its `peer_url`", node.name))
        })
    }

    pub fn open_request(&self, sealed: &[u8]) -> Result<PeerRequest> {
        let asked = hex::decode(sealed).ok().and_then(|sealed| {
            serde_json::from_slice::<PeerRequest>(
                &self.database.seal.unseal(PURPOSE, &sealed).ok()?,
            )
            .ok()
        });
        asked
            .filter(|asked| asked.to == self.database.store.server)
            .ok_or_else(|| {
                Error::Conflict("the node's server has been restarted; try again".to_owned())
            })
    }

    /// For another server, at which the node's key has turned up. A link that does not answer is ended.
    pub async fn probe(&self, node: &str) -> bool {
        let Some(connection) = self.connections.of_node(node) else {
            return false;
        };
        let is_alive = connection.is_alive(self.settings.probe_time()).await;
        if !is_alive {
            self.connections.end(&connection);
        }
        is_alive
    }
}
