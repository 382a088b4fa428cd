//! The node's key, and what the server told it when it joined.

use std::io;

use anyhow::{Context, Result, anyhow, ensure};
use dialhome_shared::id::Sha256;
use dialhome_shared::tls::Roots;
use dialhome_shared::url::ServerUrl;
use dialhome_shared::wire::{self, Welcome};
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde::{Deserialize, Serialize};

use super::{StateDir, disk_reserve, durable};

const VERSION: u32 = 1;

/// A public key and its signature, in hexadecimal.
type Proof = (String, String);

fn new_seed() -> Result<String> {
    let mut seed = [0; 32];
    SystemRandom::new()
        .fill(&mut seed)
        .map_err(|_| anyhow!("the kernel gave no random bytes for a key"))?;
    Ok(hex::encode(seed))
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    version: u32,
    seed: String,
    /// During a rotation, until the server has confirmed it.
    next_seed: Option<String>,
    pub cloned_from: Option<String>,
    pub enrolment: Option<Enrolment>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Enrolment {
    pub node: String,
    pub name: String,
    pub pin: Sha256,
    /// The pins of the server's earlier CAs, which are no longer believed.
    former_pins: Vec<Sha256>,
    /// Set when a proxy ends TLS.
    pub roots: Option<Roots>,
    /// The URLs that the node was given.
    given: Vec<ServerUrl>,
    /// The server's own list at enrolment, and now.
    first_announced: Vec<ServerUrl>,
    announced: Vec<ServerUrl>,
}

impl Identity {
    pub fn generate(cloned_from: Option<String>) -> Result<Self> {
        Ok(Self {
            version: VERSION,
            seed: new_seed()?,
            next_seed: None,
            cloned_from,
            enrolment: None,
        })
    }

    pub fn with_next_key(&self) -> Result<Self> {
        Ok(Self {
            next_seed: Some(new_seed()?),
            ..self.clone()
        })
    }

    pub fn has_pinned(&self, pin: Sha256) -> bool {
        self.enrolment
            .as_ref()
            .is_some_and(|known| known.former_pins.contains(&pin))
    }

    pub fn load(state: &StateDir) -> Result<Option<Self>> {
        let path = state.identity();
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        // The parser's own message could quote the key.
        let identity: Self = serde_json::from_slice(&bytes).map_err(|_| {
            anyhow!(
                "{} is damaged; restore it, or delete it and join again with a new token",
                path.display()
            )
        })?;
        ensure!(
            identity.version <= VERSION,
            "{} is from a newer agent; use that version",
            path.display()
        );
        Ok(Some(identity))
    }

    pub fn save(&self, state: &StateDir) -> Result<()> {
        disk_reserve::for_records(state, || {
            durable::replace(&state.identity(), wire::to_json(self).as_bytes(), 0o600)
        })
        .with_context(|| {
            format!(
                "cannot save the node's key to {}",
                state.identity().display()
            )
        })
    }

    /// By its key, and by the next one if there is one.
    pub fn sign(&self, text: &str) -> Result<(Proof, Option<Proof>)> {
        let sign = |seed: &String| {
            let key = hex::decode(seed)
                .ok()
                .and_then(|seed| Ed25519KeyPair::from_seed_unchecked(&seed).ok());
            let key = key.context("the key in identity.json is damaged")?;
            anyhow::Ok((
                hex::encode(key.public_key()),
                hex::encode(key.sign(text.as_bytes())),
            ))
        };
        Ok((
            sign(&self.seed)?,
            self.next_seed.as_ref().map(sign).transpose()?,
        ))
    }

    pub fn welcomed(
        &self,
        welcome: &Welcome,
        pin: Sha256,
        roots: Option<Roots>,
        configured: &[ServerUrl],
    ) -> Self {
        let earlier = self.enrolment.as_ref();
        let mut former_pins = earlier
            .map(|known| known.former_pins.clone())
            .unwrap_or_default();
        former_pins.extend(Some(pin).filter(|pin| *pin != welcome.pin));
        let enrolment = Enrolment {
            node: welcome.node.clone(),
            name: welcome.name.clone(),
            pin: welcome.pin,
            former_pins,
            roots,
            given: earlier
                .filter(|_| configured.is_empty())
                .map_or(configured, |known| &known.given)
                .to_vec(),
            first_announced: earlier
                .map_or(&welcome.urls, |known| &known.first_announced)
                .clone(),
            announced: welcome.urls.clone(),
        };
        let seed = self.next_seed.as_ref().unwrap_or(&self.seed).clone();
        Self {
            enrolment: Some(enrolment),
            seed,
            next_seed: None,
            ..self.clone()
        }
    }

    /// Where to dial. The server's own list counts only once it has changed: until then the node
    /// was given another address on purpose, such as a balancer's.
    pub fn urls(&self, configured: &[ServerUrl]) -> Vec<ServerUrl> {
        let Some(known) = &self.enrolment else {
            return configured.to_vec();
        };
        let mut urls = if configured.is_empty() {
            known.given.clone()
        } else {
            configured.to_vec()
        };
        for url in known
            .announced
            .iter()
            .filter(|_| known.announced != known.first_announced)
        {
            if !urls.contains(url) {
                urls.push(url.clone());
            }
        }
        urls
    }
}
