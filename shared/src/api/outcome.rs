//! What a step's result means for its node, in one word.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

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
