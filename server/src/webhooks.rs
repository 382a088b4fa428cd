//! Calls webhooks, signed as the Standard Webhooks specification has it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use axum::http::{Request, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use dialhome_shared::tls::Trust;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::clock::{self, shown};
use crate::config::Webhook;
use crate::service::{self, Delivery, Services};

const PATIENCE: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub async fn deliver(service: Arc<Services>, hooks: Vec<Webhook>) {
    while !hooks.is_empty() {
        let due = service.deliveries.claim_deliveries().await.unwrap_or_default();
        futures_util::future::join_all(due.iter().map(|delivery| attempt(&service, &hooks, delivery))).await;
        if due.is_empty() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

async fn attempt(service: &Services, hooks: &[Webhook], delivery: &Delivery) -> service::Result<()> {
    let Some(hook) = hooks.iter().find(|hook| hook.id == delivery.hook) else {
        tracing::warn!(id = delivery.id, "dropped an event whose webhook is no longer in the config");
        return service.deliveries.settle_delivery(delivery, true).await.map(drop);
    };
    let trust = Trust { pin: service.settings.pin, roots: Some(hook.roots.clone()) };
    let called = tokio::time::timeout(PATIENCE, call(hook, trust, delivery))
        .await
        .context("no answer in 10s")
        .flatten();
    let again = service.deliveries.settle_delivery(delivery, called.is_ok()).await?;
    if let Err(error) = called {
        let next = again.map_or("giving up".to_owned(), |time| format!("trying again at {}", shown(time)));
        tracing::warn!(host = hook.url.host(), id = delivery.id, "a webhook failed: {error:#}; {next}");
    }
    Ok(())
}

async fn call(hook: &Webhook, trust: Trust, Delivery { id, body, .. }: &Delivery) -> Result<()> {
    let (url, timestamp) = (&hook.url, clock::wall().0 / 1000);
    let signature = ring::hmac::sign(&hook.key, format!("{id}.{timestamp}.{body}").as_bytes());
    let request = Request::post(url.path_and_query().map_or("/", |path| path.as_str()))
        .header(header::HOST, url.authority().map_or("", |host| host.as_str()))
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::USER_AGENT, "dialhome")
        .header("webhook-id", id)
        .header("webhook-timestamp", timestamp)
        .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
        .body(Body::from(body.clone()))?;
    let (host, is_plain) =
        (url.host().unwrap_or_default().trim_matches(['[', ']']), url.scheme_str() == Some("http"));
    let tcp = TcpStream::connect((host, url.port_u16().unwrap_or(if is_plain { 80 } else { 443 }))).await?;
    if is_plain {
        return post(tcp, request).await;
    }
    post(
        tokio_rustls::TlsConnector::from(trust.client()?).connect(host.to_owned().try_into()?, tcp).await?,
        request,
    )
    .await
}

async fn post(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Body>,
) -> Result<()> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let driven = async {
        let _ = connection.await;
        std::future::pending().await
    };
    let status = tokio::select! {
        answer = sender.send_request(request) => answer?.status(),
        never = driven => never,
    };
    ensure!(status.is_success(), "it answered {status}");
    Ok(())
}
