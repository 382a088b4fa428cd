//! The runner: carries out what [`Work::next`](crate::work::Work::next) decides, on its own thread.

mod supervisors;

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use dialhome_shared::id::JobId;
use dialhome_shared::step::{Status, Verdict};
use nix::sys::signal::{Signal, kill};

use crate::journal::{Book, Journal};
use crate::os::folder::file_names;
use crate::os::{clock, process_tree};
use crate::state::attempt_file::AttemptFile;
use crate::state::{StateDir, blobs, disk_reserve, exec_request, spool};
use crate::supervisor::Order;
use crate::work::{Ending, Job, Next, Record, Seen, Supply};
use supervisors::{AttemptKey, Supervisors};

/// A killed supervisor rings no bell, so open jobs are looked at this often.
const LOOK_EVERY: Duration = Duration::from_millis(500);
const IDLE: Duration = Duration::from_secs(60);

pub fn start(journal: Arc<Journal>) -> io::Result<()> {
    let mut runner =
        Runner { state: journal.state.clone(), supervisors: Supervisors::new(), swept: BTreeSet::new() };
    let work = move || {
        let mut seen = 0;
        loop {
            let pause = runner.pass(&journal);
            journal.wake.wait(&mut seen, pause);
        }
    };
    std::thread::Builder::new().name("runner".into()).spawn(work).map(drop)
}

struct Runner {
    state: StateDir,
    supervisors: Supervisors,
    /// Lost attempts whose leftover processes have been killed.
    swept: BTreeSet<AttemptKey>,
}

impl Runner {
    /// Moves each job on by one decision, and says how long nothing more is due.
    fn pass(&mut self, journal: &Journal) -> Duration {
        let mut jobs: Vec<_> =
            journal.lock().work.jobs().iter().map(|(id, job)| (job.issued_at, *id)).collect();
        jobs.sort_unstable();
        let mut pause = if jobs.is_empty() { IDLE } else { LOOK_EVERY };
        for (_, id) in jobs {
            let mut book = journal.lock();
            match self.advance(&mut book, id) {
                Ok(due) => pause = pause.min(due.unwrap_or(pause)),
                Err(error) => {
                    book.trouble = Some(format!("cannot use {}: {error}", self.state.steps().display()))
                }
            }
        }
        let book = journal.lock();
        let is_working = book.work.jobs().values().any(|job| job.attempt.is_some());
        journal.is_working.store(is_working, Ordering::Relaxed);
        self.supervisors.reap(&book.work);
        let upcoming = self.supervisors.lacking_spares(&book.work);
        let env = book.step_env.clone();
        drop(book);
        for (id, step) in upcoming {
            self.supervisors.start_spare(id, step, &env);
        }
        let mut book = journal.lock();
        self.tidy(&mut book);
        if !book.work.jobs().is_empty() {
            exec_request::obey(&self.state);
        }
        pause
    }

    fn advance(&mut self, book: &mut Book, id: JobId) -> io::Result<Option<Duration>> {
        let Some(job) = book.work.jobs().get(&id) else { return Ok(None) };
        let key = AttemptKey::latest(id, job);
        let folder = self.state.step(id, key.step);
        let file = AttemptFile::new(&folder, key.attempt);
        // Asked before the look: a supervisor that was dead by then has left all that it ever will.
        let exited = self.supervisors.exit_status(key)?;
        let seen = if job.attempt.is_some() { file.look()? } else { Seen::Running };
        if matches!(seen, Seen::Lost { .. }) && self.swept.insert(key) {
            process_tree::kill_orphans(&folder);
        }
        let now = clock::now();
        if job.attempt.is_some() && seen == Seen::Running {
            resume_supervisor(&file, job.must_end(&now))?;
        }

        let supply = job.steps.front().map_or(Supply::Ready, |step| book.supply(step));
        let mut due = None;
        match book.work.next(id, &seen, &supply, &now) {
            Next::Wait => {}
            Next::WaitUntil(ms) => due = Some(Duration::from_millis(ms.saturating_sub(now.ms))),
            Next::Cancel => drop(file.cancel()),
            Next::Void(verdict) => return self.void(&file, verdict),
            Next::Launch => match exited {
                Some(None) => {}
                Some(Some(status)) => {
                    let message = format!("not started: its supervisor ended at once ({status})");
                    return self.void(&file, Verdict::new(Status::Failed, message));
                }
                None => {
                    if let Err(error) = self.launch(key, job, &file, &book.step_env) {
                        let message = format!("not started: the node could not start a process: {error}");
                        return self.void(&file, Verdict::new(Status::Failed, message));
                    }
                }
            },
            Next::Commit(records) => {
                if let Some(Record::Finished(_, outcome)) = records.first() {
                    tracing::info!(job = %id, step = key.step + 1, "step {}", outcome.verdict.status);
                    // The step may have made the room that a later step's file lacked.
                    book.failed_blobs.clear();
                }
                // A failure is noted in the book, and the same decision comes up again.
                if book.commit_and_start(records).is_ok() {
                    // A new attempt is launched at once, ahead of all that can wait.
                    let has_started = book.work.jobs().get(&id).is_some_and(|job| job.attempt.is_some());
                    let due = if has_started { self.advance(book, id) } else { Ok(None) };
                    self.supervisors.confirm_result(key);
                    return due;
                }
            }
        }
        if matches!(seen, Seen::Ended(_)) {
            self.supervisors.leave_result(key);
        }
        Ok(due)
    }

    fn launch(
        &mut self,
        key: AttemptKey,
        job: &Job,
        file: &AttemptFile,
        env: &[(String, String)],
    ) -> io::Result<()> {
        let order = Order::new(&self.state, key.job, job).ok_or(io::ErrorKind::InvalidInput)?;
        disk_reserve::for_records(&self.state, || file.prepare())?;
        self.supervisors.launch(key, &order, env)
    }

    fn void(&self, file: &AttemptFile, verdict: Verdict) -> io::Result<Option<Duration>> {
        disk_reserve::for_records(&self.state, || file.prepare())?;
        let Some(claim) = file.claim(false)? else { return Ok(None) };
        claim.record(&Ending { verdict, output_end: 0, ended_ms: clock::uptime_ms(), acted: false })?;
        Ok(Some(Duration::ZERO))
    }

    /// Deletes what the server has stored or no job needs.
    fn tidy(&mut self, book: &mut Book) {
        let jobs = book.work.jobs();
        let is_current = |id: JobId, step: u32| jobs.get(&id).is_some_and(|job| job.position() == step);
        self.swept.retain(|key| is_current(key.job, key.step));

        for (id, step) in self.state.list_steps() {
            let folder = self.state.step(id, step);
            match jobs.get(&id).map(|job| job.heard) {
                Some(None) => {}
                Some(Some(stored)) if stored.step < step => {}
                Some(Some(stored)) if stored.step == step => spool::trim(&folder, stored.output),
                Some(Some(_)) if is_current(id, step) => {}
                _ => {
                    // Still running only if the job was given up, as after a return to a snapshot.
                    AttemptFile::all_in(&folder).for_each(|attempt| drop(attempt.cancel()));
                    let _ = fs::remove_dir_all(folder);
                }
            }
        }

        let blobs = file_names(&self.state.blobs()).unwrap_or_default();
        if blobs.is_empty() && book.failed_blobs.is_empty() {
            return;
        }
        let needed: BTreeSet<_> =
            blobs::needed(&self.state, &book.work, usize::MAX).iter().map(|blob| blob.sha256).collect();
        book.failed_blobs.retain(|hash, _| needed.contains(hash));
        for name in blobs {
            let is_of_use = match name.strip_suffix(".failed") {
                Some(hash) => hash.parse().is_ok_and(|hash| book.failed_blobs.contains_key(&hash)),
                None => name.trim_end_matches(".part").parse().is_ok_and(|hash| needed.contains(&hash)),
            };
            if !is_of_use {
                let _ = fs::remove_file(self.state.blobs().join(name));
            }
        }
    }
}

/// A supervisor that is stopped enforces neither time limits nor a cancel.
fn resume_supervisor(file: &AttemptFile, must_end: bool) -> io::Result<()> {
    let Some(supervisor) = file.supervisor()?.filter(|pid| process_tree::is_stopped(*pid)) else {
        return Ok(());
    };
    if must_end {
        // Or the step could stop it again at once. The supervisor resumes them as it ends them.
        process_tree::signal_descendants(supervisor, &[Signal::SIGSTOP]);
    }
    let _ = kill(supervisor, Signal::SIGCONT);
    Ok(())
}
