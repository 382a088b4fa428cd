//! This server's live connections, and wake-ups. A wake-up means only "look at the database again".

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, mpsc, watch};

use super::rate_limit::{BAN, RateLimit};
use super::streams::StreamTable;
use crate::lock;

pub enum Outbound {
    Text(String),
    Binary(Vec<u8>),
}

/// One connection of a node.
pub struct Connection {
    pub id: i64,
    pub node: String,
    pub wake: Notify,
    /// The nonce of the latest liveness probe, and of the latest answer.
    pub probe: watch::Sender<u64>,
    pub answer: watch::Sender<u64>,
    pub ended: watch::Sender<bool>,
    /// Weak, so that the connection's writer ends with its worker.
    pub outbox: OnceLock<mpsc::WeakSender<Outbound>>,
    pub streams: Mutex<StreamTable>,
    allowance: Mutex<RateLimit>,
    /// When the unanswered ping was sent, and how long the last answer took.
    ping: Mutex<(Option<Instant>, Option<Duration>)>,
}

impl Connection {
    pub fn new(node: String) -> Self {
        let (probe, answer, ended) = Default::default();
        Self {
            id: fastrand::i64(..),
            node,
            wake: Notify::new(),
            probe,
            answer,
            ended,
            ping: Mutex::default(),
            outbox: OnceLock::new(),
            streams: Mutex::default(),
            allowance: Mutex::default(),
        }
    }

    /// False once the link is gone.
    pub async fn send(&self, message: Outbound) -> bool {
        let Some(outbox) = self.outbox.get().and_then(mpsc::WeakSender::upgrade) else { return false };
        outbox.send(message).await.is_ok()
    }

    /// Counts messages that nobody asked for.
    pub fn may_send(&self, messages: usize) -> bool {
        lock(&self.allowance).spend(messages)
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
        let (mut answers, mut ended) = (self.answer.subscribe(), self.ended.subscribe());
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

#[derive(Default)]
pub struct Hub {
    sessions: Mutex<HashMap<String, Arc<Connection>>>,
    runs: watch::Sender<()>,
    /// A node has come, gone or changed, which a waiting or standing run may care about.
    pub fleet: Notify,
    /// A key has been revoked, or a node's labels have changed.
    pub access: watch::Sender<()>,
    banned: Mutex<HashMap<String, Instant>>,
    /// If there may be other servers: the nodes that are not here and are to be woken.
    elsewhere: Option<Mutex<BTreeSet<String>>>,
    has_news: Notify,
    stopping: watch::Sender<bool>,
}

impl Hub {
    pub fn new(is_shared: bool) -> Self {
        Self { elsewhere: is_shared.then(Mutex::default), ..Self::default() }
    }

    fn sessions(&self) -> MutexGuard<'_, HashMap<String, Arc<Connection>>> {
        lock(&self.sessions)
    }

    /// Makes this the node's session, or gives the one that is.
    pub fn claim(&self, session: &Arc<Connection>) -> Option<Arc<Connection>> {
        let mut sessions = self.sessions();
        let holder = sessions.entry(session.node.clone()).or_insert_with(|| Arc::clone(session));
        (holder.id != session.id).then(|| Arc::clone(holder))
    }

    pub fn end(&self, session: &Connection) {
        session.ended.send_replace(true);
        let mut sessions = self.sessions();
        if sessions.get(&session.node).is_some_and(|holder| holder.id == session.id) {
            sessions.remove(&session.node);
        }
    }

    /// The number of each node's session.
    pub fn held(&self) -> HashMap<String, i64> {
        self.sessions().iter().map(|(node, session)| (node.clone(), session.id)).collect()
    }

    pub fn session(&self, node: &str) -> Option<Arc<Connection>> {
        self.sessions().get(node).cloned()
    }

    pub fn ban(&self, node: &str) {
        let mut banned = lock(&self.banned);
        banned.retain(|_, since| since.elapsed() < BAN);
        banned.insert(node.to_owned(), Instant::now());
    }

    pub fn is_banned(&self, node: &str) -> bool {
        lock(&self.banned).get(node).is_some_and(|since| since.elapsed() < BAN)
    }

    pub fn wake_node(&self, node: &str) {
        match (self.session(node), &self.elsewhere) {
            (Some(session), _) => session.wake.notify_one(),
            (None, Some(elsewhere)) => {
                lock(elsewhere).insert(node.to_owned());
                self.has_news.notify_one();
            }
            (None, None) => {}
        }
    }

    pub fn wake_here(&self, node: &str) {
        self.session(node).inspect(|session| session.wake.notify_one());
    }

    pub fn wake_watchers(&self) {
        self.wake_watchers_here();
        self.has_news.notify_one();
    }

    pub fn wake_watchers_here(&self) {
        self.runs.send_replace(());
    }

    /// Waits until other servers have something to look at, and gives the nodes among that.
    pub async fn news(&self) -> Vec<String> {
        self.has_news.notified().await;
        self.elsewhere.iter().flat_map(|nodes| std::mem::take(&mut *lock(nodes))).collect()
    }

    pub fn watch_runs(&self) -> watch::Receiver<()> {
        self.runs.subscribe()
    }

    pub fn stop(&self) {
        self.stopping.send_replace(true);
        self.sessions().values().for_each(|session| _ = session.ended.send_replace(true));
    }

    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }
}
