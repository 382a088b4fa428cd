//! Captured values and fetched files: taking them in, and giving them out.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use dialhome_shared::api::{Captured, Fetched, Page};
use dialhome_shared::id::JobId;
use dialhome_shared::mask;
use dialhome_shared::plan::{Output, Product};
use dialhome_shared::step::{Outcome, Status, Stream, Verdict};
use dialhome_shared::wire::Report;

use super::{AuditEvent, Caller, Error, Paging, Result, Service, results};
use crate::domain::job::{Change, Job};
use crate::store::Db;
use crate::store::products::{self, Stored};

/// A page of values stops at about this size.
const PAGE_BYTES: u64 = 4 << 20;
const LOST: &str = "it succeeded on the node, but what it sent back is not here in whole, as after a restore; later steps may have run";

fn purpose(job: JobId, place: u32, start: u64) -> String {
    format!("product {job} {place} {start}")
}

impl Service {
    /// Stores the parts of products among these changes, and gives the rest.
    pub(super) async fn take_parts(
        &self,
        db: &mut Db,
        job: &Job,
        changes: Vec<Change>,
    ) -> Result<Vec<Change>> {
        let mut rest = Vec::new();
        for change in changes {
            let Change::Output { step, stream: Stream::Product, offset, data } = change else {
                rest.push(change);
                continue;
            };
            let sealed = self.sealed(&purpose(job.id, job.first_place + step, offset), &data)?;
            products::add_part(db, job, step, offset..offset + data.len() as u64, &sealed).await?;
        }
        Ok(rest)
    }

    /// Keeps the product that a report tells of. If that is not whole, the report must not pass for a success.
    pub(super) async fn take_product(&self, db: &mut Db, job: &Job, report: &mut Report) -> Result<()> {
        let is_news = matches!(report, Report::Finished { outcome, .. } if outcome.verdict.product.is_some())
            && !job.clone().report(report.clone()).is_empty();
        let (true, Report::Finished { outcome, .. }) = (is_news, report) else { return Ok(()) };
        let (place, sent) = (
            job.first_place + job.stored.step,
            outcome.verdict.product.filter(|_| outcome.verdict.status == Status::Succeeded),
        );
        let found = sent.zip(products::expected(db, job.id, place).await?).and_then(|(blob, product)| {
            let (sha256, bytes) = (
                matches!(product, Product::File { .. }).then_some(blob.sha256),
                outcome.output_end.checked_sub(blob.size)?..outcome.output_end,
            );
            Some(Stored {
                node: job.node.clone(),
                node_name: job.node_name.clone(),
                place,
                job: job.id,
                product,
                sha256,
                bytes,
            })
        });
        match found {
            Some(stored)
                if outcome.output_end == job.stored.output && products::is_whole(db, &stored).await? =>
            {
                if let Product::Value { secret: true, .. } = stored.product {
                    let parts = mask::parts(&self.text_of(db, &stored).await?);
                    self.masks(db, job, parts).await?;
                }
                products::insert(db, &job.run, &stored).await?;
            }
            _ => {
                *outcome = Outcome {
                    verdict: Verdict::new(Status::Interrupted, LOST),
                    halts: true,
                    later_may_have_run: true,
                    ..outcome.clone()
                }
            }
        }
        Ok(())
    }

    /// Some of a product from `offset` on, counted from its start; nothing at its end.
    async fn read_product(&self, db: &mut Db, stored: &Stored, offset: u64) -> Result<Vec<u8>> {
        let (from, mut data) = (stored.bytes.start.saturating_add(offset), Vec::new());
        for (start, sealed) in products::parts(db, stored, from).await? {
            let part = self.unsealed(&purpose(stored.job, stored.place, start), &sealed)?;
            data.extend(part.get(from.saturating_sub(start) as usize..).unwrap_or_default());
        }
        Ok(data)
    }

    async fn text_of(&self, db: &mut Db, stored: &Stored) -> Result<String> {
        let mut bytes = Vec::new();
        loop {
            match self.read_product(db, stored, bytes.len() as u64).await? {
                more if more.is_empty() => return Ok(String::from_utf8_lossy(&bytes).into_owned()),
                more => bytes.extend(more),
            }
        }
    }

    /// `None` for a file.
    pub(super) async fn output_of(&self, db: &mut Db, stored: &Stored) -> Result<Option<(String, Output)>> {
        let Product::Value { name, secret, json } = &stored.product else { return Ok(None) };
        let text = self.text_of(db, stored).await?;
        let value = if *json { serde_json::from_str(&text).ok() } else { None }.unwrap_or(text.into());
        Ok(Some((name.clone(), Output { value, is_secret: *secret })))
    }

    pub async fn outputs(
        &self,
        caller: &Caller,
        id: &str,
        reveal: bool,
        paging: &Paging,
    ) -> Result<Page<Captured>> {
        if reveal {
            caller.needs(crate::domain::access::Need::Operate)?;
            self.audit(
                caller,
                AuditEvent::new("secret.read", "its secret outputs").in_run(&self.run(id).await?.id),
            )
            .await?;
        }

        let mut db = self.store.read().await?;
        let (run, (place, node)) =
            (results::require(&mut db, id).await?.0.view(), paging.pair::<u32, String>()?);
        let (found, mut rows, mut bytes) =
            (products::page(&mut db, id, false, (place, &node), paging.limit + 1).await?, Vec::new(), 0);
        let mut limit = paging.limit;
        for stored in &found {
            let Some((name, Output { value, is_secret })) = self.output_of(&mut db, stored).await? else {
                continue;
            };
            let stage = run.stage_of(stored.place + 1).map(|stage| stage.name.clone()).unwrap_or_default();
            let value = if is_secret && !reveal { Default::default() } else { value };
            rows.push((
                key(stored),
                Captured { stage, node: stored.node_name.clone(), name, secret: is_secret, value },
            ));
            if bytes > PAGE_BYTES {
                limit = rows.len() - 1;
                break;
            }
            bytes += stored.bytes.end - stored.bytes.start;
        }
        if reveal {
            tracing::info!(run = run.id, "secret outputs read");
        }
        Ok(Paging { after: None, limit }.page(rows))
    }

    pub async fn fetched(&self, id: &str, paging: &Paging) -> Result<Page<Fetched>> {
        let (mut db, (place, node)) = (self.store.read().await?, paging.pair::<u32, String>()?);
        results::require(&mut db, id).await?;
        let found = products::page(&mut db, id, true, (place, &node), paging.limit + 1).await?;
        Ok(paging.page(found.into_iter().filter_map(|stored| {
            let (key, Stored { node, node_name, place, product: Product::File { to }, sha256, bytes, .. }) =
                (key(&stored), stored)
            else {
                return None;
            };
            Some((
                key,
                Fetched {
                    node: node_name,
                    node_id: node,
                    number: place + 1,
                    to,
                    sha256: sha256?,
                    size: bytes.end - bytes.start,
                },
            ))
        })))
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
        let mut db = self.store.read().await?;
        let found = products::of_node(&mut db, id, node, number.saturating_sub(1)..number).await?.pop();
        let file = found.filter(|stored| matches!(stored.product, Product::File { .. }));
        let file =
            file.ok_or_else(|| Error::NotFound("that step has fetched no file from that node".to_owned()))?;
        let data = self.read_product(&mut db, &file, offset).await?;
        drop(db);
        let download = format!("{} {} {id} {node} {number}", caller.operator.name, caller.address);
        if offset == 0 || !data.is_empty() && !self.downloads.has(&download) {
            self.audit(
                caller,
                AuditEvent::new("copy.fetched", format!("the file of step {number}"))
                    .on(Some(&file.node_name))
                    .in_run(id),
            )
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
        crate::lock(&self.0).iter().any(|(at, known)| known == download && at.elapsed() < Self::PERIOD)
    }

    fn add(&self, download: String) {
        let mut known = crate::lock(&self.0);
        known.truncate(Self::KEPT);
        known.push_front((Instant::now(), download));
    }
}

fn key(stored: &Stored) -> String {
    format!("{}:{}", stored.place, stored.node)
}
