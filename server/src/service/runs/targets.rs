//! Refuses, before it is stored, a run that the fleet cannot take.

use std::collections::BTreeMap;

use dialhome_shared::plan::{self, Plan, PlannedStep};
use dialhome_shared::selector::Selector;
use dialhome_shared::text;

use crate::domain::node::{Membership, Node};
use crate::domain::picks::Pick;
use crate::domain::run::{Run, Stage};
use crate::domain::stage_selection;
use crate::service::caller::Caller;
use crate::service::error::{Error, Result};
use crate::service::{lookup, picks};
use crate::store::{Db, nodes};

/// Nodes times steps.
const MAX_STAGE_STEPS: usize = 2_000_000;

/// Gives the warnings, or refuses now what would otherwise stop the run half-way.
pub async fn check_fleet(
    db: &mut Db,
    caller: &Caller,
    run: &Run,
    plan: &Plan,
    only: Option<&Selector>,
) -> Result<Vec<String>> {
    let mut warnings: Vec<String> = plan.warnings.iter().map(ToString::to_string).collect();
    let selectors = plan
        .stages
        .iter()
        .flat_map(|stage| stage.run_on.iter().chain([&stage.target]));
    let selectors: Vec<&Selector> = selectors.chain(only).collect();
    for selector in selectors {
        let mut more = lookup::check_for_slips(db, caller, selector).await?;
        more.retain(|warning| !warnings.contains(warning));
        warnings.extend(more);
    }
    match only {
        Some(only) => must_match(db, caller, only, "--only").await?,
        None => check_targets(db, caller, run).await?,
    }
    check_agents(db, caller, run, plan, only).await?;
    warnings.extend(check_run_on(db, caller, run, plan).await?);
    Ok(warnings)
}

/// The nodes that `--pick` names, by stage.
pub async fn named_picks(
    db: &mut Db,
    caller: &Caller,
    plan: &Plan,
    given: &BTreeMap<String, Vec<String>>,
) -> Result<BTreeMap<String, Pick>> {
    let picking: BTreeMap<&str, u32> = plan
        .stages
        .iter()
        .filter_map(|stage| Some((stage.name.as_str(), stage.pick?)))
        .collect();
    let mut picks = BTreeMap::new();
    for (stage, names) in given {
        let Some(size) = picking.get(stage.as_str()) else {
            let advice = text::suggest(stage, &picking.keys().copied().collect::<Vec<_>>());
            return Err(Error::BadRequest(format!(
                "no stage with `pick` has the name `{}`; {advice}",
                text::shorten(stage, 80)
            )));
        };
        let mut pick = BTreeMap::new();
        for name in names.iter().take(*size as usize + 1) {
            let node = lookup::node(db, caller, name).await?;
            if node.membership != Membership::Member {
                return Err(Error::Conflict(format!(
                    "{} is {}, so it cannot be picked",
                    node.name,
                    node.status().as_str()
                )));
            }
            pick.insert(node.id, node.name);
        }
        if pick.len() != *size as usize {
            return Err(Error::BadRequest(format!(
                "the stage {stage} picks {}; give --pick once for each",
                text::count(*size as usize, "node")
            )));
        }
        picks.insert(stage.clone(), pick.into_iter().collect());
    }
    Ok(picks)
}

async fn must_match(db: &mut Db, caller: &Caller, selector: &Selector, place: &str) -> Result<()> {
    if !lookup::select(db, Some(selector), caller.scope(), "", 1)
        .await?
        .is_empty()
    {
        return Ok(());
    }
    let is_anywhere = !lookup::select(db, Some(selector), None, "", 1)
        .await?
        .is_empty();
    caller.confine(
        !is_anywhere,
        format!("every node that matches `{selector}`"),
    )?;
    let advice = lookup::advice(db, caller, selector).await?;
    Err(Error::NoMatch(format!(
        "{place}: no node matches `{selector}`; {advice}"
    )))
}

/// A step that is sure to run must have a node to run on, unless more nodes may come first. Any other gets a warning.
async fn check_run_on(db: &mut Db, caller: &Caller, run: &Run, plan: &Plan) -> Result<Vec<String>> {
    let is_partial = run.options.is_partial;
    let mut warnings = Vec::new();
    let mut fleet_is_known = !run.standing;
    for stage in &plan.stages {
        fleet_is_known &= is_partial || stage.count.unwrap_or(0) == 0;
        for selector in &stage.run_on {
            let Some((place, step, is_sure)) = surest_step(plan, stage, selector) else {
                continue;
            };
            let which = format!("`run_on` of step {} ({})", place + 1, step.name);
            match must_match(db, caller, selector, &which).await {
                Err(Error::NoMatch(_)) if !fleet_is_known => {}
                Err(Error::NoMatch(why)) if is_partial || !is_sure => warnings.push(why),
                checked => checked?,
            }
            if step.protocol() > 1 {
                let matching =
                    lookup::select(db, Some(selector), caller.scope(), "", usize::MAX).await?;
                let all: Vec<&Node> = matching
                    .iter()
                    .filter(|node| node.membership != Membership::Revoked)
                    .collect();
                if all.iter().all(|node| node.is_too_old_for(step.protocol()))
                    && let Some(refusal) = stage_selection::too_old(&all, step.protocol(), selector)
                {
                    return Err(Error::Conflict(format!(
                        "nothing was started, because of {which}: {refusal}"
                    )));
                }
            }
        }
    }
    Ok(warnings)
}

/// One of the stage's steps with this `run_on`, with its place and whether it is sure to run.
fn surest_step<'a>(
    plan: &'a Plan,
    stage: &plan::Stage,
    selector: &Selector,
) -> Option<(u32, &'a PlannedStep, bool)> {
    let judge = |place: u32| {
        let step = plan
            .steps
            .get(place as usize)
            .filter(|step| step.run_on() == Some(selector))?;
        let is_sure = stage.count != Some(0)
            && stage.steps.contains(&place)
            && !step.is_conditional()
            && !step.policy().continue_on_error;
        Some((place, step, is_sure))
    };
    (stage.steps.start..stage.end())
        .filter_map(judge)
        .min_by_key(|(.., is_sure)| !is_sure)
}

async fn check_agents(
    db: &mut Db,
    caller: &Caller,
    run: &Run,
    plan: &Plan,
    only: Option<&Selector>,
) -> Result<()> {
    for stage in plan.stages.iter().filter(|stage| stage.protocol > 1) {
        let old = nodes::older_than(db, stage.protocol).await?;
        let is_meant = |node: &&Node| {
            node.matches(&stage.target)
                && node.is_in(caller.scope())
                && only.is_none_or(|only| node.matches(only))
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
            Some(_) if !run.options.checks_drift && stage.settle.is_some() => {
                "`settle` needs a newer agent".to_owned()
            }
            Some((number, step)) if !run.options.checks_drift => {
                format!(
                    "step {number} ({}) has an action or key that needs a newer agent",
                    step.name
                )
            }
            _ => "a drift check needs a newer agent".to_owned(),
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
                format!("every node that matches `{selector}`"),
            )?;
        }
        if plan.pick.is_some()
            && let Some(fault) = picks::history(db, &run.name, &plan.name)
                .await?
                .fault(run, index, &matching)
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
