//! Keeps a simulated node connected, and has it talk as an agent does.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use dialhome_agent::Backoff;
use dialhome_shared::facts::Facts;
use dialhome_shared::metrics::Sample;
use dialhome_shared::stream::Packet;
use dialhome_shared::units::Span;
use dialhome_shared::wire::Frame;
use dialhome_shared::wire::{self, ToAgent, ToServer};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_tungstenite::tungstenite::Message;

use super::jobs::Jobs;
use super::node::{Link, Result, Simulated, text};
use super::packages;
use super::sampler::Sampler;

/// As in the agent. After a connection that lasted this long, the backoff starts over.
const STABLE: Duration = Duration::from_secs(1);
const HANDSHAKE_TIME: Duration = Duration::from_secs(30);

/// What the nodes of a fleet have in common.
pub struct Environment {
    pub facts: Facts,
    /// Each sample that a node sends is one of these.
    pub samples: Vec<Sample>,
    pub orders: watch::Sender<Order>,
    connected: AtomicUsize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Facts of nearly the largest size, and then the usual ones again.
    SendLargeMessage,
    /// With this chance.
    DropLink(f32),
    OfferPackages,
}

impl Environment {
    pub fn new(facts: Facts, samples: Vec<Sample>) -> Self {
        let orders = watch::Sender::new(Order::DropLink(0.0));
        Self {
            facts,
            samples,
            orders,
            connected: AtomicUsize::new(0),
        }
    }

    pub fn connected(&self) -> usize {
        self.connected.load(Relaxed)
    }
}

/// Never ends. Each dial tries the servers in order, until one takes the connection.
pub async fn keep_connected(node: &Simulated, servers: &[SocketAddr], environment: &Environment) {
    let mut state = State {
        node,
        environment,
        jobs: Jobs::default(),
        sampler: Sampler::new(Instant::now()),
    };
    let mut backoff = Backoff::default();
    loop {
        // Boxed, or each node would keep the room of a handshake for good.
        if let Some((link, heartbeat)) = Box::pin(connect_to_any(node, servers)).await {
            let since = Instant::now();
            environment.connected.fetch_add(1, Relaxed);
            let _ = state.serve(link, heartbeat).await;
            environment.connected.fetch_sub(1, Relaxed);
            if since.elapsed() >= STABLE {
                backoff = Backoff::default();
            }
        }
        sleep(backoff.pause(fastrand::f64())).await;
    }
}

async fn connect_to_any(node: &Simulated, servers: &[SocketAddr]) -> Option<(Link, Span)> {
    for server in servers {
        if let Ok(mut link) = node.open(*server).await {
            let welcome = timeout(HANDSHAKE_TIME, node.introduce(&mut link))
                .await
                .ok()?
                .ok()?;
            return Some((link, welcome.heartbeat));
        }
    }
    None
}

/// What outlasts a connection.
struct State<'a> {
    node: &'a Simulated,
    environment: &'a Environment,
    jobs: Jobs,
    sampler: Sampler,
}

impl State<'_> {
    async fn serve(&mut self, mut link: Link, heartbeat: Span) -> Result<()> {
        // An agent pings at once, while another thread still gathers the facts.
        link.send([ToServer::Ping]).await?;
        link.announce(&self.environment.facts, self.jobs.reconnect())
            .await?;
        link.send([packages::first_offer(self.node.uptime_ms())])
            .await?;
        self.sampler.reconnect();
        let mut orders = self.environment.orders.subscribe();
        let mut order = Box::pin(next_order(&mut orders));
        let mut heard_at = Instant::now();
        let mut ping_at = heard_at + heartbeat.duration();
        let mut timer = std::pin::pin!(sleep_until(heard_at));
        loop {
            let mut messages = tokio::select! {
                biased;
                () = &mut timer => {
                    let now = Instant::now();
                    let mut messages = self.jobs.advance(now);
                    if ping_at <= now {
                        if now - heard_at > wire::silence_limit(heartbeat) {
                            return Err("no heartbeat from the server".into());
                        }
                        ping_at = now + heartbeat.duration();
                        messages.push(text(&ToServer::Ping));
                    }
                    messages
                }
                message = link.next() => {
                    heard_at = Instant::now();
                    self.receive(message?, heard_at)
                }
                given = &mut order => {
                    drop(order);
                    order = Box::pin(next_order(&mut orders));
                    self.obey(given)?
                }
            };
            messages.extend(self.metrics());
            if !messages.is_empty() {
                link.send_raw(messages).await?;
            }
            let due = self
                .jobs
                .next_due()
                .unwrap_or(ping_at)
                .min(ping_at)
                .min(self.sampler.look_at);
            if due != timer.deadline() {
                timer.as_mut().reset(due);
            }
        }
    }

    fn receive(&mut self, message: ToAgent, now: Instant) -> Vec<Message> {
        match message {
            ToAgent::Ping { nonce } => return vec![text(&ToServer::Pong { nonce })],
            ToAgent::Assign(assignment) => return self.jobs.assign(assignment, now),
            ToAgent::Stored { job, position } => self.jobs.stored(job, position),
            // It has no units to tell `why` of.
            ToAgent::Open { stream, .. } => {
                let answer = Packet::Data(b"{}".to_vec()).encode();
                return vec![Message::binary(Frame::stream(stream, &answer))];
            }
            ToAgent::WantInventory { digest, .. } => {
                return packages::wanted(&self.node.name, digest)
                    .iter()
                    .map(text)
                    .collect();
            }
            ToAgent::Close { job } => self.jobs.close(job),
            ToAgent::MetricsStored { .. } => self.sampler.stored(),
            _ => {}
        }
        Vec::new()
    }

    fn obey(&self, order: Order) -> Result<Vec<Message>> {
        match order {
            Order::DropLink(chance) if fastrand::f32() < chance => Err("dropped".into()),
            Order::DropLink(_) => Ok(Vec::new()),
            Order::OfferPackages => Ok(vec![text(&packages::offer(&packages::list_of(
                &self.node.name,
            )))]),
            Order::SendLargeMessage => {
                let usual = self.environment.facts.clone();
                let large = Facts {
                    hostname: Some("x".repeat(60_000)),
                    ..usual.clone()
                };
                Ok([large, usual]
                    .map(|facts| {
                        text(&ToServer::Facts {
                            facts: Box::new(facts),
                        })
                    })
                    .into())
            }
        }
    }

    fn metrics(&mut self) -> Option<Message> {
        self.sampler.advance(Instant::now(), self.jobs.is_working());
        let sample = |at| {
            let sample = fastrand::choice(&self.environment.samples).cloned();
            (self.node.uptime_ms_at(at), sample.unwrap_or_default())
        };
        let samples: Vec<_> = self.sampler.take_due().into_iter().map(sample).collect();
        (!samples.is_empty()).then(|| text(&self.node.metrics(samples)))
    }
}

async fn next_order(orders: &mut watch::Receiver<Order>) -> Order {
    orders.changed().await.unwrap();
    *orders.borrow()
}
