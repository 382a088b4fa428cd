//! The scheduler: which of a node's jobs it should have now, and what it has yet to be told.

use std::collections::BTreeMap;
use std::ops::Range;

use dialhome_shared::id::JobId;
use dialhome_shared::plan::Reads;
use dialhome_shared::step::Step;
use dialhome_shared::units::{Span, Time};
use dialhome_shared::wire::{Assignment, OutputPolicy, Position, Stop, ToAgent};

use super::job::Job;

/// Commands that one node runs at a time; more wait their turn.
pub const MAX_COMMANDS: usize = 64;
/// Of one job in one round, so that a long plan does not keep the writer from other nodes.
pub const STEPS_PER_ROUND: u32 = 200;

/// Of a node's released jobs, those that it has first and then the oldest, those that are its to work on: the first plan, commands,
/// and whatever it must be told to stop.
pub fn due(open: Vec<Job>) -> Vec<Job> {
    let (mut plans, mut commands) = (0, 0);
    let is_due = |job: &Job| {
        let (taken, room) = if job.is_plan { (&mut plans, 1) } else { (&mut commands, MAX_COMMANDS) };
        *taken += 1;
        *taken <= room || job.stop.is_some()
    };
    open.into_iter().filter(is_due).collect()
}

/// Whether every result that a step reads is in. A node sends its facts before each result.
pub fn can_render(job: &Job, number: u32, reads: &Reads) -> bool {
    reads.places.last().is_none_or(|place| *place < job.first_place + job.stored.step)
        && (!reads.facts || number <= job.stored.step)
}

/// What an assignment needs beside its job.
pub struct Setting<'a> {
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
        let sent = self.0.get(&job.id).map_or(0, |said| said.steps);
        sent.max(job.accepted).max(job.stored.step)..job.rendered
    }

    /// What to say of an open job, given the first of its [`unsent`](Self::unsent) steps.
    pub fn tell(&mut self, job: &Job, steps: Vec<Step>, setting: &Setting) -> Vec<ToAgent> {
        let first = self.unsent(job).start;
        let said =
            SentJob { steps: first + steps.len() as u32, stop: job.stop, acknowledged: job.acknowledged() };
        let before = self.0.insert(job.id, said);
        let mut messages = Vec::new();
        if !steps.is_empty() || before.is_none_or(|before| before.stop != job.stop) {
            messages.push(ToAgent::Assign(Assignment {
                job: job.id,
                issued_at: job.issued_at,
                predates_server: job.issued_at <= setting.server_started,
                node: setting.node_name.to_owned(),
                exclusive: job.is_plan,
                total: job.total,
                output: OutputPolicy {
                    keep: job.keep_output,
                    patience: job.reader_at.map(|_| setting.reader_patience),
                },
                start_within: job.start_by.since(setting.now),
                stop: job.stop,
                accepted: job.accepted,
                stored: job.stored,
                first,
                steps,
            }));
        }
        if before.is_some_and(|before| before.acknowledged != said.acknowledged) {
            messages.push(ToAgent::Stored { job: job.id, position: said.acknowledged });
        }
        messages
    }

    pub fn close(&mut self, job: JobId) -> ToAgent {
        self.0.remove(&job);
        ToAgent::Close { job }
    }
}
