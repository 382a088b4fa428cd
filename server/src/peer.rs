//! Calls another server of the same installation.

use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::body::Body;
use axum::http::{Request, Response};
use dialhome_shared::id::Sha256;
use dialhome_shared::tls::Trust;
use dialhome_shared::url::ServerUrl;

use crate::http_client;

pub const PROBE_PATH: &str = "/peer/probe";
pub const STREAM_PATH: &str = "/peer/stream";
pub const INSPECT_PATH: &str = "/peer/inspect";
/// Holds what is asked, sealed with the key that all the servers share.
pub const REQUEST_HEADER: &str = "dialhome-peer-request";
const USER_AGENT: &str = concat!("dialhome-server/", env!("CARGO_PKG_VERSION"));
const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
const ANSWER_PATIENCE: Duration = Duration::from_secs(20);

/// Sends the request's head, never through a proxy. The answer may be an upgrade.
pub async fn call(url: &ServerUrl, pin: Sha256, request: Request<Body>) -> Result<Response<Body>> {
    let client = http_client::builder(&Trust { pin, roots: None })?
        .no_proxy()
        .user_agent(USER_AGENT)
        .connect_timeout(CONNECT_PATIENCE)
        .timeout(ANSWER_PATIENCE)
        .build()?;
    let (head, _) = request.into_parts();
    let sent = client
        .request(head.method, format!("{url}{}", head.uri))
        .headers(head.headers)
        .send()
        .await;
    let answer = sent.map_err(|error| match error.is_timeout() {
        true => anyhow!("it gave no answer"),
        false => http_client::cause(error),
    })?;
    Ok(Response::from(answer).map(Body::new))
}
