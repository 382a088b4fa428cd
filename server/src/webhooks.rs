//! Calls webhooks, signed as the Standard Webhooks specification has it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::http::header;
use base64::prelude::{BASE64_STANDARD, Engine};
use dialhome_shared::tls::Trust;

use crate::clock::{self, shown};
use crate::config::Webhook;
use crate::http_client;
use crate::service::{self, Delivery, Services};

const PATIENCE: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub async fn deliver(service: Arc<Services>, hooks: Vec<Webhook>) {
    while !hooks.is_empty() {
        let due = service
            .deliveries
            .claim_deliveries()
            .await
            .unwrap_or_default();
        futures_util::future::join_all(
            due.iter()
                .map(|delivery| attempt(&service, &hooks, delivery)),
        )
        .await;
        if due.is_empty() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

async fn attempt(
    service: &Services,
    hooks: &[Webhook],
    delivery: &Delivery,
) -> service::Result<()> {
    let Some(hook) = hooks.iter().find(|hook| hook.id == delivery.hook) else {
        tracing::warn!(
            id = delivery.id,
            "dropped an event whose webhook is no longer in the config"
        );
        return service
            .deliveries
            .settle_delivery(delivery, None)
            .await
            .map(drop);
    };
    let trust = Trust {
        pin: service.settings.pin,
        roots: Some(hook.roots.clone()),
    };
    let called = tokio::time::timeout(PATIENCE, call(hook, trust, delivery))
        .await
        .context("no answer in 10s")
        .flatten();
    let host = hook.url.host().unwrap_or_default();
    let failure = called
        .as_ref()
        .err()
        .map(|error| format!("{host}: {error:#}"));
    let again = service
        .deliveries
        .settle_delivery(delivery, failure.as_deref())
        .await?;
    if let Err(error) = called {
        let next = again.map_or("giving up".to_owned(), |time| {
            format!("trying again at {}", shown(time))
        });
        tracing::warn!(
            host = hook.url.host(),
            id = delivery.id,
            "a webhook failed: {error:#}; {next}"
        );
    }
    Ok(())
}

async fn call(hook: &Webhook, trust: Trust, Delivery { id, body, .. }: &Delivery) -> Result<()> {
    let timestamp = clock::wall().0 / 1000;
    let signature = ring::hmac::sign(&hook.key, format!("{id}.{timestamp}.{body}").as_bytes());
    let client = http_client::builder(&trust)?
        .user_agent("dialhome")
        .build()?;
    let request = client
        .post(hook.url.to_string())
        .header(header::CONTENT_TYPE, "application/json")
        .header("webhook-id", id)
        .header("webhook-timestamp", timestamp)
        .header(
            "webhook-signature",
            format!("v1,{}", BASE64_STANDARD.encode(signature)),
        )
        .body(body.clone());
    let status = request.send().await.map_err(http_client::cause)?.status();
    ensure!(status.is_success(), "it answered {status}");
    Ok(())
}
