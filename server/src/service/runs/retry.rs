//! `retry`: which runs can be tried again, and with which nodes.

use dialhome_shared::api::{self, Retry, RunKind};
use dialhome_shared::step::{OnUnreachable, Status};

use super::issue::replace_earlier;
use super::{Runs, already_made, new_run, request, start};
use crate::domain::run::{Run, RunOptions};
use crate::domain::stage_selection::Member;
use crate::service::audit::AuditEvent;
use crate::service::caller::Caller;
use crate::service::error::{Error, Result};
use crate::service::{clock_mark, lookup, picks, retries};
use crate::store::{Db, jobs, members, runs, steps};

impl Runs {
    pub async fn retry_run(
        &self,
        caller: &Caller,
        id: &str,
        retry: Retry,
        key: Option<String>,
    ) -> Result<api::Run> {
        let request = request(caller, key, &(id, &retry));
        let mut db = self.database.write().await?;
        if let Some(run) = already_made(&mut db, &request).await? {
            return db.commit().await.map(|()| run);
        }
        let old = lookup::run(&mut db, id).await?;
        if let Some(later) = runs::retry_of(&mut db, id).await? {
            return Err(Error::Conflict(format!(
                "{id} was already retried as {later}; watch or retry {later}"
            )));
        }
        check_can_be_retried(&mut db, &old).await?;

        let mut members = members::of_run(&mut db, id).await?;
        if old.kind == RunKind::Plan {
            let moved = picks::moved_from(&mut db, &old, &members).await?;
            if let Some(why) = moved.or(taken_back(&mut db, &members).await?) {
                return Err(Error::Conflict(format!(
                    "{id} cannot resume where it stopped, as {why}; apply the plan again"
                )));
            }
        }
        let present = picks::present(&mut db, &members).await?;
        let has_failed = |member: &Member| member.status != Some(Status::Succeeded);
        let is_lost = |member: &Member| has_failed(member) && !present.contains(&member.node);
        let failed = members.iter().filter(|member| has_failed(member)).count();
        let gone = members.iter().filter(|member| is_lost(member)).count();
        // Nodes come and go under a standing plan. Any other must not claim success for one that it never set up.
        members.retain(|member| !(old.standing && is_lost(member)));
        if failed > 0 && gone == failed {
            return Err(Error::NoMatch(format!(
                "every node that failed in {id} has been removed or revoked"
            )));
        }

        let stages = retries::stages(&old);
        let blank = new_run(old.name.clone(), old.kind, stages, retry.start_within)?;
        let options = RunOptions {
            start_within: blank.options.start_within,
            pass_through: false,
            ..old.options
        };
        let created_at = clock_mark::time_of_issue(&mut db).await?;
        let run = Run {
            options,
            created_at,
            standing: old.standing,
            retry_of: Some(old.id),
            ..blank
        };
        replace_earlier(&mut db, &run).await?;
        runs::insert(&mut db, &run, &request).await?;
        AuditEvent::new("run.retry", format!("{}, after {id}", run.name))
            .in_run(&run.id)
            .record(&mut db, caller)
            .await?;
        retries::inherit(&mut db, id, &run, members).await?;
        start(db, &run.id).await
    }
}

async fn check_can_be_retried(db: &mut Db, old: &Run) -> Result<()> {
    let id = &old.id;
    let is_standing = old.is_standing() && old.result.is_some();
    let successor = if old.standing {
        runs::standing_named(db, &old.name)
            .await?
            .filter(|other| other != id)
    } else {
        None
    };
    let obstacle = if old.options.checks_drift {
        format!("{id} is a drift check; run `dialhome drift` again")
    } else if let Some(retires) = &old.options.retires {
        format!(
            "{id} is a retirement; `dialhome node retire {}` resumes it",
            retires.node
        )
    } else if old.kind == RunKind::DryRun {
        format!("{id} is a dry run; apply the plan again")
    } else if let Some(successor) = successor {
        format!(
            "{successor} is now the standing plan {}; retry that one",
            old.name
        )
    } else if is_standing && old.stages.iter().all(|stage| stage.progress.failed == 0) {
        format!("no node has failed in {id}")
    } else if is_standing && old.stages.iter().any(|stage| stage.progress.active > 0) {
        format!("nodes are still working on {id}; retry it when they are done")
    } else if !is_standing && (!old.status.is_final() || old.status == Status::Succeeded) {
        format!(
            "{id} is {}; only a run that has ended without success can be retried",
            old.status
        )
    } else {
        return Ok(());
    };
    Err(Error::Conflict(obstacle))
}

/// The command may have undone earlier steps too, which a retry would count as done.
async fn taken_back(db: &mut Db, members: &[Member]) -> Result<Option<String>> {
    let failed = members
        .iter()
        .filter(|member| member.status == Some(Status::Failed));
    let jobs = jobs::with_ids(db, failed.filter_map(|member| member.job)).await?;
    let ends: Vec<_> = jobs.iter().map(|job| (job, job.last_place())).collect();
    let steps = steps::at(db, &ends).await?;
    let undone = steps
        .iter()
        .find(|step| step.message.starts_with(OnUnreachable::HAS_RUN));
    Ok(undone.map(|step| format!("{} has run its on_unreachable command", step.node)))
}
