//! What a key that is confined to a scope may not gain.

use super::caller::Caller;
use super::error::Result;
use super::lookup;
use crate::domain::node::Node;
use crate::store::{Db, runs, secrets};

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
    for id in runs::open_plans(db).await? {
        let run = lookup::run(db, &id).await?;
        let gains = after.is_in(run.options.scope.as_ref())
            && run
                .stages
                .iter()
                .any(|stage| operator.would_gain(&stage.plan.target, before, after));
        caller.confine(
            !gains || operator.covers(run.options.scope.as_ref()),
            "an open plan that would take in such a node",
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
