//! The journal: the node's [`Work`], kept on disk. The link and the runner meet here.

pub mod format;

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use dialhome_shared::id::Sha256;
use dialhome_shared::step::Step;

use crate::os::{clock, mutex};
use crate::state::wakeup::Wakeup;
use crate::state::{StateDir, blobs, disk_reserve, durable};
use crate::work::{BlobStatus, Record, Recovered, Work};

/// The file is rewritten when it has doubled and grown by this much.
const SLACK_BYTES: u64 = 256 << 10;

pub(crate) struct Journal {
    pub state: StateDir,
    pub wakeup: Arc<Wakeup>,
    /// Whether a step is running, for those who may not wait for the lock.
    pub is_working: AtomicBool,
    locked: Mutex<LockedJournal>,
}

pub(crate) struct LockedJournal {
    pub work: Work,
    /// Files that could not be fetched, and why. Not kept over a restart, which tries again.
    pub failed_blobs: BTreeMap<Sha256, String>,
    /// Variables that the latest settings add to every step.
    pub step_env: Vec<(String, String)>,
    /// Why the last commit failed.
    pub write_error: Option<String>,
    state: StateDir,
    wakeup: Arc<Wakeup>,
    /// Applied, and written with the next commit. Written unsynced, they could be torn behind a later
    /// commit that is whole, which would read as damage.
    unwritten: Vec<Record>,
    length: u64,
    rewrite_at: u64,
    /// The file still has a secret of a step that has ended.
    has_stale_secret: bool,
}

impl Journal {
    /// Needs no write, so that an agent on a read-only disk can still dial home and say so.
    pub fn open(state: StateDir, wakeup: Arc<Wakeup>) -> Result<Self> {
        let path = state.journal();
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        // An agent that was killed within a commit leaves it readable, but not yet safe to act on.
        let _ = fs::File::open(&path).and_then(|file| file.sync_data());
        let contents = format::read(&bytes);
        ensure!(
            !contents.foreign,
            "{} is from a newer agent and is left untouched; use that version",
            path.display()
        );
        let has_gaps = !contents.gaps.is_empty();
        let recovered = Work::recover(contents.records, &contents.gaps, &state.list_steps());
        let Recovered {
            mut work,
            dropped_a_secret: has_stale_secret,
            has_lost_jobs,
        } = recovered;
        let torn = contents.length < bytes.len();
        if torn {
            tracing::warn!(
                "the journal ends in a torn write; its jobs wait for the server to confirm them"
            );
            work.hold_until_server_confirms();
        }
        let length = contents.length as u64;
        let mut locked = LockedJournal {
            work,
            failed_blobs: BTreeMap::new(),
            step_env: Vec::new(),
            write_error: None,
            state: state.clone(),
            wakeup: Arc::clone(&wakeup),
            unwritten: Vec::new(),
            length,
            rewrite_at: if torn { 0 } else { length.max(SLACK_BYTES) },
            has_stale_secret,
        };
        if has_gaps || has_lost_jobs {
            tracing::warn!(
                "{} is damaged; the jobs that it lost track of end as interrupted",
                path.display()
            );
            // Before the steps' folders, which showed the loss, are cleared away.
            locked.length = 0;
            let _ = disk_reserve::for_records(&state, || locked.rewrite());
        }
        Ok(Self {
            state,
            wakeup,
            is_working: AtomicBool::new(false),
            locked: Mutex::new(locked),
        })
    }

    /// What is wrong with the disk. A failed write counts only while work is held up by it.
    pub fn problem(&self) -> Option<String> {
        self.state.problem().or_else(|| {
            let locked = self.lock();
            locked
                .write_error
                .clone()
                .filter(|_| !locked.work.jobs().is_empty())
        })
    }

    /// Blocks while a commit is being synced, so the link's own thread never calls it.
    pub fn lock(&self) -> MutexGuard<'_, LockedJournal> {
        mutex::lock(&self.locked)
    }
}

impl LockedJournal {
    /// Syncs the records to disk, and only then applies them. Those that can be lost wait for the next sync.
    pub fn commit(&mut self, records: Vec<Record>) -> Result<(), String> {
        if records.is_empty() {
            return Ok(());
        }
        if self.work.can_lose(&records) {
            self.unwritten.extend(records.iter().cloned());
            apply(&mut self.work, records);
            self.wakeup.wake_all();
            return Ok(());
        }
        let state = self.state.clone();
        if let Err(error) = disk_reserve::for_records(&state, || self.append(&records)) {
            let write_error = format!("cannot write {}: {error}", state.journal().display());
            if self.write_error.replace(write_error.clone()).is_none() {
                tracing::error!("{write_error}; no step starts until that is fixed");
                self.wakeup.wake_all();
            }
            return Err(write_error);
        }
        self.write_error = None;
        self.has_stale_secret |= apply(&mut self.work, records);
        if (self.has_stale_secret || self.length > self.rewrite_at)
            && let Err(error) = self.rewrite()
        {
            tracing::warn!("cannot compact the journal: {error}");
            self.rewrite_at = self.length + SLACK_BYTES;
        }
        self.wakeup.wake_all();
        Ok(())
    }

    /// Commits the records together with the start of the step that they make way for, if there is one.
    pub fn commit_and_start(&mut self, records: Vec<Record>) -> Result<(), String> {
        let records =
            self.work
                .with_next_start(records, |step| self.blob_status(step), &clock::now());
        self.commit(records)
    }

    pub fn blob_status(&self, step: &Step) -> BlobStatus {
        blobs::status(&self.state, &self.failed_blobs, step)
    }

    /// Starts no further step of any job.
    pub fn close_all(&mut self) -> Result<(), String> {
        self.commit(
            self.work
                .jobs()
                .keys()
                .flat_map(|id| self.work.records_for_close(*id))
                .collect(),
        )
    }

    /// Drops all work, for a clone whose journal belongs to another node.
    pub fn clear(&mut self) -> io::Result<()> {
        self.work = Work::default();
        self.length = 0;
        self.wakeup.wake_all();
        disk_reserve::for_records(&self.state.clone(), || self.rewrite())
    }

    fn append(&mut self, records: &[Record]) -> io::Result<()> {
        if self.length == 0 {
            self.rewrite()?;
        }
        let frame = format::frame(&Vec::from_iter(self.unwritten.iter().chain(records)));
        // Opened each time: a file held open for writing would block a read-only remount.
        let file = OpenOptions::new().write(true).open(self.state.journal())?;
        let written = file
            .write_all_at(&frame, self.length)
            .and_then(|()| file.sync_data());
        written.inspect_err(|_| drop(file.set_len(self.length)))?;
        self.length += frame.len() as u64;
        self.unwritten.clear();
        Ok(())
    }

    fn rewrite(&mut self) -> io::Result<()> {
        let mut bytes = format::HEADER.to_vec();
        self.work
            .snapshot()
            .for_each(|record| bytes.extend(format::frame(&[record])));
        let replaced = durable::replace(&self.state.journal(), &bytes, 0o600);
        // A failure after the rename leaves the new file in place; a length of 0 starts over.
        let is_old_file =
            fs::metadata(self.state.journal()).is_ok_and(|file| file.len() == self.length);
        if replaced.is_err() && !is_old_file {
            self.length = 0;
        }
        replaced?;
        self.unwritten.clear();
        self.length = bytes.len() as u64;
        self.has_stale_secret = false;
        self.rewrite_at = self.length * 2 + SLACK_BYTES;
        Ok(())
    }
}

/// Says whether a secret was let go.
fn apply(work: &mut Work, records: Vec<Record>) -> bool {
    let mut dropped = false;
    for record in records {
        dropped |= work.drops_secret(&record);
        work.apply(record);
    }
    dropped
}
