//! A simulated node's key and handshake, and its end of a connection.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dialhome_shared::facts::Facts;
use dialhome_shared::id::JobId;
use dialhome_shared::metrics::{Sample, Totals};
use dialhome_shared::tls::Trust;
use dialhome_shared::token::Token;
use dialhome_shared::units::Time;
use dialhome_shared::wire::{self, Hello, ToAgent, ToServer, Welcome};
use futures_util::{SinkExt, StreamExt};
use ring::signature::{Ed25519KeyPair, KeyPair};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

pub(super) const BOOT_ID: &str = "simulated";

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// It has been up for two days, so that it can have a day of samples to send.
const UP_AT_START: Duration = Duration::from_secs(2 * 86_400);
/// As in the agent, for each of TCP, TLS and the upgrade.
const HOP_TIME: Duration = Duration::from_secs(10);

pub struct Simulated {
    pub name: String,
    /// On loopback.
    pub own_address: IpAddr,
    token: Token,
    tls: Arc<rustls::ClientConfig>,
    key: Ed25519KeyPair,
    born: Instant,
}

pub struct Link(pub WebSocketStream<tokio_rustls::client::TlsStream<TcpStream>>);

impl Simulated {
    pub fn new(name: &str, token: &str) -> Self {
        let key = Ed25519KeyPair::from_seed_unchecked(&std::array::from_fn::<u8, 32, _>(|_| {
            fastrand::u8(..)
        }))
        .unwrap();
        let token: Token = token.parse().unwrap();
        let tls = Trust {
            pin: token.pin,
            roots: None,
        }
        .client()
        .unwrap();
        Self {
            name: name.to_owned(),
            own_address: Ipv4Addr::LOCALHOST.into(),
            token,
            tls,
            key,
            born: Instant::now(),
        }
    }

    pub fn uptime_ms(&self) -> u64 {
        self.uptime_ms_at(Instant::now())
    }

    pub(super) fn uptime_ms_at(&self, time: Instant) -> u64 {
        (UP_AT_START + (time - self.born)).as_millis() as u64
    }

    /// Joins if it has not, and says that it is ready for work.
    pub async fn dial(&self, address: SocketAddr, facts: &Facts) -> Result<Link> {
        let mut link = self.open(address).await?;
        self.introduce(&mut link).await?;
        link.announce(facts, Vec::new()).await?;
        Ok(link)
    }

    pub(super) async fn open(&self, address: SocketAddr) -> Result<Link> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((self.own_address, 0).into())?;
        let tcp = timeout(HOP_TIME, socket.connect(address)).await??;
        tcp.set_nodelay(true)?;
        let connector = tokio_rustls::TlsConnector::from(Arc::clone(&self.tls));
        let secured = timeout(HOP_TIME, connector.connect(address.ip().into(), tcp)).await??;
        let url = format!("wss://{address}{}", wire::PATH);
        let config = WebSocketConfig::default().read_buffer_size(4096);
        let upgrade = tokio_tungstenite::client_async_with_config(url, secured, Some(config));
        Ok(Link(timeout(HOP_TIME, upgrade).await??.0))
    }

    pub(super) async fn introduce(&self, link: &mut Link) -> Result<Welcome> {
        let ToAgent::Challenge { nonce, .. } = link.next().await? else {
            return Err("no challenge".into());
        };
        let hello = Hello {
            protocol: wire::PROTOCOL,
            key: hex::encode(self.key.public_key()),
            signature: hex::encode(
                self.key
                    .sign(wire::challenge_text(self.token.pin, &nonce).as_bytes()),
            ),
            token: Some(self.token.clone()),
            name: self.name.clone(),
            labels: Default::default(),
            boot_id: BOOT_ID.to_owned(),
            clock_ms: clock_ms(),
            uptime_ms: self.uptime_ms(),
            cloned_from: None,
            next: None,
        };
        link.send([ToServer::Hello(hello)]).await?;
        loop {
            if let ToAgent::Welcome(welcome) = link.next().await? {
                return Ok(welcome);
            }
        }
    }

    pub fn metrics(&self, samples: Vec<(u64, Sample)>) -> ToServer {
        let count = self.uptime_ms();
        let disks = [("vda".to_owned(), [count; 6])].into();
        let networks = [("eth0".to_owned(), [count; 4])].into();
        let totals = Totals {
            cpus: vec![vec![count; 8]; 4],
            pressure: [Some(count); 3],
            oom_kills: Some(0),
            disks,
            networks,
        };
        ToServer::Metrics {
            uptime_ms: count,
            samples,
            clock_ms: clock_ms(),
            totals: Some(Box::new(totals)),
        }
    }
}

fn clock_ms() -> i64 {
    Time::from_system(SystemTime::now()).0
}

impl Link {
    /// What an agent says first after its welcome.
    pub(super) async fn announce(&mut self, facts: &Facts, jobs: Vec<JobId>) -> Result<()> {
        let facts = Box::new(facts.clone());
        self.send([
            ToServer::Facts { facts },
            ToServer::Storage { problem: None },
            ToServer::Holding { jobs },
        ])
        .await
    }

    /// In one write.
    pub async fn send(&mut self, messages: impl IntoIterator<Item = ToServer>) -> Result<()> {
        self.send_raw(messages.into_iter().map(|message| text(&message)).collect())
            .await
    }

    pub(super) async fn send_raw(&mut self, messages: Vec<Message>) -> Result<()> {
        for message in messages {
            self.0.feed(message).await?;
        }
        Ok(self.0.flush().await?)
    }

    /// A refusal is an error.
    pub async fn next(&mut self) -> Result<ToAgent> {
        loop {
            if let Message::Text(json) = self.0.next().await.ok_or("the server closed it")?? {
                return match serde_json::from_str(&json)? {
                    ToAgent::Refused(refusal) => Err(refusal.message.into()),
                    message => Ok(message),
                };
            }
        }
    }
}

pub(super) fn text(message: &ToServer) -> Message {
    Message::text(wire::to_json(message))
}
