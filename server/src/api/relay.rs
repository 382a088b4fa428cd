//! Passes an operator's stream on to the server that holds the node's link.

use std::time::Duration;

use axum::extract::Request;
use axum::http::header;
use axum::response::Response;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::domain::node::Node;
use crate::peer;
use crate::service::{Caller, Result, Services};

/// Longer than either end waits for a heartbeat.
const PATIENCE: Duration = Duration::from_secs(90);

/// Passes the upgrade on, and then its bytes. The node's server does the checking and the auditing.
pub async fn relay(
    services: &Services,
    caller: &Caller,
    node: &Node,
    mut request: Request,
) -> Result<Response> {
    let mut onward = Request::get(peer::STREAM_PATH);
    for name in [
        header::CONNECTION,
        header::UPGRADE,
        header::SEC_WEBSOCKET_KEY,
    ] {
        onward = request
            .headers()
            .get_all(&name)
            .iter()
            .fold(onward, |onward, value| onward.header(&name, value));
    }
    let mut answer = services
        .peers
        .ask_holder(
            node,
            Some((caller.operator.key_hash, caller.address)),
            onward,
        )
        .await?;
    let near = hyper::upgrade::on(&mut request);
    let far = hyper::upgrade::on(&mut answer);
    tokio::spawn(async move {
        let near = tokio::io::split(TokioIo::new(near.await?));
        let far = tokio::io::split(TokioIo::new(far.await?));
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
