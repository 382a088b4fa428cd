//! A retry: a new run that inherits what succeeded, and goes on from where each other node stopped.

use std::collections::HashMap;

use dialhome_shared::api::{self, Retry, RunKind};
use dialhome_shared::step::Status;

use super::issue::replace_standing;
use super::{Runs, already_made, new_run, request, start};
use crate::domain::run::{Progress, Run, RunOptions, Stage};
use crate::domain::stage_selection::Member;
use crate::service::audit::AuditEvent;
use crate::service::caller::Caller;
use crate::service::error::{Error, Result};
use crate::service::{clock_mark, lookup, rollout};
use crate::store::{Db, jobs, masks, members, products, runs};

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
        let present = rollout::present_nodes(&mut db, &members).await?;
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

        let stage = |Stage { plan, progress }: &Stage| Stage {
            plan: plan.clone(),
            progress: Progress {
                is_inherited: progress.is_open || progress.is_inherited,
                ..Progress::default()
            },
        };
        let stages = old.stages.iter().map(stage).collect();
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
        replace_standing(&mut db, &run).await?;
        runs::insert(&mut db, &run, &request).await?;
        AuditEvent::new("run.retry", format!("{}, after {id}", run.name))
            .in_run(&run.id)
            .record(&mut db, caller)
            .await?;
        runs::copy_plan(&mut db, id, &run.id).await?;
        masks::copy(&mut db, id, &run.id).await?;

        members.iter_mut().for_each(|member| {
            member.status = member.status.filter(|status| *status == Status::Succeeded)
        });
        let undone = members.iter().filter(|member| member.status.is_none());
        let earlier = jobs::with_ids(&mut db, undone.filter_map(|member| member.job)).await?;
        let stopped_at: HashMap<_, _> = earlier
            .iter()
            .map(|job| (job.id, job.last_place()))
            .collect();
        let done = |member: &Member| {
            let places = run
                .stages
                .get(member.stage as usize)
                .map_or(0..0, |stage| stage.plan.steps.clone());
            let stop = || {
                member
                    .job
                    .and_then(|job| stopped_at.get(&job).copied())
                    .unwrap_or(places.start)
            };
            places.start..if member.status.is_some() {
                places.end
            } else {
                stop()
            }
        };
        products::carry_over(
            &mut db,
            id,
            &run.id,
            members
                .iter()
                .map(|member| (&member.node, done(member)))
                .collect(),
        )
        .await?;
        members::save(&mut db, members.iter().map(|member| (&run.id, member))).await?;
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
        format!("nodes are at work in {id}; retry it when they are done")
    } else if !is_standing && (!old.status.is_final() || old.status == Status::Succeeded) {
        format!(
            "{id} is {}; only a run that has ended badly can be retried",
            old.status
        )
    } else {
        return Ok(());
    };
    Err(Error::Conflict(obstacle))
}
