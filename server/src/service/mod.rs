//! What the server does: each method reads, lets the domain decide, commits, and then wakes others.

mod access;
mod admission;
mod audit;
mod blobs;
mod boot;
mod clock_mark;
mod console_logins;
mod dispatch;
mod enrolment;
mod error;
mod events;
mod exchange;
mod hub;
mod issue;
mod metrics;
mod nodes;
mod offline_dry_runs;
mod peers;
mod plans;
mod products;
mod rate_limit;
mod recruit;
mod refusals;
mod removal;
mod rendering;
mod results;
mod retry;
mod rollout;
mod scope;
mod secrets;
mod streams;
mod tokens;
mod upkeep;
mod why;

use std::sync::Mutex;
use std::time::Duration;

use dialhome_shared::api::{Info, Page};
use dialhome_shared::id::Sha256;
use dialhome_shared::limits::Limits;
use dialhome_shared::selector::Selector;
use dialhome_shared::tls::Roots;
use dialhome_shared::units::{Span, Time};
use dialhome_shared::url::ServerUrl;
use ring::rand::{SecureRandom, SystemRandom};

use crate::clock;
pub use crate::clock::now;
use crate::domain::refusal_limit::RefusalLimit;
use crate::seal::Seal;
pub use crate::store::deliveries::Delivery;
use crate::store::{self, Store};
pub use access::{Caller, new_api_key};
pub use admission::Origin;
pub use audit::{AuditEvent, Filter as AuditFilter};
pub use clock_mark::{MARK_CLOCK_EVERY, resume_clock};
pub use error::{Error, Result};
pub use events::Event;
pub use exchange::{Conversation, Inbound};
pub use hub::{Connection, Hub, Outbound};
pub use upkeep::Retention;

const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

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
    /// Each one's ID, and what it is told of.
    pub webhooks: Vec<(String, Vec<Event>)>,
    pub silent_after: Span,
    pub limits: Limits,
}

pub struct Service {
    pub settings: Settings,
    pub hub: Hub,
    store: Store,
    seal: Seal,
    started_at: Time,
    refusals: Mutex<RefusalLimit>,
    downloads: products::AuditedDownloads,
    turns: rendering::Turns,
}

/// Which page of a list is wanted.
pub struct Paging {
    pub after: Option<String>,
    pub limit: usize,
}

impl Paging {
    /// The key, for lists that go by a number.
    fn number<T: std::str::FromStr>(&self, start: T) -> Result<T> {
        self.after.as_ref().map_or(Ok(start), |after| after.parse().map_err(|_| Self::bad_key()))
    }

    /// The key, for lists that go by two things.
    fn pair<A: std::str::FromStr + Default, B: std::str::FromStr + Default>(&self) -> Result<(A, B)> {
        let Some(key) = &self.after else { return Ok(Default::default()) };
        let pair =
            key.split_once(':').and_then(|(first, second)| first.parse().ok().zip(second.parse().ok()));
        pair.ok_or_else(Self::bad_key)
    }

    fn bad_key() -> Error {
        Error::BadRequest("`after` must be the `next` of an earlier page".to_owned())
    }

    /// How many rows to fetch for [`Self::page_of_seen`].
    fn reach(&self, caller: &Caller) -> usize {
        self.limit + if caller.scope().is_some() { 2000 } else { 1 }
    }

    /// A page of the rows that lie within the caller's scope.
    fn page_of_seen<T>(
        &self,
        caller: &Caller,
        rows: Vec<(i64, T)>,
        scope: impl Fn(&T) -> Option<&Selector>,
    ) -> Page<T> {
        let last = rows.get(self.reach(caller) - 1).map(|(key, _)| key.to_string());
        let page = self.page(rows.into_iter().filter(|(_, row)| caller.operator.covers(scope(row))));
        Page { next: page.next.or(last), ..page }
    }

    /// `rows` were fetched with a limit one above the page's.
    fn page<K: ToString, T>(&self, rows: impl IntoIterator<Item = (K, T)>) -> Page<T> {
        let mut rows: Vec<(K, T)> = rows.into_iter().collect();
        let has_more = rows.len() > self.limit;
        rows.truncate(self.limit);
        let next = rows.last().filter(|_| has_more).map(|(key, _)| key.to_string());
        Page { items: rows.into_iter().map(|(_, item)| item).collect(), next }
    }
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| Error::Unavailable("the kernel gave no random bytes".to_owned()))?;
    Ok(bytes)
}

fn new_id(prefix: &str) -> Result<String> {
    Ok(format!("{prefix}{}", hex::encode(random::<6>()?)))
}

impl Service {
    pub fn new(store: Store, seal: Seal, settings: Settings) -> Self {
        Self {
            settings,
            hub: Hub::new(store.is_shared()),
            store,
            seal,
            started_at: now(),
            refusals: Mutex::default(),
            downloads: products::AuditedDownloads::default(),
            turns: rendering::Turns::default(),
        }
    }

    fn sealed(&self, purpose: &str, plain: &[u8]) -> Result<Vec<u8>> {
        self.seal
            .close(purpose, plain)
            .ok_or_else(|| Error::Unavailable("the kernel gave no random bytes".to_owned()))
    }

    fn unsealed(&self, purpose: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        self.seal
            .undo(purpose, sealed)
            .ok_or_else(|| Error::Unavailable("a sealed value in the database is damaged".to_owned()))
    }

    pub async fn check_health(&self) -> Result<()> {
        self.store.check_health().await.map_err(|cause| Error::Unavailable(cause.to_string()))
    }

    pub async fn info(&self) -> Result<Info> {
        let mut agents = store::blobs::agents(&mut self.store.read().await?).await?;
        agents.sort_by(|one, other| one.arch.cmp(&other.arch));
        agents.dedup_by(|later, first| later.arch == first.arch);
        let Settings { urls, roots, limits, .. } = &self.settings;
        Ok(Info {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            time: clock::wall(),
            pin: self.settings.pin,
            urls: urls.clone(),
            ca: roots.as_ref().and_then(Roots::pem),
            agents,
            limits: limits.clone(),
        })
    }

    /// Lets the write in progress finish, and closes the database.
    pub async fn shut_down(&self) {
        self.hub.stop();
        let leave = async {
            let _ = self.record_left_out_refusals().await;
            let _ = self.mark_clock().await;
            if self.is_shared()
                && let Ok(mut db) = self.store.read().await
            {
                let _ = store::servers::remove(&mut db, self.store.server).await;
            }
            self.store.close().await;
        };
        let _ = tokio::time::timeout(SHUTDOWN_PATIENCE, leave).await;
    }
}
