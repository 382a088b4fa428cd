//! An admitted node's socket. What needs the database goes to the queue of rounds; heartbeats and streams
//! do not, so a slow or full database does not drop the link.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use dialhome_shared::text::harmless;
use dialhome_shared::tls;
use dialhome_shared::units::Time;
use dialhome_shared::wire::{self, Frame, ToAgent, ToServer, Welcome};
use tokio::time::{Instant, MissedTickBehavior, timeout, timeout_at};

use super::files::{self, Want};
use super::inventory::Exchange;
use crate::clock::now;
use crate::domain::node::Disconnect;
use crate::domain::round::Inbound;
use crate::lock;
use crate::service::{Connection, FLOODED, Outbound, Services};
use crate::websocket::{self, Reader, Writer};

const FLUSH_BYTES: usize = 64 << 10;
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

pub async fn serve(
    services: Arc<Services>,
    mut reader: Reader,
    mut writer: Writer,
    connection: Arc<Connection>,
    welcome: Welcome,
) {
    let name = welcome.name.clone();
    let last_heard = AtomicI64::new(now().0);
    writer.queue(&Outbound::json(&ToAgent::Welcome(welcome)));
    let result = tokio::select! {
        result = read(&services, &connection, &mut reader, &last_heard) => result.map(Some),
        result = write(&services, &connection, &mut writer) => result.map(|()| None),
        () = connection.until_it_ends() => Ok(None),
    };
    let cause = result.unwrap_or_else(|error| {
        Some(Disconnect {
            is_clean: false,
            cause: harmless(&format!("{error:#}")),
        })
    });
    tracing::info!(
        node = name,
        "node disconnected: {}",
        cause
            .as_ref()
            .map_or("the server ended it", |disconnect| &disconnect.cause)
    );
    // If this cannot be stored, the search for dead connections finds it later.
    let last_heard = Time(last_heard.into_inner());
    services
        .connections
        .queue
        .deliver(&connection, Inbound::Disconnected { last_heard, cause }, 0);
    services.connections.end(&connection);
    lock(&connection.streams).close_all();
    tokio::spawn(websocket::close(reader, writer, CLOSE_PATIENCE));
}

async fn read(
    services: &Arc<Services>,
    connection: &Arc<Connection>,
    reader: &mut Reader,
    last_heard: &AtomicI64,
) -> Result<Disconnect> {
    let patience = wire::silence_limit(services.settings.heartbeat);
    let limit = services.settings.limits.wire_message.0 as usize;
    let deliver = |inbound, bytes| {
        services
            .connections
            .queue
            .deliver(connection, inbound, bytes)
    };
    // A proxy's own pings and pongs do not show that the node lives.
    let mut silent_since = None;
    let mut wants = None;
    let mut inventory: Option<Exchange> = None;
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
                let message: Box<ToServer> = serde_json::from_slice(&json)
                    .ok()
                    .context("the node sent a malformed message")?;
                let unasked = match *message {
                    ToServer::Report { .. } | ToServer::Want { .. } => 0,
                    ToServer::Metrics { ref samples, .. } => {
                        1 + samples.len() / 10 + json.len() / 4096
                    }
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
                    ToServer::Want {
                        sha256,
                        offset,
                        length,
                    } => {
                        let wants =
                            wants.get_or_insert_with(|| files::start_sending(services, connection));
                        let _ = Box::pin(wants.send(Want {
                            sha256,
                            offset,
                            length,
                        }))
                        .await;
                    }
                    ToServer::Inventory(offer) => {
                        inventory = Some(Exchange::start(services, connection, offer, inventory))
                    }
                    ToServer::InventoryPart { text, is_last } => {
                        if let Some(exchange) = &inventory {
                            Box::pin(exchange.pass_on(text, is_last)).await;
                        }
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
                    Frame::Stream(id, packet) => {
                        usize::from(!lock(&connection.streams).deliver(id, packet))
                    }
                    _ => 1 + bytes.len() / 4096,
                }
            }
            websocket::Inbound::Other => 1,
        };
        // An idle node does not hold the room for one that has ended.
        inventory.take_if(|exchange| exchange.parts.is_closed());
        if unasked > 0 && !connection.may_send(unasked) {
            Box::pin(services.rounds.cut_off(connection, FLOODED)).await?;
        }
    }
}

async fn write(
    services: &Services,
    connection: &Arc<Connection>,
    writer: &mut Writer,
) -> Result<()> {
    let patience = wire::silence_limit(services.settings.heartbeat).max(Duration::from_secs(60));
    let mut beat = tokio::time::interval(services.settings.heartbeat.duration());
    beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let is_heartbeat_due = tokio::select! {
            biased;
            _ = beat.tick() => true,
            () = connection.has_output.notified() => false,
            () = writer.pong_is_due() => false,
        };
        if let Some(nonce) = connection.take_ping(is_heartbeat_due) {
            writer.queue(&Outbound::json(&ToAgent::Ping { nonce }));
        }
        let answers = lock(&connection.mailbox).take_answers();
        if let Some((answers, is_last)) = answers {
            answers
                .into_iter()
                .for_each(|answer| _ = writer.queue(&Outbound::Text(answer)));
            flush(writer, patience).await?;
            if is_last {
                return Ok(());
            }
            services.connections.queue.note_answers_sent(connection);
        }
        for message in connection.take_outbox() {
            if writer.queue(&message) >= FLUSH_BYTES {
                drop(message);
                flush(writer, patience).await?;
            }
        }
        flush(writer, patience).await?;
    }
}

async fn flush(writer: &mut Writer, patience: Duration) -> Result<()> {
    Ok(timeout(patience, writer.flush())
        .await
        .map_err(|_| anyhow!("the node read nothing for {patience:?}"))??)
}
