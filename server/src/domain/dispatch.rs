//! The scheduler: which of a node's jobs it should have now, and what it has yet to be told.

use std::collections::BTreeMap;
use std::ops::Range;

use dialhome_shared::id::JobId;
use dialhome_shared::plan::Reads;
use dialhome_shared::step::Step;
use dialhome_shared::units::{MAX_MS, Span, Time};
use dialhome_shared::wire::{Assignment, OutputPolicy, Position, Stop, ToAgent};

use super::job::Job;

/// Commands that one node runs at a time; more wait their turn.
pub const MAX_COMMANDS: usize = 64;

/// Of a node's jobs, those that are its to work on: one plan, some commands, and whatever it must be told to stop.
/// The plans that it `held` as it connected come first, then those that it may have, then `on_failure` steps, then the oldest.
pub fn due<'a>(jobs: impl Iterator<Item = &'a Job>, held: &[JobId]) -> Vec<JobId> {
    let mut open: Vec<&Job> = jobs
        .filter(|job| job.ended.is_none() && (job.offered || job.released_at.is_some()))
        .collect();
    open.sort_by_key(|job| {
        (
            !held.contains(&job.id),
            !job.offered,
            !job.is_rescue,
            job.seq,
        )
    });
    let mut plans = 0;
    let mut commands = 0;
    let is_due = |job: &&Job| {
        let (taken, room) = if job.is_plan {
            (&mut plans, 1)
        } else {
            (&mut commands, MAX_COMMANDS)
        };
        *taken += 1;
        *taken <= room || job.stop.is_some()
    };
    open.into_iter().filter(is_due).map(|job| job.id).collect()
}

/// The place that a job must have reached before the step at `place` is rendered, so that every result
/// that it reads is in. A node sends its facts before the last result that it has in hand.
pub fn rendered_from(place: u32, reads: &Reads) -> u32 {
    let after_results = reads.places.last().map_or(0, |last| last + 1);
    after_results.max(if reads.facts { place } else { 0 })
}

/// What an assignment needs beside its job.
pub struct AssignmentContext<'a> {
    pub node_name: &'a str,
    pub reader_patience: Span,
    pub server_started: Time,
    pub now: Time,
}

/// What one connection has been told of each job.
#[derive(Clone, Debug, Default)]
pub struct Sent(BTreeMap<JobId, SentJob>);

#[derive(Clone, Copy, Debug)]
struct SentJob {
    steps: u32,
    stop: Option<Stop>,
    acknowledged: Position,
}

impl Sent {
    /// The steps of a job that the node may lack.
    pub fn unsent(&self, job: &Job) -> Range<u32> {
        let sent = self.0.get(&job.id).map_or(0, |sent_job| sent_job.steps);
        sent.max(job.accepted).max(job.stored.step)..job.rendered
    }

    /// Whether the node has been sent this step of the job.
    pub fn has_step(&self, job: JobId, step: u32) -> bool {
        self.0.get(&job).is_some_and(|sent| step < sent.steps)
    }

    /// What to say of an open job, given the first of its [`unsent`](Self::unsent) steps.
    pub fn tell(
        &mut self,
        job: &Job,
        steps: Vec<Step>,
        context: &AssignmentContext,
    ) -> Vec<ToAgent> {
        let first = self.unsent(job).start;
        let stop = job.stop_for_node();
        let sent_job = SentJob {
            steps: first + steps.len() as u32,
            stop,
            acknowledged: job.acknowledged(),
        };
        let before = self.0.insert(job.id, sent_job);
        let mut messages = Vec::new();
        if !steps.is_empty() || before.is_none_or(|before| before.stop != stop) {
            messages.push(ToAgent::Assign(Assignment {
                job: job.id,
                issued_at: job.issued_at,
                predates_server: job.issued_at <= context.server_started,
                node: match &job.owner {
                    Some(owner) => owner.node_name.clone(),
                    None => context.node_name.to_owned(),
                },
                exclusive: job.is_plan,
                total: job.total,
                output: OutputPolicy {
                    keep: job.keep_output,
                    patience: job.reader_at.map(|_| context.reader_patience),
                },
                // A job whose first step has run elsewhere has started.
                start_within: match job.delegation {
                    Some(_) => Span(MAX_MS),
                    None => job.start_by.since(context.now),
                },
                stop,
                accepted: job.accepted,
                stored: job.stored,
                first,
                steps,
            }));
        }
        if before.is_some_and(|before| before.acknowledged != sent_job.acknowledged) {
            messages.push(ToAgent::Stored {
                job: job.id,
                position: sent_job.acknowledged,
            });
        }
        messages
    }

    pub fn close(&mut self, job: JobId) -> ToAgent {
        self.0.remove(&job);
        ToAgent::Close { job }
    }
}
