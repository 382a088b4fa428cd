//! Decides what the runner does next for a job: start, wait, try again or conclude.

use dialhome_shared::id::JobId;
use dialhome_shared::step::{Action, Outcome, Status, Step, Verdict};
use dialhome_shared::wire::Stop;
use serde::{Deserialize, Serialize};

use super::{Attempt, BootInstant, Job, Record, Work};

/// So that a step which takes the machine down with it cannot do so for ever.
const MAX_INTERRUPTIONS: u32 = 3;

/// What a supervisor leaves behind when its attempt ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptResult {
    pub verdict: Verdict,
    pub output_end: u64,
    /// Since the boot in which the attempt ran.
    pub ended_ms: u64,
    /// The attempt got past `creates` and `unless`.
    pub acted: bool,
}

/// The state of the latest attempt, as found on disk.
#[derive(Clone, Debug, PartialEq)]
pub enum AttemptState {
    /// No supervisor has claimed it. After a reboot that proves nothing: claims are not synced.
    Unclaimed {
        output_end: u64,
    },
    Running,
    Ended(AttemptResult),
    /// Its supervisor is gone and left no result.
    Lost {
        output_end: u64,
    },
}

/// Whether the file that a step needs has arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BlobStatus {
    Ready,
    Downloading,
    Failed(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Wait,
    /// Until this time since boot.
    WaitUntil(u64),
    Commit(Vec<Record>),
    /// Start a supervisor. Safe to repeat: only one can claim the attempt.
    Launch,
    /// Claim the attempt in a supervisor's stead, and end it with this verdict.
    EndUnstarted(Verdict),
    /// Ask the supervisor to end the step.
    Cancel,
}

impl Work {
    /// `state` is of the job's latest attempt, and unused when it has none.
    pub fn next(
        &self,
        id: JobId,
        state: &AttemptState,
        blob_status: &BlobStatus,
        now: &BootInstant,
    ) -> Decision {
        let Some(job) = self.open.get(&id) else {
            return Decision::Wait;
        };
        match (&job.attempt, job.steps.front()) {
            (Some(attempt), Some(step)) => CurrentAttempt {
                id,
                job,
                step,
                attempt,
                now,
            }
            .next(state),
            _ if job.abandoned => Decision::Commit(vec![Record::Closed(id)]),
            _ if job.is_over() => Decision::Wait,
            (_, step) => self.begin(id, job, step, blob_status, now),
        }
    }

    /// Adds the start of a job's next step to the records that clear the way for it, so that one sync serves both.
    pub fn with_next_start(
        &self,
        mut records: Vec<Record>,
        blob_status: impl Fn(&Step) -> BlobStatus,
        now: &BootInstant,
    ) -> Vec<Record> {
        if let Some((id, job, step)) = self.step_after(&records)
            && !job.abandoned
            && !self.has_earlier_plan(id, job)
            && let Decision::Commit(start) =
                self.begin(id, job, Some(step), &blob_status(step), now)
            && matches!(start[..], [Record::Started(..)])
        {
            records.extend(start);
        }
        records
    }

    /// The step that is next once the records apply, with its job as it is before they do.
    fn step_after<'a>(&'a self, records: &'a [Record]) -> Option<(JobId, &'a Job, &'a Step)> {
        match records {
            [Record::Opened(id, job), Record::Steps(_, steps)] => Some((*id, job, steps.first()?)),
            [Record::Steps(id, steps)] => {
                let job = self.open.get(id).filter(|job| job.steps.is_empty())?;
                Some((*id, job, steps.first()?))
            }
            [Record::Finished(id, outcome)] if !outcome.halts => {
                let job = self
                    .open
                    .get(id)
                    .filter(|job| job.position() + 1 < job.total)?;
                Some((*id, job, job.steps.get(1)?))
            }
            _ => None,
        }
    }

    /// The runner takes jobs in the order of their issue, and no plan may get ahead of that.
    fn has_earlier_plan(&self, id: JobId, job: &Job) -> bool {
        let is_earlier = |(other_id, other): (&JobId, &Job)| {
            other.exclusive
                && !other.is_over()
                && (other.issued_at, *other_id) < (job.issued_at, id)
        };
        job.exclusive && self.open.iter().any(is_earlier)
    }

    fn begin(
        &self,
        id: JobId,
        job: &Job,
        step: Option<&Step>,
        blob_status: &BlobStatus,
        now: &BootInstant,
    ) -> Decision {
        let finish = |outcome| Decision::Commit(vec![Record::Finished(id, outcome)]);
        match job.stop {
            Some(Stop::Cancel) => {
                return finish(Outcome::halt(
                    Status::Cancelled,
                    "cancelled before it started",
                ));
            }
            Some(Stop::Stale) => {
                return finish(Outcome::halt(
                    Status::TimedOut,
                    "not started: the node was off past the run's deadline",
                ));
            }
            None if job.start_by.boot != now.boot => return Decision::Wait,
            None if job.position() == 0 && now.ms >= job.start_by.ms => {
                return finish(Outcome::halt(
                    Status::TimedOut,
                    "not started: the start deadline had passed",
                ));
            }
            None => {}
        }
        let is_busy = |(other_id, other): (&JobId, &Job)| {
            *other_id != id && other.exclusive && other.attempt.is_some()
        };
        let Some(step) = step.filter(|_| !(job.exclusive && self.open.iter().any(is_busy))) else {
            return Decision::Wait;
        };
        let verdict = match (&step.action, blob_status) {
            (Action::Decided { status, message }, _) => Verdict::new(*status, message),
            (Action::Unknown, _) => Verdict::new(
                Status::Failed,
                "this agent is too old for the action; upgrade it",
            ),
            (_, BlobStatus::Failed(cause)) => Verdict::new(Status::Failed, cause),
            (_, BlobStatus::Downloading) => return Decision::Wait,
            (_, BlobStatus::Ready) => {
                let first = Attempt {
                    number: 1,
                    started: now.clone(),
                    output_start: 0,
                    interruptions: 0,
                    earlier_ms: 0,
                    past_guards: false,
                };
                return Decision::Commit(vec![Record::Started(id, first)]);
            }
        };
        finish(Outcome {
            halts: halts(step, verdict.status),
            verdict,
            attempts: 0,
            output_end: 0,
            duration_ms: 0,
            later_may_have_run: false,
        })
    }
}

impl Job {
    /// Whether the running attempt has been cancelled, or is past its time-out.
    pub fn must_end(&self, now: &BootInstant) -> bool {
        let is_overdue =
            self.attempt
                .as_ref()
                .zip(self.steps.front())
                .is_some_and(|(attempt, step)| {
                    now.ms >= attempt.started.ms.saturating_add(step.policy.timeout.0)
                });
        is_overdue || self.stop == Some(Stop::Cancel)
    }
}

fn halts(step: &Step, status: Status) -> bool {
    !status.is_good() && (status == Status::Cancelled || !step.policy.continue_on_error)
}

/// A step that has an attempt.
struct CurrentAttempt<'a> {
    id: JobId,
    job: &'a Job,
    step: &'a Step,
    attempt: &'a Attempt,
    now: &'a BootInstant,
}

impl CurrentAttempt<'_> {
    fn next(&self, state: &AttemptState) -> Decision {
        let cancelled = self.job.stop == Some(Stop::Cancel);
        let unwanted = cancelled || self.job.abandoned;
        let lost = |output_end: u64| {
            let cause = if self.rebooted() {
                "the machine went down"
            } else {
                "its supervisor was killed"
            };
            let message = format!("{cause} while the step ran, so its result is unknown");
            AttemptResult {
                verdict: Verdict::new(Status::Interrupted, message),
                output_end,
                ended_ms: self.attempt.started.ms,
                acted: false,
            }
        };
        let result = match state {
            AttemptState::Running if cancelled => return Decision::Cancel,
            AttemptState::Running => return Decision::Wait,
            AttemptState::Unclaimed { .. } if !self.rebooted() && unwanted => {
                return Decision::EndUnstarted(Verdict::new(
                    Status::Cancelled,
                    "cancelled before it started",
                ));
            }
            AttemptState::Unclaimed { .. } if !self.rebooted() => {
                return if self.is_held() {
                    Decision::Wait
                } else {
                    Decision::Launch
                };
            }
            AttemptState::Unclaimed { output_end } | AttemptState::Lost { output_end } => {
                lost(*output_end)
            }
            AttemptState::Ended(result) => result.clone(),
        };
        match result.verdict.status {
            Status::Interrupted if matches!(self.step.action, Action::Reboot(_)) => {
                self.await_reboot(result, unwanted)
            }
            // The disk may be an old copy: let the server say how far the job had come.
            Status::Interrupted if self.job.server_position.is_none() && !self.job.abandoned => {
                Decision::Wait
            }
            _ => self.finish_or_retry(result),
        }
    }

    fn rebooted(&self) -> bool {
        self.attempt.started.boot != self.now.boot
    }

    fn is_held(&self) -> bool {
        self.job.start_by.boot != self.now.boot
    }

    /// A `reboot` step loses its supervisor by design. The boot ID says whether it worked.
    fn await_reboot(&self, result: AttemptResult, unwanted: bool) -> Decision {
        let deadline = self
            .attempt
            .started
            .ms
            .saturating_add(self.step.policy.timeout.0);
        let verdict = if self.rebooted() {
            Verdict {
                changed: true,
                ..Verdict::new(Status::Succeeded, "rebooted")
            }
        } else if unwanted {
            Verdict::new(
                Status::Cancelled,
                "cancelled; the reboot was asked for and may still happen",
            )
        } else if self.now.ms < deadline {
            return Decision::WaitUntil(deadline);
        } else {
            Verdict::new(
                Status::TimedOut,
                "the reboot was asked for, but the boot ID has not changed",
            )
        };
        // The next step still waits for the server: this boot may be weeks later, or of a snapshot.
        Decision::Commit(vec![self.finished(AttemptResult { verdict, ..result })])
    }

    fn finish_or_retry(&self, result: AttemptResult) -> Decision {
        let policy = &self.step.policy;
        let attempt = self.attempt;
        let interrupted = result.verdict.status == Status::Interrupted;
        let again = match result.verdict.status {
            Status::Failed | Status::TimedOut => {
                attempt.number.saturating_sub(attempt.interruptions) <= policy.retries
            }
            Status::Interrupted => {
                policy.retry_on_interrupt && attempt.interruptions < MAX_INTERRUPTIONS
            }
            _ => false,
        };
        if !again || self.job.stop.is_some() || self.job.abandoned {
            return Decision::Commit(vec![self.finished(result)]);
        }
        if self.is_held() {
            return Decision::Wait;
        }
        let due = result.ended_ms.saturating_add(policy.retry_delay.0);
        if !interrupted && !self.rebooted() && self.now.ms < due {
            return Decision::WaitUntil(due);
        }
        let next = Attempt {
            number: attempt.number.saturating_add(1),
            started: self.now.clone(),
            output_start: self.output_end(&result),
            interruptions: attempt.interruptions + u32::from(interrupted),
            earlier_ms: self.duration_ms(&result),
            past_guards: attempt.past_guards || (result.acted && !interrupted),
        };
        Decision::Commit(vec![Record::Started(self.id, next)])
    }

    fn finished(&self, result: AttemptResult) -> Record {
        let outcome = Outcome {
            attempts: self.attempt.number,
            output_end: self.output_end(&result),
            halts: halts(self.step, result.verdict.status),
            duration_ms: self.duration_ms(&result),
            verdict: result.verdict,
            later_may_have_run: false,
        };
        Record::Finished(self.id, outcome)
    }

    /// After a power cut the server can hold output that the disk has lost.
    fn output_end(&self, result: &AttemptResult) -> u64 {
        let stored = self
            .job
            .server_position
            .filter(|stored| stored.step == self.job.position());
        result
            .output_end
            .max(self.attempt.output_start)
            .max(stored.map_or(0, |stored| stored.output))
    }

    fn duration_ms(&self, result: &AttemptResult) -> u64 {
        self.attempt
            .earlier_ms
            .saturating_add(result.ended_ms.saturating_sub(self.attempt.started.ms))
    }
}
