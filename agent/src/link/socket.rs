//! Moves messages between the socket and the job sync thread or the sessions, and keeps the heartbeat.
//! It never touches the disk, so a stalled disk does not drop the link.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use dialhome_shared::tls;
use dialhome_shared::units::Span;
use dialhome_shared::wire::{self, Frame, ToAgent, ToServer, Welcome};
use futures_util::{SinkExt, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, timeout};
use tokio_tungstenite::tungstenite::Message;

use super::dial::Socket;
use super::job_sync::{Incoming, JobSync};
use crate::journal::Journal;
use crate::sessions::Sessions;
use crate::settings::Allowed;

/// A server that still sends heartbeats may stop reading for a while, as when its disk is full.
const MAX_STALL: Duration = Duration::from_secs(300);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn serve(
    socket: Socket,
    job_sync: JobSync,
    welcome: &Welcome,
    allowed: Allowed,
    journal: Arc<Journal>,
    mut stopping: watch::Receiver<()>,
) -> Result<Infallible> {
    let heartbeat = welcome.heartbeat.max(Span(50));
    let patience = wire::silence_limit(heartbeat);
    let (mut sink, stream) = socket.split();
    let JobSync { inbox, mut outbox } = job_sync;
    let (pong, mut pongs) = mpsc::channel(4);
    let (frame, mut frames) = mpsc::channel(4);
    let mut sessions = Sessions::new(frame, allowed, welcome.name.clone(), journal);

    let read = async {
        // A proxy's own pings and pongs do not show that the server lives. tungstenite answers the pings.
        let mut from_server = stream.filter(|message| {
            std::future::ready(!matches!(message, Ok(Message::Ping(_) | Message::Pong(_))))
        });
        loop {
            let message = timeout(patience, from_server.next()).await;
            let message =
                message.map_err(|_| anyhow!("no heartbeat from the server for {patience:?}"))?;
            match message
                .context("the server closed it")?
                .map_err(|error| anyhow!(tls::plainly(error)))?
            {
                Message::Text(json) => {
                    match serde_json::from_slice(json.as_bytes())
                        .context("the server sent a malformed message")?
                    {
                        ToAgent::Ping { nonce } => _ = pong.try_send(nonce),
                        ToAgent::Refused(refusal) => bail!("{}", refusal.message),
                        ToAgent::Open { stream, request } => sessions.open(stream, request),
                        message => inbox.deliver(Incoming::Message(Box::new(message))).await?,
                    }
                }
                Message::Binary(bytes) => {
                    match Frame::decode(&bytes).context("the server sent a malformed frame")? {
                        Frame::File(piece) => inbox.deliver(Incoming::Piece(piece)).await?,
                        Frame::Stream(id, packet) => sessions.deliver(id, &packet),
                        _ => {}
                    }
                }
                Message::Close(_) => bail!("the server closed it"),
                _ => {}
            }
        }
    };
    let write = async {
        let mut beat = tokio::time::interval(heartbeat.duration());
        beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let messages = tokio::select! {
                biased;
                _ = stopping.changed() => {
                    sink.send(text(&ToServer::Goodbye)).await?;
                    // The reader ends once the server has heard.
                    return std::future::pending().await;
                }
                Some(nonce) = pongs.recv() => vec![text(&ToServer::Pong { nonce })],
                _ = beat.tick() => vec![text(&ToServer::Ping)],
                messages = in_turn(&mut outbox, &mut frames) => {
                    messages.context("the agent could not record what the server sent")?
                }
            };
            let send = async {
                for message in messages {
                    sink.feed(message).await?;
                }
                if outbox.is_empty() {
                    sink.flush().await
                } else {
                    Ok(())
                }
            };
            timeout(MAX_STALL, send)
                .await
                .map_err(|_| anyhow!("the server read nothing for {MAX_STALL:?}"))??;
        }
    };
    let ended = tokio::select! {
        ended = read => ended,
        ended = write => ended,
    };
    // Sends a close, or the answer to one.
    let _ = timeout(CLOSE_TIMEOUT, sink.close()).await;
    ended
}

fn text(message: &ToServer) -> Message {
    Message::text(wire::to_json(message))
}

/// Neither work nor sessions can keep the other off the link.
async fn in_turn(
    work: &mut mpsc::Receiver<Vec<Message>>,
    sessions: &mut mpsc::Receiver<Vec<u8>>,
) -> Option<Vec<Message>> {
    tokio::select! {
        messages = work.recv() => messages,
        frame = sessions.recv() => frame.map(|frame| vec![Message::binary(frame)]),
    }
}

/// Ends a connection that was never served.
pub async fn close_unserved(mut socket: Socket) {
    let _ = timeout(Duration::from_secs(5), async {
        let _ = socket.send(text(&ToServer::Goodbye)).await;
        while let Some(Ok(_)) = socket.next().await {}
    })
    .await;
}
