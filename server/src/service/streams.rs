//! The server's part in a stream: it checks, records, and passes packets on.

use std::collections::BTreeMap;
use std::sync::Arc;

use dialhome_shared::api::NodeStatus;
use dialhome_shared::stream::{self, MAX_IN_FLIGHT, MAX_STREAMS, Packet, Request};
use dialhome_shared::wire::{self, Frame, ToAgent};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::audit::AuditEvent;
use super::hub::Outbound;
use super::{Caller, Connection, Error, Result, Service, nodes};
use crate::domain::node::Node;
use crate::lock;

type Queued = (Vec<u8>, OwnedSemaphorePermit);

/// One connection's streams.
#[derive(Default)]
pub struct StreamTable {
    last: u32,
    lines: BTreeMap<u32, (mpsc::UnboundedSender<Queued>, Arc<Semaphore>)>,
}

impl StreamTable {
    /// Never waits, so a slow operator holds up nobody else. False if there is no such stream, or no longer.
    pub fn deliver(&mut self, id: u32, packet: Vec<u8>) -> bool {
        let Some((queue, room)) = self.lines.get(&id) else { return false };
        let room = Arc::clone(room).try_acquire_many_owned(stream::cost(packet.len()) as u32);
        let is_queued = room.is_ok_and(|room| queue.send((packet, room)).is_ok());
        if !is_queued {
            self.lines.remove(&id);
        }
        is_queued
    }

    pub fn close_all(&mut self) {
        self.lines.clear();
    }
}

/// The way to the node. Dropping it ends the stream there.
pub struct NodeStream {
    session: Arc<Connection>,
    id: u32,
}

impl NodeStream {
    /// False once the link is gone.
    pub async fn send(&self, packet: &[u8]) -> bool {
        self.session.send(Outbound::Binary(Frame::stream(self.id, packet))).await
    }
}

impl Drop for NodeStream {
    fn drop(&mut self) {
        lock(&self.session.streams).lines.remove(&self.id);
        let (session, last) = (
            Arc::clone(&self.session),
            Frame::stream(self.id, &Packet::failure("the stream has closed").encode()),
        );
        tokio::spawn(async move { session.send(Outbound::Binary(last)).await });
    }
}

impl Service {
    pub async fn node_for_stream(&self, caller: &Caller, name_or_id: &str) -> Result<Node> {
        let node = nodes::require(&mut self.store.read().await?, caller, name_or_id).await?;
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
    ) -> Result<(NodeStream, mpsc::UnboundedReceiver<Queued>)> {
        let gone = || Error::Conflict(format!("{} has just lost its link; try again", node.name));
        let session = self.hub.session(&node.id).ok_or_else(gone)?;
        let (action, detail) = request.describe();
        self.audit(caller, AuditEvent::new(action, detail).on(Some(&node.name))).await?;
        let (queue, packets) = mpsc::unbounded_channel();
        let id = {
            let mut board = lock(&session.streams);
            if board.lines.len() >= MAX_STREAMS {
                return Err(Error::Conflict(format!(
                    "{} has {MAX_STREAMS} shells, copies and forwarded connections open, which is the most",
                    node.name
                )));
            }
            let id = board.last.wrapping_add(1);
            board.last = id;
            board.lines.insert(id, (queue, Arc::new(Semaphore::new(MAX_IN_FLIGHT))));
            id
        };
        let line = NodeStream { session, id };
        let is_sent =
            line.session.send(Outbound::Text(wire::to_json(&ToAgent::Open { stream: id, request }))).await;
        is_sent.then_some((line, packets)).ok_or_else(gone)
    }
}
