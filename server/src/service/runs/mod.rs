//! Issuing and cancelling runs.

mod plans;
mod products;
mod results;
mod retry;
mod waiting;

use std::sync::Arc;

use dialhome_shared::api::{self, DEFAULT_START_WITHIN, NewRun, RunKind};
use dialhome_shared::id::Sha256;
use dialhome_shared::limits::Limits;
use dialhome_shared::plan::Plan;
use dialhome_shared::step::Status;
use dialhome_shared::units::{Span, Time};
use dialhome_shared::{text, wire};

use super::audit::AuditEvent;
use super::caller::Caller;
use super::database::{Database, Transaction};
use super::error::{Error, Result};
use super::random::new_id;
use super::rendering::Renderer;
use super::{clock_mark, lookup, rollout, secrets};
use crate::clock::now;
use crate::domain::rollout::CANCELLED_AT_ONCE;
use crate::domain::run::{Progress, Run, RunOptions, Stage};
use crate::domain::stage_selection;
use crate::store::runs::{PlanRows, Request};
use crate::store::{Db, blobs, expiry, jobs, members, nodes, runs};

/// Nodes times steps.
const MAX_STAGE_STEPS: usize = 2_000_000;
/// A dry run asks only nodes that are online, so it need not wait long for them.
const DRY_START_WITHIN: Span = Span::seconds(60);

pub struct Runs {
    database: Arc<Database>,
    renderer: Arc<Renderer>,
    limits: Limits,
    downloads: products::AuditedDownloads,
    waiting: waiting::WaitingNodes,
}

impl Runs {
    pub(super) fn new(database: Arc<Database>, renderer: Arc<Renderer>, limits: Limits) -> Self {
        Self {
            database,
            renderer,
            limits,
            downloads: Default::default(),
            waiting: Default::default(),
        }
    }

    pub async fn create_run(
        &self,
        caller: &Caller,
        new: NewRun,
        key: Option<String>,
    ) -> Result<api::Run> {
        let request = request(caller, key, &new);
        let scope = caller.scope().cloned();
        let command = new.command.as_ref().map(|command| command.run.to_string());
        let pass_through = new
            .command
            .as_ref()
            .is_some_and(|command| command.pass_through);
        let (standing, repick, is_dry) = new
            .plan
            .as_ref()
            .map(|plan| (plan.standing, plan.repick, plan.dry_run))
            .unwrap_or_default();
        let sent = new.plan.iter().flat_map(|plan| plan.files.values());
        let mut files: Vec<Sha256> = sent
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
                self.check_plan(caller, plan).await?,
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
                progress: Progress::default(),
            })
            .collect();
        let start_within = new.start_within.or(is_dry.then_some(DRY_START_WITHIN));
        let mut run = new_run(name, kind, stages, start_within)?;
        let generated = plan
            .generated
            .keys()
            .map(|name| (name.clone(), format!("{}/{name}", run.name)))
            .collect();
        run.options = RunOptions {
            only_online: new.online,
            repick,
            pass_through,
            generated,
            scope,
            ..run.options
        };
        run.standing = standing;
        // All that takes long comes before the transaction.
        let warnings = self.check_fleet(caller, &run, &plan).await;
        self.renderer.prepare(&run, &plan).await?;
        let plan_rows = PlanRows::new(&run.id, &plan);

        let mut db = self.database.write().await?;
        // A repeated request gets its run even if the fleet has changed since.
        if let Some(run) = already_made(&mut db, &request).await? {
            return db.commit().await.map(|()| run);
        }
        let warnings = warnings?;
        run.created_at = clock_mark::time_of_issue(&mut db).await?;
        run.options.issued_at = run.created_at;
        let action = if is_dry { "run.dry" } else { "run.create" };
        AuditEvent::new(
            action,
            format!(
                "{} on {}",
                command.as_ref().unwrap_or(&run.name),
                run.view().target
            ),
        )
        .in_run(&run.id)
        .record(&mut db, caller)
        .await?;
        if !is_dry {
            replace_standing(&mut db, &run).await?;
            for (stored_name, generator) in
                run.options.generated.values().zip(plan.generated.values())
            {
                secrets::generate(
                    &mut db,
                    &self.database.seal,
                    stored_name,
                    *generator,
                    caller.scope(),
                )
                .await?;
            }
        }
        runs::insert(&mut db, &run, &request).await?;
        plan_rows.insert(&mut db).await?;
        for listing in &plan.listings {
            files.push(blobs::put_listing(&mut db, listing, now()).await?);
        }
        expiry::name_blobs(&mut db, &run.id, &files).await?;
        Ok(api::Run {
            warnings,
            ..start(db, &run.id).await?
        })
    }

    /// Gives the warnings, or refuses now what would otherwise stop the run half-way.
    async fn check_fleet(&self, caller: &Caller, run: &Run, plan: &Plan) -> Result<Vec<String>> {
        let mut warnings: Vec<String> = plan.warnings.iter().map(ToString::to_string).collect();
        let mut db = self.database.read().await?;
        for stage in &plan.stages {
            let mut more = lookup::check_exclusions(&mut db, caller, &stage.target).await?;
            more.retain(|warning| !warnings.contains(warning));
            warnings.extend(more);
        }
        check_targets(&mut db, caller, run).await?;
        Ok(warnings)
    }

    pub async fn cancel_run(&self, caller: &Caller, id: &str) -> Result<api::Run> {
        let mut db = self.database.write().await?;
        let mut change = db.change_run(id).await?;
        if change.run.status.is_final() {
            return Err(Error::Conflict(format!(
                "{id} has already ended as {}",
                change.run.status
            )));
        }
        AuditEvent::new("run.cancel", &change.run.name)
            .in_run(id)
            .record(&mut db, caller)
            .await?;
        change.cancel(jobs::open_from(&mut db, id, 0, CANCELLED_AT_ONCE).await?);
        let mut run = db.apply(change).await?;
        db.commit().await?;
        // The answer says that no more will start. After a crash, the run is due and moves on by itself.
        while run.uncancelled_from.is_some() {
            let mut db = self.database.write().await?;
            run = rollout::advance(&mut db, id).await?;
            db.commit().await?;
        }
        tracing::info!(run = run.id, "run cancelled");
        Ok(run.view())
    }
}

/// The earlier one's nodes finish what they have begun.
async fn replace_standing(db: &mut Transaction<'_>, run: &Run) -> Result<()> {
    let earlier = if run.standing {
        runs::standing_named(db, &run.name).await?
    } else {
        None
    };
    let Some(id) = earlier else { return Ok(()) };
    let mut change = db.change_run(&id).await?;
    change.halt(
        jobs::open_in(db, &id).await?,
        format!("replaced by {}", run.id),
    );
    db.apply(change).await.map(drop)
}

/// Makes a new run's first moves, and commits.
async fn start(mut db: Transaction<'_>, id: &str) -> Result<api::Run> {
    let run = rollout::advance(&mut db, id).await?;
    db.commit().await?;
    tracing::info!(run = run.id, nodes = run.nodes, "run stored");
    Ok(run.view())
}

/// It gets its time when it is stored.
fn new_run(
    name: String,
    kind: RunKind,
    stages: Vec<Stage>,
    start_within: Option<Span>,
) -> Result<Run> {
    if start_within == Some(Span(0)) {
        return Err(Error::BadRequest(
            "the start deadline must be above zero; to leave out offline nodes, use --online"
                .to_owned(),
        ));
    }
    let start_within = start_within.unwrap_or(DEFAULT_START_WITHIN);
    Ok(Run {
        id: new_id("run_")?,
        name,
        kind,
        options: RunOptions {
            start_within,
            ..RunOptions::default()
        },
        status: Status::Pending,
        result: None,
        message: String::new(),
        standing: false,
        halted: false,
        uncancelled_from: None,
        nodes: 0,
        stages,
        created_at: Time::default(),
        finished_at: None,
        retry_of: None,
    })
}

/// An idempotency key is one operator's own.
fn request(caller: &Caller, key: Option<String>, body: &impl serde::Serialize) -> Request {
    let key = key.map(|key| format!("{} {key}", caller.operator.key_hash));
    Request {
        key,
        hash: Sha256::of(wire::to_json(body).as_bytes()),
    }
}

async fn already_made(db: &mut Db, request: &Request) -> Result<Option<api::Run>> {
    let Some(key) = &request.key else {
        return Ok(None);
    };
    match runs::with_key(db, key).await? {
        Some((id, hash)) if hash != request.hash => Err(Error::Conflict(format!(
            "this idempotency key made {id} from another request; use a new key"
        ))),
        Some((id, _)) => Ok(Some(lookup::run(db, &id).await?.view())),
        None => Ok(None),
    }
}

/// After a stage that waits, more nodes may have come.
async fn check_targets(db: &mut Db, caller: &Caller, run: &Run) -> Result<()> {
    let mut fleet_is_known = !run.standing;
    for (index, Stage { plan, .. }) in (0..).zip(&run.stages) {
        let selector = &plan.target;
        fleet_is_known &= plan.count.unwrap_or(0) == 0;
        // Nearly always the first node settles it, and a large fleet need not be read.
        if plan.pick.is_none()
            && selector.literal().is_none()
            && nodes::count(db).await?.saturating_mul(plan.steps.len()) <= MAX_STAGE_STEPS
        {
            let first = lookup::select(db, Some(selector), caller.scope(), "", 1).await?;
            if first
                .iter()
                .any(|node| node.takes_work(selector, run.options.only_online))
            {
                continue;
            }
        }
        let place = if run.stages.len() > 1 {
            format!("the stage {}: ", plan.name)
        } else {
            String::new()
        };
        let matching = lookup::select(db, Some(selector), caller.scope(), "", usize::MAX).await?;
        if matching.is_empty() && plan.count.is_none() && !run.standing && caller.scope().is_some()
        {
            caller.confine(
                lookup::select(db, Some(selector), None, "", 1)
                    .await?
                    .is_empty(),
                format!("all that matches `{selector}`"),
            )?;
        }
        let pick = if plan.pick.is_some() && !run.options.repick {
            members::pick(db, &run.name, &plan.name).await?
        } else {
            None
        };
        if let Some(fault) =
            pick.and_then(|pick| stage_selection::pick_fault(run, index, &matching, &pick))
        {
            return Err(Error::Conflict(format!("the stage {}: {fault}", plan.name)));
        }
        if matching.len().saturating_mul(plan.steps.len()) > MAX_STAGE_STEPS {
            return Err(Error::TooLarge(format!(
                "a stage may have {MAX_STAGE_STEPS} steps over all its nodes; narrow the target"
            )));
        }
        if !fleet_is_known
            || plan.count.is_some()
            || matching
                .iter()
                .any(|node| node.takes_work(selector, run.options.only_online))
        {
            continue;
        }
        let reasons: Vec<String> = matching
            .iter()
            .take(10)
            .map(|node| format!("{} is {}", node.name, node.status().as_str()))
            .collect();
        return Err(Error::NoMatch(match reasons.is_empty() {
            true => {
                format!(
                    "{place}no node matches `{selector}`; {}",
                    lookup::advice(db, caller, selector).await?
                )
            }
            false => format!(
                "{place}no node that matches `{selector}` can be given this work: {}",
                reasons.join(", ")
            ),
        }));
    }
    Ok(())
}
