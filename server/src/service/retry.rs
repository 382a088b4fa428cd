//! A retry: a new run that inherits what succeeded, and goes on from where each other node stopped.

use dialhome_shared::api::{self, Retry, RunKind};
use dialhome_shared::step::Status;

use super::issue::{already_made, new_run, request};
use super::rollout::Woken;
use super::{AuditEvent, Caller, Error, Result, Service, now, results};
use crate::domain::node::Membership;
use crate::domain::run::{Progress, Run, RunOptions, Stage};
use crate::store::members::{self, Member};
use crate::store::{Db, jobs, nodes, products, runs, secrets, steps};

async fn is_gone(db: &mut Db, node: &str) -> Result<bool> {
    Ok(nodes::find(db, node).await?.is_none_or(|node| node.membership == Membership::Revoked))
}

impl Service {
    pub async fn retry_run(
        &self,
        caller: &Caller,
        id: &str,
        retry: Retry,
        key: Option<String>,
    ) -> Result<api::Run> {
        let request = request(caller, key, &(id, &retry));
        let mut db = self.store.write().await?;
        if let Some(run) = already_made(&mut db, &request).await? {
            return Ok(db.commit().await.map(|()| run)?);
        }
        let (old, _) = results::require(&mut db, id).await?;
        if let Some(later) = runs::retry_of(&mut db, id).await? {
            return Err(Error::Conflict(format!(
                "{id} was already retried as {later}; watch or retry {later}"
            )));
        }
        check_can_be_retried(&mut db, &old).await?;

        let (mut inherited, mut failed, mut gone) = (Vec::new(), 0, 0);
        for member in members::of_run(&mut db, id).await? {
            let has_failed = member.status != Some(Status::Succeeded);
            let is_lost = has_failed && is_gone(&mut db, &member.node).await?;
            (failed, gone) = (failed + usize::from(has_failed), gone + usize::from(is_lost));
            // Nodes come and go under a standing plan. Any other must not claim success for one that it never set up.
            inherited.extend(Some(member).filter(|_| !(is_lost && old.standing)));
        }
        if failed > 0 && gone == failed {
            return Err(Error::NoMatch(format!(
                "every node that failed in {id} has been removed or revoked"
            )));
        }

        let stage = |Stage { plan, progress }: &Stage| Stage {
            plan: plan.clone(),
            progress: Progress {
                is_inherited: progress.is_open || progress.is_inherited,
                ..Progress::default()
            },
        };
        let stages = old.stages.iter().map(stage).collect();
        let issued_at = super::clock_mark::time_of_issue(&mut db).await?;
        let blank = new_run(old.name.clone(), old.kind, stages, retry.start_within, issued_at)?;
        let terms = RunOptions { start_within: blank.terms.start_within, pass_through: false, ..old.terms };
        let run = Run { terms, standing: old.standing, retry_of: Some(old.id), ..blank };
        let mut woken = Woken::new();
        self.replace_standing(&mut db, &run, &mut woken).await?;
        runs::insert(&mut db, &run, &request).await?;
        AuditEvent::new("run.retry", format!("{}, after {id}", run.name))
            .in_run(&run.id)
            .record(&mut db, caller)
            .await?;
        runs::copy_plan(&mut db, id, &run.id).await?;
        secrets::copy_masks(&mut db, id, &run.id).await?;
        for member in inherited {
            let mut done =
                run.stages.get(member.stage as usize).map_or(0..0, |stage| stage.plan.steps.clone());
            let status = member.status.filter(|status| *status == Status::Succeeded);
            if status.is_none() {
                done.end = earlier_job(&mut db, &member).await?.map_or(done.start, |job| job.last_place());
            }
            products::carry_over(&mut db, id, &run.id, &member.node, done).await?;
            members::save(&mut db, &run.id, &Member { status, ..member }).await?;
        }
        self.launch(db, run, woken).await
    }

    /// Gives jobs to the members that the earlier run left undone.
    pub(super) async fn reopen_stage(
        &self,
        db: &mut Db,
        run: &mut Run,
        index: u32,
        woken: &mut Woken,
    ) -> Result<()> {
        let (results, all) = (members::node_results(db, &run.id).await?, members::of_run(db, &run.id).await?);
        run.stages[index as usize].progress.is_open = true;
        for member in all.into_iter().filter(|member| member.stage == index && member.status.is_none()) {
            if results.has_failed(&member.node) {
                members::save(db, &run.id, &Member { status: Some(Status::Skipped), ..member }).await?;
                continue;
            }
            let (mut job, earlier) = (self.new_job(run, &member), earlier_job(db, &member).await?);
            let done =
                earlier.as_ref().map_or(0, |earlier| earlier.last_place().saturating_sub(job.first_place));
            (job.first_place, job.total) = (job.first_place + done, job.total - done);
            let mut job = self.add_job(db, run, job, false, woken).await?;
            run.stages[index as usize].progress.nodes += 1;
            if let Some(earlier) = earlier.filter(|_| done > 0) {
                steps::carry_over(db, &earlier, &job).await?;
            }
            if is_gone(db, &member.node).await? {
                let changes = job.node_gone("removed or revoked");
                jobs::save(db, &job, changes, now()).await?;
            }
        }
        run.nodes = jobs::count_nodes(db, &run.id).await?;
        Ok(())
    }
}

async fn earlier_job(db: &mut Db, member: &Member) -> Result<Option<crate::domain::job::Job>> {
    let Some(id) = member.job else { return Ok(None) };
    Ok(jobs::of_node(db, &member.node, id).await?)
}

async fn check_can_be_retried(db: &mut Db, old: &Run) -> Result<()> {
    let (id, is_standing) = (&old.id, old.view().standing && old.result.is_some());
    let successor = if old.standing {
        runs::standing_named(db, &old.name).await?.filter(|other| other != id)
    } else {
        None
    };
    let obstacle = if old.kind == RunKind::DryRun {
        format!("{id} is a dry run; apply the plan again")
    } else if let Some(successor) = successor {
        format!("{successor} is now the standing plan {}; retry that one", old.name)
    } else if is_standing && old.stages.iter().all(|stage| stage.progress.failed == 0) {
        format!("no node has failed in {id}")
    } else if is_standing && old.stages.iter().any(|stage| stage.progress.active > 0) {
        format!("nodes are at work in {id}; retry it when they are done")
    } else if !is_standing && (!old.status.is_final() || old.status == Status::Succeeded) {
        format!("{id} is {}; only a run that has ended badly can be retried", old.status)
    } else {
        return Ok(());
    };
    Err(Error::Conflict(obstacle))
}
