//! A run's way through its stages and batches.

use std::collections::BTreeMap;

use dialhome_shared::api::RunKind;
use dialhome_shared::plan;
use dialhome_shared::step::Status;
use dialhome_shared::text;
use dialhome_shared::units::{Span, Time};
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::node::Node;

const WORST_FIRST: [Status; 4] = [
    Status::Failed,
    Status::Interrupted,
    Status::TimedOut,
    Status::Cancelled,
];

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub id: String,
    pub name: String,
    pub kind: RunKind,
    pub options: RunOptions,
    pub status: Status,
    /// Set once the nodes that were there have been through all stages, or never will.
    pub result: Option<Status>,
    pub message: String,
    pub standing: bool,
    /// No further node starts.
    pub halted: bool,
    /// A cancel has yet to reach the jobs from this `seq` on.
    pub uncancelled_from: Option<i64>,
    pub nodes: u32,
    pub stages: Vec<Stage>,
    pub created_at: Time,
    pub finished_at: Option<Time>,
    pub retry_of: Option<String>,
    /// The run in which its retirement has gone on.
    pub next_run: Option<String>,
    /// Who has issued it. It is known once the run is stored.
    pub operator: Option<String>,
}

/// This and [`Progress`] are stored formats.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunOptions {
    pub start_within: Span,
    pub only_online: bool,
    pub repick: bool,
    /// By stage: the IDs and names of the nodes that it is told to pick.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub picks: BTreeMap<String, Vec<(String, String)>>,
    /// It is for some nodes only. Its other members have their results from an earlier run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retires: Option<Retires>,
    pub pass_through: bool,
    /// It is a dry run that checks for drift.
    pub checks_drift: bool,
    pub is_scheduled: bool,
    /// When the plan was applied, which for a retry is before it was made.
    pub issued_at: Time,
    /// The stored name of each secret that the plan generates.
    pub generated: BTreeMap<String, String>,
    /// Of the key that issued it. It reaches no node and no secret outside that.
    pub scope: Option<dialhome_shared::selector::Selector>,
}

/// Marks a run that holds a node's `on_leave` steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retires {
    pub node: String,
    pub name: String,
    pub is_gone: bool,
    /// The run that the steps are from, whose nodes and outputs they read.
    pub source: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stage {
    pub plan: plan::Stage,
    pub progress: Progress,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub is_open: bool,
    /// In a retry: the earlier run chose its nodes.
    pub is_inherited: bool,
    /// Set when it begins to wait for nodes.
    pub deadline: Option<Time>,
    pub message: String,
    pub nodes: u32,
    /// Jobs that wait for their batch, and jobs that have been released and have not ended.
    pub withheld: u32,
    pub active: u32,
    pub failed: u32,
    pub untouched: u32,
    #[serde(rename = "gravest")]
    pub worst: Option<Status>,
    pub was_cancelled: bool,
    /// In a drift check.
    pub has_difference: bool,
    /// In a drift check: some step has no verdict.
    pub has_uncompared_step: bool,
    /// What its message is about.
    #[serde(rename = "hitch")]
    pub blocker: Option<Blocker>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocker {
    Nodes,
    Requirement,
    /// A standing plan's picked node is gone.
    LostPick,
}

#[derive(Debug, PartialEq)]
pub enum Move {
    /// Go on with a cancel, from the job with this `seq`.
    Cancel(i64),
    Halt(String),
    /// Start up to this many more nodes of a stage.
    Release {
        stage: u32,
        count: u32,
    },
    Open(u32),
    /// The nodes that were there are done.
    Conclude(Status),
    Finish(Status),
    /// Finish, in one transaction with what that means for the node.
    FinishRetirement(Status),
    Wait,
}

impl Stage {
    pub fn batch(&self) -> Option<u32> {
        self.plan
            .batch
            .map(|batch| batch.of(self.progress.nodes).max(1))
    }

    /// How many more of a standing plan's late joiners may start. They do not wait for a whole batch to end.
    pub fn room_for_late_joiners(&self, at_work: u32) -> u32 {
        self.batch().unwrap_or(u32::MAX).saturating_sub(at_work)
    }

    pub fn is_busy(&self) -> bool {
        self.progress.withheld + self.progress.active > 0
    }

    /// Takes a job's end into account. A late joiner's failure is its own.
    pub fn count(&mut self, job: &Job, status: Status, is_late: bool) {
        let progress = &mut self.progress;
        let open = if job.released_at.is_some() {
            &mut progress.active
        } else {
            &mut progress.withheld
        };
        *open = open.saturating_sub(1);
        match status {
            _ if !job.is_members() => {}
            Status::Succeeded => {}
            Status::Skipped => progress.untouched += 1,
            _ => {
                progress.failed += 1;
                progress.was_cancelled |= status == Status::Cancelled;
                if !is_late {
                    progress.worst = worst([status].into_iter().chain(progress.worst));
                }
            }
        }
    }
}

fn worst(statuses: impl Iterator<Item = Status> + Clone) -> Option<Status> {
    WORST_FIRST
        .into_iter()
        .find(|grave| statuses.clone().any(|status| status == *grave))
}

impl Run {
    /// It gets its time when it is stored.
    pub fn new(
        id: String,
        name: String,
        kind: RunKind,
        stages: Vec<Stage>,
        options: RunOptions,
    ) -> Self {
        Self {
            id,
            name,
            kind,
            options,
            status: Status::Pending,
            result: None,
            message: String::new(),
            standing: false,
            halted: false,
            uncancelled_from: None,
            nodes: 0,
            stages,
            created_at: Time::default(),
            finished_at: None,
            retry_of: None,
            next_run: None,
            operator: None,
        }
    }

    pub fn start_within(&self, stage: &Stage) -> Span {
        stage.plan.start_within.unwrap_or(self.options.start_within)
    }

    /// A standing run's late joiners are started apart from this.
    pub fn next(&self) -> Move {
        let is_stopped = self.halted || self.status == Status::Cancelling;
        if self.status.is_final() || self.result.is_some() && !is_stopped {
            return Move::Wait;
        }
        if let Some(from) = self.uncancelled_from {
            return Move::Cancel(from);
        }
        let has_more = self
            .stages
            .iter()
            .any(|stage| !stage.progress.is_open || stage.progress.withheld > 0);
        let has_failed = |stage: &&Stage| {
            stage.progress.failed > stage.plan.max_failures.of(stage.progress.nodes)
        };
        if let Some(Stage { plan, progress }) = self
            .stages
            .iter()
            .find(has_failed)
            .filter(|_| has_more && !is_stopped)
        {
            let failed = text::count(progress.failed as usize, "node");
            let place = if self.stages.len() > 1 {
                format!(" in the stage {}", plan.name)
            } else {
                String::new()
            };
            return Move::Halt(format!(
                "halted: {failed} failed{place}, and max_failures is {}",
                plan.max_failures
            ));
        }
        for (index, stage) in (0..).zip(&self.stages) {
            match stage.progress {
                // A large retry is given its jobs in several moves.
                Progress {
                    is_inherited: true,
                    is_open: false,
                    nodes: 1..,
                    ..
                } if !is_stopped => {
                    return Move::Open(index);
                }
                Progress {
                    active: 0,
                    withheld: 1..,
                    ..
                } => {
                    return Move::Release {
                        stage: index,
                        count: stage.batch().unwrap_or(u32::MAX),
                    };
                }
                Progress { active: 1.., .. } => return Move::Wait,
                _ => {}
            }
        }
        match self.stages.iter().position(|stage| !stage.progress.is_open) {
            Some(next) if !is_stopped => Move::Open(next as u32),
            _ if self.standing && self.kind != RunKind::DryRun && !is_stopped => {
                Move::Conclude(self.outcome())
            }
            _ if self.options.retires.is_some() => Move::FinishRetirement(self.outcome()),
            _ => Move::Finish(self.outcome()),
        }
    }

    /// A cancel that came too late does not hide the true result.
    fn outcome(&self) -> Status {
        let progresses = self.stages.iter().map(|stage| &stage.progress);
        let is_short = progresses
            .clone()
            .any(|progress| !progress.is_open || progress.untouched > 0);
        if self.status == Status::Cancelling
            && (is_short
                || self.standing
                || progresses.clone().any(|progress| progress.was_cancelled))
        {
            return Status::Cancelled;
        }
        let short = (is_short && self.result.is_none()).then_some(Status::Cancelled);
        worst(
            progresses
                .filter_map(|progress| progress.worst)
                .chain(short),
        )
        .unwrap_or(Status::Succeeded)
    }

    /// Whether it has a move to make now, whatever the fleet does.
    pub fn is_due(&self) -> bool {
        match self.next() {
            Move::Wait => false,
            Move::Open(index) => self
                .stages
                .get(index as usize)
                .is_some_and(|stage| stage.progress.deadline.is_none()),
            _ => true,
        }
    }

    /// With the steps that a retry has carried over.
    pub fn places_of(&self, job: &Job) -> std::ops::Range<u32> {
        let stage = self
            .stages
            .get(job.stage as usize)
            .filter(|_| !job.is_rescue);
        stage.map_or(job.first_place, |stage| stage.plan.steps.start)..job.end_place()
    }

    /// A node that is being retired is not set up again, but still takes commands.
    pub fn leaves_out(&self, node: &Node) -> bool {
        node.is_retiring() && matches!(self.kind, RunKind::Plan | RunKind::DryRun)
    }

    /// Whether its nodes' successes and `on_leave` steps outlast it.
    pub fn sets_nodes_up(&self) -> bool {
        self.kind == RunKind::Plan && self.options.retires.is_none()
    }

    pub fn has_lost_pick(&self) -> bool {
        self.stages
            .iter()
            .any(|stage| stage.progress.blocker == Some(Blocker::LostPick))
    }

    pub fn takes_late_joiners(&self) -> bool {
        self.is_standing() && self.result.is_some() && self.status != Status::Cancelling
    }

    pub fn is_standing(&self) -> bool {
        self.standing && self.kind != RunKind::DryRun && !self.halted && !self.status.is_final()
    }

    pub fn watches_fleet(&self) -> bool {
        let is_waiting =
            |stage: &Stage| !stage.progress.is_open && stage.progress.deadline.is_some();
        !self.status.is_final()
            && (self.standing && self.result.is_some() || self.stages.iter().any(is_waiting))
    }

    /// A stage's message in a drift check says which nodes it lacked.
    pub fn could_not_tell(&self) -> bool {
        let is_in_doubt = |Stage { progress, .. }: &Stage| {
            progress.has_uncompared_step || !progress.message.is_empty()
        };
        self.options.checks_drift && self.stages.iter().any(is_in_doubt)
    }

    pub fn differs(&self) -> bool {
        self.stages
            .iter()
            .any(|stage| stage.progress.has_difference)
    }
}
