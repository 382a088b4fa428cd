//! The supervisors that this process has started: their launch, the pipe to each, and their reaping.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use dialhome_shared::id::JobId;
use dialhome_shared::step::Action;
use dialhome_shared::wire;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::os::process_tree;
use crate::state;
use crate::supervisor::AttemptSpec;
use crate::work::{Job, Work};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttemptKey {
    pub job: JobId,
    pub step: u32,
    /// 0 before the first.
    pub attempt: u32,
}

impl AttemptKey {
    pub fn latest(id: JobId, job: &Job) -> Self {
        let attempt = job.attempt.as_ref().map_or(0, |attempt| attempt.number);
        Self {
            job: id,
            step: job.position(),
            attempt,
        }
    }
}

/// A supervisor that starts up while the step before its own runs. It does nothing until it is told its attempt.
struct Spare {
    child: Child,
    env: Vec<(String, String)>,
}

pub struct Supervisors {
    launched: BTreeMap<AttemptKey, Child>,
    /// By job and step.
    spares: BTreeMap<(JobId, u32), Spare>,
    /// Only to be reaped: spares that were not used, and the children from before an upgrade.
    leftovers: Vec<Pid>,
}

impl Supervisors {
    pub fn new() -> Self {
        Self {
            launched: BTreeMap::new(),
            spares: BTreeMap::new(),
            leftovers: process_tree::children(),
        }
    }

    /// `None` if this process has launched none for the attempt, and `Some(None)` while that one lives.
    pub fn exit_status(&mut self, key: AttemptKey) -> io::Result<Option<Option<ExitStatus>>> {
        self.launched.get_mut(&key).map(Child::try_wait).transpose()
    }

    pub fn launch(
        &mut self,
        key: AttemptKey,
        spec: &AttemptSpec,
        env: &[(String, String)],
    ) -> io::Result<()> {
        let mut child = match self.take_spare(key, env) {
            Some(spare) => spare,
            None => spawn(key.job, key.step, env)?,
        };
        if let Some(stdin) = &mut child.stdin {
            // If this fails the supervisor exits without a claim, which the next look finds.
            let _ = stdin.write_all((wire::to_json(spec) + "\n").as_bytes());
        }
        self.launched.insert(key, child);
        Ok(())
    }

    /// Tells a supervisor that the journal has its result, which it then need not sync.
    pub fn confirm_result(&mut self, key: AttemptKey) {
        if let Some(mut stdin) = self
            .launched
            .get_mut(&key)
            .and_then(|child| child.stdin.take())
        {
            let _ = stdin.write_all(&[1]);
        }
    }

    /// Tells a supervisor that the journal does not have its result, which it then syncs.
    pub fn leave_result(&mut self, key: AttemptKey) {
        if let Some(child) = self.launched.get_mut(&key) {
            child.stdin = None;
        }
    }

    /// The steps that follow a running one, and have no spare yet.
    pub fn lacking_spares(&self, work: &Work) -> Vec<(JobId, u32)> {
        let is_followed = |job: &Job| {
            let next = job.steps.get(1);
            next.is_some_and(|step| {
                !matches!(step.action, Action::Decided { .. } | Action::Unknown)
            })
        };
        work.jobs()
            .iter()
            .filter(|(_, job)| goes_on(job) && is_followed(job))
            .filter(|(id, job)| self.launched.contains_key(&AttemptKey::latest(**id, job)))
            .map(|(id, job)| (*id, job.position() + 1))
            .filter(|step| !self.spares.contains_key(step))
            .collect()
    }

    /// If that fails, so will the launch, which says why.
    pub fn start_spare(&mut self, id: JobId, step: u32, env: &[(String, String)]) {
        if let Ok(child) = spawn(id, step, env) {
            self.spares.insert(
                (id, step),
                Spare {
                    child,
                    env: env.to_vec(),
                },
            );
        }
    }

    /// Ends the spares of steps that will not start, and forgets supervisors that have exited.
    pub fn reap(&mut self, work: &Work) {
        let is_ahead = |(id, step): &(JobId, u32)| {
            work.jobs()
                .get(id)
                .is_some_and(|job| goes_on(job) && job.position() <= *step)
        };
        let unused: Vec<_> = self
            .spares
            .extract_if(.., |step, _| !is_ahead(step))
            .collect();
        for (_, spare) in unused {
            self.discard(spare.child);
        }
        self.launched.retain(|key, child| {
            let is_current = work
                .jobs()
                .get(&key.job)
                .is_some_and(|job| job.position() == key.step);
            is_current || matches!(child.try_wait(), Ok(None))
        });
        self.leftovers
            .retain(|pid| waitpid(*pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive));
    }

    fn take_spare(&mut self, key: AttemptKey, env: &[(String, String)]) -> Option<Child> {
        let mut spare = self.spares.remove(&(key.job, key.step))?;
        // The step before may have killed or stopped it.
        if !matches!(spare.child.try_wait(), Ok(None)) {
            return None;
        }
        if spare.env != env {
            self.discard(spare.child);
            return None;
        }
        let _ = kill(pid_of(&spare.child), Signal::SIGCONT);
        Some(spare.child)
    }

    fn discard(&mut self, mut spare: Child) {
        let _ = spare.kill();
        self.leftovers.push(pid_of(&spare));
    }
}

fn goes_on(job: &Job) -> bool {
    job.stop.is_none() && !job.abandoned && !job.is_over()
}

fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id() as i32)
}

fn spawn(id: JobId, step: u32, env: &[(String, String)]) -> io::Result<Child> {
    // This path still works after the program's file has been replaced.
    Command::new("/proc/self/exe")
        .arg0("dialhome-agent")
        .args(["supervise", &state::step_name(id, step)])
        .envs(env.iter().cloned())
        .env_remove("DIALHOME_TOKEN")
        .env_remove(process_tree::STEP_VARIABLE)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}
