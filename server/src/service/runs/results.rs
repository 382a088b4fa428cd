//! Reading runs: their steps, their output, and the live feed.

use std::collections::BTreeSet;

use dialhome_shared::api::{self, Event, Feed, Output, Page, PastStep, StepResult};
use dialhome_shared::name::NODE_ID_PREFIX;
use dialhome_shared::step::Status;
use dialhome_shared::units::Span;
use tokio::time::{Instant, timeout_at};

use super::Runs;
use crate::clock::now;
use crate::domain::job::Job;
use crate::domain::job_update::JobUpdate;
use crate::domain::run::Run;
use crate::domain::run_filter::RunFilter;
use crate::service::caller::Caller;
use crate::service::database::no_such_run;
use crate::service::error::{Error, Result};
use crate::service::lookup;
use crate::service::paging::Paging;
use crate::store::{Db, jobs, output, runs, steps};

const FEED_STEPS: usize = 1000;

/// With the run that has retried it.
pub(super) async fn view(db: &mut Db, run: &Run) -> Result<api::Run> {
    let may_be_retried =
        run.halted || run.status.is_final() && (run.standing || run.status != Status::Succeeded);
    Ok(api::Run {
        retried_as: match may_be_retried {
            true => runs::retry_of(db, &run.id).await?,
            false => None,
        },
        ..run.view()
    })
}

impl Runs {
    pub async fn runs(
        &self,
        caller: &Caller,
        mut filter: RunFilter,
        paging: &Paging,
    ) -> Result<Page<api::Run>> {
        let mut db = self.database.read().await?;
        let mut unknown_node = None;
        if let Some(name) = filter
            .node
            .take_if(|word| !word.starts_with(NODE_ID_PREFIX))
        {
            match lookup::node(&mut db, caller, &name).await {
                Err(error @ Error::NotFound(_)) => {
                    unknown_node = Some(error);
                    filter.former_node = Some(name);
                }
                found => filter.node = Some(found?.id),
            }
        }
        let reach = paging.reach_for(caller.scope().is_some() || filter.needs_a_second_look());
        let found = runs::page(&mut db, paging.number(i64::MAX)?, reach, &filter).await?;
        let Page { items, next } = paging.page_of(found, reach, |run| {
            caller.operator.covers(run.options.scope.as_ref()) && filter.passes(run)
        });
        // A mistyped name must not pass for a node that has had no work.
        if let Some(error) =
            unknown_node.filter(|_| items.is_empty() && next.is_none() && paging.after.is_none())
        {
            return Err(error);
        }
        let mut views = Vec::new();
        for run in &items {
            views.push(view(&mut db, run).await?);
        }
        Ok(Page { items: views, next })
    }

    pub async fn run(&self, id: &str) -> Result<api::Run> {
        let mut db = self.database.read().await?;
        let run = lookup::run(&mut db, id).await?;
        view(&mut db, &run).await
    }

    pub async fn steps(
        &self,
        id: &str,
        node: Option<&str>,
        step: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<StepResult>> {
        let mut db = self.database.read().await?;
        let run = lookup::run(&mut db, id).await?;
        let node = match node {
            Some(node) => Some(lookup::node_in_run(&mut db, id, node).await?),
            None => None,
        };
        let places = match step {
            Some(step) => Some(places_named(&mut db, &run, step).await?),
            None => None,
        };
        let (mut from_job, from_place): (i64, u32) = paging.pair()?;
        let resumed = from_job;
        let mut rows = Vec::new();
        while rows.len() <= paging.limit {
            let mut some = match &node {
                Some(node) => jobs::of_member(&mut db, id, node).await?,
                None => jobs::page(&mut db, id, from_job, paging.limit + 1).await?,
            };
            some.retain(|job| job.seq >= from_job);
            some.sort_by_key(|job| job.seq);
            let Some(last) = some.last() else { break };
            from_job = last.seq + 1;
            let is_wanted = |(job, place): &(&Job, u32)| {
                (job.seq != resumed || *place >= from_place)
                    && places.as_ref().is_none_or(|places| places.contains(place))
            };
            let all = some
                .iter()
                .flat_map(|job| run.places_of(job).map(move |place| (job, place)));
            let wanted: Vec<_> = all
                .filter(is_wanted)
                .take(paging.limit + 1 - rows.len())
                .collect();
            let found = steps::at(&mut db, &wanted).await?;
            rows.extend(
                wanted
                    .iter()
                    .zip(found)
                    .map(|((job, _), step)| (format!("{}:{}", job.seq, step.number), step)),
            );
        }
        Ok(paging.page(rows))
    }

    pub async fn history(
        &self,
        caller: &Caller,
        node: &str,
        paging: &Paging,
    ) -> Result<Page<PastStep>> {
        let mut db = self.database.read().await?;
        let node = lookup::node(&mut db, caller, node).await?;
        let before = if paging.after.is_some() {
            paging.pair()?
        } else {
            (i64::MAX, 0)
        };
        let rows = steps::of_node(&mut db, &node.id, before, paging.limit + 1).await?;
        let Page { items, next } = paging.page(
            rows.into_iter()
                .map(|(job, run, step)| (format!("{job}:{}", step.number), (run, step))),
        );
        let mut seen = Vec::new();
        for same_run in items.chunk_by(|one, other| one.0 == other.0) {
            let run = lookup::run(&mut db, &same_run[0].0).await?;
            if caller.operator.covers(run.options.scope.as_ref()) {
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
        let mut db = self.database.read().await?;
        let (job, place) = lookup::step(&mut db, id, node, number).await?;
        let (items, next) = output::page(&mut db, job.id, place, after, limit).await?;
        Ok(Page {
            items,
            next: next.map(|offset| offset.to_string()),
        })
    }

    /// Waits up to `wait` for something after the cursor.
    pub async fn feed(&self, id: &str, after: u64, wait: Span, with_output: bool) -> Result<Feed> {
        let mut changes = self.database.signals.runs.subscribe();
        let deadline = Instant::now() + wait.duration();
        let (mut db, run, revision) = loop {
            let mut db = self.database.read().await?;
            let (run, revision) = runs::get(&mut db, id)
                .await?
                .ok_or_else(|| no_such_run(id))?;
            if revision != after || run.status.is_final() || Instant::now() >= deadline {
                break (db, run, revision);
            }
            drop(db);
            let _ = timeout_at(deadline, changes.changed()).await;
            // Each answer costs in proportion to the run's nodes, so a large run's news is gathered for a moment.
            if run.nodes >= 100 {
                tokio::time::sleep(std::time::Duration::from_micros(u64::from(run.nodes) * 10))
                    .await;
            }
        };
        // A cursor from the future, as after a restore, goes on from the present.
        let changed = steps::revised(&mut db, id, after, revision, FEED_STEPS).await?;
        let through = changed
            .get(FEED_STEPS - 1)
            .map_or(revision, |(last, _)| *last);
        let (mut events, cursor) = if with_output {
            output::revised(&mut db, id, after, through).await?
        } else {
            (Vec::new(), through)
        };
        events.extend(
            changed
                .into_iter()
                .filter(|(at, _)| *at <= cursor)
                .map(|(at, step)| (at, Event::Step(step))),
        );
        events.sort_by_key(|(at, _)| *at);

        let waiting = self.waiting.of(&mut db, &run).await?;
        let events = events.into_iter().map(|(_, event)| event).collect();
        Ok(Feed {
            run: view(&mut db, &run).await?,
            events,
            cursor,
            caught_up: cursor == revision,
            waiting,
        })
    }

    pub async fn reader_reached(&self, id: &str, offset: u64) -> Result<()> {
        let mut db = self.database.write().await?;
        lookup::run(&mut db, id).await?;
        let Some(mut job) = jobs::open_in(&mut db, id)
            .await?
            .into_iter()
            .find(|job| job.reader_at.is_some())
        else {
            return Ok(());
        };
        job.reader_reached(offset, now());
        db.wake(id, vec![job.node.clone()]);
        db.update_jobs(vec![JobUpdate::new(job)]).await?;
        db.commit().await
    }
}

/// By its name, which several steps may share, or else by its number.
async fn places_named(db: &mut Db, run: &Run, step: &str) -> Result<BTreeSet<u32>> {
    let names = runs::step_names(db, &run.id).await?;
    let named: BTreeSet<u32> = (0..)
        .zip(&names)
        .filter(|(_, name)| *name == step)
        .map(|(place, _)| place)
        .collect();
    match step.parse() {
        _ if !named.is_empty() => Ok(named),
        Ok(number) => Ok([lookup::place_of(run, number)?].into()),
        Err(_) => Err(lookup::not_among("step", step, &names)),
    }
}
