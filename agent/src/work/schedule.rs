//! Decides what the runner does next for a job: start, wait, try again or conclude.

use dialhome_shared::id::JobId;
use dialhome_shared::step::{Action, Outcome, Status, Step, Verdict};
use dialhome_shared::wire::Stop;
use serde::{Deserialize, Serialize};

use super::{Attempt, Job, Moment, Record, Work};

/// So that a step which takes the machine down with it cannot do so for ever.
const MAX_INTERRUPTIONS: u32 = 3;

/// What a supervisor leaves behind when its attempt ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub verdict: Verdict,
    pub output_end: u64,
    /// Since the boot in which the attempt ran.
    pub ended_ms: u64,
    /// The attempt got past `creates` and `unless`.
    pub acted: bool,
}

/// The state of the latest attempt, as found on disk.
#[derive(Clone, Debug, PartialEq)]
pub enum Seen {
    /// No supervisor has claimed it. After a reboot that proves nothing: claims are not synced.
    Unclaimed {
        output_end: u64,
    },
    Running,
    Ended(Ending),
    /// Its supervisor is gone and left no result.
    Lost {
        output_end: u64,
    },
}

/// Whether the file that a step needs has arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Supply {
    Ready,
    Coming,
    Failed(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Wait,
    /// Until this time since boot.
    WaitUntil(u64),
    Commit(Vec<Record>),
    /// Start a supervisor. Safe to repeat: only one can claim the attempt.
    Launch,
    /// Claim the attempt in a supervisor's stead, and end it with this verdict.
    Void(Verdict),
    /// Ask the supervisor to end the step.
    Cancel,
}

impl Work {
    /// `seen` is of the job's latest attempt, and unused when it has none.
    pub fn next(&self, id: JobId, seen: &Seen, supply: &Supply, now: &Moment) -> Next {
        let Some(job) = self.open.get(&id) else { return Next::Wait };
        match (&job.attempt, job.steps.front()) {
            (Some(attempt), Some(step)) => Underway { id, job, step, attempt, now }.next(seen),
            _ if job.abandoned => Next::Commit(vec![Record::Closed(id)]),
            _ if job.is_over() => Next::Wait,
            (_, step) => self.begin(id, job, step, supply, now),
        }
    }

    /// Adds the start of a job's next step to the records that clear the way for it, so that one sync serves both.
    pub fn with_next_start(
        &self,
        mut records: Vec<Record>,
        supply: impl Fn(&Step) -> Supply,
        now: &Moment,
    ) -> Vec<Record> {
        if let Some((id, job, step)) = self.step_after(&records)
            && !job.abandoned
            && !self.has_earlier_plan(id, job)
            && let Next::Commit(start) = self.begin(id, job, Some(step), &supply(step), now)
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
                let job = self.open.get(id).filter(|job| job.position() + 1 < job.total)?;
                Some((*id, job, job.steps.get(1)?))
            }
            _ => None,
        }
    }

    /// The runner takes jobs in the order of their issue, and no plan may get ahead of that.
    fn has_earlier_plan(&self, id: JobId, job: &Job) -> bool {
        let is_earlier = |(other_id, other): (&JobId, &Job)| {
            other.exclusive && !other.is_over() && (other.issued_at, *other_id) < (job.issued_at, id)
        };
        job.exclusive && self.open.iter().any(is_earlier)
    }

    fn begin(&self, id: JobId, job: &Job, step: Option<&Step>, supply: &Supply, now: &Moment) -> Next {
        let finish = |outcome| Next::Commit(vec![Record::Finished(id, outcome)]);
        match job.stop {
            Some(Stop::Cancel) => {
                return finish(Outcome::halt(Status::Cancelled, "cancelled before it started"));
            }
            Some(Stop::Stale) => {
                return finish(Outcome::halt(
                    Status::TimedOut,
                    "not started: the node was off past the run's deadline",
                ));
            }
            None if job.start_by.boot != now.boot => return Next::Wait,
            None if job.position() == 0 && now.ms >= job.start_by.ms => {
                return finish(Outcome::halt(Status::TimedOut, "not started: the start deadline had passed"));
            }
            None => {}
        }
        let is_busy =
            |(other_id, other): (&JobId, &Job)| *other_id != id && other.exclusive && other.attempt.is_some();
        let Some(step) = step.filter(|_| !(job.exclusive && self.open.iter().any(is_busy))) else {
            return Next::Wait;
        };
        let verdict = match (&step.action, supply) {
            (Action::Decided { status, message }, _) => Verdict::new(*status, message),
            (Action::Unknown, _) => {
                Verdict::new(Status::Failed, "this agent is too old for the action; upgrade it")
            }
            (_, Supply::Failed(cause)) => Verdict::new(Status::Failed, cause),
            (_, Supply::Coming) => return Next::Wait,
            (_, Supply::Ready) => {
                let first = Attempt {
                    number: 1,
                    started: now.clone(),
                    output_start: 0,
                    interruptions: 0,
                    earlier_ms: 0,
                    past_guards: false,
                };
                return Next::Commit(vec![Record::Started(id, first)]);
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
    pub fn must_end(&self, now: &Moment) -> bool {
        let is_overdue = self.attempt.as_ref().zip(self.steps.front()).is_some_and(|(attempt, step)| {
            now.ms >= attempt.started.ms.saturating_add(step.policy.timeout.0)
        });
        is_overdue || self.stop == Some(Stop::Cancel)
    }
}

fn halts(step: &Step, status: Status) -> bool {
    !status.is_good() && (status == Status::Cancelled || !step.policy.continue_on_error)
}

/// A step that has an attempt.
struct Underway<'a> {
    id: JobId,
    job: &'a Job,
    step: &'a Step,
    attempt: &'a Attempt,
    now: &'a Moment,
}

impl Underway<'_> {
    fn next(&self, seen: &Seen) -> Next {
        let cancelled = self.job.stop == Some(Stop::Cancel);
        let unwanted = cancelled || self.job.abandoned;
        let lost = |output_end: u64| {
            let cause = if self.rebooted() { "the machine went down" } else { "its supervisor was killed" };
            let message = format!("{cause} while the step ran, so its result is unknown");
            Ending {
                verdict: Verdict::new(Status::Interrupted, message),
                output_end,
                ended_ms: self.attempt.started.ms,
                acted: false,
            }
        };
        let ending = match seen {
            Seen::Running if cancelled => return Next::Cancel,
            Seen::Running => return Next::Wait,
            Seen::Unclaimed { .. } if !self.rebooted() && unwanted => {
                return Next::Void(Verdict::new(Status::Cancelled, "cancelled before it started"));
            }
            Seen::Unclaimed { .. } if !self.rebooted() => {
                return if self.is_held() { Next::Wait } else { Next::Launch };
            }
            Seen::Unclaimed { output_end } | Seen::Lost { output_end } => lost(*output_end),
            Seen::Ended(ending) => ending.clone(),
        };
        match ending.verdict.status {
            Status::Interrupted if matches!(self.step.action, Action::Reboot { .. }) => {
                self.await_reboot(ending, unwanted)
            }
            // The disk may be an old copy: let the server say how far the job had come.
            Status::Interrupted if self.job.heard.is_none() && !self.job.abandoned => Next::Wait,
            _ => self.judge(ending),
        }
    }

    fn rebooted(&self) -> bool {
        self.attempt.started.boot != self.now.boot
    }

    fn is_held(&self) -> bool {
        self.job.start_by.boot != self.now.boot
    }

    /// A `reboot` step loses its supervisor by design. The boot ID says whether it worked.
    fn await_reboot(&self, ending: Ending, unwanted: bool) -> Next {
        let deadline = self.attempt.started.ms.saturating_add(self.step.policy.timeout.0);
        let verdict = if self.rebooted() {
            Verdict { changed: true, ..Verdict::new(Status::Succeeded, "rebooted") }
        } else if unwanted {
            Verdict::new(Status::Cancelled, "cancelled; the reboot was asked for and may still happen")
        } else if self.now.ms < deadline {
            return Next::WaitUntil(deadline);
        } else {
            Verdict::new(Status::TimedOut, "the reboot was asked for, but the boot ID has not changed")
        };
        // The next step still waits for the server: this boot may be weeks later, or of a snapshot.
        Next::Commit(vec![self.finished(Ending { verdict, ..ending })])
    }

    fn judge(&self, ending: Ending) -> Next {
        let (policy, attempt) = (&self.step.policy, self.attempt);
        let interrupted = ending.verdict.status == Status::Interrupted;
        let again = match ending.verdict.status {
            Status::Failed | Status::TimedOut => {
                attempt.number.saturating_sub(attempt.interruptions) <= policy.retries
            }
            Status::Interrupted => policy.retry_on_interrupt && attempt.interruptions < MAX_INTERRUPTIONS,
            _ => false,
        };
        if !again || self.job.stop.is_some() || self.job.abandoned {
            return Next::Commit(vec![self.finished(ending)]);
        }
        if self.is_held() {
            return Next::Wait;
        }
        let due = ending.ended_ms.saturating_add(policy.retry_delay.0);
        if !interrupted && !self.rebooted() && self.now.ms < due {
            return Next::WaitUntil(due);
        }
        let next = Attempt {
            number: attempt.number.saturating_add(1),
            started: self.now.clone(),
            output_start: self.output_end(&ending),
            interruptions: attempt.interruptions + u32::from(interrupted),
            earlier_ms: self.duration_ms(&ending),
            past_guards: attempt.past_guards || (ending.acted && !interrupted),
        };
        Next::Commit(vec![Record::Started(self.id, next)])
    }

    fn finished(&self, ending: Ending) -> Record {
        let outcome = Outcome {
            attempts: self.attempt.number,
            output_end: self.output_end(&ending),
            halts: halts(self.step, ending.verdict.status),
            duration_ms: self.duration_ms(&ending),
            verdict: ending.verdict,
            later_may_have_run: false,
        };
        Record::Finished(self.id, outcome)
    }

    /// After a power cut the server can hold output that the disk has lost.
    fn output_end(&self, ending: &Ending) -> u64 {
        let stored = self.job.heard.filter(|stored| stored.step == self.job.position());
        ending.output_end.max(self.attempt.output_start).max(stored.map_or(0, |stored| stored.output))
    }

    fn duration_ms(&self, ending: &Ending) -> u64 {
        self.attempt.earlier_ms.saturating_add(ending.ended_ms.saturating_sub(self.attempt.started.ms))
    }
}
