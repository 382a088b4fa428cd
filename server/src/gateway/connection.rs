//! An admitted node's connection: a reader, a writer, and between them a worker that uses the database.
//! Heartbeats and streams pass only through the first two, so a slow or full database does not drop the link.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use dialhome_shared::text::harmless;
use dialhome_shared::tls;
use dialhome_shared::units::Time;
use dialhome_shared::wire::{self, Frame, MAX_FRAME_DATA, Piece, ToAgent, ToServer, Welcome};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::{Instant, MissedTickBehavior, timeout, timeout_at};

use super::text;
use crate::domain::node::Disconnect;
use crate::lock;
use crate::service::{Connection, Conversation, Inbound, Outbound, Service, now};
use crate::websocket::{self, Reader, Writer};

/// What a node may have waiting to be stored; past it, its socket is not read.
const INBOX_MESSAGES: usize = 256;
const INBOX_BYTES: usize = 2 * wire::MAX_MESSAGE;
const OUTBOX_MESSAGES: usize = 8;
const FLUSH_BYTES: usize = 64 << 10;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const SAMPLES_EVERY_MS: u64 = 100;

type Queued<'a> = Box<(Inbound, SemaphorePermit<'a>)>;

pub async fn serve(
    service: Arc<Service>,
    mut reader: Reader,
    mut writer: Writer,
    session: Arc<Connection>,
    welcome: Welcome,
) {
    let (service, session, name) = (&service, &session, welcome.name.clone());
    let room = Semaphore::new(INBOX_BYTES);
    let (inbox, queued) = mpsc::channel(INBOX_MESSAGES);
    let (outbox, outgoing) = mpsc::channel(OUTBOX_MESSAGES);
    let (last_heard, conversation) = (AtomicI64::new(now().0), Conversation::after(&welcome));
    session.outbox.get_or_init(|| outbox.downgrade());
    writer.queue(&text(&ToAgent::Welcome(welcome)));
    let talk = async {
        let mut ended = session.ended.subscribe();
        let result = tokio::select! {
            result = read(service, session, &mut reader, inbox, &room, &last_heard) => result.map(Some),
            result = write(service, session, &mut writer, outgoing) => result.map(|()| None),
            _ = ended.wait_for(|ended| *ended) => Ok(None),
        };
        session.ended.send_replace(true);
        lock(&session.streams).close_all();
        tokio::spawn(websocket::part(reader, writer, RETRY_PAUSE));
        result
    };
    // The worker is never cancelled: it ends between transactions, once its queue is closed and empty.
    let (result, ()) = tokio::join!(talk, work(service, session, conversation, queued, outbox));
    let disconnect = result
        .unwrap_or_else(|error| Some(Disconnect { is_clean: false, cause: harmless(&format!("{error:#}")) }));
    let cause = disconnect.as_ref().map_or("the server ended it", |disconnect| &disconnect.cause);
    tracing::info!(node = name, "node disconnected: {cause}");
    let _ = Box::pin(service.close_session(session, Time(last_heard.into_inner()), disconnect)).await;
}

async fn read<'a>(
    service: &Service,
    session: &Connection,
    reader: &mut Reader,
    inbox: mpsc::Sender<Queued<'a>>,
    room: &'a Semaphore,
    last_heard: &AtomicI64,
) -> Result<Disconnect> {
    let (patience, limit) =
        (wire::silence_limit(service.settings.heartbeat), service.settings.limits.wire_message.0 as usize);
    // A proxy's own pings and pongs do not show that the node lives.
    let mut silent_since = None;
    loop {
        let deadline = *silent_since.get_or_insert_with(Instant::now) + patience;
        let message = timeout_at(deadline, reader.next(limit))
            .await
            .map_err(|_| anyhow!("no heartbeat for {patience:?}"))?;
        if !matches!(message, Ok(websocket::Inbound::Other)) {
            silent_since = None;
            last_heard.store(now().0, Ordering::Relaxed);
        }
        let (size, unasked, inbound) = match message.map_err(|error| anyhow!(tls::plainly(error)))? {
            // The parser's message could quote the node's text at any length.
            websocket::Inbound::Text(json) => {
                match serde_json::from_slice(&json).ok().context("the node sent a malformed message")? {
                    ToServer::Goodbye => {
                        return Ok(Disconnect {
                            is_clean: true,
                            cause: "its agent was told to stop".to_owned(),
                        });
                    }
                    ToServer::Pong { nonce } => {
                        session.note_pong(nonce);
                        (json.len(), 1, None)
                    }
                    ToServer::Ping | ToServer::Unknown => (json.len(), 1, None),
                    message => {
                        let unasked = match &message {
                            ToServer::Report { .. } | ToServer::Want { .. } => 0,
                            ToServer::Metrics { samples, .. } => 1 + samples.len() / 10,
                            _ => 1,
                        };
                        (json.len(), unasked, Some(Inbound::Message(Box::new(message), now())))
                    }
                }
            }
            websocket::Inbound::Binary(bytes) => {
                match Frame::decode(&bytes).context("the node sent a malformed frame")? {
                    Frame::Output(chunk) => (bytes.len(), 0, Some(Inbound::Output(chunk))),
                    Frame::Stream(id, packet) => {
                        (0, usize::from(!lock(&session.streams).deliver(id, packet)), None)
                    }
                    _ => (bytes.len(), 1, None),
                }
            }
            websocket::Inbound::Other => (0, 1, None),
        };
        if unasked > 0 && !session.may_send(unasked + size / 4096) {
            Box::pin(service.cut_off(session, "it flooded the server")).await?;
        }
        if let Some(inbound) = inbound {
            // If the worker has ended, the writer still has its last words to send.
            let _ = inbox.send(Box::new((inbound, room.acquire_many(size as u32).await?))).await;
        }
    }
}

async fn write(
    service: &Service,
    session: &Connection,
    writer: &mut Writer,
    mut outgoing: mpsc::Receiver<Outbound>,
) -> Result<()> {
    let patience = wire::silence_limit(service.settings.heartbeat).max(Duration::from_secs(60));
    let mut beat = tokio::time::interval(service.settings.heartbeat.duration());
    beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut probes = session.probe.subscribe();
    let ping = || {
        session.note_ping();
        Some(text(&ToAgent::Ping { nonce: *session.probe.borrow() }))
    };
    loop {
        let next = tokio::select! {
            biased;
            _ = probes.changed() => ping(),
            _ = beat.tick() => ping(),
            message = outgoing.recv() => message,
            () = writer.pong_is_due() => {
                flush(writer, patience).await?;
                continue;
            }
        };
        let Some(message) = next else { return Ok(()) };
        if writer.queue(&message) >= FLUSH_BYTES || outgoing.is_empty() {
            drop(message);
            flush(writer, patience).await?;
        }
    }
}

async fn flush(writer: &mut Writer, patience: Duration) -> Result<()> {
    Ok(timeout(patience, writer.flush())
        .await
        .map_err(|_| anyhow!("the node read nothing for {patience:?}"))??)
}

async fn work(
    service: &Arc<Service>,
    session: &Arc<Connection>,
    mut conversation: Conversation,
    mut queued: mpsc::Receiver<Queued<'_>>,
    outbox: mpsc::Sender<Outbound>,
) {
    while !conversation.over {
        let mut received = Vec::new();
        let is_closed = tokio::select! {
            biased;
            count = queued.recv_many(&mut received, INBOX_MESSAGES) => count == 0,
            () = session.wake.notified() => false,
            () = async {}, if conversation.unfinished => false,
        };
        if let [only] = &received[..]
            && only.0.is_one_sample()
        {
            // Samples can wait for those of other nodes, and share their commit.
            let next_turn =
                Duration::from_millis(SAMPLES_EVERY_MS - now().0.unsigned_abs() % SAMPLES_EVERY_MS);
            tokio::select! {
                () = tokio::time::sleep(next_turn) => {}
                _ = queued.recv_many(&mut received, INBOX_MESSAGES) => {}
                () = session.wake.notified() => session.wake.notify_one(),
            }
        }
        // What a closed link left unstored was never acknowledged, so the node sends it again.
        if is_closed || *session.ended.borrow() {
            return;
        }
        let (batch, _room): (Vec<Inbound>, Vec<SemaphorePermit>) =
            received.into_iter().map(|queued| *queued).unzip();
        let mut told = false;
        // Boxed, so that an idle node does not hold the room for a round.
        while let Err(error) = Box::pin(round(service, session, &mut conversation, &batch, &outbox)).await {
            if *session.ended.borrow() {
                return;
            }
            if !std::mem::replace(&mut told, true) {
                tracing::error!(
                    node = session.node,
                    "cannot store what a node sent, and will keep trying: {error}"
                );
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

/// Safe to repeat after a failure at any point.
async fn round(
    service: &Arc<Service>,
    session: &Arc<Connection>,
    conversation: &mut Conversation,
    batch: &[Inbound],
    outbox: &mpsc::Sender<Outbound>,
) -> Result<()> {
    let send = async |message| outbox.send(message).await.map_err(|_| anyhow!("the link is gone"));
    for answer in service.exchange(session, conversation, batch).await? {
        send(text(&answer)).await?;
    }
    for inbound in batch {
        if let Inbound::Message(message, _) = inbound
            && let ToServer::Want { sha256, offset, length } = **message
        {
            let Some(data) = service.read_for_node(&session.node, sha256, offset, length).await? else {
                conversation.note_idle(session);
                send(text(&ToAgent::NoSuchBlob { sha256 })).await?;
                continue;
            };
            for (index, data) in data.chunks(MAX_FRAME_DATA).enumerate() {
                let piece =
                    Piece { sha256, offset: offset + (index * MAX_FRAME_DATA) as u64, data: data.to_vec() };
                send(Outbound::Binary(Frame::File(piece).encode())).await?;
            }
        }
    }
    if let Some(offence) = conversation.offence {
        service.cut_off(session, offence).await?;
    }
    Ok(())
}
