//! A job together with what has happened to its steps since it was loaded.

use dialhome_shared::step::Stream;
use dialhome_shared::units::Time;

use super::job::{Change, Job};

const MAX_OUTPUT_ROW_BYTES: usize = 256 << 10;

#[derive(Clone, Debug)]
pub struct JobUpdate {
    pub job: Job,
    /// In order, each with its time.
    pub changes: Vec<(Time, Change)>,
    /// Its node is still there to run `on_failure` steps.
    pub can_rescue: bool,
}

impl JobUpdate {
    pub fn new(job: Job) -> Self {
        Self {
            job,
            changes: Vec::new(),
            can_rescue: false,
        }
    }

    pub fn of(job: Job, now: Time, decide: impl FnOnce(&mut Job) -> Vec<Change>) -> Self {
        let mut update = Self::new(job);
        update.apply(now, decide);
        update
    }

    /// Joins neighbouring output into fewer rows, but never across the end of the kept start.
    pub fn apply(&mut self, time: Time, decide: impl FnOnce(&mut Job) -> Vec<Change>) {
        for change in decide(&mut self.job) {
            if let Some((
                _,
                Change::Output {
                    step,
                    stream,
                    offset,
                    data,
                },
            )) = self.changes.last_mut()
                && let Change::Output {
                    step: its_step,
                    stream: its_stream,
                    offset: its_offset,
                    data: more,
                } = &change
                && (*step, *stream, *offset + data.len() as u64)
                    == (*its_step, *its_stream, *its_offset)
                && *stream != Stream::Product
                && *its_offset != self.job.head_end()
                && data.len() + more.len() <= MAX_OUTPUT_ROW_BYTES
            {
                data.extend(more);
            } else {
                self.changes.push((time, change));
            }
        }
    }

    /// How many events of its run's feed a change makes.
    pub fn revisions_of(&self, change: &Change) -> u64 {
        match change {
            Change::Dropped { from, .. } => u64::from(self.job.total - from),
            Change::Output {
                stream: Stream::Product,
                ..
            }
            | Change::Ended(_) => 0,
            _ => 1,
        }
    }

    /// Roughly how many rows storing it touches.
    pub fn cost(&self) -> usize {
        let cost = |(_, change): &(Time, Change)| match change {
            Change::Output { data, .. } => 1 + cost_of_bytes(data.len()),
            Change::Dropped { from, .. } => self.job.rendered.saturating_sub(*from) as usize,
            _ => 1,
        };
        1 + self.changes.iter().map(cost).sum::<usize>()
    }
}

/// As a number of rows that take as long to store.
pub fn cost_of_bytes(bytes: usize) -> usize {
    bytes >> 10
}
