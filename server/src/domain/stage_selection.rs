//! Decides which nodes a stage takes, and when it has them.

use std::collections::BTreeMap;

use dialhome_shared::api::NodeStatus;
use dialhome_shared::id::JobId;
use dialhome_shared::plan::Stage;
use dialhome_shared::step::Status;
use dialhome_shared::text::{self, some_names};

use super::node::{Membership, Node};
use super::picks::{PickHistory, Picked};
use super::run::Run;

/// By node and stage: how each member has fared, if it has ended.
#[derive(Default)]
pub struct NodeResults(BTreeMap<String, BTreeMap<u32, Option<Status>>>);

/// One node of one stage.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub stage: u32,
    pub node: String,
    pub name: String,
    /// `None` until its steps have ended.
    pub status: Option<Status>,
    /// Its latest job that has ended, which in a retry is at first the earlier run's.
    pub job: Option<JobId>,
}

impl Member {
    pub fn new(stage: u32, node: &Node) -> Self {
        Self {
            stage,
            node: node.id.clone(),
            name: node.name.clone(),
            status: None,
            job: None,
        }
    }
}

pub enum Selection<'a> {
    Ready(Vec<&'a Node>),
    Waiting(String),
    Impossible(String),
}

impl NodeResults {
    pub fn of(members: &[Member]) -> Self {
        let mut results = Self::default();
        for member in members {
            results
                .0
                .entry(member.node.clone())
                .or_default()
                .insert(member.stage, member.status);
        }
        results
    }

    fn has(&self, node: &Node, stage: u32) -> bool {
        self.0
            .get(&node.id)
            .is_some_and(|stages| stages.contains_key(&stage))
    }

    pub fn has_failed(&self, node: &str) -> bool {
        self.0.get(node).is_some_and(|stages| {
            stages
                .values()
                .flatten()
                .any(|status| *status != Status::Succeeded)
        })
    }

    pub fn is_at_work(&self, node: &Node) -> bool {
        self.0
            .get(&node.id)
            .is_some_and(|stages| stages.values().any(Option::is_none))
    }

    /// Whether the stage is meant for the node, whatever state that is in.
    pub fn is_for(&self, run: &Run, stage: u32, node: &Node) -> bool {
        let Some(plan) = run.stages.get(stage as usize).map(|stage| &stage.plan) else {
            return false;
        };
        node.matches_as_of(&plan.target, run.options.issued_at)
            && !plan.except.iter().any(|other| self.has(node, *other))
    }

    /// The first stage before `end` that a node has missed by coming late. A pick never takes one.
    pub fn missed(&self, run: &Run, node: &Node, end: u32) -> Option<u32> {
        let open_to_all = (0..end)
            .zip(&run.stages)
            .filter(|(_, stage)| stage.plan.pick.is_none());
        open_to_all
            .map(|(index, _)| index)
            .find(|stage| !self.has(node, *stage) && self.is_for(run, *stage, node))
    }
}

/// `fleet` holds at least the nodes that match the stage's target, by name.
pub fn select<'a>(
    run: &Run,
    index: u32,
    fleet: &'a [Node],
    results: &NodeResults,
    history: &PickHistory,
) -> Selection<'a> {
    let Some(plan) = run.stages.get(index as usize).map(|stage| &stage.plan) else {
        return Selection::Ready(Vec::new());
    };
    let meant: Vec<&Node> = fleet
        .iter()
        .filter(|node| results.is_for(run, index, node))
        .collect();
    let is_able = |node: &&Node| {
        node.takes_work(&plan.target, run.options.only_online)
            && !results.has_failed(&node.id)
            && !run.leaves_out(node)
    };
    let able: Vec<&Node> = meant.iter().copied().filter(is_able).collect();
    let absent = || describe_uncounted(run, index, fleet, results);

    let wanted = plan
        .count
        .or(plan.pick.filter(|_| run.standing))
        .unwrap_or(0) as usize;
    let online = able.iter().filter(|node| node.online).count();
    if let Some(fault) = history.fault(run, index, fleet) {
        return Selection::Impossible(fault);
    }
    if online < wanted {
        return Selection::Waiting(format!("{online} of {wanted}{}", absent()));
    }
    let Some(size) = plan.pick.map(|size| size as usize) else {
        let is_emptied = meant.is_empty()
            && fleet
                .iter()
                .any(|node| plan.except.iter().any(|other| results.has(node, *other)));
        return match able.is_empty() && !run.standing && !is_emptied && plan.count != Some(0) {
            true => Selection::Impossible(format!(
                "no node that matches `{}` can be given this work{}",
                plan.target,
                absent()
            )),
            false => Selection::Ready(able),
        };
    };

    if let Some(node) = meant.iter().find(|node| {
        history.is_fixed(run, index, node)
            && node.membership == Membership::Member
            && !is_able(node)
    }) {
        return Selection::Impossible(format!(
            "its picked node {} cannot be given this work{}",
            node.name,
            absent()
        ));
    }
    if able.len() < size {
        return Selection::Impossible(format!(
            "it must pick {}, but has {}{}",
            text::count(size, "node"),
            able.len(),
            absent()
        ));
    }
    let only = |nodes: Vec<&Node>| {
        let names: Vec<&String> = nodes.iter().map(|node| &node.name).collect();
        format!(
            "the pick goes to a node that has succeeded in this plan: {}{}",
            some_names(&names),
            absent()
        )
    };
    match history.choose(run, index, size, &meant, able) {
        Picked::Nodes(nodes) => match history.rival(&|id| nodes.iter().any(|node| node.id == id)) {
            Some(why) => Selection::Impossible(why),
            None => Selection::Ready(nodes),
        },
        Picked::Awaited(nodes) => Selection::Waiting(only(nodes)),
        Picked::Unable(nodes) => Selection::Impossible(only(nodes)),
    }
}

/// Who is not counted, and why; each part starts with `; `.
fn describe_uncounted(run: &Run, index: u32, fleet: &[Node], results: &NodeResults) -> String {
    let Some(plan) = run.stages.get(index as usize).map(|stage| &stage.plan) else {
        return String::new();
    };
    let mut groups: BTreeMap<(u8, &str), Vec<&str>> = BTreeMap::new();
    for node in fleet.iter().filter(|node| node.matches(&plan.target)) {
        let group = match node.status() {
            _ if !node.matches_as_of(&plan.target, run.options.issued_at) => (
                5,
                "not counted, as the node chose its own name (use a label, or a token with --name):",
            ),
            _ if !results.is_for(run, index, node) => continue,
            _ if results.has_failed(&node.id) => (3, "failed earlier:"),
            _ if run.leaves_out(node) => (6, "being retired:"),
            NodeStatus::Online => continue,
            NodeStatus::Expected => (0, "missing"),
            NodeStatus::Offline => (1, "offline:"),
            NodeStatus::Unapproved => (2, "not approved:"),
            NodeStatus::Revoked => (4, "revoked:"),
        };
        groups.entry(group).or_default().push(&node.name);
    }
    groups
        .iter()
        .map(|((_, why), names)| format!("; {why} {}", some_names(names)))
        .collect()
}

/// Wanted and found, if more nodes fall short of the stage's `require` than may fail. Those that are
/// offline may have changed, and check for themselves.
pub fn unmet_requirement(plan: &Stage, chosen: &[&Node]) -> Option<String> {
    let requirement = plan.require.as_ref()?;
    let short: Vec<String> = chosen
        .iter()
        .filter(|node| node.online)
        .map(|node| (&node.name, requirement.unmet(&node.facts.parse())))
        .filter(|(_, unmet)| !unmet.is_empty())
        .map(|(name, unmet)| format!("{name}: {}", unmet.join(", and ")))
        .collect();
    (short.len() as u32 > plan.max_failures.of(chosen.len() as u32)).then(|| {
        format!(
            "`require` is not met by {}",
            text::shorten(&short.join("; "), 500)
        )
    })
}

/// What to say, if any of these nodes has an agent that does not know the protocol. `target` selects them all.
pub fn too_old(nodes: &[&Node], protocol: u32, target: &dyn std::fmt::Display) -> Option<String> {
    let old = nodes.iter().filter(|node| node.is_too_old_for(protocol));
    let names: Vec<&String> = old.map(|node| &node.name).collect();
    let (subject, target) = match names[..] {
        [] => return None,
        [only] => (format!("the agent of {only} is"), only.clone()),
        _ => (
            format!("the agents of {} are", some_names(&names)),
            format!("'{target}'"),
        ),
    };
    Some(format!(
        "{subject} too old for this work; run `dialhome upgrade {target}` first"
    ))
}
