//! What a drift check has found on a node.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::units::Time;

/// The server stores these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DriftVerdict {
    pub plan: String,
    pub run: String,
    pub checked_at: Time,
    /// Null if no step is known to differ, but some could not be compared.
    pub differs: Option<bool>,
    /// How many steps differ.
    pub count: u32,
    /// The first 100 of those.
    pub steps: Vec<DriftedStep>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DriftedStep {
    pub stage: String,
    pub number: u32,
    pub name: String,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DriftOverview {
    pub plans: Vec<PlanDrift>,
    /// The first of the nodes that differ, and then of those that could not be compared.
    pub items: Vec<DriftedNode>,
}

/// How many nodes have each verdict for a plan.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct PlanDrift {
    pub plan: String,
    /// The latest check.
    pub run: String,
    pub checked_at: Time,
    pub same: u32,
    pub differs: u32,
    pub unknown: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DriftedNode {
    pub node: String,
    pub node_id: String,
    pub verdict: DriftVerdict,
}
