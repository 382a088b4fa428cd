//! This server's live connections with nodes.

mod connection;
mod mailbox;
mod queue;
mod rate_limit;
mod stream_table;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use connection::{Connection, Outbound};
pub use mailbox::{Lane, RenderedSteps};
pub use queue::{PendingRound, Queue};
pub use stream_table::QueuedPacket;
use tokio::sync::watch;

use crate::lock;

/// How long a node that has been cut off stays so.
const BAN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Connections {
    /// Those that wait for a round.
    pub queue: Queue,
    by_node: Mutex<HashMap<String, Arc<Connection>>>,
    banned: Mutex<HashMap<String, Instant>>,
    /// Each connection holds a receiver until its end has been stored.
    open: watch::Sender<()>,
}

impl Connections {
    pub fn create(&self, node: String) -> Arc<Connection> {
        Arc::new(Connection::new(node, self.open.subscribe()))
    }

    /// Makes this the node's connection, or gives the one that is.
    pub fn claim(&self, connection: &Arc<Connection>) -> Option<Arc<Connection>> {
        let mut by_node = lock(&self.by_node);
        let holder = by_node
            .entry(connection.node.clone())
            .or_insert_with(|| Arc::clone(connection));
        (holder.id != connection.id).then(|| Arc::clone(holder))
    }

    pub fn end(&self, connection: &Connection) {
        connection.end();
        let mut by_node = lock(&self.by_node);
        if by_node
            .get(&connection.node)
            .is_some_and(|holder| holder.id == connection.id)
        {
            by_node.remove(&connection.node);
        }
    }

    pub fn end_all(&self) {
        self.all()
            .iter()
            .for_each(|connection| self.end(connection));
    }

    pub async fn until_all_are_closed(&self) {
        self.open.closed().await;
    }

    pub fn all(&self) -> Vec<Arc<Connection>> {
        lock(&self.by_node).values().cloned().collect()
    }

    pub fn count(&self) -> usize {
        lock(&self.by_node).len()
    }

    pub fn of_node(&self, node: &str) -> Option<Arc<Connection>> {
        lock(&self.by_node).get(node).cloned()
    }

    /// Gives each of these nodes that is connected here a round, and says whether any is.
    pub fn wake<'a>(&self, nodes: impl Iterator<Item = &'a str>, lane: Lane) -> bool {
        let mut is_any_here = false;
        for connection in nodes.filter_map(|node| self.of_node(node)) {
            self.queue.wake(&connection, lane);
            is_any_here = true;
        }
        is_any_here
    }

    pub fn ban(&self, node: &str) {
        let mut banned = lock(&self.banned);
        banned.retain(|_, since| since.elapsed() < BAN);
        banned.insert(node.to_owned(), Instant::now());
    }

    pub fn is_banned(&self, node: &str) -> bool {
        lock(&self.banned)
            .get(node)
            .is_some_and(|since| since.elapsed() < BAN)
    }
}
