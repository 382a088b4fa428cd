//! Rebuilds the node's work from its journal. A job of which records are lost ends as interrupted.

use std::collections::{BTreeMap, BTreeSet};

use dialhome_shared::collect::Insert;
use dialhome_shared::id::JobId;
use dialhome_shared::step::{Outcome, Status};
use dialhome_shared::units::Time;

use super::{ClosedJob, Record, Work};

const DAMAGED: &str =
    "the node's journal is damaged, so it cannot tell whether this step and later ones have run";
const LOST_START: &str =
    "the step was started, but the end of the node's journal is lost, so its result is unknown";

#[derive(Default)]
pub struct Recovered {
    pub work: Work,
    pub dropped_a_secret: bool,
    pub has_lost_jobs: bool,
}

impl Record {
    fn job(&self) -> Option<JobId> {
        match self {
            Self::Opened(id, _)
            | Self::Steps(id, _)
            | Self::MayContinue(id, _)
            | Self::Stopped(id, _)
            | Self::Started(id, _)
            | Self::Finished(id, _)
            | Self::Abandoned(id, _)
            | Self::Closed(id) => Some(*id),
            Self::Remembered(_) | Self::ForgottenUntil(_) => None,
        }
    }
}

impl Work {
    /// `gaps` are the places among `records` where some are missing. `begun` are the steps that have a folder
    /// on the disk, which is made only once the journal says that the step has started.
    pub fn recover(records: Vec<Record>, gaps: &[usize], begun: &[(JobId, u32)]) -> Recovered {
        let mut found = Recovered::default();
        let mut lost = BTreeSet::new();
        for (index, record) in records.into_iter().enumerate() {
            if gaps.binary_search(&index).is_ok() {
                let open: Vec<JobId> = found.work.open.keys().copied().collect();
                open.iter().for_each(|id| found.give_up(*id));
                lost.extend(open);
            }
            match (&record, record.job()) {
                // It holds all of the job.
                (Record::Opened(id, _), _) => drop(lost.remove(id)),
                (Record::Closed(id), _) if lost.contains(id) => {}
                (_, Some(id)) if lost.contains(&id) => continue,
                (_, Some(id)) if !gaps.is_empty() && !found.work.open.contains_key(&id) => {
                    found.give_up(id);
                    lost.insert(id);
                    continue;
                }
                _ => {}
            }
            found.apply(record);
        }
        // Collected in order, so that each job has its last step.
        let last_begun: BTreeMap<JobId, u32> = begun
            .iter()
            .inserted::<BTreeSet<_>>()
            .into_iter()
            .copied()
            .inserted();
        for (id, step) in last_begun {
            match found.work.open.get(&id) {
                Some(job)
                    if step < job.position() || step == job.position() && job.attempt.is_some() => {
                }
                // Only the start of this step is missing, and no later one has a folder.
                Some(job) if step == job.position() => {
                    found.end(id, Outcome::halt(Status::Interrupted, LOST_START));
                }
                // The same, where that start shared its commit with the result that let the job go on.
                Some(job) if step == job.position() + 1 && job.attempt.is_some() => {
                    let went_on = Outcome {
                        halts: false,
                        ..Outcome::halt(Status::Interrupted, LOST_START)
                    };
                    found.end(id, went_on);
                    found.end(id, Outcome::halt(Status::Interrupted, LOST_START));
                }
                _ => found.give_up(id),
            }
        }
        // What is missing may have been the record of a closed job.
        if !gaps.is_empty() {
            let open = found.work.open.values().map(|job| job.issued_at);
            let latest = open
                .chain(found.work.closed.iter().map(|closed| closed.issued_at))
                .max();
            found.work.forgotten_until = found.work.forgotten_until.max(latest);
        }
        found
    }
}

impl Recovered {
    fn apply(&mut self, record: Record) {
        self.dropped_a_secret |= self.work.drops_secret(&record);
        self.work.apply(record);
    }

    fn give_up(&mut self, id: JobId) {
        self.end(id, Outcome::unknown_from_here(DAMAGED));
    }

    fn end(&mut self, id: JobId, outcome: Outcome) {
        let record = match self.work.open.get(&id) {
            Some(job) if job.is_over() => return,
            Some(_) => Record::Finished(id, outcome),
            None if self.work.closed.iter().any(|closed| closed.job == id) => return,
            None => Record::Remembered(ClosedJob {
                job: id,
                issued_at: Time::default(),
                outcomes: vec![outcome],
            }),
        };
        self.has_lost_jobs = true;
        self.apply(record);
    }
}
