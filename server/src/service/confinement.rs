//! What a key that is confined to a scope may not gain.

use super::caller::Caller;
use super::error::Result;
use super::lookup;
use crate::domain::node::Node;
use crate::store::{Db, kept_leaves, runs, secrets};

/// Refuses a confined key a node, new or changed, that would be outside its scope or would be sent what is others'.
pub async fn check_gain(
    db: &mut Db,
    caller: &Caller,
    before: Option<&Node>,
    after: &Node,
) -> Result<()> {
    let operator = &caller.operator;
    if operator.scope.is_none() {
        return Ok(());
    }
    caller.confine(
        operator.reaches(after),
        "a node with that name and those labels",
    )?;
    let open = runs::open_plans(db).await?;
    for id in open.iter().chain(&kept_leaves::runs(db).await?) {
        let run = lookup::run(db, id).await?;
        let targets = run
            .stages
            .iter()
            .map(|stage| &stage.plan.target)
            .filter(|_| open.contains(id));
        let run_on = run.stages.iter().flat_map(|stage| &stage.plan.run_on);
        let gains = after.is_in(run.options.scope.as_ref())
            && targets
                .chain(run_on)
                .any(|selector| operator.would_gain(selector, before, after));
        caller.confine(
            !gains || operator.covers(run.options.scope.as_ref()),
            "an unfinished plan that would include such a node",
        )?;
    }
    for scope in secrets::page(db, "", usize::MAX)
        .await?
        .iter()
        .filter_map(|secret| secret.scope.as_ref())
    {
        caller.confine(
            operator.covers(Some(scope)) || !operator.would_gain(scope, before, after),
            "a secret that is meant for such a node",
        )?;
    }
    Ok(())
}
