//! What the services need of the server's config.

use std::sync::Arc;
use std::time::Duration;

use dialhome_shared::api::{AgentBinary, Info};
use dialhome_shared::id::Sha256;
use dialhome_shared::limits::Limits;
use dialhome_shared::tls::Roots;
use dialhome_shared::units::Span;
use dialhome_shared::url::ServerUrl;

use super::webhook_events::Subscription;
use crate::pki::OwnCertificate;
use crate::{clock, oidc};

pub struct Settings {
    pub pin: Sha256,
    /// Of its earlier CAs, which nodes that have been away still go by.
    pub former_pins: Vec<Sha256>,
    /// Set when a proxy ends TLS.
    pub roots: Option<Roots>,
    pub urls: Vec<ServerUrl>,
    /// Where other servers reach this one.
    pub peer_url: ServerUrl,
    pub heartbeat: Span,
    pub retention: Retention,
    pub webhooks: Vec<Subscription>,
    pub silent_after: Span,
    pub limits: Limits,
    /// The operator's own, if there is one.
    pub certificate: Option<Arc<OwnCertificate>>,
    pub oidc: Option<oidc::Settings>,
}

/// How long things are kept.
#[derive(Clone, Copy)]
pub struct Retention {
    pub detail: Span,
    pub metrics: Span,
    pub runs: Span,
    pub audit: Span,
}

impl Settings {
    /// How long an earlier connection has to answer a probe.
    pub fn probe_time(&self) -> Duration {
        self.heartbeat
            .duration()
            .clamp(Duration::from_secs(3), Duration::from_secs(15))
    }

    pub fn info(&self, agents: Vec<AgentBinary>) -> Info {
        Info {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            time: clock::wall(),
            pin: self.pin,
            urls: self.urls.clone(),
            ca: self.roots.as_ref().and_then(Roots::pem),
            agents,
            limits: self.limits.clone(),
        }
    }
}
