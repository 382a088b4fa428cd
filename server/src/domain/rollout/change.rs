//! All that one move does to a run, and how the end of a job counts.

use dialhome_shared::api::{self, RunKind};
use dialhome_shared::id::JobId;
use dialhome_shared::step::{Drift, Status};
use dialhome_shared::units::Time;

use crate::domain::delegation;
use crate::domain::job::{Change, Job, job_id};
use crate::domain::job_update::JobUpdate;
use crate::domain::picks::Pick;
use crate::domain::run::{Move, Run};
use crate::domain::stage_selection::Member;

pub struct RunChange {
    pub run: Run,
    pub before: Run,
    /// The last revision that is in use.
    pub revision: u64,
    pub new_jobs: Vec<Job>,
    /// Each with the revision of its first change.
    pub updates: Vec<(u64, JobUpdate)>,
    pub members: Vec<Member>,
    /// The stages that nodes have been let into, each with its node.
    pub entered: Vec<(u32, String)>,
    /// With its stage's name.
    pub pick: Option<(String, Pick)>,
    pub carried: Vec<CarriedSteps>,
    pub failures: Vec<FailureNotice>,
    /// The nodes that have something new to hear.
    pub woken: Vec<String>,
    pub(super) now: Time,
    keep_output: u64,
}

/// The results of the steps that a retry does not repeat, which it gets for later steps to read.
pub struct CarriedSteps {
    pub from_run: String,
    pub from_job: JobId,
    pub to_job: JobId,
    /// The steps before this place are carried.
    pub end_place: u32,
    /// Of the step at place 0.
    pub revision: u64,
}

/// For webhooks.
pub struct FailureNotice {
    pub run: api::Run,
    /// The node that has failed under a standing plan.
    pub late_joiner: Option<String>,
}

impl RunChange {
    /// `keep_output` is for new jobs.
    pub fn new(run: Run, revision: u64, now: Time, keep_output: u64) -> Self {
        Self {
            before: run.clone(),
            run,
            revision,
            new_jobs: Vec::new(),
            updates: Vec::new(),
            members: Vec::new(),
            entered: Vec::new(),
            pick: None,
            carried: Vec::new(),
            failures: Vec::new(),
            woken: Vec::new(),
            now,
            keep_output,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.run == self.before
            && self.updates.is_empty()
            && self.members.is_empty()
            && self.new_jobs.is_empty()
    }

    /// Roughly how many rows storing it touches.
    pub fn cost(&self) -> usize {
        let carried = self
            .carried
            .iter()
            .map(|carried| carried.end_place as usize);
        let updates = self.updates.iter().map(|(_, update)| update.cost());
        self.new_jobs.len() + self.members.len() + carried.chain(updates).sum::<usize>()
    }

    /// Every change to one of the run's jobs goes through here, so that none ends uncounted.
    pub fn update_job(&mut self, mut update: JobUpdate) {
        let first_revision = self.revision + 1;
        let mut dropped_through = update.job.dropped_through;
        for (_, change) in &update.changes {
            self.take_revisions(update.revisions_of(change));
            match change {
                Change::Dropped { .. } => {
                    dropped_through = Some(self.revision);
                    self.note_verdict(&update.job, None);
                }
                Change::Ended(status) => self.count_end(&update, *status),
                Change::Finished { outcome, .. } => {
                    self.note_verdict(&update.job, outcome.verdict.drift)
                }
                _ => {}
            }
        }
        update.job.dropped_through = dropped_through;
        self.updates.push((first_revision, update));
    }

    fn note_verdict(&mut self, job: &Job, verdict: Option<Drift>) {
        if self.run.options.checks_drift
            && let Some(stage) = self.run.stages.get_mut(job.stage as usize)
        {
            stage.progress.has_difference |= verdict == Some(Drift::Differs);
            stage.progress.has_uncompared_step |= verdict.is_none() && job.is_members();
        }
    }

    /// Gives the first. Any change to a step means that the run has begun.
    pub(super) fn take_revisions(&mut self, count: u64) -> u64 {
        if self.run.status == Status::Pending {
            self.run.status = Status::Running;
        }
        self.revision += count;
        self.revision + 1 - count
    }

    fn count_end(
        &mut self,
        JobUpdate {
            job, can_rescue, ..
        }: &JobUpdate,
        status: Status,
    ) {
        let is_late = self.run.result.is_some();
        let Some(stage) = self.run.stages.get_mut(job.stage as usize) else {
            return;
        };
        stage.count(job, status, is_late);
        if !job.is_members() {
            return;
        }
        let on_failure = stage.plan.on_failure.clone();
        let member = Member {
            stage: job.stage,
            node: job.node.clone(),
            name: job.node_name.clone(),
            status: Some(status),
            job: Some(job.id),
        };
        if is_late && status.is_failure() {
            self.failures.push(FailureNotice {
                run: self.run.view(),
                late_joiner: Some(job.node_name.clone()),
            });
        }
        let is_real_work =
            self.run.status != Status::Cancelling && self.run.kind != RunKind::DryRun;
        if *can_rescue
            && job.offered
            && status.is_failure()
            && is_real_work
            && !on_failure.is_empty()
        {
            let rescue = Job {
                id: job_id(&self.run.id, job.stage, &job.node, true),
                is_rescue: true,
                settles: false,
                first_place: on_failure.start,
                total: on_failure.len() as u32,
                ..self.new_job(&member)
            };
            self.add_job(rescue, true);
        }
        self.members.push(member);
    }

    pub(super) fn new_job(&self, member: &Member) -> Job {
        let run = &self.run;
        let stage = run.stages.get(member.stage as usize);
        let places = stage.map_or(0..0, |stage| stage.plan.steps.clone());
        let is_node_gone = run
            .options
            .retires
            .as_ref()
            .is_some_and(|retires| retires.is_gone);
        Job {
            id: job_id(&run.id, member.stage, &member.node, false),
            run: run.id.clone(),
            stage: member.stage,
            node: member.node.clone(),
            node_name: member.name.clone(),
            // Half of an apply would look like drift, so a check waits its turn.
            is_plan: run.kind == RunKind::Plan || run.options.checks_drift,
            first_place: places.start,
            total: places.len() as u32,
            // A restored server makes the job again, and the node must then doubt it as an old one.
            issued_at: if run.result.is_some() {
                self.now
            } else {
                run.created_at
            },
            keep_output: self.keep_output,
            reader_at: run.options.pass_through.then_some(0),
            is_node_gone,
            // No deadline ends it.
            offered: is_node_gone,
            settles: run.kind == RunKind::Plan
                && stage.is_some_and(|stage| stage.plan.settle.is_some()),
            ..Job::default()
        }
    }

    /// One that does not start now waits for its batch.
    pub(super) fn add_job(&mut self, mut job: Job, starts_now: bool) {
        let Some(stage) = self.run.stages.get(job.stage as usize) else {
            return;
        };
        let start_within = self.run.start_within(stage);
        let progress = &mut self.run.stages[job.stage as usize].progress;
        if starts_now {
            job.release(self.now, start_within);
            progress.active += 1;
            self.woken.push(job.node.clone());
            self.entered
                .extend(job.is_members().then(|| (job.stage, job.node.clone())));
        } else {
            progress.withheld += 1;
        }
        self.new_jobs.push(job);
    }

    pub fn apply_delegation(&mut self, next: delegation::Move) {
        self.woken.push(next.owner.job.node.clone());
        self.update_job(next.owner);
        if let Some(update) = next.old_delegate {
            self.update_job(update);
        }
        if let Some(delegate) = next.new_delegate {
            self.add_job(delegate, true);
        }
    }

    pub fn finish(&mut self, status: Status) {
        let run = &mut self.run;
        run.status = status;
        run.result = run.result.or(Some(status));
        run.finished_at = Some(self.now);
    }

    /// The last step of every change: gives the run its result if it has nothing more to do.
    pub fn conclude(&mut self) {
        match self.run.next() {
            Move::Conclude(result) => {
                self.run.result = Some(result);
                self.run.status = Status::Running;
            }
            Move::Finish(status) => self.finish(status),
            _ => {}
        }
        let run = &self.run;
        if self.before.result.is_none()
            && run.result.is_some_and(Status::is_failure)
            && run.kind != RunKind::DryRun
        {
            self.failures.push(FailureNotice {
                run: run.view(),
                late_joiner: None,
            });
        }
        self.revision += u64::from(self.run != self.before);
    }
}
