//! The bodies that show a run at a glance, however many nodes and steps it has.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::runs::{Run, StepResult, Waiting};
use crate::step::Status;

/// How far a node has come in a stage.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
// Those that most need a look come first.
pub enum NodeState {
    Failed,
    TimedOut,
    Interrupted,
    /// A drift check has found a difference.
    Differs,
    /// A drift check has found no difference, but could not compare every step.
    CouldNotTell,
    Cancelling,
    Running,
    Pending,
    Cancelled,
    Skipped,
    Succeeded,
}

impl From<Status> for NodeState {
    fn from(status: Status) -> Self {
        match status {
            Status::Failed => Self::Failed,
            Status::TimedOut => Self::TimedOut,
            Status::Interrupted => Self::Interrupted,
            Status::Cancelling => Self::Cancelling,
            Status::Running => Self::Running,
            Status::Pending => Self::Pending,
            Status::Cancelled => Self::Cancelled,
            Status::Skipped => Self::Skipped,
            Status::Succeeded => Self::Succeeded,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RunProgress {
    pub run: Run,
    /// In the order of the run's.
    pub stages: Vec<StageProgress>,
    /// Nodes whose work cannot move, and why.
    pub waiting: Vec<Waiting>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StageProgress {
    /// The names of its steps, as the plan has them, and then those of its `on_failure` steps.
    pub steps: Vec<String>,
    /// How many of its nodes are in each state, whatever the filter.
    #[schema(value_type = BTreeMap<String, u32>)]
    pub counts: BTreeMap<NodeState, u32>,
    /// How many pass the filter.
    pub matching: u32,
    /// The first of those: failures first, and then by name.
    pub nodes: Vec<NodeProgress>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeProgress {
    pub state: NodeState,
    /// The step that has stopped it, or else its first difference, or else the step that it has reached.
    pub step: StepResult,
    /// One for each of the stage's steps.
    pub outcomes: Vec<super::Outcome>,
    /// Likewise for its `on_failure` steps, once the node has been given them.
    pub on_failure: Vec<super::Outcome>,
}
