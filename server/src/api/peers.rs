//! Between servers: a probe of a node's link, and a stream to a node that is connected elsewhere.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use axum::{Extension, Router, routing};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::Shared;
use crate::domain::access::Need;
use crate::domain::node::Node;
use crate::listener::Seat;
use crate::peer;
use crate::service::{Caller, Error, Result, Services};

/// Longer than either end waits for a heartbeat.
const PATIENCE: Duration = Duration::from_secs(90);

pub fn router(services: Arc<Services>) -> Router {
    Router::new()
        .route(peer::PROBE_PATH, routing::get(probe))
        .route(peer::STREAM_PATH, routing::get(stream))
        .with_state(services)
}

fn sealed_request(headers: &HeaderMap) -> &[u8] {
    headers.get(peer::ERRAND_HEADER).map_or(&[], |value| value.as_bytes())
}

async fn probe(State(services): Shared, headers: HeaderMap) -> Result<StatusCode> {
    let is_alive = services.peers.probe(&services.peers.open_request(sealed_request(&headers))?.node).await;
    Ok(if is_alive { StatusCode::NO_CONTENT } else { StatusCode::GONE })
}

async fn stream(
    State(services): Shared,
    Extension(seat): Extension<Arc<Seat>>,
    request: Request,
) -> Result<Response> {
    let asked = services.peers.open_request(sealed_request(request.headers()))?;
    seat.leave();
    let (key_hash, address) = asked.caller.ok_or_else(Error::no_key)?;
    let caller = services.access.authenticate(key_hash, address).await?;
    caller.needs(Need::Operate)?;
    let node = services.streams.node_for_stream(&caller, &asked.node).await?;
    super::streams::accept(services, caller, node, request)
}

/// Passes the upgrade on, and then its bytes. The node's server does the checking and the auditing.
pub async fn relay(
    services: &Services,
    caller: &Caller,
    node: &Node,
    mut request: Request,
) -> Result<Response> {
    let mut onward = Request::get(peer::STREAM_PATH);
    for name in [header::CONNECTION, header::UPGRADE, header::SEC_WEBSOCKET_KEY] {
        onward =
            request.headers().get_all(&name).iter().fold(onward, |onward, value| onward.header(&name, value));
    }
    let mut answer =
        services.peers.ask_holder(node, Some((caller.operator.key_hash, caller.address)), onward).await?;
    let (near, far) = (hyper::upgrade::on(&mut request), hyper::upgrade::on(&mut answer));
    tokio::spawn(async move {
        let (near, far) =
            (tokio::io::split(TokioIo::new(near.await?)), tokio::io::split(TokioIo::new(far.await?)));
        tokio::join!(pipe(near.0, far.1), pipe(far.0, near.1));
        hyper::Result::Ok(())
    });
    Ok(answer)
}

async fn pipe(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let mut buffer = vec![0; 16 << 10];
    let mut step = async || {
        let length = from.read(&mut buffer).await?;
        to.write_all(&buffer[..length]).await?;
        to.flush().await.map(|()| length)
    };
    while let Ok(Ok(1..)) = timeout(PATIENCE, step()).await {}
    let _ = timeout(PATIENCE, to.shutdown()).await;
}
