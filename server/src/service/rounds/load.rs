//! Loads what a group of rounds may read, with one statement for each kind of thing.

use std::collections::{BTreeSet, HashMap};

use dialhome_shared::id::JobId;

use crate::domain::dispatch;
use crate::domain::job::Job;
use crate::domain::node::Membership;
use crate::domain::round::{self, Inbound, Loaded};
use crate::seal::Seal;
use crate::service::connections::PendingRound;
use crate::service::error::Result;
use crate::service::rendering::Renderer;
use crate::store::{Db, jobs, masks, metrics, nodes, products, rendered_steps};

/// Of jobs whose stored steps are sent again. One step may be a mebibyte.
const MAX_RESENT_JOBS: usize = 64;

struct Group<'a> {
    rounds: &'a [PendingRound],
    /// For each round; `None` if another server holds its node.
    loaded: Vec<Option<Loaded>>,
    index_of: HashMap<&'a str, usize>,
}

pub async fn load(
    db: &mut Db,
    seal: &Seal,
    renderer: &Renderer,
    rounds: &[PendingRound],
) -> Result<Vec<Option<Loaded>>> {
    let blank = |pending: &PendingRound| {
        Some(Loaded {
            round_trip: pending.connection.round_trip(),
            ..Loaded::default()
        })
    };
    let mut group = Group {
        rounds,
        loaded: rounds.iter().map(blank).collect(),
        index_of: rounds
            .iter()
            .enumerate()
            .map(|(index, pending)| (pending.connection.node.as_str(), index))
            .collect(),
    };
    group.load_nodes(db).await?;
    group.load_samples(db).await?;
    group.load_queues(db).await?;
    group.load_named_jobs(db).await?;
    group.load_products(db, seal).await?;
    group.load_unsent_steps(db, seal).await?;
    group.find_next_steps(renderer);
    group.load_masks(db, seal).await?;
    Ok(group.loaded)
}

impl<'a> Group<'a> {
    fn of_node(&mut self, node: &str) -> Option<&mut Loaded> {
        self.loaded.get_mut(*self.index_of.get(node)?)?.as_mut()
    }

    /// The rounds whose nodes exist and are locked, each with what it has so far.
    fn each(&self) -> impl Iterator<Item = (&'a PendingRound, &Loaded)> {
        let all = self.rounds.iter().zip(&self.loaded);
        all.filter_map(|(pending, loaded)| {
            Some((
                pending,
                loaded.as_ref().filter(|loaded| loaded.node.is_some())?,
            ))
        })
    }

    fn nodes_where(&self, is_wanted: impl Fn(&PendingRound) -> bool) -> Vec<&'a String> {
        self.each()
            .filter(|(pending, _)| is_wanted(pending))
            .map(|(pending, _)| &pending.connection.node)
            .collect()
    }

    async fn load_nodes(&mut self, db: &mut Db) -> Result<()> {
        let ids: Vec<&String> = self
            .rounds
            .iter()
            .map(|pending| &pending.connection.node)
            .collect();
        let (locked, busy) = nodes::lock(db, &ids).await?;
        for node in locked {
            if let Some(loaded) = self.of_node(&node.id) {
                loaded.node = Some(node);
            }
        }
        for index in busy
            .iter()
            .filter_map(|node| self.index_of.get(node.as_str()))
        {
            self.loaded[*index] = None;
        }
        Ok(())
    }

    async fn load_samples(&mut self, db: &mut Db) -> Result<()> {
        let wanted =
            self.nodes_where(|pending| pending.taken.inbox.iter().any(Inbound::is_metrics));
        for (node, samples) in metrics::recent(db, wanted.into_iter()).await? {
            if let Some(loaded) = self.of_node(&node) {
                loaded.samples = samples;
            }
        }
        Ok(())
    }

    async fn load_queues(&mut self, db: &mut Db) -> Result<()> {
        let wanted = self.nodes_where(|pending| {
            round::concerns_work(&pending.taken.inbox, pending.taken.is_woken)
        });
        let (found, long) = jobs::queue_fronts(db, wanted.into_iter()).await?;
        for job in found {
            if let Some(loaded) = self.of_node(&job.node) {
                loaded.has_more_jobs = long.contains(&job.node);
                loaded.jobs.push(job);
            }
        }
        Ok(())
    }

    /// Those that are not at the front of a queue: they have ended, are unknown, or are another node's.
    async fn load_named_jobs(&mut self, db: &mut Db) -> Result<()> {
        let mut named: BTreeSet<(JobId, &String)> = BTreeSet::new();
        let mut reported = BTreeSet::new();
        for (
            PendingRound {
                connection, taken, ..
            },
            loaded,
        ) in self.each()
        {
            for inbound in &taken.inbox {
                let lacking = taken
                    .state
                    .jobs_named(inbound)
                    .iter()
                    .filter(|id| loaded.jobs.iter().all(|job| job.id != **id));
                let pairs = lacking.map(|id| (*id, &connection.node));
                named.extend(pairs.clone());
                reported.extend(pairs.filter(|_| !inbound.is_holding()));
            }
        }
        let ids: BTreeSet<JobId> = named.iter().map(|(id, _)| *id).collect();
        let found: HashMap<JobId, Job> = jobs::with_ids(db, ids.into_iter())
            .await?
            .into_iter()
            .map(|job| (job.id, job))
            .collect();
        for (id, node) in named {
            let Some(job) = found.get(&id) else { continue };
            let is_foreign = job.node != *node
                && reported.contains(&(id, node))
                && nodes::find(db, &job.node)
                    .await?
                    .is_some_and(|owner| owner.membership != Membership::Revoked);
            if let Some(loaded) = self.of_node(node) {
                loaded
                    .jobs
                    .extend(Some(job).filter(|job| job.node == *node).cloned());
                loaded.foreign_jobs.extend(is_foreign.then_some(id));
            }
        }
        Ok(())
    }

    async fn load_products(&mut self, db: &mut Db, seal: &Seal) -> Result<()> {
        let mut named = Vec::new();
        for (pending, loaded) in self.each() {
            for (id, step, bytes) in pending
                .taken
                .inbox
                .iter()
                .filter_map(Inbound::finished_product)
            {
                named.extend(
                    loaded
                        .jobs
                        .iter()
                        .find(|job| job.id == id && job.ended.is_none())
                        .map(|job| (job, step, bytes)),
                );
            }
        }
        let whole = products::whole(db, seal, &named).await?;
        let node_of: HashMap<JobId, String> = named
            .iter()
            .map(|(job, ..)| (job.id, job.node.clone()))
            .collect();
        for (key, product) in whole {
            if let Some(loaded) = node_of.get(&key.0).and_then(|node| self.of_node(node)) {
                loaded.products.insert(key, product);
            }
        }
        Ok(())
    }

    async fn load_unsent_steps(&mut self, db: &mut Db, seal: &Seal) -> Result<()> {
        let mut wanted = Vec::new();
        for (PendingRound { taken, .. }, loaded) in self
            .each()
            .filter(|(pending, _)| pending.taken.state.is_ready_after(&pending.taken.inbox))
        {
            let open = loaded.jobs.iter().filter(|job| job.ended.is_none());
            wanted.extend(
                open.map(|job| (job, taken.state.sent.unsent(job)))
                    .filter(|(_, steps)| !steps.is_empty()),
            );
        }
        wanted.truncate(MAX_RESENT_JOBS);
        let steps = rendered_steps::load(db, seal, &wanted).await?;
        let node_of: HashMap<JobId, String> = wanted
            .iter()
            .map(|(job, _)| (job.id, job.node.clone()))
            .collect();
        for (key, step) in steps {
            if let Some(loaded) = node_of.get(&key.0).and_then(|node| self.of_node(node)) {
                loaded.unsent.insert(key, step);
            }
        }
        Ok(())
    }

    /// From memory: nothing is rendered in a transaction.
    fn find_next_steps(&mut self, renderer: &Renderer) {
        for (PendingRound { taken, .. }, loaded) in self.rounds.iter().zip(&mut self.loaded) {
            let Some(Loaded {
                jobs, next_steps, ..
            }) = loaded
            else {
                continue;
            };
            // Of a short queue all, since the one that is due now may end in this round and leave its place to the next.
            let due = dispatch::due(jobs.iter(), &taken.state.held_plans);
            let is_near = |job: &&Job| jobs.len() < jobs::SHORT_QUEUE || due.contains(&job.id);
            for job in jobs
                .iter()
                .filter(|job| job.ended.is_none() && job.rendered < job.total)
                .filter(is_near)
            {
                let draft = taken
                    .drafts
                    .iter()
                    .find(|(id, _)| *id == job.id)
                    .map(|(_, draft)| &**draft);
                next_steps.insert(job.id, renderer.next_steps(job, draft));
            }
        }
    }

    async fn load_masks(&mut self, db: &mut Db, seal: &Seal) -> Result<()> {
        let mut wanted = BTreeSet::new();
        for (_, loaded) in self.each() {
            let needs_masks = |job: &&Job| {
                let has_steps = |next: &round::NextSteps| {
                    next.has_masks && next.steps.iter().any(|step| step.rendered.is_some())
                };
                loaded.next_steps.get(&job.id).is_some_and(has_steps)
                    || loaded.products.keys().any(|(id, _)| *id == job.id)
            };
            wanted.extend(
                loaded
                    .jobs
                    .iter()
                    .filter(needs_masks)
                    .map(|job| (&job.run, &job.node)),
            );
        }
        for (run, node, masks) in masks::load(db, seal, wanted).await? {
            if let Some(loaded) = self.of_node(&node) {
                loaded.masks.insert(run, masks);
            }
        }
        Ok(())
    }
}
