//! Reconciles what the server says of a job with what the node knows.

use std::collections::VecDeque;

use dialhome_shared::id::JobId;
use dialhome_shared::step::{Outcome, Status};
use dialhome_shared::wire::Assignment;

use super::{Attempt, BootInstant, Job, Record, Work};

const REVERTED: &str = "the node has forgotten this job, as happens when a snapshot is restored; \
                        the step may have run, and the effects of earlier steps may be gone";
const TOO_OLD: &str =
    "the node no longer remembers work this old, so it cannot tell whether this step has run";

impl Work {
    /// The records that take in an assignment. One that was seen before needs none.
    pub fn records_for_assignment(
        &self,
        assignment: &Assignment,
        now: &BootInstant,
    ) -> Vec<Record> {
        let id = assignment.job;
        let start_by = BootInstant {
            boot: now.boot.clone(),
            ms: now.ms.saturating_add(assignment.start_within.0),
        };
        let mut records = Vec::new();
        let opened;
        let job = match self.open.get(&id) {
            Some(job) => job,
            None => {
                opened = self.reopen(assignment, start_by.clone());
                records.push(Record::Opened(id, Box::new(opened.clone())));
                &opened
            }
        };
        if job.abandoned {
            records.push(Record::Abandoned(id, false));
        }
        if has_forgotten(job, assignment) {
            records.extend(give_up(job, assignment));
            return records;
        }
        if job.is_over() {
            return records;
        }
        if job.start_by.boot != now.boot {
            records.push(Record::MayContinue(id, start_by));
        }
        if let Some(stop) = assignment.stop.filter(|stop| job.stop < Some(*stop)) {
            records.push(Record::Stopped(id, stop));
        }
        // Steps already held are skipped, and so are steps that would leave a gap.
        let unseen = job
            .accepted
            .checked_sub(assignment.first)
            .and_then(|held| assignment.steps.get(held as usize..));
        if let Some(steps @ [_, ..]) = unseen {
            records.push(Record::Steps(id, steps.to_vec()));
        }
        records
    }

    /// Whether any of the job may have run here.
    pub fn knows(&self, assignment: &Assignment) -> bool {
        self.open.contains_key(&assignment.job)
            || self
                .closed
                .iter()
                .any(|closed| closed.job == assignment.job)
            || self.may_be_forgotten(assignment)
    }

    /// The records for the server's word that it wants no more of a job.
    pub fn records_for_close(&self, id: JobId) -> Vec<Record> {
        match self.open.get(&id) {
            Some(job) if job.attempt.is_none() => vec![Record::Closed(id)],
            Some(job) if !job.abandoned => vec![Record::Abandoned(id, true)],
            _ => Vec::new(),
        }
    }

    fn may_be_forgotten(&self, assignment: &Assignment) -> bool {
        assignment.predates_server && Some(assignment.issued_at) <= self.forgotten_until
    }

    /// A new job, or a closed one with the outcomes that it had.
    fn reopen(&self, assignment: &Assignment, start_by: BootInstant) -> Job {
        let outcomes = match self
            .closed
            .iter()
            .find(|closed| closed.job == assignment.job)
        {
            Some(closed) => closed.outcomes.clone(),
            None if self.may_be_forgotten(assignment) => {
                vec![Outcome::unknown_from_here(TOO_OLD)]
            }
            None => Vec::new(),
        };
        Job {
            issued_at: assignment.issued_at,
            node: assignment.node.clone(),
            exclusive: assignment.exclusive,
            total: assignment.total,
            output: assignment.output,
            start_by,
            stop: None,
            accepted: outcomes.len() as u32,
            outcomes,
            steps: VecDeque::new(),
            attempt: None,
            abandoned: false,
            server_position: None,
        }
    }
}

/// The server learns only what is already in the journal. If it knows more, the journal went back.
fn has_forgotten(job: &Job, assignment: &Assignment) -> bool {
    let stored = assignment.stored;
    if job.is_over() {
        return job.position() <= stored.step && stored.step < job.total;
    }
    let attempts = job.attempt.as_ref().map_or(0, Attempt::ordinal);
    (job.position(), attempts) < (stored.step, stored.attempts)
        || job.accepted < assignment.accepted
}

/// Ends the job at the first step that neither side has a result for.
fn give_up(job: &Job, assignment: &Assignment) -> impl Iterator<Item = Record> {
    let id = assignment.job;
    let stored = assignment.stored;
    let known_to_server = (job.position()..stored.step.min(job.total)).map(|_| Outcome {
        halts: false,
        ..Outcome::halt(Status::Interrupted, "")
    });
    let attempts = if job.position() <= stored.step {
        stored.attempts
    } else {
        0
    };
    let last = Outcome {
        attempts,
        ..Outcome::unknown_from_here(REVERTED)
    };
    known_to_server
        .chain([last])
        .map(move |outcome| Record::Finished(id, outcome))
}
