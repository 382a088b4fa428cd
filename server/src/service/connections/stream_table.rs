//! One connection's open streams, and the packets that wait for each one's operator.

use std::collections::BTreeMap;
use std::sync::Arc;

use dialhome_shared::stream::{self, MAX_IN_FLIGHT, MAX_STREAMS};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

pub type QueuedPacket = (Vec<u8>, OwnedSemaphorePermit);

#[derive(Default)]
pub struct StreamTable {
    last: u32,
    open: BTreeMap<u32, (mpsc::UnboundedSender<QueuedPacket>, Arc<Semaphore>)>,
}

impl StreamTable {
    /// Its number, and the packets from the node. `None` if the most are open.
    pub fn open(&mut self) -> Option<(u32, mpsc::UnboundedReceiver<QueuedPacket>)> {
        if self.open.len() >= MAX_STREAMS {
            return None;
        }
        let (queue, packets) = mpsc::unbounded_channel();
        self.last = self.last.wrapping_add(1);
        self.open
            .insert(self.last, (queue, Arc::new(Semaphore::new(MAX_IN_FLIGHT))));
        Some((self.last, packets))
    }

    /// Never waits, so a slow operator holds up nobody else. False if there is no such stream, or no longer.
    pub fn deliver(&mut self, id: u32, packet: Vec<u8>) -> bool {
        let Some((queue, room)) = self.open.get(&id) else {
            return false;
        };
        let room = Arc::clone(room).try_acquire_many_owned(stream::cost(packet.len()) as u32);
        let is_queued = room.is_ok_and(|room| queue.send((packet, room)).is_ok());
        if !is_queued {
            self.close(id);
        }
        is_queued
    }

    pub fn close(&mut self, id: u32) {
        self.open.remove(&id);
    }

    pub fn close_all(&mut self) {
        self.open.clear();
    }
}
