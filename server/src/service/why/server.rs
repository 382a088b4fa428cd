//! Gathers the evidence of the server's own trouble.

use axum::body::Body;
use axum::http::Request;
use dialhome_shared::api::{Diagnosis, Finding};
use dialhome_shared::units::Span;
use nix::sys::resource::{Resource, getrlimit};

use super::Diagnoses;
use crate::clock::{self, shown};
use crate::domain::findings::{self, server};
use crate::peer;
use crate::service::caller::Caller;
use crate::service::error::Result;
use crate::store::{deliveries, metrics, servers};

const CERTIFICATE_NOTICE: Span = Span::seconds(7 * 24 * 3600);
/// How far back a node's sample may be, for its clock to count.
const RECENT: Span = Span::seconds(120);

impl Diagnoses {
    pub async fn why_server(&self, caller: &Caller) -> Result<Diagnosis> {
        let mut found = self.stoppages().await;
        found.extend(
            self.database
                .store
                .disk()
                .and_then(|(free, size)| server::disk(free, size)),
        );
        let ends_at = self
            .settings
            .certificate
            .as_ref()
            .and_then(|own| own.end_within(CERTIFICATE_NOTICE));
        found.extend(ends_at.map(|time| server::certificate(time, clock::wall())));
        // These tell of the whole fleet, and of hosts.
        if caller.scope().is_none() {
            found.extend(self.beyond_this_server().await?);
        }
        let summary = match found.is_empty() {
            true => "The server is healthy",
            false => "The server is in trouble",
        };
        Ok(Diagnosis {
            summary: summary.to_owned(),
            findings: findings::sort_and_merge(found),
            ..Diagnosis::default()
        })
    }

    /// What would hold up any node or run, and make the other findings out of date.
    pub(super) async fn stoppages(&self) -> Vec<Finding> {
        let health = self.database.store.check_health().await;
        let mut found = Vec::from_iter(
            health
                .err()
                .map(|cause| server::database(&cause.to_string())),
        );
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(now, _)| now);
        found.extend(server::open_files(self.connections.count() as u64, limit));
        found
    }

    async fn beyond_this_server(&self) -> Result<Vec<Finding>> {
        let mut db = self.database.read().await?;
        let skews = metrics::clock_skews(&mut db, clock::now().minus(RECENT)).await?;
        let mut found = Vec::from_iter(server::clock(&skews));
        for failing in deliveries::failing(&mut db).await? {
            found.push(server::webhook(
                failing.waiting,
                shown(failing.since),
                &failing.cause,
            ));
        }
        let mut others = servers::all(&mut db).await?;
        drop(db);
        others.retain(|other| other.id != self.database.store.server);
        let calls = others.iter().map(async |other| {
            let call = async {
                peer::call(
                    &other.url.parse().map_err(anyhow::Error::msg)?,
                    self.settings.pin,
                    Request::get("/health").body(Body::empty())?,
                )
                .await
            };
            let answer = tokio::time::timeout(super::live::PATIENCE, call).await;
            let cause = answer.map_or(Some("it gives no answer".to_owned()), |answer| {
                answer.err().map(|error| format!("{error:#}"))
            });
            cause.map(|cause| server::peer(&other.url, &cause))
        });
        found.extend(
            futures_util::future::join_all(calls)
                .await
                .into_iter()
                .flatten(),
        );
        Ok(found)
    }
}
