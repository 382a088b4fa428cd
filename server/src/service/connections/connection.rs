//! One connection of a node, as the tasks that share it see it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, mpsc, watch};

use super::mailbox::Mailbox;
use super::rate_limit::RateLimit;
use super::stream_table::StreamTable;
use crate::lock;

pub enum Outbound {
    Text(String),
    Binary(Vec<u8>),
}

pub struct Connection {
    pub id: i64,
    pub node: String,
    pub mailbox: Mutex<Mailbox>,
    pub has_answers: Notify,
    pub(super) has_room: Notify,
    /// The nonce of the latest liveness probe, and of the latest answer.
    pub probe: watch::Sender<u64>,
    pub answer: watch::Sender<u64>,
    pub ended: watch::Sender<bool>,
    /// For all that is not the answer of a round.
    pub outbox: OnceLock<mpsc::Sender<Outbound>>,
    pub streams: Mutex<StreamTable>,
    rate_limit: Mutex<RateLimit>,
    /// When the unanswered ping was sent, and how long the last answer took.
    ping: Mutex<(Option<Instant>, Option<Duration>)>,
    has_failed: AtomicBool,
}

impl Connection {
    pub(super) fn new(node: String, open: watch::Receiver<()>) -> Self {
        let id = fastrand::i64(..);
        Self {
            id,
            node,
            mailbox: Mutex::new(Mailbox::new(id, open)),
            has_answers: Notify::new(),
            has_room: Notify::new(),
            probe: Default::default(),
            answer: Default::default(),
            ended: Default::default(),
            outbox: OnceLock::new(),
            streams: Mutex::default(),
            rate_limit: Mutex::default(),
            ping: Mutex::default(),
            has_failed: AtomicBool::new(false),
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
        let Some(outbox) = self.outbox.get() else { return false };
        outbox.send(message).await.is_ok()
    }

    /// Counts messages that nobody asked for.
    pub fn may_send(&self, messages: usize) -> bool {
        lock(&self.rate_limit).spend(messages)
    }

    pub fn note_ping(&self) {
        lock(&self.ping).0.get_or_insert_with(Instant::now);
    }

    pub fn note_pong(&self, nonce: u64) {
        self.answer.send_modify(|answer| *answer = nonce.max(*answer));
        let mut ping = lock(&self.ping);
        ping.1 = ping.0.take().map(|sent| sent.elapsed()).or(ping.1);
    }

    pub fn round_trip(&self) -> Option<Duration> {
        lock(&self.ping).1
    }

    /// Whether the other end answers a question that is put only now.
    pub async fn is_alive(&self, patience: Duration) -> bool {
        let mut answers = self.answer.subscribe();
        let mut ended = self.ended.subscribe();
        let mut nonce = 0;
        self.probe.send_modify(|last| {
            *last += 1;
            nonce = *last;
        });
        tokio::select! {
            answered = answers.wait_for(|answer| *answer >= nonce) => answered.is_ok(),
            _ = ended.wait_for(|ended| *ended) => false,
            () = tokio::time::sleep(patience) => false,
        }
    }
}
