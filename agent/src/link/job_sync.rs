//! The link's disk side, a thread for each connection: from the server into the journal, and
//! from the journal and the spools to the server.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use dialhome_shared::facts::{CloudInitStatus, Facts};
use dialhome_shared::id::JobId;
use dialhome_shared::wire::{self, Assignment, Frame, Piece, Report, Stop, ToAgent, ToServer};
use tokio::sync::mpsc::{self, error::TryRecvError};
use tokio_tungstenite::tungstenite::Message;

use super::download::Downloads;
use super::inventory_sync::{self, InventorySync};
use crate::journal::Journal;
use crate::os::clock;
use crate::state::wakeup::Wakeup;
use crate::state::{exec_request, spool};
use crate::telemetry::{self, Telemetry};
use crate::work::{Outbox, Outgoing, Record};

/// Room for a whole window of file pieces, so that they never hold up a heartbeat behind them.
const INBOX_MESSAGES: usize = 256;
/// Messages that are due together leave in one write, so that the server can store them in one commit.
const BATCH_MESSAGES: usize = 4;
const OUTBOX_BATCHES: usize = 4;
const SAMPLES_PER_MESSAGE: usize = 20;
const FACTS_EVERY: Duration = Duration::from_secs(60);
/// While cloud-init is at work, which also changes the hostname, disks and addresses.
const FACTS_EVERY_AT_BOOT: Duration = Duration::from_secs(2);
const BUSY_PAUSE: Duration = Duration::from_millis(500);
const METRICS_ONLY: &str = "takes no work: its owner has set `metrics_only` in its agent's config";

pub enum Incoming {
    Message(Box<ToAgent>),
    Piece(Piece),
}

/// The socket's end of this thread's channels. Dropping it ends the thread.
pub struct JobSync {
    pub inbox: Inbox,
    pub outbox: mpsc::Receiver<Vec<Message>>,
}

pub struct Inbox {
    sender: mpsc::Sender<Incoming>,
    wakeup: WakeOnDrop,
}

/// Dropped after the sender, so that the thread wakes to find the channel closed.
struct WakeOnDrop(Arc<Wakeup>);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.wake_all();
    }
}

impl Inbox {
    pub async fn deliver(&self, incoming: Incoming) -> Result<()> {
        let is_piece = matches!(incoming, Incoming::Piece(_));
        self.sender
            .send(incoming)
            .await
            .map_err(|_| anyhow!("the thread that records jobs has stopped"))?;
        match is_piece {
            true => self.wakeup.0.link.wake(),
            false => self.wakeup.0.wake_all(),
        }
        Ok(())
    }
}

pub fn start(
    journal: Arc<Journal>,
    telemetry: Arc<Telemetry>,
    address: Option<IpAddr>,
    takes_work: bool,
) -> Result<JobSync> {
    let (sender, incoming) = mpsc::channel(INBOX_MESSAGES);
    let (outgoing, outbox) = mpsc::channel(OUTBOX_BATCHES);
    let inbox = Inbox {
        sender,
        wakeup: WakeOnDrop(Arc::clone(&journal.wakeup)),
    };
    let worker = Worker {
        downloads: Downloads::new(Arc::clone(&journal)),
        inventory: InventorySync::new(Arc::clone(&journal)),
        journal,
        telemetry,
        address,
        takes_work,
        outgoing,
        outbox: Outbox::default(),
        readers: BTreeMap::new(),
        unrecorded: BTreeMap::new(),
        declined: BTreeSet::new(),
        facts: None,
        are_facts_stale: false,
        storage: None,
        metrics: (0, false),
    };
    std::thread::Builder::new()
        .name("job-sync".into())
        .spawn(move || worker.work(incoming))?;
    Ok(JobSync { inbox, outbox })
}

struct Worker {
    journal: Arc<Journal>,
    telemetry: Arc<Telemetry>,
    address: Option<IpAddr>,
    takes_work: bool,
    outgoing: mpsc::Sender<Vec<Message>>,
    outbox: Outbox,
    downloads: Downloads,
    inventory: InventorySync,
    readers: BTreeMap<JobId, (u32, spool::Reader)>,
    /// Assignments for jobs in hand that the disk refused, to be offered again.
    unrecorded: BTreeMap<JobId, Assignment>,
    declined: BTreeSet<JobId>,
    /// What this connection was last told, and when that was checked.
    facts: Option<(Facts, Instant)>,
    /// A step has run since then.
    are_facts_stale: bool,
    storage: Option<Option<String>>,
    /// The time of the last sample sent, and whether it awaits its acknowledgement.
    metrics: (u64, bool),
}

/// The connection is gone.
struct Closed;

impl Worker {
    fn work(mut self, mut incoming: mpsc::Receiver<Incoming>) -> Result<(), Closed> {
        self.send_health()?;
        let jobs = self.journal.lock().work.jobs().keys().copied().collect();
        self.send(&ToServer::Holding { jobs })?;
        let mut seen = 0;
        loop {
            for assignment in std::mem::take(&mut self.unrecorded).into_values() {
                self.accept_assignment(assignment)?;
            }
            loop {
                match incoming.try_recv() {
                    Ok(Incoming::Message(message)) => self.receive(*message)?,
                    Ok(Incoming::Piece(piece)) => self.downloads.receive(&piece),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Err(Closed),
                }
            }
            if let Some(want) = self.downloads.want() {
                self.send(&want)?;
            }
            self.downloads.store_arrived();
            let is_busy = self.send_work()? || self.send_inventory()?;
            self.send_metrics()?;
            if !is_busy {
                self.send_health()?;
                let is_idle =
                    self.journal.lock().work.jobs().is_empty() && !self.inventory.is_waiting();
                self.journal.wakeup.link.wait(
                    &mut seen,
                    if is_idle {
                        self.facts_every()
                    } else {
                        BUSY_PAUSE
                    },
                );
            }
        }
    }

    fn receive(&mut self, message: ToAgent) -> Result<(), Closed> {
        match message {
            ToAgent::Assign(assignment) => self.accept_assignment(assignment)?,
            ToAgent::Stored { job, position } => {
                self.outbox.stored(job, position);
                self.journal.lock().work.set_server_position(job, position);
                self.journal.wakeup.wake_all();
            }
            ToAgent::Close { job } => {
                self.outbox.closed(job);
                self.readers.remove(&job);
                self.unrecorded.remove(&job);
                self.declined.remove(&job);
                let mut locked = self.journal.lock();
                if locked
                    .work
                    .jobs()
                    .get(&job)
                    .is_some_and(|job| job.exclusive)
                {
                    inventory_sync::mark_due();
                }
                let records = locked.work.records_for_close(job);
                // If this fails the job stays open, and the next connection closes it again.
                let _ = locked.commit(records);
            }
            ToAgent::MetricsStored { uptime_ms } => {
                self.telemetry.stored(uptime_ms);
                self.metrics.1 = false;
            }
            ToAgent::WantInventory {
                kind,
                digest,
                only_changes,
            } => self.inventory.note_want(&kind, digest, only_changes),
            ToAgent::NoSuchBlob { sha256 } => {
                self.downloads.fail(sha256, "the server no longer has it")
            }
            _ => {}
        }
        Ok(())
    }

    fn accept_assignment(&mut self, mut assignment: Assignment) -> Result<(), Closed> {
        let job = assignment.job;
        // More of a declined job may already be on its way; none of it may run.
        if self.declined.contains(&job) {
            return Ok(());
        }
        if let Some(mut earlier) = self.unrecorded.remove(&job) {
            earlier.steps.append(&mut assignment.steps);
            assignment.first = earlier.first;
            assignment.steps = earlier.steps;
        }
        // `nodes_differ` compares what was installed before a plan began.
        if assignment.accepted == 0 && assignment.exclusive {
            inventory_sync::look_at_packages();
        }
        let mut locked = self.journal.lock();
        let is_fresh = assignment.accepted == 0 && !locked.work.knows(&assignment);
        if !self.takes_work {
            // What is left from before the switch is wound up.
            assignment.steps = Vec::new();
            assignment.stop = Some(Stop::Cancel);
        }
        let records = locked
            .work
            .records_for_assignment(&assignment, &clock::now());
        let taken = if is_fresh && !self.takes_work {
            Err(METRICS_ONLY.to_owned())
        } else {
            locked.commit_and_start(records)
        };
        match taken {
            Ok(()) => {
                locked.work.set_server_position(job, assignment.stored);
                self.outbox.assigned(&assignment);
                exec_request::mark_trial_passed();
                self.journal.wakeup.wake_all();
            }
            Err(reason) if is_fresh => {
                drop(locked);
                self.declined.insert(job);
                self.send(&ToServer::Report {
                    job,
                    report: Report::Declined { reason },
                })?;
            }
            Err(_) => {
                // Stopping a step needs no disk, and may be what frees it.
                if let Some(stop) = assignment.stop.filter(|stop| {
                    locked
                        .work
                        .jobs()
                        .get(&job)
                        .is_some_and(|held| held.stop < Some(*stop))
                }) {
                    locked.work.apply(Record::Stopped(job, stop));
                    self.journal.wakeup.wake_all();
                }
                self.unrecorded.insert(job, assignment);
            }
        }
        Ok(())
    }

    /// Sends one round of reports and output, and says whether there was any.
    fn send_work(&mut self) -> Result<bool, Closed> {
        let state = &self.journal.state;
        let due = self
            .outbox
            .due(&self.journal.lock().work, |job, step, from| {
                let open = || (step, spool::Reader::new(state.step(job, step)));
                let reader = self.readers.entry(job).or_insert_with(open);
                if reader.0 != step {
                    *reader = open();
                }
                reader.1.read(from)
            });
        let any = !due.is_empty();
        // A step may have changed the hostname or an address. The server renders a step that reads facts once the
        // results of all before it are in, so facts go before the last result that a plan has in hand.
        let mut facts_go_first = false;
        let mut has_command_ended = false;
        for outgoing in &due {
            if let Outgoing::Report(job, Report::Finished { outcome, .. }) = outgoing {
                self.are_facts_stale |= outcome.attempts > 0;
                match self.journal.lock().work.jobs().get(job) {
                    Some(job) if job.exclusive => {
                        facts_go_first |= outcome.halts || job.steps.is_empty();
                    }
                    _ => has_command_ended = true,
                }
            }
        }
        if facts_go_first && self.are_facts_stale {
            self.send_facts()?;
        }
        let mut messages = due.into_iter().map(|outgoing| match outgoing {
            Outgoing::Report(job, report) => {
                Message::text(wire::to_json(&ToServer::Report { job, report }))
            }
            Outgoing::Output(chunk) => Message::binary(Frame::Output(chunk).encode()),
        });
        while messages.len() > 0 {
            self.send_batch(messages.by_ref().take(BATCH_MESSAGES).collect())?;
        }
        // Nothing waits on a command's facts, so its result goes first.
        if has_command_ended && self.are_facts_stale {
            self.send_facts()?;
        }
        Ok(any)
    }

    fn facts_every(&self) -> Duration {
        let cloud_init = self
            .facts
            .as_ref()
            .and_then(|(facts, _)| facts.cloud_init.as_ref());
        if self.are_facts_stale {
            BUSY_PAUSE
        } else if cloud_init.is_some_and(|state| state.status == CloudInitStatus::Running) {
            FACTS_EVERY_AT_BOOT
        } else {
            FACTS_EVERY
        }
    }

    fn send_facts(&mut self) -> Result<(), Closed> {
        let facts = telemetry::facts(self.address);
        if self
            .facts
            .as_ref()
            .is_some_and(|(told, _)| told.cloud_init != facts.cloud_init)
        {
            inventory_sync::mark_due();
        }
        // In the middle of a plan, that can wait for its end.
        if !self
            .journal
            .lock()
            .work
            .jobs()
            .values()
            .any(|job| job.exclusive)
        {
            inventory_sync::look_at_packages();
        }
        if self.facts.as_ref().is_none_or(|(told, _)| *told != facts) {
            self.send(&ToServer::Facts {
                facts: Box::new(facts.clone()),
            })?;
        }
        self.facts = Some((facts, Instant::now()));
        self.are_facts_stale = false;
        Ok(())
    }

    fn send_health(&mut self) -> Result<(), Closed> {
        if self
            .facts
            .as_ref()
            .is_none_or(|(_, checked)| checked.elapsed() >= self.facts_every())
        {
            self.send_facts()?;
        }
        let problem = self.journal.problem();
        if self.storage.as_ref() != Some(&problem) {
            if let Some(problem) = &problem {
                tracing::warn!("{problem}");
            }
            self.send(&ToServer::Storage {
                problem: problem.clone(),
            })?;
            self.storage = Some(problem);
        }
        Ok(())
    }

    /// Says whether there was anything to send.
    fn send_inventory(&mut self) -> Result<bool, Closed> {
        let message = self.inventory.next_message();
        message.map_or(Ok(false), |message| self.send(&message).map(|()| true))
    }

    fn send_metrics(&mut self) -> Result<(), Closed> {
        if let (sent, false) = self.metrics {
            let (samples, totals) = self.telemetry.after(sent, SAMPLES_PER_MESSAGE);
            if let Some((last, _)) = samples.last() {
                self.metrics = (*last, true);
                self.send(&ToServer::Metrics {
                    uptime_ms: clock::uptime_ms(),
                    samples,
                    clock_ms: clock::wall_ms(),
                    totals,
                })?;
            }
        }
        Ok(())
    }

    fn send(&self, message: &ToServer) -> Result<(), Closed> {
        self.send_batch(vec![Message::text(wire::to_json(message))])
    }

    fn send_batch(&self, messages: Vec<Message>) -> Result<(), Closed> {
        self.outgoing.blocking_send(messages).map_err(|_| Closed)
    }
}
