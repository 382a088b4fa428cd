//! What a drift check comes to, node by node.

use std::collections::BTreeMap;

use dialhome_shared::api::{DriftVerdict, DriftedStep};
use dialhome_shared::units::Time;

use super::run::Run;

const MAX_STEPS_KEPT: usize = 100;

/// One node's jobs in the check, together.
pub struct Checked {
    pub node: String,
    pub name: String,
    /// How many steps have a verdict, and how many have none.
    pub compared: u32,
    pub uncompared: u32,
    pub differing: u32,
}

pub struct NodeVerdict {
    pub node: String,
    pub name: String,
    pub verdict: DriftVerdict,
}

/// `steps` are those that differ, each with its node's ID, in order. There may be fewer than were counted.
pub fn verdicts(
    run: &Run,
    now: Time,
    checked: Vec<Checked>,
    steps: Vec<(String, DriftedStep)>,
) -> Vec<NodeVerdict> {
    let mut by_node: BTreeMap<String, Vec<DriftedStep>> = BTreeMap::new();
    for (node, step) in steps {
        let own = by_node.entry(node).or_default();
        own.extend((own.len() < MAX_STEPS_KEPT).then_some(step));
    }
    // A stage that never opened may have been for any of them.
    let is_whole = run.stages.iter().all(|stage| stage.progress.is_open);
    let verdict = |Checked {
                       node,
                       name,
                       uncompared,
                       differing,
                       ..
                   }| NodeVerdict {
        verdict: DriftVerdict {
            plan: run.name.clone(),
            run: run.id.clone(),
            checked_at: now,
            differs: (differing > 0 || uncompared == 0 && is_whole).then_some(differing > 0),
            count: differing,
            steps: by_node.remove(&node).unwrap_or_default(),
        },
        node,
        name,
    };
    checked.into_iter().map(verdict).collect()
}
