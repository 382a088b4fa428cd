//! Takes nodes into a run: when a stage opens, and for a standing plan whenever they come.

use std::collections::BTreeMap;

use dialhome_shared::api::{NodeStatus, RunKind};
use dialhome_shared::step::Status;
use dialhome_shared::text::some_names;
use dialhome_shared::units::Span;

use super::rollout::Woken;
use super::{Result, Service, now, results};
use crate::domain::node::Node;
use crate::domain::run::{Blocker, Run};
use crate::domain::stage_selection::{self, NodeResults, Pick, Selection};
use crate::store::members::{self, Member};
use crate::store::{Db, jobs, runs};

/// A late joiner that has been silent for this long no longer holds up the next.
const GIVEN_UP: Span = Span::seconds(15 * 60);

impl Service {
    /// Says whether the run has moved.
    pub(super) async fn open_stage(
        &self,
        db: &mut Db,
        run: &mut Run,
        index: u32,
        woken: &mut Woken,
    ) -> Result<bool> {
        let Some(stage) = run.stages.get(index as usize).cloned() else { return Ok(false) };
        if stage.progress.is_inherited {
            return self.reopen_stage(db, run, index, woken).await.map(|()| true);
        }
        let (plan, is_dry) = (&stage.plan, run.kind == RunKind::DryRun);
        let fleet =
            super::nodes::select(db, Some(&plan.target), run.terms.scope.as_ref(), "", usize::MAX).await?;
        let results =
            if index == 0 { NodeResults::default() } else { members::node_results(db, &run.id).await? };
        let pick = if plan.pick.is_some() { members::pick(db, &run.name, &plan.name).await? } else { None };
        let deadline = stage.progress.deadline.unwrap_or(now().plus(run.start_within(&stage)));

        let (chosen, note) = match stage_selection::select(run, index, &fleet, &results, pick.as_ref()) {
            Selection::Ready(chosen) => (chosen, String::new()),
            Selection::Waiting(have) if is_dry => {
                let mut eager = run.clone();
                (eager.standing, eager.stages[index as usize].plan.count) = (false, None);
                let found = stage_selection::select(&eager, index, &fleet, &results, pick.as_ref());
                (
                    if let Selection::Ready(chosen) = found { chosen } else { Vec::new() },
                    format!("would wait for `{}`: {have}", plan.target),
                )
            }
            Selection::Impossible(why)
                if is_dry && run.stages.iter().any(|stage| !stage.progress.message.is_empty()) =>
            {
                (Vec::new(), format!("as yet, {why}"))
            }
            Selection::Waiting(have) if now() < deadline => {
                let progress = &mut run.stages[index as usize].progress;
                (progress.blocker, progress.deadline, progress.message) =
                    (Some(Blocker::Nodes), Some(deadline), format!("waiting for `{}`: {have}", plan.target));
                return Ok(false);
            }
            Selection::Waiting(have) => {
                let why = format!(
                    "gave up after {} of waiting for `{}`: {have}",
                    run.start_within(&stage),
                    plan.target
                );
                return self.give_up(db, run, index, Status::TimedOut, Blocker::Nodes, why).await;
            }
            Selection::Impossible(why) => {
                return self.give_up(db, run, index, Status::Failed, Blocker::Nodes, why).await;
            }
        };
        if let Some(why) = stage_selection::unmet_requirement(plan, &chosen) {
            return self.give_up(db, run, index, Status::Failed, Blocker::Requirement, why).await;
        }
        run.stages[index as usize].progress.blocker = None;

        // Before they catch up, so that what they are given there cannot change the choice.
        if plan.pick.is_some() && !is_dry {
            let pick: Pick = chosen.iter().map(|node| (node.id.clone(), node.name.clone())).collect();
            members::save_pick(db, &run.name, &plan.name, &pick).await?;
        }
        let behind: Vec<(u32, &Node)> =
            chosen.iter().filter_map(|node| Some((results.missed(run, node, index)?, *node))).collect();
        if let Some(missed) = behind.iter().map(|(missed, _)| *missed).min() {
            let late: Vec<&Node> =
                behind.iter().filter(|(stage, _)| *stage == missed).map(|(_, node)| *node).collect();
            let names: Vec<&String> = late.iter().map(|node| &node.name).collect();
            let earlier = run.stages[missed as usize].plan.name.clone();
            run.stages[index as usize].progress.message =
                format!("waiting for {}, which came late, to do the stage {earlier}", some_names(&names));
            return self.enlist(db, run, missed, &late, woken).await.map(|()| true);
        }

        let progress = &mut run.stages[index as usize].progress;
        (progress.is_open, progress.message) = (true, note);
        // They are left out, but a retry owes them this stage.
        for node in fleet.iter().filter(|node| {
            plan.pick.is_none() && results.has_failed(&node.id) && results.is_for(run, index, node)
        }) {
            members::save(db, &run.id, &Member { status: Some(Status::Skipped), ..member(index, node) })
                .await?;
        }
        self.enlist(db, run, index, &chosen, woken).await.map(|()| true)
    }

    async fn give_up(
        &self,
        db: &mut Db,
        run: &mut Run,
        index: u32,
        status: Status,
        blocker: Blocker,
        why: String,
    ) -> Result<bool> {
        let is_only_stage = run.stages.len() == 1;
        let stage = &mut run.stages[index as usize];
        let message = if is_only_stage {
            why.clone()
        } else {
            format!("the stage {} cannot start: {why}", stage.plan.name)
        };
        (stage.progress.worst, stage.progress.blocker, stage.progress.message) =
            (Some(status), Some(blocker), why);
        self.halt(db, run, message).await.map(|()| true)
    }

    async fn enlist(
        &self,
        db: &mut Db,
        run: &mut Run,
        index: u32,
        nodes: &[&Node],
        woken: &mut Woken,
    ) -> Result<()> {
        for node in nodes {
            let (member, is_dry) = (member(index, node), run.kind == RunKind::DryRun);
            members::save(db, &run.id, &member).await?;
            self.add_job(db, run, self.new_job(run, &member), is_dry, woken).await?;
        }
        run.stages[index as usize].progress.nodes += nodes.len() as u32;
        run.nodes = jobs::count_nodes(db, &run.id).await?;
        Ok(())
    }

    /// Lets waiting and standing runs see the fleet as it is now.
    pub async fn look_at_fleet(&self) -> Result<()> {
        let watching = runs::watching_fleet(&mut self.store.read().await?).await?;
        for id in watching.iter().take_while(|_| !self.hub.is_stopping()) {
            let (mut db, mut woken) = (self.store.write().await?, Woken::new());
            let before = results::require(&mut db, id).await?.0;
            let mut run = before.clone();
            self.advance(&mut db, &mut run, &mut woken).await?;
            if run.view().standing && run.result.is_some() && run.status != Status::Cancelling {
                self.take_late_joiners(&mut db, &mut run, &mut woken).await?;
            }
            if run != before {
                runs::save(&mut db, &run, &before).await?;
                self.commit(db, woken).await?;
            }
        }
        Ok(())
    }

    /// Each goes through the stages that it matches by itself, in order.
    async fn take_late_joiners(&self, db: &mut Db, run: &mut Run, woken: &mut Woken) -> Result<()> {
        let (fleet, results) = (
            super::nodes::select(db, None, run.terms.scope.as_ref(), "", usize::MAX).await?,
            members::node_results(db, &run.id).await?,
        );
        let mut late: BTreeMap<u32, Vec<&Node>> = BTreeMap::new();
        for node in fleet.iter().filter(|node| {
            node.status() == NodeStatus::Online && !results.has_failed(&node.id) && !results.is_at_work(node)
        }) {
            if let Some(stage) = results.missed(run, node, u32::MAX) {
                late.entry(stage).or_default().push(node);
            }
        }
        for (stage, nodes) in late {
            self.enlist(db, run, stage, &nodes, woken).await?;
        }
        for (index, stage) in (0..).zip(run.stages.clone()).filter(|(_, stage)| stage.progress.withheld > 0) {
            let at_work = jobs::count_alive(db, &run.id, index, now().minus(GIVEN_UP)).await?;
            self.release(db, run, index, stage.batch().unwrap_or(u32::MAX).saturating_sub(at_work), woken)
                .await?;
        }
        Ok(())
    }
}

fn member(stage: u32, node: &Node) -> Member {
    Member { stage, node: node.id.clone(), name: node.name.clone(), status: None, job: None }
}
