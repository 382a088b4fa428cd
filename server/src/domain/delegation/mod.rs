//! Moves the jobs that no round can: those whose next step has `run_on`, and those that retire a dead machine.

mod choice;

use dialhome_shared::api::RunKind;
use dialhome_shared::step::{Drift, Outcome, Policy, Status};
use dialhome_shared::units::{Span, Time};

use super::job::{Change, DelegationState, Job, Owner, RESTORED, job_id};
use super::job_update::JobUpdate;
use super::node::Node;
use super::round;
use super::run::Run;
pub use choice::{Choice, Fleet, choose};

/// All that a move may read.
pub struct Loaded<'a> {
    pub run: &'a Run,
    pub node: Option<&'a Node>,
    /// `None` if the job's next step is its node's own.
    pub step: Option<RunOnStep>,
    /// The delegate that has been chosen, and its node unless that has been removed.
    pub delegate: Option<(&'a Job, Option<&'a Node>)>,
    pub restored_at: Option<Time>,
    pub up_since: Time,
    pub now: Time,
}

pub struct RunOnStep {
    pub policy: Policy,
    /// These two are needed only when the step has just been reached.
    pub name: Option<String>,
    pub why_skipped: Option<String>,
    pub choice: Choice,
}

/// What to store.
pub struct Move {
    pub owner: JobUpdate,
    pub new_delegate: Option<Job>,
    pub old_delegate: Option<JobUpdate>,
}

/// `None` if the job must wait.
pub fn next(job: &Job, loaded: &Loaded) -> Option<Move> {
    let mut next = Move {
        owner: JobUpdate::new(job.clone()),
        new_delegate: None,
        old_delegate: None,
    };
    match (job.delegation_state(), &loaded.step) {
        _ if !job.awaits_delegator() => {}
        (Some(DelegationState::Ended(_)), _) => {
            next.owner.apply(loaded.now, Job::pass_delegated_step)
        }
        (Some(DelegationState::Chosen(_)), _) => next.follow_delegate(loaded),
        // The node is then told to stop, as at any step that has not begun.
        (Some(_), _) if job.stop.is_some() => next.owner.job.delegation = None,
        (Some(_), Some(step)) => next.find_node(step, loaded),
        (None, _) if job.stop.is_some() => next.owner.apply(loaded.now, |job| {
            job.end_without_node(Outcome::halt(
                Status::Cancelled,
                "cancelled before it started",
            ))
        }),
        (None, Some(_)) => next.owner.job.reach_run_on(loaded.now),
        (_, None) => next.owner.apply(loaded.now, Job::skip_own_step),
    }
    (next.owner.job != *job || next.old_delegate.is_some()).then_some(next)
}

impl Loaded<'_> {
    fn patience(&self, job: &Job) -> Span {
        let stage = self.run.stages.get(job.stage as usize);
        stage.map_or(self.run.options.start_within, |stage| {
            self.run.start_within(stage)
        })
    }

    /// The time for which this server or its database was down does not count.
    fn has_waited_enough(&self, job: &Job, since: Time) -> bool {
        self.now.since(since.max(self.up_since)) >= self.patience(job)
    }
}

impl Move {
    fn set_state(&mut self, state: DelegationState) {
        if let Some(delegation) = &mut self.owner.job.delegation {
            delegation.state = state;
        }
    }

    fn note(&mut self, now: Time, name: Option<String>, ran_on: Option<String>) {
        let step = self.owner.job.stored.step;
        self.owner
            .changes
            .push((now, Change::Delegated { step, name, ran_on }));
    }

    fn follow_delegate(&mut self, loaded: &Loaded) {
        let now = loaded.now;
        let Some((delegate, node)) = loaded.delegate else {
            return self.end(loaded, Status::Interrupted, "the record of its run is lost");
        };
        let is_online = node.is_some_and(|node| node.online);
        let seen_at = node.and_then(|node| node.last_seen_at).unwrap_or_default();
        match delegate.ended {
            Some(status) if delegate.offered => self.set_state(DelegationState::Ended(status)),
            None if is_online => {}
            None if delegate.offered => {
                if loaded.has_waited_enough(delegate, seen_at) {
                    let how = format!("offline for {}", loaded.patience(delegate));
                    self.old_delegate = Some(JobUpdate::of(delegate.clone(), now, |job| {
                        job.node_gone(&how)
                    }));
                }
            }
            // It was never sent, so another node may have it.
            ended => {
                self.old_delegate = ended
                    .is_none()
                    .then(|| JobUpdate::of(delegate.clone(), now, Job::withdraw));
                self.note(now, None, None);
                self.set_state(DelegationState::Waiting(format!(
                    "{} did not take it",
                    delegate.node_name
                )));
            }
        }
    }

    fn find_node(&mut self, step: &RunOnStep, loaded: &Loaded) {
        let job = &self.owner.job;
        let Some(delegation) = job.delegation.as_deref().cloned() else {
            return;
        };
        let run = loaded.run;
        let is_new = delegation.state == DelegationState::Reached;
        let is_late = loaded.has_waited_enough(job, delegation.since);
        let is_doubtful = Some(job.issued_at) < loaded.restored_at
            && run.kind != RunKind::DryRun
            && !step.policy.retry_on_interrupt;
        let is_in_scope = job.is_node_gone
            || loaded
                .node
                .is_some_and(|node| node.is_in(run.options.scope.as_ref()));
        let is_only_shown = run.kind == RunKind::DryRun && !run.options.checks_drift;
        let patience = loaded.patience(job);
        if is_new {
            self.note(loaded.now, step.name.clone(), None);
        }
        match (&step.why_skipped, &step.choice) {
            _ if !is_in_scope => self.end(loaded, Status::Failed, round::OUT_OF_SCOPE),
            (Some(why), _) if is_new => self.end(loaded, Status::Skipped, why),
            _ if is_doubtful => self.end(loaded, Status::Interrupted, RESTORED),
            (_, Choice::Wait(why) | Choice::Nobody(why)) if is_only_shown => {
                self.end(loaded, Status::Skipped, &format!("cannot tell yet: {why}"))
            }
            (_, Choice::Nobody(why)) => self.end(loaded, Status::Failed, why),
            (_, Choice::Wait(why)) if is_late => self.end(
                loaded,
                Status::TimedOut,
                &format!("gave up after {patience}: {why}"),
            ),
            (_, Choice::Wait(why)) => self.set_state(DelegationState::Waiting(why.clone())),
            (_, Choice::Node { name, .. }) if is_late && delegation.tries > 0 => {
                let why =
                    format!("gave up after {patience}: {name} has been too busy to take the step");
                self.end(loaded, Status::TimedOut, &why)
            }
            (_, Choice::Node { id, name }) => self.delegate_to(id, name, delegation.tries, loaded),
        }
    }

    fn delegate_to(&mut self, node: &str, name: &str, tries: u32, loaded: &Loaded) {
        let job = &self.owner.job;
        let place = job.next_place();
        let mut delegate = Job {
            id: job_id(
                &job.run,
                place,
                &format!("{} {tries} {node}", job.id),
                false,
            ),
            run: job.run.clone(),
            stage: job.stage,
            node: node.to_owned(),
            node_name: name.to_owned(),
            first_place: place,
            total: 1,
            // A restored server's doubt is settled above, so the node need have none.
            issued_at: loaded.now,
            keep_output: job.keep_output,
            owner: Some(Box::new(Owner {
                job: job.id,
                node: job.node.clone(),
                node_name: job.node_name.clone(),
            })),
            ..Job::default()
        };
        delegate.release(loaded.now, loaded.patience(job));
        self.set_state(DelegationState::Chosen(delegate.id));
        if let Some(delegation) = &mut self.owner.job.delegation {
            delegation.tries += 1;
        }
        self.note(loaded.now, None, Some(name.to_owned()));
        self.new_delegate = Some(delegate);
    }

    /// Gives the step its result with no node having run it.
    fn end(&mut self, loaded: &Loaded, status: Status, message: &str) {
        let is_check = loaded.run.options.checks_drift;
        let may_fail = is_check
            || loaded
                .step
                .as_ref()
                .is_some_and(|step| step.policy.continue_on_error);
        let mut outcome = Outcome::halt(status, message);
        outcome.halts = !status.is_good() && !may_fail;
        outcome.verdict.drift = (is_check && status.is_good()).then_some(Drift::Same);
        self.set_state(DelegationState::Ended(if outcome.halts {
            status
        } else {
            Status::Succeeded
        }));
        let step = self.owner.job.stored.step;
        self.owner
            .changes
            .push((loaded.now, Change::Finished { step, outcome }));
    }
}
