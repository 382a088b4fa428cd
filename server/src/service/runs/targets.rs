//! Refuses, before it is stored, a run that the fleet cannot take.

use dialhome_shared::plan::Plan;

use crate::domain::node::Node;
use crate::domain::run::{Run, Stage};
use crate::domain::stage_selection;
use crate::service::caller::Caller;
use crate::service::error::{Error, Result};
use crate::service::lookup;
use crate::store::{Db, members, nodes};

/// Nodes times steps.
const MAX_STAGE_STEPS: usize = 2_000_000;

/// Gives the warnings, or refuses now what would otherwise stop the run half-way.
pub async fn check_fleet(
    db: &mut Db,
    caller: &Caller,
    run: &Run,
    plan: &Plan,
) -> Result<Vec<String>> {
    let mut warnings: Vec<String> = plan.warnings.iter().map(ToString::to_string).collect();
    for stage in &plan.stages {
        let mut more = lookup::check_exclusions(db, caller, &stage.target).await?;
        more.retain(|warning| !warnings.contains(warning));
        warnings.extend(more);
    }
    check_targets(db, caller, run).await?;
    check_agents(db, caller, run, plan).await?;
    Ok(warnings)
}

async fn check_agents(db: &mut Db, caller: &Caller, run: &Run, plan: &Plan) -> Result<()> {
    for stage in plan.stages.iter().filter(|stage| stage.protocol > 1) {
        let old = nodes::older_than(db, stage.protocol).await?;
        let is_meant = |node: &&Node| {
            node.matches(&stage.target)
                && node.is_in(caller.scope())
                && node.takes_work(&stage.target, run.options.only_online)
        };
        let old: Vec<&Node> = old.iter().filter(is_meant).collect();
        let Some(refusal) = stage_selection::too_old(&old, stage.protocol, &stage.target) else {
            continue;
        };
        let places = stage.steps.clone().chain(stage.on_failure.clone());
        let mut steps =
            places.filter_map(|place| Some((place + 1, plan.steps.get(place as usize)?)));
        let cause = match steps.find(|(_, step)| step.protocol() >= stage.protocol) {
            Some((number, step)) if !run.options.checks_drift => {
                format!("step {number} ({}) has a newer action or key", step.name)
            }
            _ => "a drift check is newer".to_owned(),
        };
        return Err(Error::Conflict(format!(
            "nothing was started, since {cause}: {refusal}"
        )));
    }
    Ok(())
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
