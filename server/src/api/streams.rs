//! The operator's WebSocket for a shell, a command with stdin, a copy or a forwarded connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use axum::Extension;
use axum::extract::{Request, State};
use axum::response::Response;
use dialhome_shared::stream::{Control, Packet};
use dialhome_shared::units::Span;
use tokio::time::timeout;

use super::extract::Path;
use super::{By, Shared};
use crate::domain::node::Node;
use crate::service::{AuditEvent, Caller, Error, Outbound, Result, Services};
use crate::websocket::{self, Inbound, Reader, Writer};

/// Proxies close what stays silent.
const PING_EVERY: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(60);

/// A WebSocket to a node that is online. docs/architecture.md describes its messages.
#[utoipa::path(get, path = "/v1/nodes/{node}/stream", responses((status = 101, description = "The WebSocket")))]
pub async fn open_stream(
    State(services): Shared,
    Extension(caller): By,
    Path(node): Path<String>,
    request: Request,
) -> Result<Response> {
    if let Some(refusal) = websocket::wrong_version(&request) {
        return Ok(refusal);
    }
    let node = services.streams.node_for_stream(&caller, &node).await?;
    match services.peers.is_elsewhere(&node) {
        true => super::relay::relay(&services, &caller, &node, request).await,
        false => accept(services, caller, node, request),
    }
}

pub fn accept(
    services: Arc<Services>,
    caller: Caller,
    node: Node,
    mut request: Request,
) -> Result<Response> {
    let (answer, upgraded) = websocket::accept(&mut request).ok_or_else(|| {
        Error::BadRequest("this route is a WebSocket; a proxy must forward its upgrade".to_owned())
    })?;
    tokio::spawn(async move {
        let (mut reader, mut writer) = upgraded.await.ok()?;
        if let Err(error) = pass_packets(&services, &caller, &node, &mut reader, &mut writer).await
            && !reader.is_closing()
        {
            let _ = timeout(
                PATIENCE,
                writer.send(Outbound::Binary(
                    Packet::failure(format!("{error:#}")).encode(),
                )),
            )
            .await;
        }
        websocket::close(reader, writer, PATIENCE).await;
        Some(())
    });
    Ok(answer)
}

async fn pass_packets(
    services: &Arc<Services>,
    caller: &Caller,
    node: &Node,
    reader: &mut Reader,
    writer: &mut Writer,
) -> anyhow::Result<()> {
    let limit = services.settings.limits.wire_message.0 as usize - 1024;
    let Inbound::Text(json) = timeout(PATIENCE, websocket::next_data(reader, writer, limit))
        .await
        .context("the client sent no request on the stream")??
    else {
        bail!("a stream starts with its request")
    };
    let request: dialhome_shared::stream::Request = serde_json::from_slice(&json)?;
    let (kind, _) = request.describe();
    let (stream, mut packets) = services.streams.open_stream(caller, node, request).await?;
    let began = Instant::now();
    let lost = || anyhow!("lost the connection to {}", node.name);
    let inward = async {
        loop {
            match timeout(PATIENCE, reader.next(limit))
                .await
                .context("the operator's client stopped responding")?
                .context("the operator disconnected")?
            {
                Inbound::Binary(packet) if !stream.send(&packet).await => return Err(lost()),
                _ => {}
            }
        }
    };
    let outward = async {
        loop {
            let next = tokio::select! {
                next = timeout(PING_EVERY, packets.recv()) => next,
                () = writer.pong_is_due() => {
                    writer.flush().await?;
                    continue;
                }
            };
            let Ok(next) = next else {
                writer.send(Outbound::Text(String::new())).await?;
                continue;
            };
            let (packet, _room) = next.ok_or_else(lost)?;
            let control = Packet::control(&packet);
            writer.send(Outbound::Binary(packet)).await?;
            if let Some(Control::End { code, message }) = control {
                return Ok(code.map_or(message, |code| format!("exit code {code}")));
            }
        }
    };
    let ended: anyhow::Result<String> = tokio::select! {
        ended = inward => ended,
        ended = outward => ended,
        refusal = services.access.until_access_ends(caller, Some(&node.id)) => Err(refusal.into()),
    };
    drop(stream);
    let how = ended
        .as_ref()
        .map_or_else(ToString::to_string, String::clone);
    let took = Span(began.elapsed().as_millis() as u64).rounded();
    let _ = services
        .access
        .audit(
            caller,
            AuditEvent::new(&format!("{kind}.end"), format!("after {took}: {how}"))
                .on(Some(&node.name)),
        )
        .await;
    ended.map(drop)
}
