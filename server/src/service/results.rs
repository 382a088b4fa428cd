//! Reading runs: their steps, their output, and the live feed.

use dialhome_shared::api::{self, Event, Feed, Output, Page, PastStep, StepResult, Waiting};
use dialhome_shared::id::JobId;
use dialhome_shared::text;
use dialhome_shared::units::Span;
use tokio::time::{Instant, timeout_at};

use super::{Caller, Error, Paging, Result, Service, now};
use crate::clock::shown;
use crate::domain::dispatch::MAX_COMMANDS;

use crate::domain::node::{Membership, Node};
use crate::domain::run::Run;
use crate::store::jobs::Stuck;
use crate::store::steps::Filter;
use crate::store::{Db, jobs, nodes, output, runs, steps};

const FEED_STEPS: usize = 1000;
const MAX_WAITING: usize = 50;

/// The run and its revision.
pub(super) async fn require(db: &mut Db, id: &str) -> Result<(Run, u64)> {
    let missing = || {
        Error::NotFound(format!("there is no run `{}`; `dialhome runs` lists them", text::shorten(id, 40)))
    };
    runs::get(db, id).await?.ok_or_else(missing)
}

async fn require_node(db: &mut Db, run: &str, node: &str) -> Result<String> {
    match jobs::node_in_run(db, run, node).await? {
        Some(id) => Ok(id),
        None => Err(not_among("node", node, &jobs::node_names(db, run).await?)),
    }
}

/// Its job, its node's ID and its place.
pub(super) async fn require_step(
    db: &mut Db,
    run: &str,
    node: &str,
    number: u32,
) -> Result<(JobId, String, u32)> {
    let place = place_of(&require(db, run).await?.0, number)?;
    let node = require_node(db, run, node).await?;
    let job = jobs::holding_place(db, run, &node, place).await?;
    Ok((job.ok_or_else(|| Error::NotFound(format!("step {number} is not among that node's")))?, node, place))
}

fn not_among(kind: &str, word: &str, known: &[String]) -> Error {
    let advice = text::suggest(word, &known.iter().map(String::as_str).collect::<Vec<_>>());
    Error::NotFound(format!("the run has no {kind} `{}`; {advice}", text::shorten(word, 80)))
}

fn place_of(run: &Run, number: u32) -> Result<u32> {
    let total = run.stages.last().map_or(0, |stage| stage.plan.on_failure.end);
    let place = number.checked_sub(1).filter(|place| *place < total);
    place.ok_or_else(|| Error::NotFound(format!("the run's steps are numbered 1 to {total}")))
}

impl Service {
    pub async fn runs(
        &self,
        caller: &Caller,
        only_standing: bool,
        paging: &Paging,
    ) -> Result<Page<api::Run>> {
        let found = runs::page(
            &mut self.store.read().await?,
            paging.number(i64::MAX)?,
            paging.reach(caller),
            only_standing,
        )
        .await?;
        let Page { items, next } = paging.page_of_seen(caller, found, |run| run.terms.scope.as_ref());
        Ok(Page { items: items.iter().map(Run::view).collect(), next })
    }

    pub async fn run(&self, id: &str) -> Result<api::Run> {
        Ok(require(&mut self.store.read().await?, id).await?.0.view())
    }

    pub async fn steps(
        &self,
        id: &str,
        node: Option<&str>,
        step: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<StepResult>> {
        let mut db = self.store.read().await?;
        let (run, _) = require(&mut db, id).await?;
        let mut filter = Filter::default();
        if let Some(node) = node {
            filter.node = Some(require_node(&mut db, id, node).await?);
        }
        if let Some(step) = step {
            let names = runs::step_names(&mut db, id).await?;
            match step.parse() {
                _ if names.iter().any(|name| name == step) => filter.name = Some(step.to_owned()),
                Ok(number) => filter.place = Some(place_of(&run, number)?),
                Err(_) => return Err(not_among("step", step, &names)),
            }
        }
        let rows = steps::page(&mut db, id, &filter, paging.pair()?, paging.limit + 1).await?;
        Ok(paging.page(rows.into_iter().map(|(job, step)| (format!("{job}:{}", step.number), step))))
    }

    pub async fn history(&self, caller: &Caller, node: &str, paging: &Paging) -> Result<Page<PastStep>> {
        let mut db = self.store.read().await?;
        let node = super::nodes::require(&mut db, caller, node).await?;
        let before = if paging.after.is_some() { paging.pair()? } else { (i64::MAX, 0) };
        let rows = steps::of_node(&mut db, &node.id, before, paging.limit + 1).await?;
        let Page { items, next } = paging
            .page(rows.into_iter().map(|(job, run, step)| (format!("{job}:{}", step.number), (run, step))));
        let mut seen = Vec::new();
        for same_run in items.chunk_by(|one, other| one.0 == other.0) {
            let (run, _) = require(&mut db, &same_run[0].0).await?;
            if caller.operator.covers(run.terms.scope.as_ref()) {
                seen.extend(same_run.iter().cloned().map(|(id, step)| PastStep {
                    run: id,
                    run_name: run.name.clone(),
                    step,
                }));
            }
        }
        Ok(Page { items: seen, next })
    }

    pub async fn output(
        &self,
        id: &str,
        node: &str,
        number: u32,
        after: u64,
        limit: usize,
    ) -> Result<Page<Output>> {
        let mut db = self.store.read().await?;
        let (job, _, place) = require_step(&mut db, id, node, number).await?;
        let (items, next) = output::page(&mut db, job, place, after, limit).await?;
        Ok(Page { items, next: next.map(|offset| offset.to_string()) })
    }

    /// Waits up to `wait` for something after the cursor.
    pub async fn feed(&self, id: &str, after: u64, wait: Span, with_output: bool) -> Result<Feed> {
        let (mut changes, deadline) = (self.hub.watch_runs(), Instant::now() + wait.duration());
        let (mut db, run, revision) = loop {
            let mut db = self.store.read().await?;
            let (run, revision) = require(&mut db, id).await?;
            if revision != after || run.status.is_final() || Instant::now() >= deadline {
                break (db, run, revision);
            }
            drop(db);
            let _ = timeout_at(deadline, changes.changed()).await;
            // Each answer costs in proportion to the run's nodes, so a large run's news is gathered for a moment.
            if run.nodes >= 100 {
                tokio::time::sleep(std::time::Duration::from_micros(u64::from(run.nodes) * 10)).await;
            }
        };
        // A cursor from the future, as after a restore, goes on from the present.
        let changed = steps::revised(&mut db, id, after, revision, FEED_STEPS).await?;
        let through = changed.get(FEED_STEPS - 1).map_or(revision, |(last, _)| *last);
        let (mut events, cursor) = if with_output {
            output::revised(&mut db, id, after, through).await?
        } else {
            (Vec::new(), through)
        };
        events.extend(
            changed.into_iter().filter(|(at, _)| *at <= cursor).map(|(at, step)| (at, Event::Step(step))),
        );
        events.sort_by_key(|(at, _)| *at);

        let mut waiting = Vec::new();
        for stuck in jobs::stuck(&mut db, id, MAX_WAITING).await? {
            if let Some(node) = nodes::find(&mut db, &stuck.job.node).await? {
                waiting.push(Waiting { reason: why_stuck(&stuck, &node), node: stuck.job.node_name });
            }
        }
        let events = events.into_iter().map(|(_, event)| event).collect();
        Ok(Feed { run: run.view(), events, cursor, caught_up: cursor == revision, waiting })
    }

    pub async fn reader_reached(&self, id: &str, offset: u64) -> Result<()> {
        let mut db = self.store.write().await?;
        require(&mut db, id).await?;
        let Some(mut job) = jobs::open_in(&mut db, id).await?.into_iter().find(|job| job.reader_at.is_some())
        else {
            return Ok(());
        };
        job.reader_reached(offset, now());
        jobs::save(&mut db, &job, Vec::new(), now()).await?;
        db.commit().await?;
        self.hub.wake_node(&job.node);
        Ok(())
    }
}

pub(super) fn why_stuck(Stuck { job, behind, .. }: &Stuck, node: &Node) -> String {
    let since = node.last_seen_at.map(|time| format!(" since {}", shown(time))).unwrap_or_default();
    let unless = format!("the work starts if that changes by {}", job.start_by);
    match (node.membership, behind) {
        (Membership::Expected, _) => format!("expected, but it has never dialled home; {unless}"),
        (Membership::Unapproved, _) => {
            format!("not approved (`dialhome node approve {}`); {unless}", node.name)
        }
        _ if !node.online && job.offered => format!(
            "offline{since}, and may be working on; only it knows the result. If it is gone for good: `dialhome node remove {}`",
            node.name
        ),
        _ if !node.online => format!("offline{since}; {unless}"),
        (_, Some(run)) => format!("busy with the earlier plan {run}; {unless}"),
        _ => node
            .storage_problem
            .clone()
            .unwrap_or_else(|| format!("already running {MAX_COMMANDS} commands; {unless}")),
    }
}
