//! Taking in samples, and giving them out.

use dialhome_shared::api::{Glance, Metric, NodeStatus, Order, Overview, Page};
use dialhome_shared::metrics::{Sample, Totals};
use dialhome_shared::selector::Selector;
use dialhome_shared::units::{Span, Time};
use dialhome_shared::wire::ToAgent;

use super::{Caller, Connection, Paging, Result, Service, nodes, now, results};
use crate::clock::{self, shown};
use crate::domain::findings;
use crate::domain::node::Node;
use crate::domain::series;
use crate::store::{Db, deliveries, failures, metrics, runs, steps};

const MAX_SAMPLES: usize = 100;
/// Read for one page of samples, and for one that is thinned.
const BLOCKS: usize = 100;
const BLOCKS_TO_THIN: usize = 2000;

pub(super) struct Batch {
    pub uptime_ms: u64,
    pub clock_ms: i64,
    pub samples: Vec<(u64, Sample)>,
    pub totals: Option<Box<Totals>>,
}

/// Stamps each sample by its age, so that the node's clock does not matter.
pub(super) async fn record(
    db: &mut Db,
    node: &mut Node,
    session: &Connection,
    batch: Batch,
    arrived: Time,
) -> Result<ToAgent> {
    let mut pulse = metrics::pulse(db, &node.id).await?;
    // Its time since boot also goes back with a snapshot of its memory.
    if pulse.boot_id != node.boot_id || batch.uptime_ms < pulse.sampled_through {
        (pulse.boot_id, pulse.sampled_through) = (node.boot_id.clone(), 0);
    }
    let round_trip = session.round_trip();
    let sent = arrived.minus(Span(round_trip.map_or(0, |time| time.as_millis() as u64 / 2)));
    let mut fresh = Vec::new();
    for (taken_ms, mut sample) in batch.samples.into_iter().take(MAX_SAMPLES) {
        if taken_ms > pulse.sampled_through {
            sample.bound();
            fresh.push(Metric { time: sent.minus(Span(batch.uptime_ms.saturating_sub(taken_ms))), sample });
            pulse.sampled_through = taken_ms;
        }
    }
    if let Some(Metric { sample, .. }) = fresh.last_mut().filter(|_| batch.totals.is_some()) {
        sample.clock_skew_ms = Some(batch.clock_ms.saturating_sub(shown(sent).0));
        sample.round_trip_ms = round_trip.map(|time| time.as_secs_f32() * 1000.0);
        node.note_clock(Time(batch.clock_ms), shown(sent));
    }
    let stored = ToAgent::MetricsStored { uptime_ms: pulse.sampled_through };
    metrics::append(
        db,
        &node.id,
        pulse,
        &fresh,
        batch.totals.as_deref().filter(|totals| totals.is_bounded()),
    )
    .await?;
    Ok(stored)
}

/// A node, its latest sample and the counters behind that.
pub type Reading = (Node, Option<(Metric, Option<Totals>)>);

fn glance((node, latest): Reading) -> Glance {
    let latest = latest.map(|(metric, _)| metric);
    let state = latest.as_ref().map(|latest| &latest.sample);
    let case = findings::node::Case {
        node: &node,
        latest: latest.as_ref(),
        state,
        token: None,
        refusal: None,
        now: now(),
        ahead: clock::ahead(),
    };
    let trouble = findings::arrange(case.findings()).into_iter().map(|finding| finding.code).collect();
    Glance { node: node.view(now()), latest, trouble }
}

impl Service {
    pub async fn metrics(
        &self,
        caller: &Caller,
        name_or_id: &str,
        since: Span,
        step: Option<Span>,
        paging: &Paging,
    ) -> Result<Page<Metric>> {
        let mut db = self.store.read().await?;
        let node = nodes::require(&mut db, caller, name_or_id).await?;
        let (after, blocks) =
            (Time(paging.number(now().minus(since).0)?), step.map_or(BLOCKS, |_| BLOCKS_TO_THIN));
        let (found, more) = metrics::between(&mut db, &node.id, after, Time(i64::MAX), blocks).await?;
        let found = if let Some(step) = step { series::peaks(&found, step) } else { found };
        let page = paging.page(found.into_iter().map(|metric| (metric.time.0, metric)));
        Ok(Page { next: page.next.or(more.map(|time| time.0.to_string())), ..page })
    }

    /// The samples around one step.
    pub async fn step_metrics(&self, run: &str, node: &str, number: u32) -> Result<Page<Metric>> {
        let mut db = self.store.read().await?;
        let (job, node, place) = results::require_step(&mut db, run, node, number).await?;
        let (mut items, (from, until)) = match failures::get(&mut db, job, place).await? {
            Some(kept) => (kept.metrics, kept.window),
            None => {
                let step = steps::one(&mut db, run, &node, place).await?;
                let end = step.finished_at.unwrap_or(now());
                (Vec::new(), failures::window(end, end.since(step.started_at.unwrap_or(end))))
            }
        };
        let after = items.last().map_or(from, |kept| kept.time);
        items.extend(metrics::between(&mut db, &node, after, until, BLOCKS_TO_THIN).await?.0);
        Ok(Page { items, next: None })
    }

    pub async fn readings(
        &self,
        caller: &Caller,
        selector: Option<&Selector>,
        after: &str,
        limit: usize,
        with_totals: bool,
    ) -> Result<Vec<Reading>> {
        let mut db = self.store.read().await?;
        let found = nodes::list(&mut db, caller, selector, after, limit).await?;
        let (Some(first), Some(last)) = (found.first(), found.last()) else { return Ok(Vec::new()) };
        let mut latest = metrics::latest(&mut db, &first.name, &last.name, with_totals).await?;
        Ok(found
            .into_iter()
            .map(|node| (latest.remove(&node.id), node))
            .map(|(latest, node)| (node, latest))
            .collect())
    }

    pub async fn glances(
        &self,
        caller: &Caller,
        selector: Option<&Selector>,
        paging: &Paging,
    ) -> Result<Page<Glance>> {
        let readings = self
            .readings(caller, selector, paging.after.as_deref().unwrap_or_default(), paging.limit + 1, false)
            .await?;
        Ok(paging.page(readings.into_iter().map(glance).map(|glance| (glance.node.name.clone(), glance))))
    }

    pub async fn overview(
        &self,
        caller: &Caller,
        selector: Option<&Selector>,
        order: Option<Order>,
        limit: usize,
    ) -> Result<Overview> {
        let readings = self.readings(caller, selector, "", usize::MAX, false).await?;
        let mut items: Vec<Glance> = readings.into_iter().map(glance).collect();
        match order {
            Some(order) => order.sort(&mut items),
            None => items.sort_by_cached_key(|glance| !glance.needs_attention()),
        }
        let online = items.iter().filter(|glance| glance.node.status == NodeStatus::Online).count();
        let (total, troubled) = (items.len(), items.iter().filter(|glance| glance.needs_attention()).count());
        items.truncate(limit);
        Ok(Overview { total, online, troubled, items })
    }

    /// How many runs are open, and how many webhook calls are still to be made.
    pub async fn backlog(&self) -> Result<(u64, u64)> {
        let mut db = self.store.read().await?;
        Ok((runs::count_open(&mut db).await?, deliveries::count(&mut db, Time(i64::MAX)).await?))
    }
}
