//! An admitted node's socket. What needs the database goes to the queue of rounds; heartbeats and streams
//! do not, so a slow or full database does not drop the link.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use dialhome_shared::id::Sha256;
use dialhome_shared::text::harmless;
use dialhome_shared::tls;
use dialhome_shared::units::Time;
use dialhome_shared::wire::{self, Frame, MAX_FRAME_DATA, Piece, ToAgent, ToServer, Welcome};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, timeout, timeout_at};

use crate::clock::now;
use crate::domain::node::Disconnect;
use crate::domain::round::Inbound;
use crate::lock;
use crate::service::{Connection, Outbound, Services};
use crate::websocket::{self, Reader, Writer};

const OUTBOX_MESSAGES: usize = 8;
const WAITING_WANTS: usize = 16;
const FLUSH_BYTES: usize = 64 << 10;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const FLOODED: &str = "it flooded the server";

/// One window of a file.
struct Want {
    sha256: Sha256,
    offset: u64,
    length: u64,
}

pub fn text(message: &ToAgent) -> Outbound {
    Outbound::Text(wire::to_json(message))
}

pub async fn serve(
    services: Arc<Services>,
    mut reader: Reader,
    mut writer: Writer,
    connection: Arc<Connection>,
    welcome: Welcome,
) {
    let name = welcome.name.clone();
    let (wants, wanted) = mpsc::channel(WAITING_WANTS);
    let (outbox, outgoing) = mpsc::channel(OUTBOX_MESSAGES);
    let last_heard = AtomicI64::new(now().0);
    connection.outbox.get_or_init(|| outbox);
    writer.queue(&text(&ToAgent::Welcome(welcome)));
    let mut ended = connection.ended.subscribe();
    let result = tokio::select! {
        result = read(&services, &connection, &mut reader, wants, &last_heard) => result.map(Some),
        result = write(&services, &connection, &mut writer, outgoing) => result.map(|()| None),
        () = send_files(&services, &connection, wanted) => Ok(None),
        _ = ended.wait_for(|ended| *ended) => Ok(None),
    };
    let cause = result
        .unwrap_or_else(|error| Some(Disconnect { is_clean: false, cause: harmless(&format!("{error:#}")) }));
    tracing::info!(
        node = name,
        "node disconnected: {}",
        cause.as_ref().map_or("the server ended it", |disconnect| &disconnect.cause)
    );
    // If this cannot be stored, the search for dead connections finds it later.
    let last_heard = Time(last_heard.into_inner());
    services.connections.queue.deliver(&connection, Inbound::Disconnected { last_heard, cause }, 0);
    services.connections.end(&connection);
    lock(&connection.streams).close_all();
    tokio::spawn(websocket::part(reader, writer, RETRY_PAUSE));
}

async fn read(
    services: &Services,
    connection: &Arc<Connection>,
    reader: &mut Reader,
    wants: mpsc::Sender<Box<Want>>,
    last_heard: &AtomicI64,
) -> Result<Disconnect> {
    let patience = wire::silence_limit(services.settings.heartbeat);
    let limit = services.settings.limits.wire_message.0 as usize;
    let deliver = |inbound, bytes| services.connections.queue.deliver(connection, inbound, bytes);
    // A proxy's own pings and pongs do not show that the node lives.
    let mut silent_since = None;
    loop {
        connection.until_it_has_room().await;
        let deadline = *silent_since.get_or_insert_with(Instant::now) + patience;
        let message = timeout_at(deadline, reader.next(limit))
            .await
            .map_err(|_| anyhow!("no heartbeat for {patience:?}"))?;
        let arrived = now();
        if !matches!(message, Ok(websocket::Inbound::Other)) {
            silent_since = None;
            last_heard.store(arrived.0, Ordering::Relaxed);
        }
        // How many messages that nobody asked for it counts as.
        let unasked = match message.map_err(|error| anyhow!(tls::plainly(error)))? {
            websocket::Inbound::Text(json) => {
                // The parser's message could quote the node's text at any length.
                let message: Box<ToServer> =
                    serde_json::from_slice(&json).ok().context("the node sent a malformed message")?;
                let unasked = match *message {
                    ToServer::Report { .. } | ToServer::Want { .. } => 0,
                    ToServer::Metrics { ref samples, .. } => 1 + samples.len() / 10 + json.len() / 4096,
                    _ => 1 + json.len() / 4096,
                };
                match *message {
                    ToServer::Goodbye => {
                        return Ok(Disconnect {
                            is_clean: true,
                            cause: "its agent was told to stop".to_owned(),
                        });
                    }
                    ToServer::Pong { nonce } => connection.note_pong(nonce),
                    ToServer::Ping | ToServer::Unknown => {}
                    ToServer::Want { sha256, offset, length } => {
                        _ = wants.send(Box::new(Want { sha256, offset, length })).await
                    }
                    _ => deliver(Inbound::Message(message, arrived), json.len()),
                }
                unasked
            }
            websocket::Inbound::Binary(bytes) => {
                match Frame::decode(&bytes).context("the node sent a malformed frame")? {
                    Frame::Output(chunk) => {
                        deliver(Inbound::Output(chunk), bytes.len());
                        0
                    }
                    Frame::Stream(id, packet) => usize::from(!lock(&connection.streams).deliver(id, packet)),
                    _ => 1 + bytes.len() / 4096,
                }
            }
            websocket::Inbound::Other => 1,
        };
        if unasked > 0 && !connection.may_send(unasked) {
            Box::pin(services.rounds.cut_off(connection, FLOODED)).await?;
        }
    }
}

async fn write(
    services: &Services,
    connection: &Arc<Connection>,
    writer: &mut Writer,
    mut outgoing: mpsc::Receiver<Outbound>,
) -> Result<()> {
    let patience = wire::silence_limit(services.settings.heartbeat).max(Duration::from_secs(60));
    let mut beat = tokio::time::interval(services.settings.heartbeat.duration());
    beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut probes = connection.probe.subscribe();
    let ping = || {
        connection.note_ping();
        Some(text(&ToAgent::Ping { nonce: *connection.probe.borrow() }))
    };
    loop {
        let next = tokio::select! {
            biased;
            _ = probes.changed() => ping(),
            _ = beat.tick() => ping(),
            () = connection.has_answers.notified() => {
                let (answers, is_last) = lock(&connection.mailbox).take_answers();
                answers.into_iter().for_each(|answer| _ = writer.queue(&Outbound::Text(answer)));
                flush(writer, patience).await?;
                if is_last {
                    return Ok(());
                }
                services.connections.queue.note_answers_sent(connection);
                continue;
            }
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

async fn send_files(services: &Services, connection: &Connection, mut wanted: mpsc::Receiver<Box<Want>>) {
    while let Some(want) = wanted.recv().await {
        // Boxed, so that an idle node does not hold the room for it. The database's failure is in the log already.
        while Box::pin(send_window(services, connection, &want)).await.is_err() {
            Box::pin(tokio::time::sleep(RETRY_PAUSE)).await;
        }
    }
}

async fn send_window(
    services: &Services,
    connection: &Connection,
    &Want { sha256, offset, length }: &Want,
) -> Result<()> {
    let Some(data) = services.files.read_for_node(&connection.node, sha256, offset, length).await? else {
        if !connection.may_send(1) {
            return Ok(services.rounds.cut_off(connection, FLOODED).await?);
        }
        connection.send(text(&ToAgent::NoSuchBlob { sha256 })).await;
        return Ok(());
    };
    for (index, data) in data.chunks(MAX_FRAME_DATA).enumerate() {
        let piece = Piece { sha256, offset: offset + (index * MAX_FRAME_DATA) as u64, data: data.to_vec() };
        connection.send(Outbound::Binary(Frame::File(piece).encode())).await;
    }
    Ok(())
}
