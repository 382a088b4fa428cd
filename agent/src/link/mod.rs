//! The link to the server: dial, serve the connection, and dial again, for ever.

mod backoff;
mod blocking;
mod dial;
mod doctor;
mod download;
mod handshake;
mod hop;
mod inventory_sync;
mod job_sync;
mod prober;
mod socket;
mod status_reporter;
mod target;
mod tunnel;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use dialhome_shared::tls::Roots;
use dialhome_shared::url::ServerUrl;
use dialhome_shared::wire::{Refusal, RefusalCode};
use tokio::sync::watch;

use crate::journal::Journal;
use crate::os::mutex::lock;
use crate::settings::watcher::SettingsWatcher;
use crate::settings::{Flags, Settings};
use crate::state::identity::Identity;
use crate::telemetry::Telemetry;
pub use backoff::Backoff;
use blocking::blocking;
use dial::Dialled;
pub use doctor::doctor;
use status_reporter::StatusReporter;
use target::DialTarget;

/// A connection that lasted this long was a good one, and the backoff starts over.
const STABLE: Duration = Duration::from_secs(1);
const SETTINGS_POLL_INTERVAL: Duration = Duration::from_secs(2);

const FOREIGN_TOKEN: &str = "the token is not used, as this node has already joined a different server; \
                             to move the node, stop the agent and empty its state folder";

pub struct Link {
    watcher: Arc<Mutex<SettingsWatcher>>,
    settings: Settings,
    journal: Arc<Journal>,
    telemetry: Arc<Telemetry>,
    backoff: Backoff,
    status_reporter: StatusReporter,
    /// Says that the agent is about to stop. It has a receiver for as long as there is a connection.
    pub stopping: watch::Sender<()>,
}

impl Link {
    pub fn new(
        flags: Flags,
        settings: Settings,
        journal: Arc<Journal>,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        let status_reporter = StatusReporter::new(journal.state.clone(), flags.console.clone());
        let watcher = Arc::new(Mutex::new(SettingsWatcher::new(
            flags,
            settings.clone(),
            journal.state.clone(),
        )));
        Self {
            watcher,
            settings,
            journal,
            telemetry,
            backoff: Backoff::default(),
            status_reporter,
            stopping: watch::Sender::default(),
        }
    }

    /// Returns only if the node's identity cannot be read.
    pub async fn run(mut self) -> Result<()> {
        let mut identity = Identity::load(&self.journal.state)?;
        self.reload_settings().await?;
        let prober = prober::run(Arc::clone(&self.journal), Arc::clone(&self.watcher));
        tokio::select! {
            never = prober => match never {},
            failed = self.stay_connected(&mut identity) => failed,
        }
    }

    async fn stay_connected(&mut self, identity: &mut Option<Identity>) -> Result<()> {
        loop {
            let pause = match DialTarget::find(&self.settings, identity.as_ref()) {
                Ok(target) => {
                    let Err(cause) = self.connect(identity, &target).await;
                    self.status_reporter.failed(&format!("{cause:#}"), true);
                    self.backoff.pause(fastrand::f64())
                }
                Err(missing) => {
                    // An image that was never meant to join keeps its console clean.
                    let is_half_set =
                        !self.settings.server.is_empty() || self.settings.token.is_some();
                    self.status_reporter
                        .failed(&format!("waiting: {}", missing.description()), is_half_set);
                    SETTINGS_POLL_INTERVAL
                }
            };
            self.wait_to_dial(pause).await?;
        }
    }

    /// Settings may arrive, or be corrected, at any time; that ends the pause.
    async fn wait_to_dial(&mut self, pause: Duration) -> Result<()> {
        let until = Instant::now() + pause;
        loop {
            tokio::time::sleep(
                until
                    .saturating_duration_since(Instant::now())
                    .min(SETTINGS_POLL_INTERVAL),
            )
            .await;
            if self.reload_settings().await? {
                self.backoff = Backoff::default();
                return Ok(());
            }
            if Instant::now() >= until {
                return Ok(());
            }
        }
    }

    /// Says whether they have changed.
    async fn reload_settings(&mut self) -> Result<bool> {
        let watcher = Arc::clone(&self.watcher);
        let journal = Arc::clone(&self.journal);
        let (settings, warnings) = blocking(move || {
            let (settings, warnings) = lock(&watcher).reload();
            journal.lock().step_env = settings.step_env();
            Ok((settings, warnings))
        })
        .await?;
        self.status_reporter.set_warnings(warnings);
        Ok(std::mem::replace(&mut self.settings, settings) != self.settings)
    }

    /// Serves one connection, and says why there is none any more.
    async fn connect(
        &mut self,
        slot: &mut Option<Identity>,
        target: &DialTarget,
    ) -> Result<std::convert::Infallible> {
        // The key is on disk before the server sees it, so a lost welcome costs no second use of the token.
        let identity = match slot.clone() {
            Some(identity) => identity,
            None => self.save(slot, Identity::generate(None)?).await?,
        };
        let pin = target.pin;
        let foreign_token = self
            .settings
            .token
            .as_ref()
            .is_some_and(|token| token.pin != pin && !identity.has_pinned(token.pin));
        let (
            url,
            Dialled {
                mut socket,
                address,
            },
        ) = target
            .dial_any(&self.settings)
            .await
            .map_err(|error| match foreign_token {
                true => anyhow!("{error}; {FOREIGN_TOKEN}"),
                false => error,
            })?;
        let answer = handshake::authenticate(&mut socket, &identity, &self.settings, pin).await;
        let welcome =
            match answer.with_context(|| format!("{url} did not complete the handshake"))? {
                Ok(welcome) => welcome,
                Err(refusal) => return Err(self.refused(slot, &identity, &url, refusal).await),
            };
        let roots = roots_to_remember(target, welcome.roots.clone(), &url, &socket);
        if roots.is_none() && self.settings.ca.is_some() {
            tracing::warn!(
                "`ca` is not used: this server is known by its pin, and no proxy terminates TLS"
            );
        }
        let welcomed = identity.welcomed(&welcome, pin, roots, &self.settings.server);
        let welcomed = if welcome.rotate_key {
            welcomed.with_next_key()?
        } else {
            welcomed
        };
        let saved = if welcomed == identity {
            Ok(welcomed)
        } else {
            self.save(slot, welcomed).await
        };
        if welcome.rotate_key && saved.is_ok() {
            socket::close_unserved(socket).await;
            self.backoff = Backoff::default();
            bail!("made a new key at the server's request, and dials again to present it");
        }
        match (saved, self.settings.token.clone()) {
            (Err(error), _) => tracing::warn!("{error:#}"),
            _ if foreign_token => tracing::warn!("{FOREIGN_TOKEN}"),
            (Ok(_), Some(token)) => {
                let watcher = Arc::clone(&self.watcher);
                drop(blocking(move || {
                    lock(&watcher).joined_with(&token);
                    Ok(())
                }));
            }
            (Ok(_), None) => {}
        }

        self.status_reporter
            .connected(&format!("connected to {url} as {}", welcome.name));
        let since = Instant::now();
        let allowed = self.settings.allowed();
        let job_sync = job_sync::start(
            Arc::clone(&self.journal),
            Arc::clone(&self.telemetry),
            address,
            allowed.work,
        )?;
        let Err(cause) = socket::serve(
            socket,
            job_sync,
            &welcome,
            allowed,
            Arc::clone(&self.journal),
            self.stopping.subscribe(),
        )
        .await;
        if since.elapsed() >= STABLE {
            self.backoff = Backoff::default();
        }
        Err(cause.context(format!("lost the connection to {url}")))
    }

    async fn refused(
        &self,
        slot: &mut Option<Identity>,
        identity: &Identity,
        url: &ServerUrl,
        refusal: Refusal,
    ) -> anyhow::Error {
        let cause = anyhow!("{url} refused this node: {}", refusal.message);
        let journal = Arc::clone(&self.journal);
        match refusal.code {
            RefusalCode::Clone => {}
            RefusalCode::Unavailable | RefusalCode::BadHello => return cause,
            // The server no longer accepts this node: it has ended its work, and can no longer cancel it.
            _ => {
                let _ =
                    blocking(move || journal.lock().close_all().map_err(anyhow::Error::msg)).await;
                return cause;
            }
        }
        // The key and the journal are the original's. The journal goes first: a new key must never meet it.
        let original = identity
            .enrolment
            .as_ref()
            .map(|enrolment| enrolment.node.clone());
        let renewed = async {
            blocking(move || Ok(journal.lock().clear()?)).await?;
            self.save(slot, Identity::generate(original)?).await
        };
        renewed.await.map_or_else(
            |error| error.context(cause.to_string()),
            |_| anyhow!("{cause}; made a new key"),
        )
    }

    async fn save(&self, slot: &mut Option<Identity>, identity: Identity) -> Result<Identity> {
        let state = self.journal.state.clone();
        let saved = blocking(move || identity.save(&state).map(|()| identity)).await?;
        Ok(slot.insert(saved).clone())
    }
}

/// The server's word on whom to believe, unless that would shut out the very way by which it came.
fn roots_to_remember(
    target: &DialTarget,
    announced: Option<Roots>,
    url: &ServerUrl,
    socket: &dial::Socket,
) -> Option<Roots> {
    let chain = socket
        .get_ref()
        .get_ref()
        .1
        .peer_certificates()
        .unwrap_or_default();
    if announced == target.remembered && announced.is_some()
        || target
            .trust_with(announced.clone())
            .accepts(chain, &url.host)
    {
        return announced;
    }
    tracing::warn!(
        "the server's `proxy_ca` does not cover the certificate of {url}; keeping the previous CA settings"
    );
    target.remembered.clone().or(target.trust().roots)
}
