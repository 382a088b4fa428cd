//! The server's domain logic, over a database in memory.

use std::collections::BTreeMap;

use dialhome_server::domain::dispatch::{self, Sent, Setting};
use dialhome_server::domain::job::{Change, Job};
use dialhome_shared::id::JobId;
use dialhome_shared::plan::Reads;
use dialhome_shared::step::{Outcome, Step};
use dialhome_shared::units::{Span, Time};
use dialhome_shared::wire::{Chunk, Report, ToAgent};

#[derive(Clone, Debug)]
pub enum Upward {
    Holding(Vec<JobId>),
    Report(JobId, Report),
    Output(Chunk),
}

/// A job with what is stored of its steps.
#[derive(Clone)]
pub struct Stored {
    pub job: Job,
    /// Each step, and the earlier steps whose results it reads.
    pub plan: Vec<(Step, Vec<u32>)>,
    pub outcomes: BTreeMap<u32, Outcome>,
    pub output: BTreeMap<u32, Vec<(u64, Vec<u8>)>>,
}

#[derive(Default)]
pub struct Server {
    /// Oldest first. All that survives a crash.
    pub database: Vec<Stored>,
    told: Sent,
    ready: bool,
}

impl Stored {
    pub fn change(&mut self, decide: impl FnOnce(&mut Job) -> Vec<Change>) {
        for change in decide(&mut self.job) {
            match change {
                Change::Output { step, offset, data, .. } => {
                    self.output.entry(step).or_default().push((offset, data))
                }
                Change::Finished { step, outcome } => {
                    assert!(self.outcomes.insert(step, outcome).is_none(), "a result was overwritten");
                }
                _ => {}
            }
        }
    }
}

impl Server {
    pub fn issue(&mut self, id: JobId, is_plan: bool, plan: Vec<(Step, Vec<u32>)>, now: Time, window: Span) {
        let job = Job {
            id,
            is_plan,
            total: plan.len() as u32,
            issued_at: now,
            released_at: Some(now),
            start_by: now.plus(window),
            keep_output: 20,
            ..Job::default()
        };
        self.database.push(Stored { job, plan, outcomes: BTreeMap::new(), output: BTreeMap::new() });
    }

    pub fn disconnect(&mut self) {
        (self.told, self.ready) = (Sent::default(), false);
    }

    pub fn find(&mut self, id: JobId) -> Option<&mut Stored> {
        self.database.iter_mut().find(|stored| stored.job.id == id)
    }

    pub fn open_jobs(&self) -> Vec<Job> {
        self.database
            .iter()
            .filter(|stored| stored.job.ended.is_none())
            .map(|stored| stored.job.clone())
            .collect()
    }

    pub fn receive(&mut self, message: Upward, now: Time) -> Vec<ToAgent> {
        match message {
            Upward::Holding(jobs) => {
                self.ready = true;
                jobs.into_iter().filter_map(|id| self.hear_of(id, Job::held_by_node)).collect()
            }
            Upward::Report(id, report) => self.hear_of(id, |job| job.report(report)).into_iter().collect(),
            Upward::Output(chunk) => {
                self.hear_of(chunk.job, |job| job.output(chunk, now)).into_iter().collect()
            }
        }
    }

    fn hear_of(&mut self, id: JobId, decide: impl FnOnce(&mut Job) -> Vec<Change>) -> Option<ToAgent> {
        let is_open = self.find(id).is_some_and(|stored| {
            stored.change(decide);
            stored.job.ended.is_none()
        });
        (!is_open).then(|| self.told.close(id))
    }

    /// Sends at most `batch` steps of each job.
    pub fn dispatch(&mut self, batch: usize, now: Time) -> Vec<ToAgent> {
        let mut messages = Vec::new();
        for due in dispatch::due(if self.ready { self.open_jobs() } else { Vec::new() }) {
            let stored = self.database.iter_mut().find(|stored| stored.job.id == due.id).unwrap();
            stored.change(|job| job.offer(now));
            let Stored { job, plan, .. } = stored;
            if job.ended.is_some() {
                continue;
            }
            while plan.get(job.rendered as usize).is_some_and(|(_, reads)| {
                let reads = Reads { places: reads.iter().copied().collect(), ..Reads::default() };
                dispatch::can_render(job, job.rendered, &reads)
            }) {
                job.rendered += 1;
            }
            let steps = self.told.unsent(job).take(batch).map(|step| plan[step as usize].0.clone()).collect();
            let setting = Setting { node_name: "node", reader_patience: Span(0), server_started: now, now };
            messages.extend(self.told.tell(job, steps, &setting));
        }
        messages
    }
}
