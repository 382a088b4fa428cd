//! One `[[webhooks]]` table.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use axum::http::Uri;
use base64::prelude::{BASE64_STANDARD, Engine};
use dialhome_shared::id::Sha256;
use dialhome_shared::tls::Roots;
use ring::hmac;

use crate::service::Event;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    url: String,
    secret: String,
    events: Option<Vec<Event>>,
    ca: Option<String>,
}

#[derive(Clone)]
pub struct Webhook {
    /// May hold a secret, so only its host is ever shown.
    pub url: Uri,
    pub id: String,
    pub key: hmac::Key,
    pub events: Vec<Event>,
    pub roots: Roots,
}

impl Written {
    pub(super) fn load(&self, folder: &Path) -> Result<Webhook> {
        let is_plain = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url
                    .authority()
                    .is_some_and(|host| !host.as_str().contains('@'))
        };
        let url = self
            .url
            .trim()
            .parse()
            .ok()
            .filter(is_plain)
            .context("a webhook's `url` is http:// or https://, with no login in it")?;
        let key = match self.secret.trim().strip_prefix("whsec_") {
            Some(encoded) => BASE64_STANDARD.decode(encoded).ok().context(
                "a webhook's `secret` that starts with whsec_ must be base64 after that prefix",
            )?,
            None => self.secret.trim().into(),
        };
        ensure!(
            key.len() >= 16,
            "a webhook's `secret` needs at least 16 bytes; `openssl rand -hex 24` makes one"
        );
        let roots = self
            .ca
            .as_ref()
            .map(|ca| Roots::load(ca, folder))
            .transpose()
            .map_err(|cause| anyhow!("a webhook's `ca`: {cause}"))?;
        Ok(Webhook {
            id: Sha256::of(self.url.trim().as_bytes()).to_string(),
            url,
            key: hmac::Key::new(hmac::HMAC_SHA256, &key),
            events: self.events.clone().unwrap_or(Event::ALL.into()),
            roots: roots.unwrap_or_default(),
        })
    }
}
