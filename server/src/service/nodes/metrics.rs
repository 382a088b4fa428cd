//! Gives out the samples of nodes.

use dialhome_shared::api::{Metric, Page};
use dialhome_shared::metrics::Totals;
use dialhome_shared::selector::Selector;
use dialhome_shared::units::{Span, Time};

use super::Nodes;
use crate::clock::now;
use crate::domain::node::Node;
use crate::domain::series;
use crate::service::caller::Caller;
use crate::service::error::Result;
use crate::service::lookup;
use crate::service::paging::Paging;
use crate::store::{deliveries, failures, metrics, runs, steps};

/// Read for one page of samples, and for one that is thinned.
const BLOCKS: usize = 100;
const BLOCKS_TO_THIN: usize = 2000;

/// A node, its latest sample and the counters behind that.
pub type Reading = (Node, Option<(Metric, Option<Totals>)>);

impl Nodes {
    pub async fn metrics(
        &self,
        caller: &Caller,
        name_or_id: &str,
        since: Span,
        step: Option<Span>,
        paging: &Paging,
    ) -> Result<Page<Metric>> {
        let mut db = self.database.read().await?;
        let node = lookup::node(&mut db, caller, name_or_id).await?;
        let after = Time(paging.number(now().minus(since).0)?);
        let blocks = step.map_or(BLOCKS, |_| BLOCKS_TO_THIN);
        let (found, more) =
            metrics::between(&mut db, &node.id, after, Time(i64::MAX), blocks).await?;
        let found = if let Some(step) = step {
            series::peaks(&found, step)
        } else {
            found
        };
        let page = paging.page(found.into_iter().map(|metric| (metric.time.0, metric)));
        Ok(Page {
            next: page.next.or(more.map(|time| time.0.to_string())),
            ..page
        })
    }

    /// The samples around one step.
    pub async fn step_metrics(&self, run: &str, node: &str, number: u32) -> Result<Page<Metric>> {
        let mut db = self.database.read().await?;
        let (job, place) = lookup::step(&mut db, run, node, number).await?;
        let step = steps::at(&mut db, &[(&job, place)]).await?.pop();
        let other = match step.as_ref().and_then(|step| step.ran_on.as_ref()) {
            Some(name) => crate::store::nodes::find(&mut db, name)
                .await?
                .map(|node| node.id),
            None => None,
        };
        let (mut items, (from, until)) = match failures::get(&mut db, job.id, place).await? {
            Some(kept) => (kept.metrics, kept.window),
            None => {
                let end = step
                    .as_ref()
                    .and_then(|step| step.finished_at)
                    .unwrap_or(now());
                (
                    Vec::new(),
                    failures::window(
                        end,
                        end.since(step.and_then(|step| step.started_at).unwrap_or(end)),
                    ),
                )
            }
        };
        let after = items.last().map_or(from, |kept| kept.time);
        items.extend(
            metrics::between(
                &mut db,
                &other.unwrap_or(job.node),
                after,
                until,
                BLOCKS_TO_THIN,
            )
            .await?
            .0,
        );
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
        let mut db = self.database.read().await?;
        let mut found = lookup::list(&mut db, caller, selector, after, limit).await?;
        crate::service::drift::add_to(&mut db, caller, &mut found).await?;
        let (Some(first), Some(last)) = (found.first(), found.last()) else {
            return Ok(Vec::new());
        };
        let mut latest = metrics::latest(&mut db, &first.name, &last.name, with_totals).await?;
        Ok(found
            .into_iter()
            .map(|node| (latest.remove(&node.id), node))
            .map(|(latest, node)| (node, latest))
            .collect())
    }

    /// How many runs are open, and how many webhook calls are still to be made.
    pub async fn backlog(&self) -> Result<(u64, u64)> {
        let mut db = self.database.read().await?;
        Ok((
            runs::count_open(&mut db).await?,
            deliveries::count(&mut db, Time(i64::MAX)).await?,
        ))
    }
}
