//! The bodies for metrics and findings.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Node, NodeStatus};
use crate::metrics::Sample;
use crate::step::Status;
use crate::units::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Metric {
    pub time: Time,
    #[serde(flatten)]
    pub sample: Sample,
}

/// A node at a glance.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Glance)]
pub struct NodeSummary {
    #[serde(flatten)]
    pub node: Node,
    pub latest: Option<Metric>,
    /// The codes of the findings that `why` gives without asking the node itself.
    pub trouble: Vec<String>,
}

impl NodeSummary {
    pub fn needs_attention(&self) -> bool {
        let Node {
            status,
            warnings,
            drift,
            ..
        } = &self.node;
        let has_drifted = drift.iter().any(|verdict| verdict.count > 0);
        match status {
            NodeStatus::Unapproved => true,
            NodeStatus::Revoked => !self.trouble.is_empty(),
            _ => !self.trouble.is_empty() || !warnings.is_empty() || has_drifted,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Trouble,
    Cpu,
    Memory,
    Disk,
    Pressure,
    Load,
    Network,
    Name,
}

impl Order {
    /// A node that is away has no figures.
    pub fn figure(self, summary: &NodeSummary) -> Option<f64> {
        let sample = &summary
            .latest
            .as_ref()
            .filter(|_| summary.node.status == NodeStatus::Online)?
            .sample;
        match self {
            Self::Cpu | Self::Trouble => sample.cpu_percent,
            Self::Memory => sample.memory_percent(),
            Self::Disk => sample
                .filesystems
                .iter()
                .map(|found| found.fullness())
                .reduce(f32::max),
            Self::Pressure => [
                sample.pressure_cpu_percent,
                sample.pressure_memory_percent,
                sample.pressure_io_percent,
            ]
            .into_iter()
            .flatten()
            .reduce(f32::max),
            Self::Load => sample.load1,
            Self::Network => Some(
                sample.network_received_bytes_per_second? as f32
                    + sample.network_sent_bytes_per_second? as f32,
            ),
            Self::Name => None,
        }
        .map(f64::from)
    }

    /// The highest first, and equals by name.
    pub fn sort(self, fleet: &mut [NodeSummary]) {
        fleet.sort_by_cached_key(|summary| {
            let figure = self.figure(summary).map(|figure| (figure * 100.0) as i64);
            (
                std::cmp::Reverse((self == Self::Trouble && summary.needs_attention(), figure)),
                summary.node.name.clone(),
            )
        });
    }
}

/// The counts of a fleet, and its first nodes.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    pub total: usize,
    pub online: usize,
    #[serde(default)]
    pub revoked: usize,
    /// Those with a finding, a warning or drift, and those that wait for approval.
    pub troubled: usize,
    pub items: Vec<NodeSummary>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    /// Stable; later releases may add codes.
    pub code: String,
    pub summary: String,
    /// Measurements and quoted output, one per line.
    pub evidence: String,
    pub advice: String,
    /// The nodes that it applies to. The evidence is from the first node.
    pub nodes: Vec<String>,
    /// The number of the step that it explains.
    pub step: Option<u32>,
    /// The stage that it belongs to, in a run that has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// False for a suspicion, whose summary then says so too.
    #[serde(default = "as_servers_of_0_1_say")]
    pub confirmed: bool,
}

fn as_servers_of_0_1_say() -> bool {
    true
}

/// The diagnosis of a node or a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    pub summary: String,
    /// Causes come before their symptoms. Empty when no cause can be shown.
    pub findings: Vec<Finding>,
    /// The first of a run's failed steps.
    pub failures: Vec<Failure>,
    /// The first of a run's steps that are still running, as their nodes see them now.
    #[serde(default)]
    pub running: Vec<RunningStep>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RunningStep {
    pub node: String,
    pub number: u32,
    pub name: String,
    /// What each of its processes is waiting for.
    pub waits: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub node: String,
    pub number: u32,
    pub name: String,
    pub status: Status,
    pub message: String,
    /// The node continued after it.
    #[serde(default)]
    pub tolerated: bool,
    /// The node that `run_on` chose. The step's findings name that node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ran_on: Option<String>,
    /// A description of the machine's load during that time.
    pub machine: String,
    pub last_lines: Vec<String>,
    /// After a timeout, what each of its processes was waiting for.
    #[serde(default)]
    pub waits: Vec<String>,
    /// Causes that its output suggests, but that the node ruled out.
    #[serde(default)]
    pub ruled_out: Vec<String>,
}
