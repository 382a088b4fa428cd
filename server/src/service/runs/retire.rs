//! An operator's request to retire a node.

use dialhome_shared::api::{self, Retire};

use super::{Runs, already_made, request, start, start_deadline};
use crate::domain::job::Job;
use crate::domain::node::{Departure, Membership, Node, Retirement};
use crate::domain::{self, stage_selection};
use crate::service::audit::Actor;
use crate::service::caller::Caller;
use crate::service::error::{Error, Result};
use crate::service::{lookup, removal, retirement};
use crate::store::{Db, jobs, kept_leaves, members, runs};

impl Runs {
    /// For a node that is being retired already, it gives that run.
    pub async fn retire_node(
        &self,
        caller: &Caller,
        name_or_id: &str,
        retire: Retire,
        key: Option<String>,
    ) -> Result<api::Retirement> {
        let request = request(caller, key, &(name_or_id, &retire));
        let mut db = self.database.write().await?;
        if let Some(run) = already_made(&mut db, &request).await? {
            let node = run.retires.clone().unwrap_or_default();
            return db.commit().await.map(|()| api::Retirement {
                node,
                run: Some(run),
                warnings: Vec::new(),
            });
        }
        let mut node = lookup::node(&mut db, caller, name_or_id).await?;
        let earlier = node.retirement.as_deref();
        let replaced = earlier.filter(|earlier| earlier.cause == Departure::Replaced);
        let open = earlier.filter(|earlier| earlier.is_open);
        let retirement = Retirement {
            name: replaced.map_or(&node.name, |earlier| &earlier.name).clone(),
            cause: replaced.map_or(Departure::Retired, |earlier| earlier.cause),
            is_gone: retire.gone || replaced.is_some() || open.is_some_and(|open| open.is_gone),
            scope: open.map_or(caller.scope().cloned(), |open| open.scope.clone()),
            start_within: start_deadline(retire.start_within)?,
            run: None,
            is_open: true,
        };
        if let Some(run) = open.and_then(|open| open.run.as_ref()) {
            let scope = lookup::run(&mut db, run).await?.options.scope;
            caller.confine(
                caller.operator.covers(scope.as_ref()),
                format!("{run}, which retires it,"),
            )?;
        }
        let warnings = check_leaves(&mut db, caller, &node, retirement.is_gone).await?;
        let name = retirement.name.clone();
        let actor = Actor::Operator(caller);
        let run = match retirement::begin(&mut db, &mut node, retirement, actor, &request).await? {
            Some(id) => Some(start(db, &id).await?),
            None => db.commit().await.map(|()| None)?,
        };
        removal::log(
            &node,
            if run.is_some() {
                "is being retired"
            } else {
                "retired"
            },
        );
        Ok(api::Retirement {
            node: name,
            run,
            warnings,
        })
    }
}

/// Refuses now what would stop the retirement half-way, or gives warnings.
async fn check_leaves(
    db: &mut Db,
    caller: &Caller,
    node: &Node,
    is_gone: bool,
) -> Result<Vec<String>> {
    let name = &node.name;
    let leaves = kept_leaves::of_node(db, &node.id).await?;
    if !is_gone && !leaves.is_empty() && node.membership != Membership::Member {
        return Err(Error::Conflict(format!(
            "{name} is {}, so it cannot run its own `on_leave` steps; add --gone for those with `run_on`",
            node.status().as_str()
        )));
    }
    if !is_gone && leaves.is_empty() {
        let open = jobs::open_on(db, &node.id).await?;
        let is_begun = |job: &&Job| job.offered && (job.is_plan || job.owner.is_some());
        if let Some(Job { run, .. }) = open.iter().find(is_begun) {
            return Err(Error::Conflict(format!(
                "{name} is busy with {run}; retire it when that has ended, or now with --gone"
            )));
        }
    }
    for leave in &leaves {
        let source = lookup::run(db, &leave.run).await?;
        let target = node.id.parse().map_err(Error::BadRequest)?;
        for stage in domain::retirement::stages(&source, std::slice::from_ref(leave), &target) {
            let too_old = stage_selection::too_old(&[node], stage.plan.protocol, name);
            if let Some(why) = too_old.filter(|_| !is_gone) {
                return Err(Error::Conflict(format!("nothing was started, since {why}")));
            }
            if !caller.operator.covers(source.options.scope.as_ref()) {
                check_reach(db, caller, &source.id, stage.plan.steps).await?;
            }
        }
    }
    let warning = match (is_gone, node.online) {
        (true, true) => Some(format!(
            "{name} seems to be online, but its own `on_leave` steps are left out"
        )),
        (false, false) => Some(format!(
            "{name} is offline; if it is dead, `dialhome node retire {name} --gone` continues without it"
        )),
        _ => None,
    };
    let mut warnings = Vec::from_iter(warning.filter(|_| !leaves.is_empty()));
    let own_suffix = caller
        .scope()
        .map(|scope| format!("@{scope}"))
        .unwrap_or_default();
    for plan in members::plans_picking(db, &node.id).await? {
        if plan.ends_with(&own_suffix) {
            warnings.push(format!(
                "{name} is a picked node of the plan {plan}; once it has left, apply that plan with --repick"
            ));
        }
    }
    Ok(warnings)
}

/// The steps are of a plan that a wider key has applied.
async fn check_reach(
    db: &mut Db,
    caller: &Caller,
    run: &str,
    places: std::ops::Range<u32>,
) -> Result<()> {
    for place in places {
        let (step, _) = runs::planned_step(db, run, place).await?;
        if let Some(selector) = step.run_on() {
            let is_reached = !lookup::select(db, Some(selector), caller.scope(), "", 1)
                .await?
                .is_empty();
            caller.confine(
                is_reached,
                format!("every node that its `on_leave` may run on, `{selector}`,"),
            )?;
        }
    }
    Ok(())
}
