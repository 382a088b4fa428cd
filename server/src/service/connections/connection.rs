//! One connection of a node, as the tasks that share it see it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use dialhome_shared::wire::{self, ToAgent};
use tokio::sync::{Notify, Semaphore, watch};

use super::mailbox::Mailbox;
use super::rate_limit::RateLimit;
use super::stream_table::StreamTable;
use crate::lock;

const OUTBOX_MESSAGES: usize = 8;

pub enum Outbound {
    Text(String),
    Binary(Vec<u8>),
}

impl Outbound {
    pub fn json(message: &ToAgent) -> Self {
        Self::Text(wire::to_json(message))
    }
}

/// It has no channels, since each would cost every idle node about a kilobyte.
pub struct Connection {
    pub id: i64,
    pub node: String,
    pub mailbox: Mutex<Mailbox>,
    pub streams: Mutex<StreamTable>,
    /// There are answers, a probe or messages in the outbox to write.
    pub has_output: Notify,
    pub(super) has_room: Notify,
    /// For all that is not the answer of a round.
    outbox: Mutex<Vec<Outbound>>,
    /// Closed when the connection ends.
    outbox_room: Semaphore,
    has_ended: Notify,
    pings: Mutex<Pings>,
    has_pong: Notify,
    rate_limit: Mutex<RateLimit>,
    has_failed: AtomicBool,
}

#[derive(Default)]
struct Pings {
    /// The nonces of the latest probe that was asked for, sent and answered.
    wanted: u64,
    sent: u64,
    answered: u64,
    unanswered_since: Option<Instant>,
    round_trip: Option<Duration>,
}

impl Connection {
    pub(super) fn new(node: String, open: watch::Receiver<()>) -> Self {
        let id = fastrand::i64(..);
        Self {
            id,
            node,
            mailbox: Mutex::new(Mailbox::new(id, open)),
            streams: Mutex::default(),
            has_output: Notify::new(),
            has_room: Notify::new(),
            outbox: Mutex::default(),
            outbox_room: Semaphore::new(OUTBOX_MESSAGES),
            has_ended: Notify::new(),
            pings: Mutex::default(),
            has_pong: Notify::new(),
            rate_limit: Mutex::default(),
            has_failed: AtomicBool::new(false),
        }
    }

    pub(super) fn end(&self) {
        self.outbox_room.close();
        self.has_ended.notify_waiters();
    }

    pub fn is_ended(&self) -> bool {
        self.outbox_room.is_closed()
    }

    pub async fn until_it_ends(&self) {
        let ended = self.has_ended.notified();
        if !self.is_ended() {
            ended.await;
        }
    }

    pub async fn until_it_has_room(&self) {
        while lock(&self.mailbox).is_full() {
            self.has_room.notified().await;
        }
    }

    /// Says whether this is the first of its rounds to fail.
    pub fn note_failure(&self) -> bool {
        !self.has_failed.swap(true, Ordering::Relaxed)
    }

    /// False once the link is gone.
    pub async fn send(&self, message: Outbound) -> bool {
        let Ok(room) = self.outbox_room.acquire().await else {
            return false;
        };
        room.forget();
        lock(&self.outbox).push(message);
        self.has_output.notify_one();
        true
    }

    pub fn take_outbox(&self) -> Vec<Outbound> {
        let messages = std::mem::take(&mut *lock(&self.outbox));
        self.outbox_room.add_permits(messages.len());
        messages
    }

    /// Counts messages that nobody asked for.
    pub fn may_send(&self, messages: usize) -> bool {
        lock(&self.rate_limit).spend(messages)
    }

    /// The nonce of the ping to send now, if there is a probe or a heartbeat to send.
    pub fn take_ping(&self, is_heartbeat_due: bool) -> Option<u64> {
        let mut pings = lock(&self.pings);
        if !is_heartbeat_due && pings.sent == pings.wanted {
            return None;
        }
        pings.sent = pings.wanted;
        pings.unanswered_since.get_or_insert_with(Instant::now);
        Some(pings.sent)
    }

    pub fn note_pong(&self, nonce: u64) {
        let mut pings = lock(&self.pings);
        pings.answered = nonce.max(pings.answered);
        pings.round_trip = pings
            .unanswered_since
            .take()
            .map(|sent| sent.elapsed())
            .or(pings.round_trip);
        self.has_pong.notify_waiters();
    }

    pub fn round_trip(&self) -> Option<Duration> {
        lock(&self.pings).round_trip
    }

    /// Whether the other end answers a question that is put only now.
    pub async fn is_alive(&self, patience: Duration) -> bool {
        let nonce = {
            let mut pings = lock(&self.pings);
            pings.wanted += 1;
            pings.wanted
        };
        self.has_output.notify_one();
        let answered = async {
            loop {
                let pong = self.has_pong.notified();
                if lock(&self.pings).answered >= nonce {
                    return;
                }
                pong.await;
            }
        };
        tokio::select! {
            () = answered => true,
            () = self.until_it_ends() => false,
            () = tokio::time::sleep(patience) => false,
        }
    }
}
