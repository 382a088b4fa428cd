//! Gives out captured values and fetched files.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use dialhome_shared::api::{Captured, Fetched, Page};
use dialhome_shared::plan::{Output, Product};

use super::Runs;
use crate::domain::round::StoredProduct;
use crate::service::audit::AuditEvent;
use crate::service::caller::Caller;
use crate::service::error::{Error, Result};
use crate::service::lookup;
use crate::service::paging::Paging;
use crate::store::products;

/// A page of values stops at about this size.
const PAGE_BYTES: u64 = 4 << 20;

impl Runs {
    pub async fn outputs(
        &self,
        caller: &Caller,
        id: &str,
        reveal: bool,
        paging: &Paging,
    ) -> Result<Page<Captured>> {
        if reveal {
            caller.needs(crate::domain::access::Need::Operate)?;
            let event = AuditEvent::new("secret.read", "its secret outputs")
                .in_run(&self.run(id).await?.id);
            event.commit(&self.database, caller).await?;
        }

        let mut db = self.database.read().await?;
        let run = lookup::run(&mut db, id).await?.view();
        let (place, node) = paging.pair::<u32, String>()?;
        let mut found =
            products::page(&mut db, id, false, (place, &node), paging.limit + 1).await?;
        let mut bytes = 0;
        let is_past_page = |stored: &StoredProduct| {
            let is_past = bytes > PAGE_BYTES;
            bytes += stored.bytes.end - stored.bytes.start;
            is_past
        };
        let limit = found
            .iter()
            .position(is_past_page)
            .unwrap_or(paging.limit)
            .min(paging.limit);
        found.truncate(limit + 1);
        let mut rows = Vec::new();
        for (stored, name, Output { value, is_secret }) in
            products::values(&mut db, &self.database.seal, &found).await?
        {
            let stage = run
                .stage_of(stored.place + 1)
                .map(|stage| stage.name.clone())
                .unwrap_or_default();
            let value = if is_secret && !reveal {
                Default::default()
            } else {
                value
            };
            rows.push((
                key(stored),
                Captured {
                    stage,
                    node: stored.node_name.clone(),
                    name,
                    secret: is_secret,
                    value,
                },
            ));
        }
        if reveal {
            tracing::info!(run = run.id, "secret outputs read");
        }
        Ok(Paging { after: None, limit }.page(rows))
    }

    pub async fn fetched(&self, id: &str, paging: &Paging) -> Result<Page<Fetched>> {
        let mut db = self.database.read().await?;
        let (place, node) = paging.pair::<u32, String>()?;
        lookup::run(&mut db, id).await?;
        let found = products::page(&mut db, id, true, (place, &node), paging.limit + 1).await?;
        let fetched = |stored: StoredProduct| {
            let key = key(&stored);
            let Product::File { to } = stored.product else {
                return None;
            };
            let size = stored.bytes.end - stored.bytes.start;
            Some((
                key,
                Fetched {
                    node: stored.node_name,
                    node_id: stored.node,
                    number: stored.place + 1,
                    to,
                    sha256: stored.sha256?,
                    size,
                },
            ))
        };
        Ok(paging.page(found.into_iter().filter_map(fetched)))
    }

    /// About a mebibyte of a fetched file; nothing at its end.
    pub async fn read_fetched(
        &self,
        caller: &Caller,
        id: &str,
        node: &str,
        number: u32,
        offset: u64,
    ) -> Result<Vec<u8>> {
        let mut db = self.database.read().await?;
        let found = products::of_nodes(&mut db, id, &[node], number.saturating_sub(1)..number)
            .await?
            .pop();
        let file = found.filter(|stored| matches!(stored.product, Product::File { .. }));
        let file = file.ok_or_else(|| {
            Error::NotFound("that step has fetched no file from that node".to_owned())
        })?;
        let data = products::read(&mut db, &self.database.seal, &file, offset).await?;
        drop(db);
        let download = format!(
            "{} {} {id} {node} {number}",
            caller.operator.name, caller.address
        );
        if offset == 0 || !data.is_empty() && !self.downloads.has(&download) {
            AuditEvent::new("copy.fetched", format!("the file of step {number}"))
                .on(Some(&file.node_name))
                .in_run(id)
                .commit(&self.database, caller)
                .await?;
            self.downloads.add(download);
        }
        Ok(data)
    }
}

/// A file is read in parts, and has one audit entry for each minute of that.
#[derive(Default)]
pub(super) struct AuditedDownloads(Mutex<VecDeque<(Instant, String)>>);

impl AuditedDownloads {
    const PERIOD: Duration = Duration::from_secs(60);
    const KEPT: usize = 1000;

    fn has(&self, download: &str) -> bool {
        crate::lock(&self.0)
            .iter()
            .any(|(at, known)| known == download && at.elapsed() < Self::PERIOD)
    }

    fn add(&self, download: String) {
        let mut known = crate::lock(&self.0);
        known.truncate(Self::KEPT);
        known.push_front((Instant::now(), download));
    }
}

fn key(stored: &StoredProduct) -> String {
    format!("{}:{}", stored.place, stored.node)
}
