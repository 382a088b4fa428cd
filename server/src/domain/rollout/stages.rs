//! Takes nodes into a run: when a stage opens, when a retry opens it again, and for a standing plan whenever they come.

use dialhome_shared::api::{NodeStatus, RunKind};
use dialhome_shared::step::Status;
use dialhome_shared::text::some_names;

use super::change::{CarriedSteps, RunChange};
use crate::domain::job::Job;
use crate::domain::job_update::JobUpdate;
use crate::domain::node::Node;
use crate::domain::picks::PickHistory;
use crate::domain::run::{Blocker, Stage};
use crate::domain::stage_selection::{self, Member, NodeResults, Selection};

/// One move of a retry copies about this many results.
const CARRIED_AT_ONCE: usize = 10_000;

/// A member that the earlier run left undone, and that has no job in the retry yet.
pub struct RetriedMember {
    pub member: Member,
    pub earlier_job: Option<Job>,
    /// It has been removed or revoked.
    pub is_gone: bool,
    pub is_retiring: bool,
}

impl RunChange {
    /// `fleet` holds the nodes that match the stage's target, by name.
    pub fn open_stage(
        &mut self,
        index: u32,
        fleet: &[Node],
        results: &NodeResults,
        history: &PickHistory,
    ) {
        let Some(stage) = self.run.stages.get(index as usize).cloned() else {
            return;
        };
        let Some((chosen, note)) = self.choose(index, &stage, fleet, results, history) else {
            return;
        };
        let too_old = stage_selection::too_old(&chosen, stage.plan.protocol, &stage.plan.target);
        if let Some(why) =
            too_old.or_else(|| stage_selection::unmet_requirement(&stage.plan, &chosen))
        {
            return self.give_up(index, Status::Failed, Blocker::Requirement, why);
        }
        self.run.stages[index as usize].progress.blocker = None;

        // Before they catch up, so that what they are given there cannot change the choice.
        if stage.plan.pick.is_some() && self.run.kind != RunKind::DryRun {
            let pick = chosen
                .iter()
                .map(|node| (node.id.clone(), node.name.clone()))
                .collect();
            self.pick = Some((stage.plan.name.clone(), pick));
        }
        let missed_by = |node: &Node| results.missed(&self.run, node, index);
        if let Some(missed) = chosen.iter().filter_map(|node| missed_by(node)).min() {
            let late: Vec<&Node> = chosen
                .into_iter()
                .filter(|node| missed_by(node) == Some(missed))
                .collect();
            let names: Vec<&String> = late.iter().map(|node| &node.name).collect();
            let earlier = &self.run.stages[missed as usize].plan.name;
            self.run.stages[index as usize].progress.message = format!(
                "waiting for {}, which joined late, to run the stage {earlier}",
                some_names(&names)
            );
            return late
                .into_iter()
                .for_each(|node| self.add_member(missed, node));
        }

        let progress = &mut self.run.stages[index as usize].progress;
        progress.is_open = true;
        progress.message = note;
        // They are left out, but a retry owes them this stage.
        for node in fleet {
            if stage.plan.pick.is_none()
                && results.has_failed(&node.id)
                && results.is_for(&self.run, index, node)
            {
                self.members.push(Member {
                    status: Some(Status::Skipped),
                    ..Member::new(index, node)
                });
            }
        }
        chosen
            .into_iter()
            .for_each(|node| self.add_member(index, node));
    }

    /// The stage's nodes, and a dry run's note on them. `None` if the stage waits or has given up.
    fn choose<'a>(
        &mut self,
        index: u32,
        stage: &Stage,
        fleet: &'a [Node],
        results: &NodeResults,
        history: &PickHistory,
    ) -> Option<(Vec<&'a Node>, String)> {
        let target = &stage.plan.target;
        let is_dry = self.run.kind == RunKind::DryRun;
        let patience = self.run.start_within(stage);
        let deadline = stage.progress.deadline.unwrap_or(self.now.plus(patience));
        match stage_selection::select(&self.run, index, fleet, results, history) {
            Selection::Ready(chosen) => return Some((chosen, String::new())),
            Selection::Waiting(have) if is_dry => {
                let mut eager = self.run.clone();
                eager.standing = false;
                eager.stages[index as usize].plan.count = None;
                let found = stage_selection::select(&eager, index, fleet, results, history);
                let chosen = if let Selection::Ready(chosen) = found {
                    chosen
                } else {
                    Vec::new()
                };
                return Some((chosen, format!("would wait for `{target}`: {have}")));
            }
            Selection::Impossible(why)
                if is_dry
                    && self
                        .run
                        .stages
                        .iter()
                        .any(|stage| !stage.progress.message.is_empty()) =>
            {
                return Some((Vec::new(), format!("as yet, {why}")));
            }
            Selection::Waiting(have) if self.now < deadline => {
                let progress = &mut self.run.stages[index as usize].progress;
                progress.blocker = Some(Blocker::Nodes);
                progress.deadline = Some(deadline);
                progress.message = format!("waiting for `{target}`: {have}");
            }
            Selection::Waiting(have) => {
                let why = format!("gave up after {patience} of waiting for `{target}`: {have}");
                self.give_up(index, Status::TimedOut, Blocker::Nodes, why);
            }
            Selection::Impossible(why) => self.give_up(index, Status::Failed, Blocker::Nodes, why),
        }
        None
    }

    /// A stage opens only when no job is open, so there is none to end.
    fn give_up(&mut self, index: u32, status: Status, blocker: Blocker, why: String) {
        let is_only_stage = self.run.stages.len() == 1;
        let Stage { plan, progress } = &mut self.run.stages[index as usize];
        let message = if is_only_stage {
            why.clone()
        } else {
            format!("the stage {} cannot start: {why}", plan.name)
        };
        progress.worst = Some(status);
        progress.blocker = Some(blocker);
        progress.message = why;
        self.halt(Vec::new(), message);
    }

    fn add_member(&mut self, index: u32, node: &Node) {
        let member = Member::new(index, node);
        let stage = &mut self.run.stages[index as usize];
        stage.progress.nodes += 1;
        let starts_now = stage.plan.batch.is_none() || self.run.kind == RunKind::DryRun;
        self.add_job(self.new_job(&member), starts_now);
        self.members.push(member);
    }

    /// Of a standing plan. `lost` names the picked nodes that are gone, and is `None` once the stage has its nodes.
    pub fn note_lost_pick(&mut self, index: u32, lost: Option<String>) {
        let Some(Stage { progress, .. }) = self.run.stages.get_mut(index as usize) else {
            return;
        };
        if lost.is_some() || progress.blocker == Some(Blocker::LostPick) {
            progress.blocker = lost.as_ref().map(|_| Blocker::LostPick);
            progress.message = lost
                .map(|names| {
                    let node = format!("its picked node {names}");
                    format!(
                        "{} is gone, so late joiners wait until the plan is applied with --repick",
                        node.trim_end()
                    )
                })
                .unwrap_or_default();
        }
    }

    /// Each goes through the stages that it matches by itself, in order. `results` covers at least these nodes.
    pub fn add_late_joiners(&mut self, nodes: &[Node], results: &NodeResults) {
        for node in nodes {
            if node.status() == NodeStatus::Online
                && node.is_in(self.run.options.scope.as_ref())
                && !node.is_retiring()
                // It would take a place in the batch, and do nothing with it.
                && node.predecessor.is_none()
                && !results.has_failed(&node.id)
                && !results.is_at_work(node)
                && let Some(stage) = results.missed(&self.run, node, u32::MAX)
            {
                self.add_member(stage, node);
            }
        }
    }

    /// Gives the members of a retry jobs that go on where they stopped. A large stage takes several moves, and
    /// none of its jobs starts before the last.
    pub fn reopen_stage(&mut self, index: u32, members: Vec<RetriedMember>, results: &NodeResults) {
        let Some(stage) = self.run.stages.get(index as usize) else {
            return;
        };
        let carried_by = |retried: &RetriedMember| {
            retried
                .earlier_job
                .as_ref()
                .map_or(0, |job| job.last_place() as usize)
        };
        let is_one_move = stage.progress.nodes == 0
            && members.iter().map(carried_by).sum::<usize>() <= CARRIED_AT_ONCE;
        let starts_now =
            is_one_move && (stage.plan.batch.is_none() || self.run.kind == RunKind::DryRun);
        let mut carried = 0;
        for retried in members {
            if carried > CARRIED_AT_ONCE {
                return;
            }
            if results.has_failed(&retried.member.node) {
                self.members.push(Member {
                    status: Some(Status::Skipped),
                    ..retried.member
                });
            } else {
                carried += carried_by(&retried);
                self.go_on_from(retried, starts_now);
            }
        }
        self.run.stages[index as usize].progress.is_open = true;
    }

    fn go_on_from(
        &mut self,
        RetriedMember {
            member,
            earlier_job,
            is_gone,
            is_retiring,
        }: RetriedMember,
        starts_now: bool,
    ) {
        let mut job = self.new_job(&member);
        if let Some(earlier) = earlier_job.filter(|earlier| earlier.last_place() > job.first_place)
        {
            job.total = job.end_place().saturating_sub(earlier.last_place());
            job.first_place = earlier.last_place();
            let revision = self.take_revisions(job.first_place.into());
            self.carried.push(CarriedSteps {
                from_run: earlier.run,
                from_job: earlier.id,
                to_job: job.id,
                end_place: job.first_place,
                revision,
            });
        }
        let is_left_out = is_retiring && self.run.sets_nodes_up();
        self.add_job(job.clone(), starts_now && !is_left_out);
        self.run.stages[member.stage as usize].progress.nodes += 1;
        if is_left_out {
            self.leave_out(job);
        } else if is_gone && let Some(job) = self.new_jobs.last().filter(|job| !job.is_node_gone) {
            self.update_job(JobUpdate::of(job.clone(), self.now, |job| {
                job.node_gone("removed or revoked")
            }));
        }
    }
}
