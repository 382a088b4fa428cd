//! Gives each node its place in a run that is `--only` for some. The others keep theirs from the plan's last run.

use std::collections::BTreeSet;

use dialhome_shared::plan::{Plan, PlannedStep};
use dialhome_shared::selector::Selector;
use dialhome_shared::step::Status;
use dialhome_shared::text::some_names;

use super::node::{Membership, Node};
use super::picks::PickHistory;
use super::run::Run;
use super::stage_selection::Member;

/// What earlier runs have left for one stage of the plan.
#[derive(Default)]
pub struct Earlier {
    pub history: PickHistory,
    /// The nodes of the stage of that name in the last run, and those of them that succeeded.
    pub members: BTreeSet<String>,
    pub succeeded: BTreeSet<String>,
    /// By node and name.
    pub outputs: BTreeSet<(String, String)>,
}

pub struct Loaded<'a> {
    /// Within the run's scope, by name.
    pub fleet: &'a [Node],
    pub last_run: Option<&'a str>,
    /// For each stage.
    pub stages: &'a [Earlier],
}

/// Those that are to run have no status. An error says what is missing.
pub fn members(
    run: &Run,
    plan: &Plan,
    only: &Selector,
    loaded: &Loaded,
) -> Result<Vec<Member>, String> {
    let mut members = Vec::new();
    let mut placed = BTreeSet::new();
    let mut missing = Vec::new();
    for (index, (stage, earlier)) in (0..).zip(plan.stages.iter().zip(loaded.stages)) {
        let history = &earlier.history;
        if stage.pick.is_some() {
            let unpicked = || {
                history
                    .last
                    .is_none()
                    .then(|| "it has not picked a node yet; apply the whole plan first".to_owned())
            };
            if let Some(fault) = history.fault(run, index, loaded.fleet).or_else(unpicked) {
                return Err(format!("the stage {}: {fault}", stage.name));
            }
        }
        let mut lacking = Vec::new();
        for node in loaded.fleet {
            let is_meant = node.matches(&stage.target)
                && !run.leaves_out(node)
                && !stage
                    .except
                    .iter()
                    .any(|other| placed.contains(&(*other, &node.id)))
                && (stage.pick.is_none() || history.is_fixed(run, index, node));
            if !is_meant {
                continue;
            }
            placed.insert((index, &node.id));
            let member = Member::new(index, node);
            let was_in_plan = stage.pick.is_some()
                || loaded.last_run.is_none()
                || earlier.members.contains(&node.id)
                || history.successes.count(&node.id) > 0;
            if node.matches(only) && node.takes_work(only, run.options.only_online) {
                members.push(member);
            } else if node.membership == Membership::Member && earlier.succeeded.contains(&node.id)
            {
                members.push(Member {
                    status: Some(Status::Succeeded),
                    ..member
                });
            } else if node.membership == Membership::Member && was_in_plan {
                lacking.push(&node.name);
            }
        }
        missing.push(lacking);
    }
    match first_gap(plan, &members, &missing, loaded) {
        Some(gap) => Err(format!(
            "{gap}; add what is missing to --only, or apply the whole plan"
        )),
        None => Ok(members),
    }
}

/// Of what the steps that are to run read of other nodes.
fn first_gap(
    plan: &Plan,
    members: &[Member],
    missing: &[Vec<&String>],
    loaded: &Loaded,
) -> Option<String> {
    let steps_at =
        |places: std::ops::Range<u32>| places.filter_map(|place| plan.steps.get(place as usize));
    let is_to_run = |index: &u32| {
        members
            .iter()
            .any(|member| member.stage == *index && member.status.is_none())
    };
    let running = (0..)
        .zip(&plan.stages)
        .filter(|(index, _)| is_to_run(index));
    let steps: Vec<&PlannedStep> = running
        .flat_map(|(_, stage)| steps_at(stage.steps.start..stage.on_failure.end))
        .collect();
    let last_run = loaded
        .last_run
        .map_or("the plan has no earlier run".to_owned(), |id| {
            format!("the plan's last run is {id}")
        });

    for (index, ((stage, earlier), lacking)) in
        (0..).zip(plan.stages.iter().zip(loaded.stages).zip(missing))
    {
        let name = &stage.name;
        let readers = steps.iter().filter(|step| step.reads.stages.contains(name));
        let Some(reader) = readers.clone().next() else {
            continue;
        };
        let gap = |what: String| {
            Some(format!(
                "the step `{}` reads the stage {name}, but {what} ({last_run})",
                reader.name
            ))
        };
        let placed: Vec<&Member> = members
            .iter()
            .filter(|member| member.stage == index)
            .collect();
        if !lacking.is_empty() {
            return gap(format!("{} did not succeed there", some_names(lacking)));
        }
        if placed.is_empty() && stage.count != Some(0) && stage.except.is_empty() {
            return gap("no node was in that stage".to_owned());
        }
        let read: BTreeSet<&String> = readers.flat_map(|step| &step.reads.outputs).collect();
        let captured = steps_at(stage.steps.clone()).filter(|step| !step.is_optional());
        for output in captured
            .filter_map(PlannedStep::capture)
            .map(str::to_owned)
            .filter(|output| read.contains(output))
        {
            let lacks_it = |member: &&&Member| {
                member.status.is_some()
                    && !earlier
                        .outputs
                        .contains(&(member.node.clone(), output.clone()))
            };
            if let Some(member) = placed.iter().find(lacks_it) {
                return gap(format!("{} has not captured `{output}`", member.name));
            }
        }
    }
    None
}
