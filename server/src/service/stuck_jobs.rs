//! Says why a run's jobs cannot move.

use super::error::Result;
use crate::clock::shown;
use crate::domain::dispatch::MAX_COMMANDS;
use crate::domain::job::DelegationState;
use crate::domain::node::{Membership, Node, awaits_retirement};
use crate::store::jobs::{self, StuckRow};
use crate::store::{Db, nodes};

pub struct StuckJob {
    /// As it was when the run was issued.
    pub node_name: String,
    pub node: Node,
    pub stage: u32,
    pub reason: String,
    /// Its node may have it.
    pub is_offered: bool,
    /// It waits for another node than its own.
    pub is_for_run_on: bool,
}

/// The first so many, by their nodes' names.
pub async fn find(db: &mut Db, run: &str, limit: usize) -> Result<Vec<StuckJob>> {
    let stuck = jobs::stuck(db, run, limit).await?;
    let nodes = nodes::with_ids(db, stuck.iter().map(|stuck| &stuck.job.node)).await?;
    let explain = |stuck: StuckRow| {
        let node = nodes.iter().find(|node| node.id == stuck.job.node)?.clone();
        Some(StuckJob {
            reason: reason(&stuck, &node),
            stage: stuck.job.stage,
            is_offered: stuck.job.offered,
            is_for_run_on: stuck.job.awaits_delegator(),
            node_name: stuck.job.node_name,
            node,
        })
    };
    Ok(stuck.into_iter().filter_map(explain).collect())
}

fn reason(StuckRow { job, behind, .. }: &StuckRow, node: &Node) -> String {
    let since = node
        .last_seen_at
        .map(|time| format!(" since {}", shown(time)))
        .unwrap_or_default();
    let unless = format!("the work starts if that changes by {}", job.start_by);
    let step = job.next_place() + 1;
    if let Some(DelegationState::Waiting(reason)) = job.delegation_state() {
        return format!("step {step}: {reason}");
    }
    if let Some(predecessor) = node.predecessor.as_ref().filter(|_| node.online) {
        return awaits_retirement(predecessor);
    }
    let way_out = if job.is_plan && node.is_retiring() {
        "retire --gone"
    } else {
        "remove"
    };
    let work = match &job.owner {
        Some(owner) => format!("running step {step} for {}", owner.node_name),
        None => "working on".to_owned(),
    };
    match (node.membership, behind) {
        (Membership::Expected, _) => format!("expected, but it has never dialled home; {unless}"),
        (Membership::Unapproved, _) => {
            format!(
                "not approved (`dialhome node approve {}`); {unless}",
                node.name
            )
        }
        _ if !node.online && job.offered => format!(
            "offline{since}, and may be {work}; only it knows the result. If it is gone for good: `dialhome node {way_out} {}`",
            node.name
        ),
        _ if !node.online => format!("offline{since}; {unless}"),
        (_, Some(run)) => format!("busy with the earlier plan {run}; {unless}"),
        _ => node
            .storage_problem
            .clone()
            .unwrap_or_else(|| format!("already running {MAX_COMMANDS} commands; {unless}")),
    }
}
