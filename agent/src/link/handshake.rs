//! Proves the node's key to the server.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use dialhome_shared::id::Sha256;
use dialhome_shared::name;

use dialhome_shared::wire::{self, Hello, Refusal, ToAgent, ToServer, Welcome};
use futures_util::{SinkExt, StreamExt};
use tokio_tungstenite::tungstenite::Message;

use super::dial::Socket;
use crate::os::clock;
use crate::settings::Settings;
use crate::state::identity::Identity;

/// The server may spend much of it probing an earlier connection of this key.
const HANDSHAKE_TIME: Duration = Duration::from_secs(30);

pub async fn authenticate(
    socket: &mut Socket,
    identity: &Identity,
    settings: &Settings,
    pin: Sha256,
) -> Result<Result<Welcome, Refusal>> {
    match answer(socket, |nonce| {
        hello(identity, settings, pin, nonce).map(ToServer::Hello)
    })
    .await?
    {
        ToAgent::Welcome(welcome) => Ok(Ok(welcome)),
        ToAgent::Refused(refusal) => Ok(Err(refusal)),
        _ => bail!("the server's reply neither admits nor refuses the node"),
    }
}

/// Asks what a hello would be told. It spends no token, and leaves a running agent's link alone.
pub async fn check_admission(
    socket: &mut Socket,
    identity: &Identity,
    settings: &Settings,
    pin: Sha256,
) -> Result<Result<String, Refusal>> {
    match answer(socket, |nonce| {
        hello(identity, settings, pin, nonce).map(ToServer::Enquiry)
    })
    .await?
    {
        ToAgent::WouldAdmit { message } => Ok(Ok(message)),
        ToAgent::Refused(refusal) => Ok(Err(refusal)),
        _ => bail!("the server sent an unexpected reply"),
    }
}

/// Meets the server's challenge, and gives its next word.
async fn answer(
    socket: &mut Socket,
    respond: impl Fn(&str) -> Result<ToServer>,
) -> Result<ToAgent> {
    let exchange = async {
        while let Some(message) = socket.next().await {
            let Message::Text(json) = message? else {
                continue;
            };
            match serde_json::from_slice(json.as_bytes())? {
                ToAgent::Challenge { nonce, .. } => {
                    socket
                        .send(Message::text(wire::to_json(&respond(&nonce)?)))
                        .await?
                }
                ToAgent::Unknown | ToAgent::Ping { .. } => {}
                answer => return Ok(answer),
            }
        }
        bail!("the server closed the connection")
    };
    tokio::time::timeout(HANDSHAKE_TIME, exchange)
        .await
        .map_err(|_| anyhow!("no answer in {HANDSHAKE_TIME:?}"))?
}

fn hello(identity: &Identity, settings: &Settings, pin: Sha256, nonce: &str) -> Result<Hello> {
    let ((key, signature), next) = identity.sign(&wire::challenge_text(pin, nonce))?;
    let hostname = || {
        name::name_from_hostname(
            &nix::unistd::gethostname()
                .unwrap_or_default()
                .to_string_lossy(),
        )
    };
    Ok(Hello {
        protocol: wire::PROTOCOL,
        key,
        signature,
        // A token for another server is not this one's to see.
        token: settings
            .token
            .clone()
            .filter(|token| token.pin == pin || identity.has_pinned(token.pin)),
        name: settings.name.clone().map_or_else(hostname, |name| name.0),
        labels: settings.labels.clone(),
        boot_id: clock::boot_id().to_owned(),
        clock_ms: clock::wall_ms(),
        uptime_ms: clock::uptime_ms(),
        cloned_from: identity.cloned_from.clone(),
        next: next.map(|(key, signature)| wire::NextKey { key, signature }),
    })
}
