//! One round with a connected node: store what it sent, decide what it is owed, commit, then answer.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use dialhome_shared::id::JobId;
use dialhome_shared::text;
use dialhome_shared::units::{Span, Time};
use dialhome_shared::wire::{self, Chunk, Report, ToAgent, ToServer};

use super::dispatch::Left;
use super::rendering::Drafts;
use super::{Connection, Result, Service, admission, metrics, now};
use crate::domain::dispatch::Sent;
use crate::domain::job::{Change, Job};
use crate::domain::node::{Membership, Node};
use crate::store::{Db, jobs, nodes};

const MAX_FACTS_BYTES: usize = 64 << 10;

const MAX_HELD_JOBS: usize = 10_000;

#[derive(Clone)]
pub enum Inbound {
    /// With the time of its arrival.
    Message(Box<ToServer>, Time),
    Output(Chunk),
}

impl Inbound {
    pub fn is_one_sample(&self) -> bool {
        matches!(self, Self::Message(message, _) if matches!(&**message, ToServer::Metrics { samples, .. } if samples.len() == 1))
    }

    fn job(&self) -> Option<JobId> {
        match self {
            Self::Output(chunk) => Some(chunk.job),
            Self::Message(message, _) => {
                if let ToServer::Report { job, .. } = **message {
                    Some(job)
                } else {
                    None
                }
            }
        }
    }
}

/// What one connection remembers between rounds. It changes only when a round commits.
#[derive(Clone, Default)]
pub struct Conversation {
    told: Sent,
    drafts: Drafts,
    /// The node has sent its facts and its jobs, so work can be rendered for it.
    ready: bool,
    /// There is more to send than one round allowed.
    pub unfinished: bool,
    /// The connection must end after this round's answers.
    pub over: bool,
    /// What the node has done to be cut off.
    pub offence: Option<&'static str>,
    was_asked_for_key: bool,
}

impl Conversation {
    pub fn after(welcome: &wire::Welcome) -> Self {
        Self { was_asked_for_key: welcome.rotate_key, ..Self::default() }
    }

    /// Counts a message that moved no work on.
    pub fn note_idle(&mut self, session: &Connection) {
        if !session.may_send(1) {
            self.offence = Some("it flooded the server");
        }
    }
}

/// The jobs that a round has heard of; `None` for one that is not this node's.
type Touched = BTreeMap<JobId, Option<(Job, Vec<Change>)>>;

impl Service {
    /// On an error nothing was stored, and the same batch can be offered again.
    pub async fn exchange(
        self: &Arc<Self>,
        session: &Arc<Connection>,
        conversation: &mut Conversation,
        batch: &[Inbound],
    ) -> Result<Vec<ToAgent>> {
        let is_metrics = |inbound: &Inbound| matches!(inbound, Inbound::Message(message, _) if matches!(**message, ToServer::Metrics { .. }));
        let is_local = conversation.ready
            && !conversation.unfinished
            && !batch.is_empty()
            && batch.iter().all(is_metrics);
        let mut db = if is_local { self.store.write_local().await? } else { self.store.write().await? };
        let found = nodes::find(&mut db, &session.node).await?;
        let expelled = admission::refusal_of_known(found.as_ref());
        let Some(before) = found.filter(|node| node.connection == Some(session.id) && expelled.is_none())
        else {
            conversation.over = true;
            // What was read may be part of a batch that is yet to commit.
            db.commit().await?;
            return Ok(expelled.map(ToAgent::Refused).into_iter().collect());
        };

        let (mut node, mut next) = (before.clone(), conversation.clone());
        let (mut touched, mut answers) = (Touched::new(), Vec::new());
        for inbound in batch.iter().cloned() {
            let subject = inbound.job();
            let progress = |touched: &Touched| {
                subject.and_then(|id| touched.get(&id)?.as_ref().map(|(job, _)| (job.stored, job.accepted)))
            };
            if let Some(id) = subject
                && touch(&mut db, &node, &mut touched, id).await?.is_none()
                && jobs::is_anothers(&mut db, &node.id, id).await?
            {
                conversation.offence = Some("it reported on another node's work");
                return Ok(Vec::new());
            }
            let earlier = progress(&touched);
            match inbound {
                Inbound::Output(chunk) => {
                    if let Some((job, changes)) = touch(&mut db, &node, &mut touched, chunk.job).await? {
                        let stored = job.output(chunk, now());
                        changes.extend(self.take_parts(&mut db, job, stored).await?);
                    }
                }
                Inbound::Message(message, arrived) => {
                    next.ready |= matches!(*message, ToServer::Holding { .. });
                    answers.extend(
                        self.receive(&mut db, &mut node, session, &mut touched, *message, arrived).await?,
                    );
                }
            }
            if subject.is_some() && progress(&touched) == earlier {
                next.note_idle(session);
            }
        }
        // A new key is presented in a hello, so the node must dial again.
        next.over = node.is_key_due && !next.was_asked_for_key;
        let heard_of_work = !touched.is_empty();
        for (id, found) in touched {
            if found.as_ref().is_none_or(|(job, _)| job.ended.is_some()) {
                answers.push(next.told.close(id));
            }
            match found {
                Some((job, changes)) => jobs::save(&mut db, &job, changes, now()).await?,
                None => {
                    tracing::warn!(node = node.name, job = %id, "the node holds a job that this server does not know, as after a restore; it starts no more of it")
                }
            }
        }
        node.online |= next.ready;
        if node != before {
            nodes::save(&mut db, &node).await?;
        }
        let mut left = Left::default();
        if next.ready && !is_local && node.membership == Membership::Member {
            left = self.dispatch(&mut db, &node, &mut next.told, &next.drafts, &mut answers).await?;
        }
        next.unfinished = left.unfinished;
        if heard_of_work || batch.is_empty() || next.unfinished {
            self.commit(db, Vec::new()).await?;
        } else {
            db.commit().await?;
        }
        *conversation = next;
        for job in left.to_render {
            self.start_rendering(session, &conversation.drafts, job);
        }
        if node.online != before.online {
            self.hub.fleet.notify_one();
        }
        Ok(answers)
    }

    async fn receive(
        &self,
        db: &mut Db,
        node: &mut Node,
        session: &Connection,
        touched: &mut Touched,
        message: ToServer,
        arrived: Time,
    ) -> Result<Option<ToAgent>> {
        match message {
            ToServer::Report { job, mut report } => {
                if let Some((job, changes)) = touch(db, node, touched, job).await? {
                    self.take_product(db, job, &mut report).await?;
                    place_scene(&mut report, node, arrived);
                    changes.extend(job.report(report));
                }
            }
            ToServer::Holding { jobs } => {
                for job in jobs.into_iter().take(MAX_HELD_JOBS) {
                    if let Some((job, changes)) = touch(db, node, touched, job).await? {
                        changes.extend(job.held_by_node());
                    }
                }
            }
            ToServer::Facts { facts } if wire::to_json(&facts).len() <= MAX_FACTS_BYTES => {
                node.facts = *facts
            }
            ToServer::Facts { .. } => tracing::warn!(node = node.name, "dropped facts of more than 64 KiB"),
            ToServer::Storage { problem } => {
                node.storage_problem = problem.map(|problem| text::shorten(&problem, 400))
            }
            ToServer::Metrics { uptime_ms, samples, clock_ms, totals } => {
                return metrics::record(
                    db,
                    node,
                    session,
                    metrics::Batch { uptime_ms, clock_ms, samples, totals },
                    arrived,
                )
                .await
                .map(Some);
            }
            _ => {}
        }
        Ok(None)
    }
}

/// A result may come long after its step ended.
fn place_scene(report: &mut Report, node: &Node, arrived: Time) {
    if let Report::Finished { outcome, .. } = report
        && let Some(scene) = outcome.verdict.account.as_mut().and_then(|account| account.scene.as_mut())
    {
        scene.sample.bound();
        let is_this_boot = node.boot_id == Some(std::mem::take(&mut scene.boot_id));
        scene.ended_at = is_this_boot.then(|| node.history.booted_at.plus(Span(scene.ended_ms)).min(arrived));
    }
}

async fn touch<'a>(
    db: &mut Db,
    node: &Node,
    touched: &'a mut Touched,
    id: JobId,
) -> Result<&'a mut Option<(Job, Vec<Change>)>> {
    Ok(match touched.entry(id) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => {
            entry.insert(jobs::of_node(db, &node.id, id).await?.map(|job| (job, Vec::new())))
        }
    })
}
