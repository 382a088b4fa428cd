//! Carries out what [`Run::next`] decides, in the transaction that gave rise to it.

use std::collections::BTreeMap;

use dialhome_shared::api::RunKind;
use dialhome_shared::step::Status;

use super::{Result, Service, now, results};
use crate::domain::job::{Job, job_id};
use crate::domain::node::Membership;
use crate::domain::run::{Move, Run};
use crate::store::members::{self, Member};
use crate::store::{Db, Transaction, jobs, nodes, runs};

/// The nodes that have something new to hear once the transaction commits.
pub(super) type Woken = Vec<String>;

impl Service {
    /// Commits a transaction in which jobs may have ended.
    pub(super) async fn commit(&self, mut db: Transaction, mut woken: Woken) -> Result<()> {
        self.settle(&mut db, &mut woken).await?;
        db.commit().await?;
        woken.iter().for_each(|node| self.hub.wake_node(node));
        self.hub.wake_watchers();
        Ok(())
    }

    /// Counts the jobs that have ended, and moves their runs on, which may end more.
    pub(super) async fn settle(&self, db: &mut Db, woken: &mut Woken) -> Result<()> {
        loop {
            let mut by_run: BTreeMap<String, Vec<Job>> = BTreeMap::new();
            for job in jobs::take_ended(db).await? {
                by_run.entry(job.run.clone()).or_default().push(job);
            }
            if by_run.is_empty() {
                return Ok(());
            }
            for (id, ended) in by_run {
                let before = results::require(db, &id).await?.0;
                let mut run = before.clone();
                for job in ended {
                    self.count(db, &mut run, &job, woken).await?;
                }
                self.advance(db, &mut run, woken).await?;
                runs::save(db, &run, &before).await?;
                if run.watches_fleet() {
                    self.hub.fleet.notify_one();
                }
            }
        }
    }

    async fn count(&self, db: &mut Db, run: &mut Run, job: &Job, woken: &mut Woken) -> Result<()> {
        let (Some(stage), Some(status)) = (run.stages.get_mut(job.stage as usize), job.ended) else {
            return Ok(());
        };
        stage.count(job, status, run.result.is_some());
        if job.is_rescue {
            return Ok(());
        }
        let member = Member {
            stage: job.stage,
            node: job.node.clone(),
            name: job.node_name.clone(),
            status: Some(status),
            job: Some(job.id),
        };
        members::save(db, &run.id, &member).await?;

        let places = stage.plan.on_failure.clone();
        if run.result.is_some() && status.is_failure() {
            self.emit_run_failed(db, run, Some(&job.node_name)).await?;
        }
        let has_failed = job.offered && status.is_failure();
        if places.is_empty() || !has_failed || run.status == Status::Cancelling || run.kind == RunKind::DryRun
        {
            return Ok(());
        }
        if nodes::find(db, &job.node).await?.is_some_and(|node| node.membership == Membership::Member) {
            let id = job_id(&run.id, job.stage, &job.node, true);
            let rescue = Job {
                id,
                is_rescue: true,
                first_place: places.start,
                total: places.len() as u32,
                ..self.new_job(run, &member)
            };
            self.add_job(db, run, rescue, true, woken).await?;
        }
        Ok(())
    }

    pub(super) async fn advance(&self, db: &mut Db, run: &mut Run, woken: &mut Woken) -> Result<()> {
        loop {
            let was_open = run.result.is_none();
            let has_moved = match run.next() {
                Move::Wait => false,
                Move::Halt(message) => self.halt(db, run, message).await.map(|()| true)?,
                Move::Release { stage, count } => self.release(db, run, stage, count, woken).await?,
                Move::Open(stage) => self.open_stage(db, run, stage, woken).await?,
                Move::Conclude(result) => {
                    (run.result, run.status) = (Some(result), Status::Running);
                    true
                }
                Move::Finish(status) => {
                    (run.status, run.result, run.finished_at) =
                        (status, run.result.or(Some(status)), Some(now()));
                    false
                }
            };
            if was_open && run.result.is_some_and(Status::is_failure) && run.kind != RunKind::DryRun {
                self.emit_run_failed(db, run, None).await?;
            }
            if !has_moved {
                return Ok(());
            }
        }
    }

    /// Nodes that are at work go on; no other starts.
    pub(super) async fn halt(&self, db: &mut Db, run: &mut Run, message: String) -> Result<()> {
        for mut job in jobs::open_in(db, &run.id).await? {
            let changes = job.pass_over(&message);
            if !changes.is_empty() {
                jobs::save(db, &job, changes, now()).await?;
            }
        }
        (run.halted, run.message) = (true, message);
        Ok(())
    }

    /// Says whether there was a job to release.
    pub(super) async fn release(
        &self,
        db: &mut Db,
        run: &mut Run,
        index: u32,
        count: u32,
        woken: &mut Woken,
    ) -> Result<bool> {
        // A late joiner that has gone again must not take the place of one that is there.
        let batch = jobs::withheld(db, &run.id, index, run.result.is_some(), count).await?;
        let (Some(stage), false) = (run.stages.get(index as usize), batch.is_empty()) else {
            return Ok(false);
        };
        let start_within = run.start_within(stage);
        let progress = &mut run.stages[index as usize].progress;
        for mut job in batch {
            job.release(now(), start_within);
            jobs::save(db, &job, Vec::new(), now()).await?;
            (progress.withheld, progress.active) = (progress.withheld.saturating_sub(1), progress.active + 1);
            woken.push(job.node);
        }
        Ok(true)
    }

    pub(super) fn new_job(&self, run: &Run, member: &Member) -> Job {
        let places = run.stages.get(member.stage as usize).map_or(0..0, |stage| stage.plan.steps.clone());
        Job {
            id: job_id(&run.id, member.stage, &member.node, false),
            run: run.id.clone(),
            stage: member.stage,
            node: member.node.clone(),
            node_name: member.name.clone(),
            is_plan: run.kind == RunKind::Plan,
            first_place: places.start,
            total: places.len() as u32,
            // A restored server makes the job again, and the node must then doubt it as an old one.
            issued_at: if run.result.is_some() { now() } else { run.created_at },
            keep_output: self.settings.limits.step_output.0,
            reader_at: run.terms.pass_through.then_some(0),
            ..Job::default()
        }
    }

    pub(super) async fn add_job(
        &self,
        db: &mut Db,
        run: &mut Run,
        mut job: Job,
        starts_now: bool,
        woken: &mut Woken,
    ) -> Result<Job> {
        let Some(stage) = run.stages.get(job.stage as usize) else { return Ok(job) };
        if starts_now || stage.plan.batch.is_none() {
            job.release(now(), run.start_within(stage));
            woken.push(job.node.clone());
        }
        let progress = &mut run.stages[job.stage as usize].progress;
        *if job.released_at.is_some() { &mut progress.active } else { &mut progress.withheld } += 1;
        jobs::insert(db, &job).await?;
        Ok(job)
    }
}
