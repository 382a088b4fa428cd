//! The operator's end of a stream: a WebSocket of its own, served by a thread.

use std::time::Duration;

use dialhome_shared::stream::{self, ConnectionEnd, Control, Packet, Receiver, Request, Sender};
use dialhome_shared::{tls, wire};
use futures_util::{SinkExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message};

use super::connection::{TlsSocket, reach};
use super::{ANSWER_PATIENCE, CONNECT_PATIENCE, Error, USER_AGENT, local, node_path, refusal};
use crate::config::Config;
use crate::failure::{Failure, Result, WORK_FAILED};

const PING_EVERY: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(60);
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

/// Returns once the node has done what was asked.
pub fn open(config: &Config, node: &str, request: &Request) -> Result<(Sender, Receiver)> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(local)?;
    let socket = match runtime.block_on(connect(config, node, request)) {
        Ok(socket) => socket,
        Err(error) => {
            runtime.shutdown_background();
            return Err(error.into());
        }
    };
    let (outgoing, packets) = mpsc::channel(8);
    let (connection_end, sender, mut receiver) =
        stream::channel(move |packet| outgoing.blocking_send(packet).is_ok());
    let serve = move || {
        if let Err(cause) = runtime.block_on(forward_packets(socket, &connection_end, packets)) {
            connection_end.deliver(
                &Packet::failure(format!("lost the connection to the server: {cause}")).encode(),
            );
        }
    };
    std::thread::Builder::new().spawn(serve).map_err(local)?;
    match receiver.next() {
        Some(Packet::Control(Control::Opened)) => Ok((sender, receiver)),
        other => Err(ending(other)
            .err()
            .unwrap_or_else(|| Failure::new(WORK_FAILED, "the stream ended before it began"))),
    }
}

/// The exit code in a stream's last packet, or why there is none.
pub fn ending(last: Option<Packet>) -> Result<u8> {
    match last {
        Some(Packet::Control(Control::End { code, message })) => {
            code.ok_or(Failure::new(WORK_FAILED, message))
        }
        _ => Err(Failure::new(
            WORK_FAILED,
            "the stream ended without a result",
        )),
    }
}

async fn connect(
    config: &Config,
    node: &str,
    request: &Request,
) -> Result<WebSocketStream<TlsSocket>, Error> {
    let (url, secured) = reach(
        config,
        &config.trust().client().map_err(local)?,
        CONNECT_PATIENCE,
    )
    .await?;
    let mut upgrade = format!("wss://{}{}", url.authority(), node_path(node, "/stream"))
        .into_client_request()
        .map_err(local)?;
    upgrade
        .headers_mut()
        .insert(http::header::AUTHORIZATION, config.key.0.clone());
    upgrade.headers_mut().insert(
        http::header::USER_AGENT,
        http::HeaderValue::from_static(USER_AGENT),
    );
    let opening = async {
        let (mut socket, _) = tokio_tungstenite::client_async(upgrade, secured).await?;
        socket
            .send(Message::text(wire::to_json(request)))
            .await
            .map(|()| socket)
    };
    match timeout(ANSWER_PATIENCE, opening).await {
        Ok(Ok(socket)) => Ok(socket),
        Ok(Err(tungstenite::Error::Http(answer))) => Err(refusal(
            answer.status(),
            answer.body().as_deref().unwrap_or_default(),
        )),
        Ok(Err(error)) => Err(Error::Lost(format!(
            "lost the connection to {url}: {}",
            tls::plainly(error)
        ))),
        Err(_) => Err(Error::Lost(format!(
            "{url} did not answer for {ANSWER_PATIENCE:?}"
        ))),
    }
}

async fn forward_packets(
    socket: WebSocketStream<TlsSocket>,
    connection_end: &ConnectionEnd,
    mut packets: mpsc::Receiver<Vec<u8>>,
) -> Result<(), String> {
    let (mut sink, mut source) = socket.split();
    let read = async {
        loop {
            let message = timeout(PATIENCE, source.next())
                .await
                .map_err(|_| format!("it was silent for {PATIENCE:?}"))?;
            match message.ok_or("it closed")?.map_err(tls::plainly)? {
                Message::Binary(packet) if !connection_end.deliver(&packet) => return Ok(()),
                _ => {}
            }
        }
    };
    let write = async {
        let next = |packet: Result<Option<Vec<u8>>, _>| {
            packet
                .ok()
                .flatten()
                .map_or(Message::text(""), Message::binary)
        };
        while sink
            .send(next(timeout(PING_EVERY, packets.recv()).await))
            .await
            .is_ok()
        {}
        // The reader may still get the reason.
        std::future::pending().await
    };
    let ended = tokio::select! {
        ended = read => ended,
        ended = write => ended,
    };
    let _ = timeout(CLOSE_PATIENCE, sink.close()).await;
    ended
}
