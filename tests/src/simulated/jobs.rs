//! The jobs of a simulated node: which report is due, and when. Every step that runs succeeds.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use dialhome_shared::id::JobId;
use dialhome_shared::metrics::Usage;
use dialhome_shared::step::{Action, Measurements, Outcome, Status, Step, Stream, Verdict};
use dialhome_shared::wire::{self, Assignment, Chunk, Frame, Position, Report, ToServer};
use tokio::time::Instant;
use tokio_tungstenite::tungstenite::Message;

/// What a real agent takes on a fast disk. The timer rounds each up to a millisecond.
const JOURNAL_TIME: Duration = Duration::from_micros(500);
const RUN_TIME: Duration = Duration::from_millis(3);
const USAGE: Usage = Usage {
    cpu_ms: 3,
    peak_memory_bytes: 4_194_304,
    read_bytes: 0,
    written_bytes: 8192,
};

#[derive(Default)]
pub struct Jobs(BTreeMap<JobId, Job>);

#[derive(Default)]
struct Job {
    total: u32,
    received: u32,
    accepted: u32,
    /// The first step that has not ended, and those after it.
    position: u32,
    steps: VecDeque<SimulatedStep>,
    is_running: bool,
    printed: u64,
    is_stopped: bool,
    has_halted: bool,
    /// Whether this connection has assigned it.
    is_assigned: bool,
    accept_at: Option<Instant>,
    step_at: Option<Instant>,
    /// By step, for the next connection.
    unstored: VecDeque<(u32, Message)>,
}

/// As much of a step as its reports need, since a fleet may hold millions.
enum SimulatedStep {
    Runs { output: Option<Box<str>> },
    Decided(Box<Outcome>),
}

impl From<Step> for SimulatedStep {
    fn from(step: Step) -> Self {
        match step.action {
            Action::Decided { status, message } => {
                let halts = !status.is_good() && !step.policy.continue_on_error;
                Self::Decided(Box::new(Outcome {
                    halts,
                    ..Outcome::halt(status, message)
                }))
            }
            Action::Preview { shown, .. } => Self::Runs {
                output: Some(shown.into()),
            },
            _ => Self::Runs { output: None },
        }
    }
}

impl Jobs {
    /// The jobs to name on a new connection.
    pub fn reconnect(&mut self) -> Vec<JobId> {
        self.0.values_mut().for_each(|job| job.is_assigned = false);
        self.0.keys().copied().collect()
    }

    /// Gives what the server has missed.
    pub fn assign(&mut self, assignment: Assignment, now: Instant) -> Vec<Message> {
        let Assignment {
            job: id,
            total,
            first,
            steps,
            accepted,
            stored,
            stop,
            ..
        } = assignment;
        let job = self.0.entry(id).or_default();
        job.total = total;
        job.is_stopped |= stop.is_some();
        for step in steps
            .into_iter()
            .skip(job.received.saturating_sub(first) as usize)
        {
            job.steps.push_back(step.into());
            job.received += 1;
        }
        job.accept_at.get_or_insert(now + JOURNAL_TIME);
        if std::mem::replace(&mut job.is_assigned, true) {
            return Vec::new();
        }
        job.forget_before(stored);
        let acceptance = (job.accepted > accepted).then(|| {
            text(
                id,
                Report::Accepted {
                    steps: job.accepted,
                },
            )
        });
        acceptance
            .into_iter()
            .chain(job.unstored.iter().map(|(_, message)| message.clone()))
            .collect()
    }

    pub fn stored(&mut self, id: JobId, position: Position) {
        self.0
            .entry(id)
            .and_modify(|job| job.forget_before(position));
    }

    pub fn close(&mut self, id: JobId) {
        self.0.remove(&id);
    }

    pub fn is_working(&self) -> bool {
        self.0.values().any(|job| job.is_running)
    }

    pub fn next_due(&self) -> Option<Instant> {
        let assigned = self.0.values().filter(|job| job.is_assigned);
        assigned
            .flat_map(|job| [job.accept_at, job.step_at])
            .flatten()
            .min()
    }

    /// Moves each job on by one event at most, so that a late timer merges no reports.
    pub fn advance(&mut self, now: Instant) -> Vec<Message> {
        let assigned = self.0.iter_mut().filter(|(_, job)| job.is_assigned);
        assigned
            .flat_map(|(id, job)| job.advance(*id, now))
            .collect()
    }
}

impl Job {
    fn forget_before(&mut self, stored: Position) {
        self.unstored.retain(|(step, _)| *step >= stored.step);
    }

    fn advance(&mut self, id: JobId, now: Instant) -> Vec<Message> {
        if self.accept_at.take_if(|due| *due <= now).is_some() {
            self.step_at.get_or_insert(now + JOURNAL_TIME);
            let is_news = std::mem::replace(&mut self.accepted, self.received) < self.received;
            return Vec::from_iter(is_news.then(|| {
                text(
                    id,
                    Report::Accepted {
                        steps: self.accepted,
                    },
                )
            }));
        }
        if self.step_at.take_if(|due| *due <= now).is_none() {
            return Vec::new();
        }
        let known = self.unstored.len();
        if !self.is_running {
            self.begin(id, now);
        } else if let Some(output) = self.take_output() {
            self.print(id, output.as_bytes());
            self.step_at = Some(now + JOURNAL_TIME);
        } else {
            self.finish(
                id,
                Outcome {
                    output_end: self.printed,
                    ..success()
                },
            );
            // One step's end and the next one's start leave a real agent together.
            self.begin(id, now);
        }
        self.unstored
            .range(known..)
            .map(|(_, message)| message.clone())
            .collect()
    }

    fn begin(&mut self, id: JobId, now: Instant) {
        if self.has_halted || self.position == self.total {
            return;
        }
        if self.is_stopped {
            return self.finish(
                id,
                Outcome::halt(Status::Cancelled, "cancelled before it started"),
            );
        }
        match self.steps.front().filter(|_| self.position < self.accepted) {
            None => {}
            Some(SimulatedStep::Decided(outcome)) => {
                self.finish(id, Outcome::clone(outcome));
                self.step_at = Some(now + JOURNAL_TIME);
            }
            Some(SimulatedStep::Runs { .. }) => {
                let started = Report::Started {
                    step: self.position,
                    attempt: 1,
                };
                self.unstored.push_back((self.position, text(id, started)));
                self.is_running = true;
                self.step_at = Some(now + RUN_TIME);
            }
        }
    }

    fn take_output(&mut self) -> Option<Box<str>> {
        match self.steps.front_mut()? {
            SimulatedStep::Runs { output } => output.take(),
            SimulatedStep::Decided(_) => None,
        }
    }

    fn print(&mut self, job: JobId, data: &[u8]) {
        let step = self.position;
        let chunk = Chunk {
            job,
            step,
            stream: Stream::Stdout,
            follows: 0,
            offset: 0,
            data: data.to_vec(),
        };
        self.printed = chunk.end();
        self.unstored
            .push_back((step, Message::binary(Frame::Output(chunk).encode())));
    }

    fn finish(&mut self, id: JobId, outcome: Outcome) {
        let step = self.position;
        self.has_halted = outcome.halts;
        self.is_running = false;
        self.position += 1;
        self.steps.pop_front();
        let after = std::mem::take(&mut self.printed);
        self.unstored.push_back((
            step,
            text(
                id,
                Report::Finished {
                    step,
                    after,
                    outcome,
                },
            ),
        ));
    }
}

fn text(job: JobId, report: Report) -> Message {
    Message::text(wire::to_json(&ToServer::Report { job, report }))
}

fn success() -> Outcome {
    let measurements = Some(Box::new(Measurements {
        usage: Some(USAGE),
        ..Measurements::default()
    }));
    Outcome {
        verdict: Verdict {
            exit_code: Some(0),
            changed: true,
            measurements,
            ..Verdict::new(Status::Succeeded, "")
        },
        halts: false,
        attempts: 1,
        output_end: 0,
        duration_ms: RUN_TIME.as_millis() as u64,
        later_may_have_run: false,
    }
}

/// What an agent would report if every step succeeded at once.
pub fn succeed(
    Assignment {
        job, first, steps, ..
    }: &Assignment,
) -> Vec<ToServer> {
    let end = first + steps.len() as u32;
    let each = (*first..end).flat_map(|step| {
        [
            Report::Started { step, attempt: 1 },
            Report::Finished {
                step,
                after: 0,
                outcome: success(),
            },
        ]
    });
    let reports = [Report::Accepted { steps: end }].into_iter().chain(each);
    reports
        .map(|report| ToServer::Report { job: *job, report })
        .collect()
}
