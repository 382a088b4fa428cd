//! What one connection has waiting for its next round, and what that round leaves for it.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use dialhome_shared::id::JobId;
use dialhome_shared::plan::Rendered;
use dialhome_shared::selector::Selector;
use dialhome_shared::wire::{self, Refusal};
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};
use tokio::time::Instant;

use crate::domain::job::Job;
use crate::domain::node::Node;
use crate::domain::round::{Inbound, State};

/// What a node may have waiting to be stored; past it, its socket is not read.
const INBOX_MESSAGES: usize = 256;
const INBOX_BYTES: usize = wire::MAX_MESSAGE;
/// Looking up a job that a message names counts as much as this.
const BYTES_FOR_A_JOB: usize = 1 << 10;

/// Each run has a queue of its own, so that a small one never waits for a large one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lane(u64);

impl Lane {
    pub fn of(run: &str) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one(run))
    }

    /// For nodes that have no work.
    pub fn general() -> Self {
        Self::of("")
    }
}

/// Steps that have been rendered for a job, and are yet to be stored.
pub struct RenderedSteps {
    pub first: u32,
    pub steps: Vec<Arc<Rendered>>,
    /// Of the key that issued the run.
    pub scope: Option<Selector>,
    pub protocol: u32,
    pub has_masks: bool,
    pub _room: OwnedSemaphorePermit,
}

/// What a round starts from.
pub struct Taken {
    pub state: State,
    pub inbox: Vec<Inbound>,
    pub bytes: usize,
    pub is_woken: bool,
    pub drafts: Vec<(JobId, Arc<RenderedSteps>)>,
}

pub struct Mailbox {
    state: State,
    inbox: Vec<Inbound>,
    bytes: usize,
    is_woken: bool,
    /// Something in it should not wait for more to come.
    is_urgent: bool,
    /// When what can wait has waited enough, or a round that has failed is tried again.
    pub(super) due_at: Option<Instant>,
    pub(super) is_paused: bool,
    is_in_round: bool,
    /// Answers are being written. A node that does not read gets no more.
    is_sending: bool,
    /// The connection ends after the answers.
    is_over: bool,
    answers: Vec<String>,
    /// Of the runs that it works on, and those of them in which it waits now.
    lanes: Vec<Lane>,
    queued_in: Vec<Lane>,
    /// `None` while it is being rendered.
    drafts: BTreeMap<JobId, Option<Arc<RenderedSteps>>>,
    /// Gets the node as its first round leaves it.
    pub admitted: Option<oneshot::Sender<Result<Node, Refusal>>>,
    open: Option<watch::Receiver<()>>,
}

impl Mailbox {
    pub fn new(connection: i64, open: watch::Receiver<()>) -> Self {
        Self {
            state: State {
                connection,
                ..State::default()
            },
            inbox: Vec::new(),
            bytes: 0,
            is_woken: false,
            is_urgent: false,
            due_at: None,
            // Until its hello is in.
            is_paused: true,
            is_in_round: false,
            is_sending: false,
            is_over: false,
            answers: Vec::new(),
            lanes: Vec::new(),
            queued_in: Vec::new(),
            drafts: BTreeMap::new(),
            admitted: None,
            open: Some(open),
        }
    }

    pub fn is_full(&self) -> bool {
        self.inbox.len() >= INBOX_MESSAGES || self.bytes >= INBOX_BYTES
    }

    pub(super) fn push(&mut self, inbound: Inbound, bytes: usize) {
        self.is_urgent |= !self.state.can_wait(&inbound);
        self.is_paused &= !matches!(inbound, Inbound::Connected(_));
        self.bytes += bytes + self.state.jobs_named(&inbound).len() * BYTES_FOR_A_JOB;
        self.inbox.push(inbound);
        self.is_urgent |= self.is_full();
    }

    pub(super) fn wake(&mut self, lane: Lane) {
        self.is_woken = true;
        self.is_urgent = true;
        if !self.lanes.contains(&lane) {
            self.lanes.push(lane);
        }
    }

    /// Whether it has messages that wait for more, and no time yet at which they stop doing so.
    pub(super) fn needs_timer(&self) -> bool {
        !self.is_urgent && !self.inbox.is_empty() && self.due_at.is_none()
    }

    pub(super) fn note_time(&mut self, now: Instant) {
        if self.due_at.take_if(|due_at| *due_at <= now).is_some() {
            self.is_paused = false;
            self.is_urgent = true;
        }
    }

    fn can_start(&self) -> bool {
        let is_held = self.is_sending || self.is_over;
        let is_closing = matches!(self.inbox.last(), Some(Inbound::Disconnected { .. }));
        self.is_urgent
            && !self.is_in_round
            && !self.is_paused
            && self.open.is_some()
            && (is_closing || !is_held)
    }

    /// The lanes that it must now be put into.
    pub(super) fn join_lanes(&mut self) -> Vec<Lane> {
        if !self.can_start() {
            return Vec::new();
        }
        let mut lanes = if self.lanes.is_empty() {
            vec![Lane::general()]
        } else {
            self.lanes.clone()
        };
        lanes.retain(|lane| !self.queued_in.contains(lane));
        self.queued_in.extend(&lanes);
        lanes
    }

    /// It has reached the front of a lane. `None` if another lane was quicker, or it must wait.
    pub(super) fn take(&mut self, lane: Lane) -> Option<Taken> {
        self.queued_in.retain(|queued| *queued != lane);
        if !self.can_start() {
            return None;
        }
        // A round finds out from the database whether a product is whole, so its parts go in an earlier one.
        let first_part = self
            .inbox
            .iter()
            .position(Inbound::is_product_part)
            .unwrap_or(self.inbox.len());
        let result = self
            .inbox
            .iter()
            .skip(first_part)
            .position(|inbound| inbound.finished_product().is_some());
        let later = result
            .map(|index| self.inbox.split_off(first_part + index))
            .unwrap_or_default();
        self.is_urgent = !later.is_empty();
        self.is_in_round = true;
        self.due_at = None;
        let drafts = self
            .drafts
            .iter()
            .filter_map(|(job, draft)| Some((*job, draft.clone()?)));
        Some(Taken {
            state: self.state.clone(),
            drafts: drafts.collect(),
            // What stays keeps the whole count, so that nothing is counted twice if this is put back.
            bytes: if later.is_empty() {
                std::mem::take(&mut self.bytes)
            } else {
                0
            },
            inbox: std::mem::replace(&mut self.inbox, later),
            is_woken: std::mem::take(&mut self.is_woken),
        })
    }

    /// Nothing of the round was stored. With `retry_at`, it has failed.
    pub(super) fn put_back(&mut self, mut taken: Taken, retry_at: Option<Instant>) {
        taken.inbox.append(&mut self.inbox);
        self.inbox = taken.inbox;
        self.bytes += taken.bytes;
        self.is_woken |= taken.is_woken;
        self.is_urgent = true;
        self.is_in_round = false;
        self.is_paused = retry_at.is_some();
        self.due_at = retry_at;
    }

    /// The round has been committed.
    pub fn finish(&mut self, state: State, answers: Vec<String>, is_last: bool) {
        self.state = state;
        self.is_in_round = false;
        self.is_over |= is_last;
        self.is_sending = !answers.is_empty() || is_last;
        self.answers = answers;
    }

    /// Keeps the lanes and drafts of these jobs only. `is_unfinished` asks for another round.
    pub fn keep_for(&mut self, due: &[Job], is_unfinished: bool) {
        self.is_woken |= is_unfinished;
        self.is_urgent |= is_unfinished;
        if !self.is_woken || self.lanes.len() > due.len() + 1 {
            self.lanes = Vec::new();
        }
        for lane in due.iter().map(|job| Lane::of(&job.run)) {
            self.lanes
                .extend(Some(lane).filter(|lane| !self.lanes.contains(lane)));
        }
        self.drafts.retain(|id, draft| {
            let goes_on = |job: &Job, draft: &RenderedSteps| {
                (draft.first..draft.first + draft.steps.len() as u32).contains(&job.rendered)
            };
            due.iter()
                .any(|job| job.id == *id && draft.as_ref().is_none_or(|draft| goes_on(job, draft)))
        });
    }

    /// False if the job is being rendered already, or has a draft.
    pub fn begin_draft(&mut self, job: JobId) -> bool {
        let is_new = !self.drafts.contains_key(&job);
        self.drafts.entry(job).or_insert(None);
        is_new
    }

    /// `None` if rendering has failed.
    pub fn end_draft(&mut self, job: JobId, draft: Option<RenderedSteps>) {
        if self.drafts.remove(&job).is_some() {
            self.drafts
                .extend(draft.map(|draft| (job, Some(Arc::new(draft)))));
        }
    }

    /// It gets no more rounds.
    pub fn close(&mut self) {
        self.open = None;
        self.drafts.clear();
    }

    /// Also says whether the connection ends after them. The next round waits until they are written.
    pub fn take_answers(&mut self) -> Option<(Vec<String>, bool)> {
        self.is_sending
            .then(|| (std::mem::take(&mut self.answers), self.is_over))
    }

    pub fn is_sending(&self) -> bool {
        self.is_sending
    }

    pub(super) fn note_answers_sent(&mut self) {
        self.is_sending = false;
    }
}

#[cfg(test)]
mod tests {
    use dialhome_shared::id::Blob;
    use dialhome_shared::step::{Outcome, Status, Stream};
    use dialhome_shared::units::Time;
    use dialhome_shared::wire::{Chunk, Report, ToServer};

    use super::*;

    #[test]
    fn rounds_that_fail_leave_the_count_of_bytes_as_it_was() {
        let job = JobId(1);
        let data = b"value".to_vec();
        let mut outcome = Outcome::halt(Status::Succeeded, "");
        outcome.verdict.product = Some(Blob::of(&data));
        let part = Chunk {
            job,
            step: 0,
            stream: Stream::Product,
            follows: 0,
            offset: 0,
            data,
        };
        let report = Report::Finished {
            step: 0,
            after: 5,
            outcome,
        };
        let mut mailbox = Mailbox::new(0, watch::channel(()).1);
        mailbox.is_paused = false;
        mailbox.push(Inbound::Output(part), 100);
        mailbox.push(
            Inbound::Message(Box::new(ToServer::Report { job, report }), Time(0)),
            100,
        );

        let before = mailbox.bytes;
        let taken = mailbox.take(Lane::general()).unwrap();
        assert_eq!(taken.inbox.len(), 1);
        mailbox.put_back(taken, None);
        assert_eq!((mailbox.inbox.len(), mailbox.bytes), (2, before));
    }
}
