//! What a step's result means for its node, in one word.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::runs::StepResult;
use crate::step::{Drift, Status};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Pending,
    Running,
    Succeeded,
    /// It has succeeded, and has changed something.
    Changed,
    Failed,
    TimedOut,
    Interrupted,
    /// It has failed, and the node has gone on.
    Tolerated,
    Skipped,
    Cancelled,
    /// A retry has its result from the earlier run.
    NotRepeated,
    Same,
    Differs,
    NoWayToTell,
    /// From a server of another version.
    #[default]
    #[serde(other)]
    Unknown,
}

impl Outcome {
    pub fn of(step: &StepResult) -> Self {
        match (step.drift, step.status) {
            (Some(Drift::Same), _) => Self::Same,
            (Some(Drift::Differs), _) => Self::Differs,
            (Some(Drift::NoWayToTell), _) => Self::NoWayToTell,
            // A step that was dropped with a lost node has no end.
            (_, status) if status.is_failure() && !step.halted && step.finished_at.is_some() => {
                Self::Tolerated
            }
            (_, Status::Pending) => Self::Pending,
            (_, Status::Running | Status::Cancelling) => Self::Running,
            (_, Status::Succeeded) if step.changed => Self::Changed,
            (_, Status::Succeeded) => Self::Succeeded,
            (_, Status::Failed) => Self::Failed,
            (_, Status::TimedOut) => Self::TimedOut,
            (_, Status::Interrupted) => Self::Interrupted,
            (_, Status::Skipped) => Self::Skipped,
            (_, Status::Cancelled) => Self::Cancelled,
        }
    }
}
