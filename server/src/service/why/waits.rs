//! Why a healthy node gets no work: a plan has lost its pick, or a retirement has not ended.

use dialhome_shared::api::Finding;

use crate::domain::findings::finding;
use crate::domain::node::Node;
use crate::domain::run::{Blocker, Run, Stage};
use crate::domain::stage_selection::NodeResults;
use crate::service::caller::Caller;
use crate::service::error::Result;
use crate::store::{Db, members, nodes, runs};

pub fn lost_pick(run: &Run, stage: &Stage) -> Finding {
    finding(
        "pick_lost",
        format!("The standing plan {} waits for a new pick", run.name),
        format!(
            "In {}, the stage {}: {}",
            run.id, stage.plan.name, stage.progress.message
        ),
        "Apply the plan with --standing and --repick, or --pick STAGE=NODE; the pick goes to a node that has succeeded in it",
    )
}

/// The standing plans that the caller may see, whose late joiners wait for a new pick.
pub async fn plans_with_lost_picks(db: &mut Db, caller: &Caller) -> Result<Vec<Run>> {
    let all = runs::watching_fleet(db)
        .await?
        .into_iter()
        .map(|(run, _)| run);
    let is_stalled = |run: &Run| {
        run.has_lost_pick()
            && run.takes_late_joiners()
            && caller.operator.covers(run.options.scope.as_ref())
    };
    Ok(all.filter(is_stalled).collect())
}

pub async fn of_node(db: &mut Db, stalled: &[Run], node: &Node) -> Result<Vec<Finding>> {
    let mut found = Vec::from_iter(failed_retirement(node));
    if let Some(id) = &node.predecessor
        && let Some(predecessor) = nodes::find(db, id).await?
    {
        found.push(failed_retirement(&predecessor).unwrap_or_else(|| {
            let run = predecessor
                .retirement
                .as_ref()
                .and_then(|retirement| retirement.run.as_deref())
                .unwrap_or_default();
            finding(
                "waiting_for_nodes",
                "The node that it replaces is being retired",
                format!(
                    "It gets no work until the `on_leave` steps of {} have succeeded in {run}",
                    predecessor.name
                ),
                format!("`dialhome why {run}` says what they wait for"),
            )
        }));
    }
    for run in stalled
        .iter()
        .filter(|run| node.is_in(run.options.scope.as_ref()))
    {
        let members =
            members::of_nodes(db, &run.id, run.stages.len(), std::slice::from_ref(node)).await?;
        if node.online
            && NodeResults::of(&members)
                .missed(run, node, u32::MAX)
                .is_some()
        {
            let lost = run
                .stages
                .iter()
                .filter(|stage| stage.progress.blocker == Some(Blocker::LostPick));
            found.extend(lost.map(|stage| lost_pick(run, stage)));
        }
    }
    found
        .iter_mut()
        .for_each(|finding| finding.nodes = vec![node.name.clone()]);
    Ok(found)
}

fn failed_retirement(node: &Node) -> Option<Finding> {
    let retirement = node
        .retirement
        .as_ref()
        .filter(|retirement| !retirement.is_open)?;
    let run = retirement.run.as_ref()?;
    let name = &node.name;
    let command = retirement.command(name);
    Some(finding(
        "retirement_failed",
        format!("The retirement of {name} has stopped"),
        format!("Its `on_leave` steps did not all succeed in {run}"),
        format!(
            "See `dialhome why {run}`, then resume with `{command}`; `dialhome node remove {name}` skips the steps"
        ),
    ))
}
