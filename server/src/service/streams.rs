//! The server's part in a stream: it checks, records, and passes packets on.

use std::sync::Arc;

use dialhome_shared::api::NodeStatus;
use dialhome_shared::stream::{MAX_STREAMS, Packet, Request};
use dialhome_shared::wire::{Frame, ToAgent};
use tokio::sync::mpsc;

use super::audit::AuditEvent;
use super::caller::Caller;
use super::connections::{Connection, Connections, Outbound, QueuedPacket};
use super::database::Database;
use super::error::{Error, Result};
use super::lookup;
use crate::domain::node::Node;
use crate::lock;

/// The way to the node. Dropping it ends the stream there.
pub struct NodeStream {
    connection: Arc<Connection>,
    id: u32,
}

impl NodeStream {
    /// Also gives the packets from the node. `None` if the most are open. If the link is gone, they end at once.
    pub(super) async fn open(
        connection: Arc<Connection>,
        request: Request,
    ) -> Option<(Self, mpsc::UnboundedReceiver<QueuedPacket>)> {
        let (id, packets) = lock(&connection.streams).open()?;
        let stream = Self { connection, id };
        if !stream
            .connection
            .send(Outbound::json(&ToAgent::Open {
                stream: id,
                request,
            }))
            .await
        {
            lock(&stream.connection.streams).close(id);
        }
        Some((stream, packets))
    }

    /// False once the link is gone.
    pub async fn send(&self, packet: &[u8]) -> bool {
        self.connection
            .send(Outbound::Binary(Frame::stream(self.id, packet)))
            .await
    }
}

impl Drop for NodeStream {
    fn drop(&mut self) {
        lock(&self.connection.streams).close(self.id);
        let connection = Arc::clone(&self.connection);
        let last = Frame::stream(self.id, &Packet::failure("the stream has closed").encode());
        tokio::spawn(async move { connection.send(Outbound::Binary(last)).await });
    }
}

pub struct Streams {
    pub(super) database: Arc<Database>,
    pub(super) connections: Arc<Connections>,
}

impl Streams {
    pub async fn node_for_stream(&self, caller: &Caller, name_or_id: &str) -> Result<Node> {
        let node = lookup::node(&mut self.database.read().await?, caller, name_or_id).await?;
        match node.status() {
            NodeStatus::Online => Ok(node),
            status => Err(Error::Conflict(format!(
                "{0} is {1}; see `dialhome why {0}`",
                node.name,
                status.as_str()
            ))),
        }
    }

    /// Also gives the packets from the node.
    pub async fn open_stream(
        &self,
        caller: &Caller,
        node: &Node,
        request: Request,
    ) -> Result<(NodeStream, mpsc::UnboundedReceiver<QueuedPacket>)> {
        let gone = || {
            Error::Conflict(format!(
                "{} has just lost its connection; try again",
                node.name
            ))
        };
        let connection = self.connections.of_node(&node.id).ok_or_else(gone)?;
        let (action, detail) = request.describe();
        AuditEvent::new(action, detail)
            .on(Some(&node.name))
            .commit(&self.database, caller)
            .await?;
        NodeStream::open(connection, request).await.ok_or_else(|| {
            Error::Conflict(format!(
                "{} has {MAX_STREAMS} shells, copies and forwarded connections open, which is the limit",
                node.name
            ))
        })
    }
}
