//! Decides which nodes a stage with `pick` takes. A blank machine must never start a second cluster.

use std::cmp::Reverse;

use dialhome_shared::text::{self, some_names};

use super::node::{Membership, Node};
use super::run::{Run, Stage};
use super::successes::{Experience, Successes};

/// The IDs and names of the nodes that a stage picked.
pub type Pick = Vec<(String, String)>;

/// What earlier runs of a plan have left for one of its stages.
#[derive(Default)]
pub struct PickHistory {
    pub last: Option<Pick>,
    pub successes: Successes,
    pub at_work: Vec<AtWork>,
}

/// A node that has yet to end the stage in an open run.
pub struct AtWork {
    pub node: String,
    pub name: String,
    pub run: String,
}

pub enum Picked<'a> {
    Nodes(Vec<&'a Node>),
    /// It is to be one of these, which are offline.
    Awaited(Vec<&'a Node>),
    /// It is to be one of these, which cannot be given the work.
    Unable(Vec<&'a Node>),
}

impl Run {
    /// Whether it may yet give a pick to another node.
    pub fn is_waiting_to_repick(&self) -> bool {
        let will_repick = |Stage { plan, progress }: &Stage| {
            plan.pick.is_some()
                && !progress.is_open
                && !progress.is_inherited
                && (self.options.repick || self.options.picks.contains_key(&plan.name))
        };
        !self.halted && !self.status.is_final() && self.stages.iter().any(will_repick)
    }

    /// The stage of this name, if it has picked nodes that are at it or are yet to start it.
    pub fn unfinished_pick_stage(&self, name: &str) -> Option<u32> {
        let is_unfinished = |stage @ Stage { plan, progress }: &Stage| {
            let is_ahead = progress.is_inherited && !progress.is_open && !self.halted;
            plan.name == name && plan.pick.is_some() && (stage.is_busy() || is_ahead)
        };
        self.stages
            .iter()
            .position(is_unfinished)
            .map(|index| index as u32)
    }
}

impl PickHistory {
    fn was_picked(&self, node: &Node) -> bool {
        self.last.iter().flatten().any(|(id, _)| *id == node.id)
    }

    /// Why the run cannot pick as it is asked to. `fleet` holds at least the nodes that match the stage's target.
    pub fn fault(&self, run: &Run, index: u32, fleet: &[Node]) -> Option<String> {
        let plan = &run.stages.get(index as usize)?.plan;
        let is_there =
            |node: &&Node| node.membership == Membership::Member && node.matches(&plan.target);
        let there: Vec<&Node> = fleet.iter().filter(is_there).collect();
        let gone = |pick: &Pick| {
            let lacking = pick
                .iter()
                .filter(|(id, _)| there.iter().all(|node| node.id != *id));
            let names: Vec<&String> = lacking.map(|(_, name)| name).collect();
            (!names.is_empty()).then(|| {
                format!(
                    "its picked node {} is gone, or no longer matches `{}`",
                    some_names(&names),
                    plan.target
                )
            })
        };
        if let Some(named) = run.options.picks.get(&plan.name) {
            return gone(named)
                .or_else(|| self.rival(&|node| named.iter().any(|(id, _)| id == node)))
                .or_else(|| self.passes_over_proven(named, run, index, &there));
        }
        let last = self.last.as_ref().filter(|_| !run.options.repick)?;
        let size = plan.pick? as usize;
        let resized = || {
            let before = text::count(last.len(), "node");
            (size != last.len())
                .then(|| format!("it picked {before} earlier, but `pick` is now {size}"))
        };
        let fault = gone(last).or_else(resized)?;
        Some(format!(
            "{fault}; if another node may take its place, apply with --repick"
        ))
    }

    /// A node that is to lose its pick, but may yet do the stage, would start a cluster beside the new pick's.
    pub fn rival(&self, is_picked: &dyn Fn(&str) -> bool) -> Option<String> {
        let mut at_work = self.at_work.iter();
        let AtWork { name, run, .. } = at_work.find(|other| !is_picked(&other.node))?;
        Some(format!(
            "{name} still has this stage to do in {run}, so its pick cannot move; wait for that run, or end it with `dialhome cancel {run}`, and if {name} is dead, retire it with --gone"
        ))
    }

    fn passes_over_proven(
        &self,
        named: &Pick,
        run: &Run,
        index: u32,
        there: &[&Node],
    ) -> Option<String> {
        let is_named = |node: &Node| named.iter().any(|(id, _)| *id == node.id);
        let is_proven =
            |node: &Node| self.successes.experience(&node.id, run, index) == Experience::Proven;
        let blank = there
            .iter()
            .find(|node| is_named(node) && !is_proven(node) && !self.was_picked(node))?;
        let proven = there
            .iter()
            .filter(|node| !is_named(node) && is_proven(node) && !node.is_retiring());
        let proven: Vec<&String> = proven.map(|node| &node.name).collect();
        (!proven.is_empty()).then(|| {
            format!(
                "{} has never succeeded in this part of the plan, so it would start from scratch beside the nodes that have; pick from {}",
                blank.name,
                some_names(&proven)
            )
        })
    }

    /// The nodes that the stage must take, if they are in the fleet.
    pub fn is_fixed(&self, run: &Run, index: u32, node: &Node) -> bool {
        let stage = run.stages.get(index as usize);
        match stage.and_then(|stage| run.options.picks.get(&stage.plan.name)) {
            Some(named) => named.iter().any(|(id, _)| *id == node.id),
            None => self.was_picked(node) && !(run.options.repick && node.is_retiring()),
        }
    }

    /// `able` are those of `meant` that can be given the work, by name.
    pub fn choose<'a>(
        &self,
        run: &Run,
        index: u32,
        size: usize,
        meant: &[&'a Node],
        mut able: Vec<&'a Node>,
    ) -> Picked<'a> {
        let experience = |node: &Node| self.successes.experience(&node.id, run, index);
        let is_fixed = |node: &Node| self.is_fixed(run, index, node);
        // Successes from before 0.2.0 may have expired with their runs. A rebuilt machine is still the youngest.
        let youth = |node: &Node| {
            (self.last.is_some() && experience(node) < Experience::Proven)
                .then_some(node.created_at)
        };
        able.sort_by_key(|node| {
            (
                !is_fixed(node),
                Reverse(experience(node)),
                youth(node),
                !node.online,
            )
        });
        able.truncate(size);
        able.sort_by_key(|node| &node.name);

        let new = able.iter().filter(|node| !is_fixed(node));
        let Some(least) = new.min_by_key(|node| (experience(node), node.online)) else {
            return Picked::Nodes(able);
        };
        let others = |is_wanted: &dyn Fn(&Node) -> bool| -> Vec<&'a Node> {
            let staying = meant
                .iter()
                .copied()
                .filter(|node| node.membership == Membership::Member && !node.is_retiring());
            staying.filter(|node| is_wanted(node)).collect()
        };
        let passed_over =
            others(&|node| experience(node) > experience(least) && !able.contains(&node));
        if !passed_over.is_empty() {
            Picked::Unable(passed_over)
        } else if !least.online && experience(least) > Experience::Blank {
            Picked::Awaited(others(&|node| {
                !node.online && experience(node) == experience(least)
            }))
        } else {
            Picked::Nodes(able)
        }
    }
}
