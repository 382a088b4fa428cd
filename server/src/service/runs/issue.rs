//! Makes a request into a stored run. All that takes long comes before the transaction.

use dialhome_shared::api::{NewRun, RunKind};
use dialhome_shared::id::Sha256;
use dialhome_shared::plan::Plan;
use dialhome_shared::selector::Selector;
use dialhome_shared::text;
use dialhome_shared::units::Span;

use super::targets::{check_fleet, named_picks};
use super::{Runs, new_run, only};
use crate::clock::now;
use crate::domain::run::{Progress, Run, RunOptions, Stage};
use crate::service::audit::AuditEvent;
use crate::service::caller::Caller;
use crate::service::database::Transaction;
use crate::service::error::{Error, Result};
use crate::service::{clock_mark, secrets};
use crate::store::runs::{PlanRows, Request};
use crate::store::{Db, blobs, expiry, jobs, runs};

/// A dry run asks only nodes that are online, so it need not wait long for them.
const DRY_START_WITHIN: Span = Span::seconds(60);
/// A drift check also waits for the plan that a node is at work on.
const DRIFT_START_WITHIN: Span = Span::seconds(600);

pub struct Prepared {
    pub run: Run,
    plan: Plan,
    plan_rows: PlanRows,
    files: Vec<Sha256>,
    only: Option<Selector>,
    /// For the audit log.
    command: Option<String>,
    warnings: Result<Vec<String>>,
}

impl Prepared {
    /// Or why the fleet, as it was, cannot take the run.
    pub fn warnings(&self) -> Result<Vec<String>> {
        self.warnings.clone()
    }

    /// Keeps its files for as long as `owner`, a run or a schedule, lasts.
    pub async fn keep_files(&self, db: &mut Db, owner: &str) -> Result<()> {
        let mut files = self.files.clone();
        for listing in &self.plan.listings {
            files.push(blobs::put_listing(db, listing, now()).await?);
        }
        Ok(expiry::name_blobs(db, owner, &files).await?)
    }
}

impl Runs {
    pub(in crate::service) async fn prepare(
        &self,
        caller: &Caller,
        new: NewRun,
        is_scheduled: bool,
    ) -> Result<Prepared> {
        let scope = caller.scope().cloned();
        let command = new.command.as_ref().map(|command| command.run.to_string());
        let pass_through = new
            .command
            .as_ref()
            .is_some_and(|command| command.pass_through);
        let (standing, repick, is_dry, checks_drift) = new
            .plan
            .as_ref()
            .map(|plan| {
                (
                    plan.standing,
                    plan.repick,
                    plan.dry_run || plan.drift,
                    plan.drift,
                )
            })
            .unwrap_or_default();
        let only = new.plan.as_ref().and_then(|plan| plan.only.clone());
        let picks = new
            .plan
            .as_ref()
            .map(|plan| plan.picks.clone())
            .unwrap_or_default();
        let sent = new.plan.iter().flat_map(|plan| plan.files.values());
        let files: Vec<Sha256> = sent
            .chain(new.upgrade.iter().flat_map(|upgrade| &upgrade.agents))
            .copied()
            .collect();
        let (kind, plan) = match (new.plan, new.command, new.upgrade) {
            (Some(plan), None, None) => (
                if is_dry {
                    RunKind::DryRun
                } else {
                    RunKind::Plan
                },
                self.check_plan(caller, plan, is_scheduled).await?,
            ),
            (None, Some(command), None) => (RunKind::Command, self.check_command(command)?),
            (None, None, Some(upgrade)) => (RunKind::Upgrade, self.check_upgrade(upgrade).await?),
            _ => {
                return Err(Error::BadRequest(
                    "give exactly one of `plan`, `command` and `upgrade`".to_owned(),
                ));
            }
        };
        let name = text::shorten(plan.name.as_deref().unwrap_or_default(), 200);
        // Picks, standing plans and generated secrets go by the name, and are each scope's own.
        let name = scope
            .as_ref()
            .filter(|_| matches!(kind, RunKind::Plan | RunKind::DryRun))
            .map_or(name.clone(), |scope| format!("{name}@{scope}"));
        let stages = plan
            .stages
            .iter()
            .map(|plan| Stage {
                plan: plan.clone(),
                progress: Progress {
                    is_inherited: only.is_some(),
                    ..Progress::default()
                },
            })
            .collect();
        let usual = if checks_drift {
            DRIFT_START_WITHIN
        } else {
            DRY_START_WITHIN
        };
        let start_within = new.start_within.or(is_dry.then_some(usual));
        let mut run = new_run(name, kind, stages, start_within)?;
        let generated = plan
            .generated
            .keys()
            .map(|name| (name.clone(), format!("{}/{name}", run.name)))
            .collect();
        run.options = RunOptions {
            only_online: new.online,
            repick,
            is_partial: only.is_some(),
            pass_through,
            checks_drift,
            is_scheduled,
            generated,
            scope,
            ..run.options
        };
        run.standing = standing;
        let mut db = self.database.read().await?;
        let warnings = async {
            run.options.picks = named_picks(&mut db, caller, &plan, &picks).await?;
            check_fleet(&mut db, caller, &run, &plan, only.as_ref()).await
        };
        let warnings = warnings.await;
        drop(db);
        self.renderer.prepare(&run, &plan).await?;
        let plan_rows = PlanRows::new(&run.id, &plan);

        Ok(Prepared {
            run,
            plan,
            plan_rows,
            files,
            only,
            command,
            warnings,
        })
    }

    /// Gives the run's ID. It has yet to be [started](super::start).
    pub(in crate::service) async fn store(
        &self,
        db: &mut Transaction<'_>,
        caller: &Caller,
        prepared: Prepared,
        request: &Request,
    ) -> Result<String> {
        prepared.keep_files(db, &prepared.run.id).await?;
        let Prepared {
            mut run,
            plan,
            plan_rows,
            only,
            command,
            ..
        } = prepared;
        run.created_at = clock_mark::time_of_issue(db).await?;
        run.options.issued_at = run.created_at;
        let action = match run.kind {
            _ if run.options.checks_drift => "run.drift",
            RunKind::DryRun => "run.dry",
            _ => "run.create",
        };
        let by = if run.options.is_scheduled {
            ", by its schedule"
        } else {
            ""
        };
        let detail = format!(
            "{} on {}{by}",
            command.as_ref().unwrap_or(&run.name),
            only.as_ref()
                .map_or_else(|| run.view().targets(), |only| format!("only {only}"))
        );
        AuditEvent::new(action, detail)
            .in_run(&run.id)
            .record(db, caller)
            .await?;
        if let Some(only) = &only {
            only::store_members(db, &self.database.seal, &run, &plan, only).await?;
        }
        if run.kind != RunKind::DryRun {
            replace_earlier(db, &run).await?;
            for (stored_name, generator) in
                run.options.generated.values().zip(plan.generated.values())
            {
                secrets::generate(
                    db,
                    &self.database.seal,
                    stored_name,
                    *generator,
                    caller.scope(),
                )
                .await?;
            }
        }
        runs::insert(db, &run, request).await?;
        plan_rows.insert(db).await?;
        Ok(run.id)
    }
}

/// Halts the standing plan that a new run takes the place of, and any repick that it has overtaken.
/// Their nodes finish what they have begun.
pub(super) async fn replace_earlier(db: &mut Transaction<'_>, run: &Run) -> Result<()> {
    if run.kind != RunKind::Plan {
        return Ok(());
    }
    for earlier in runs::open_named(db, &run.name).await? {
        if run.standing && earlier.is_standing() || earlier.is_waiting_to_repick() {
            let mut change = db.change_run(&earlier.id).await?;
            change.halt(
                jobs::open_in(db, &earlier.id).await?,
                format!("replaced by {}", run.id),
            );
            db.apply(change).await?;
        }
    }
    Ok(())
}
