//! The runner: carries out what [`Work::next`](crate::work::Work::next) decides, on its own thread.

mod supervisors;

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use dialhome_shared::collect::Insert;
use dialhome_shared::id::JobId;
use dialhome_shared::step::{Status, Verdict};
use nix::sys::signal::{Signal, kill};

use crate::journal::{Journal, LockedJournal};
use crate::os::folder::file_names;
use crate::os::{clock, process_tree};
use crate::sorting;
use crate::state::attempt_file::AttemptFile;
use crate::state::wakeup::Wakeup;
use crate::state::{StateDir, blobs, disk_reserve, exec_request, link_request, spool};
use crate::supervisor::AttemptSpec;
use crate::work::{AttemptResult, AttemptState, BlobStatus, Decision, Job, Record};
use supervisors::{AttemptKey, Supervisors};

/// A killed supervisor sends no wake-up, so open jobs are looked at this often.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const IDLE: Duration = Duration::from_secs(60);

pub fn start(journal: Arc<Journal>) -> io::Result<()> {
    let mut runner = Runner {
        state: journal.state.clone(),
        wakeup: Arc::clone(&journal.wakeup),
        supervisors: Supervisors::new(),
        orphans_killed: BTreeSet::new(),
    };
    let work = move || {
        let mut seen = 0;
        loop {
            let pause = runner.pass(&journal);
            journal.wakeup.runner.wait(&mut seen, pause);
        }
    };
    std::thread::Builder::new()
        .name("runner".into())
        .spawn(work)
        .map(drop)
}

struct Runner {
    state: StateDir,
    wakeup: Arc<Wakeup>,
    supervisors: Supervisors,
    /// Lost attempts whose leftover processes have been killed.
    orphans_killed: BTreeSet<AttemptKey>,
}

impl Runner {
    /// Moves each job on by one decision, and says how long nothing more is due.
    fn pass(&mut self, journal: &Journal) -> Duration {
        let mut jobs: Vec<_> = journal
            .lock()
            .work
            .jobs()
            .iter()
            .map(|(id, job)| (job.issued_at, *id))
            .collect();
        sorting::sort(&mut jobs);
        let mut pause = if jobs.is_empty() { IDLE } else { POLL_INTERVAL };
        for (_, id) in jobs {
            let mut locked = journal.lock();
            match self.advance(&mut locked, id) {
                Ok(due) => pause = pause.min(due.unwrap_or(pause)),
                Err(error) => {
                    locked.write_error = Some(format!(
                        "cannot use {}: {error}",
                        self.state.steps().display()
                    ))
                }
            }
        }
        let locked = journal.lock();
        let is_working = locked.work.jobs().values().any(|job| job.attempt.is_some());
        journal.is_working.store(is_working, Ordering::Relaxed);
        self.supervisors.reap(&locked.work);
        let upcoming = self.supervisors.lacking_spares(&locked.work);
        let env = locked.step_env.clone();
        drop(locked);
        for (id, step) in upcoming {
            self.supervisors.start_spare(id, step, &env);
        }
        let mut locked = journal.lock();
        self.delete_unneeded_files(&mut locked);
        if !locked.work.jobs().is_empty() {
            exec_request::exec_if_requested(&self.state);
        }
        pause
    }

    fn advance(&mut self, locked: &mut LockedJournal, id: JobId) -> io::Result<Option<Duration>> {
        let Some(job) = locked.work.jobs().get(&id) else {
            return Ok(None);
        };
        let key = AttemptKey::latest(id, job);
        let folder = self.state.step(id, key.step);
        let file = AttemptFile::new(&folder, key.attempt);
        // Asked before the look: a supervisor that was dead by then has left all that it ever will.
        let exited = self.supervisors.exit_status(key)?;
        let attempt_state = if job.attempt.is_some() {
            file.state()?
        } else {
            AttemptState::Running
        };
        if matches!(attempt_state, AttemptState::Lost { .. }) && self.orphans_killed.insert(key) {
            process_tree::kill_orphans(&folder);
        }
        let now = clock::now();
        if job.attempt.is_some() && attempt_state == AttemptState::Running {
            resume_supervisor(&file, job.must_end(&now))?;
            let may_ask = job
                .steps
                .front()
                .is_some_and(|step| step.on_unreachable.is_some());
            if may_ask && link_request::file(&folder).exists() {
                self.wakeup.prober.notify_one();
            }
        }

        let blob_status = job
            .steps
            .front()
            .map_or(BlobStatus::Ready, |step| locked.blob_status(step));
        let mut due = None;
        match locked.work.next(id, &attempt_state, &blob_status, &now) {
            Decision::Wait => {}
            Decision::WaitUntil(ms) => due = Some(Duration::from_millis(ms.saturating_sub(now.ms))),
            Decision::Cancel => drop(file.cancel()),
            Decision::EndUnstarted(verdict) => return self.end_unstarted(&file, verdict),
            Decision::Launch => match exited {
                Some(None) => {}
                Some(Some(status)) => {
                    let message = format!("not started: its supervisor ended at once ({status})");
                    return self.end_unstarted(&file, Verdict::new(Status::Failed, message));
                }
                None => {
                    if let Err(error) = self.launch(key, job, &file, &locked.step_env) {
                        let message =
                            format!("not started: the node could not start a process: {error}");
                        return self.end_unstarted(&file, Verdict::new(Status::Failed, message));
                    }
                }
            },
            Decision::Commit(records) => {
                if let Some(Record::Finished(_, outcome)) = records.first() {
                    tracing::info!(job = %id, step = key.step + 1, "step {}", outcome.verdict.status);
                    // The step may have made the room that a later step's file lacked.
                    locked.failed_blobs.clear();
                }
                // A failure is noted in `write_error`, and the same decision comes up again.
                if locked.commit_and_start(records).is_ok() {
                    // A new attempt is launched at once, ahead of all that can wait.
                    let has_started = locked
                        .work
                        .jobs()
                        .get(&id)
                        .is_some_and(|job| job.attempt.is_some());
                    let due = if has_started {
                        self.advance(locked, id)
                    } else {
                        Ok(None)
                    };
                    self.supervisors.confirm_result(key);
                    return due;
                }
            }
        }
        if matches!(attempt_state, AttemptState::Ended(_)) {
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
        let spec =
            AttemptSpec::new(&self.state, key.job, job).ok_or(io::ErrorKind::InvalidInput)?;
        disk_reserve::for_records(&self.state, || file.prepare())?;
        self.supervisors.launch(key, &spec, env)
    }

    fn end_unstarted(&self, file: &AttemptFile, verdict: Verdict) -> io::Result<Option<Duration>> {
        disk_reserve::for_records(&self.state, || file.prepare())?;
        let Some(claim) = file.claim(false)? else {
            return Ok(None);
        };
        claim.record(&AttemptResult {
            verdict,
            output_end: 0,
            ended_ms: clock::uptime_ms(),
            acted: false,
            link: None,
        })?;
        Ok(Some(Duration::ZERO))
    }

    /// Deletes what the server has stored or no job needs.
    fn delete_unneeded_files(&mut self, locked: &mut LockedJournal) {
        let jobs = locked.work.jobs();
        let is_current =
            |id: JobId, step: u32| jobs.get(&id).is_some_and(|job| job.position() == step);
        self.orphans_killed
            .retain(|key| is_current(key.job, key.step));

        for (id, step) in self.state.list_steps() {
            let folder = self.state.step(id, step);
            match jobs.get(&id).map(|job| job.server_position) {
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
        if blobs.is_empty() && locked.failed_blobs.is_empty() {
            return;
        }
        let needed: BTreeSet<_> = blobs::needed(&self.state, &locked.work, usize::MAX)
            .iter()
            .map(|blob| blob.sha256)
            .inserted();
        locked.failed_blobs.retain(|hash, _| needed.contains(hash));
        for name in blobs {
            let is_of_use = match name.strip_suffix(".failed") {
                Some(hash) => hash
                    .parse()
                    .is_ok_and(|hash| locked.failed_blobs.contains_key(&hash)),
                None => name
                    .trim_end_matches(".part")
                    .parse()
                    .is_ok_and(|hash| needed.contains(&hash)),
            };
            if !is_of_use {
                let _ = fs::remove_file(self.state.blobs().join(name));
            }
        }
    }
}

/// A supervisor that is stopped enforces neither time limits nor a cancel.
fn resume_supervisor(file: &AttemptFile, must_end: bool) -> io::Result<()> {
    let Some(supervisor) = file
        .supervisor()?
        .filter(|pid| process_tree::is_stopped(*pid))
    else {
        return Ok(());
    };
    if must_end {
        // Or the step could stop it again at once. The supervisor resumes them as it ends them.
        process_tree::signal_descendants(supervisor, &[Signal::SIGSTOP]);
    }
    let _ = kill(supervisor, Signal::SIGCONT);
    Ok(())
}
