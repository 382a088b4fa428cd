//! Gathers a node's timeline.

use dialhome_shared::api::{Page, Phase};
use dialhome_shared::units::Span;

use super::Nodes;
use crate::clock::now;
use crate::domain::node::Membership;
use crate::domain::timeline::{self, FirstPlan};
use crate::service::caller::Caller;
use crate::service::error::{Error, Result};
use crate::service::lookup;
use crate::store::{first_boots, runs};

impl Nodes {
    /// `runs_kept` is how long runs are kept.
    pub async fn timeline(
        &self,
        caller: &Caller,
        name_or_id: &str,
        runs_kept: Span,
    ) -> Result<Page<Phase>> {
        let mut db = self.database.read().await?;
        let node = lookup::node(&mut db, caller, name_or_id).await?;
        if node.membership == Membership::Expected {
            return Err(Error::Conflict(format!(
                "{0} has not joined, so it has no timeline yet; see `dialhome why {0}`",
                node.name
            )));
        }
        let boot = first_boots::get(&mut db, &node.id).await?;
        let joined_at = boot.as_ref().map_or(node.created_at, |boot| boot.joined_at);
        let expired_before = now().minus(runs_kept);
        let plan = match first_boots::first_plan(&mut db, &node.id).await? {
            // The oldest that is left may not be its first.
            found
                if joined_at < expired_before
                    && found
                        .iter()
                        .flat_map(|(_, steps)| steps)
                        .all(|step| step.started_at > Some(expired_before)) =>
            {
                Err("runs of that time are no longer kept")
            }
            None => Err("it has had no plan yet"),
            Some((run, _))
                if !caller
                    .operator
                    .covers(lookup::run(&mut db, &run).await?.options.scope.as_ref()) =>
            {
                Err("its first plan is outside this key's scope")
            }
            Some((run, started)) => {
                let mut steps = Vec::new();
                for step in started {
                    let is_candidate =
                        step.changed && step.duration_ms >= Some(timeline::WORTH_BAKING_MS);
                    let could_be_baked = is_candidate
                        && runs::planned_step(&mut db, &run, step.number - 1)
                            .await?
                            .0
                            .could_be_baked();
                    steps.push((step, could_be_baked));
                }
                Ok(FirstPlan { run, steps })
            }
        };
        Ok(Page {
            items: timeline::phases(boot.as_ref(), joined_at, plan, now()),
            next: None,
        })
    }
}
