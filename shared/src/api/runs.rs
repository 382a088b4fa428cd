//! The bodies for issuing and following runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Outcome, base64_text};
use crate::id::Sha256;
use crate::listing::Listing;
use crate::metrics::Usage;
use crate::selector::Selector;
use crate::step::{Command, Drift, Status, Stream};
use crate::units::{Share, Span, Time};

/// Exactly one of `plan`, `command` and `upgrade`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewRun {
    pub plan: Option<NewPlan>,
    pub command: Option<NewCommand>,
    pub upgrade: Option<NewUpgrade>,
    /// Default `24h`.
    #[schema(value_type = Option<String>)]
    pub start_within: Option<Span>,
    /// Leave out nodes that are not online now.
    pub online: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPlan {
    /// The file's name, for errors and as the run's default name.
    pub file: String,
    pub text: String,
    /// The hash of each file that the plan names, by the path as written there; for `via: operator`, by the URL. Upload them first.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub files: BTreeMap<String, Sha256>,
    #[serde(default)]
    pub vars: BTreeMap<String, String>,
    /// YAML or JSON maps. Later maps override earlier maps, and `vars` overrides them all.
    #[serde(default)]
    pub var_files: Vec<VarFile>,
    /// For each `source` that is a folder, by the path as written: `[{"path", "file": {"sha256", "size"}, "executable"}]`.
    /// A file with `"bundle": {"sha256", "size"}` starts an upload that holds it and then the next files of up to 256 KiB.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Vec<Object>>)]
    pub folders: BTreeMap<String, Listing>,
    /// Stay active for nodes that join later, and replace any standing plan of the same name.
    #[serde(default)]
    pub standing: bool,
    /// Replace picked nodes that are gone.
    #[serde(default)]
    pub repick: bool,
    /// The nodes to pick, by stage: names or IDs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub picks: BTreeMap<String, Vec<String>>,
    /// Run for these nodes alone. Templates still see the other nodes, with their outputs from the plan's last run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub only: Option<Selector>,
    /// Show what would be done, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
    /// Check for drift: like `dry_run`, but `unless` and `read_only` commands run, and each node keeps the verdict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drift: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VarFile {
    pub file: String,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUpgrade {
    #[schema(value_type = String)]
    pub target: Selector,
    /// Uploaded agents, one for each architecture. Empty means the agents that the server gives to new machines.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    pub agents: Vec<Sha256>,
    /// Default `10%`.
    #[schema(value_type = Option<String>)]
    pub batch: Option<Share>,
    /// Default `0`.
    #[schema(value_type = Option<String>)]
    pub max_failures: Option<Share>,
    /// How long a new agent has to connect to the server. Default `2m`.
    #[schema(value_type = Option<String>)]
    pub within: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCommand {
    #[schema(value_type = String)]
    pub target: Selector,
    pub run: Command,
    #[schema(value_type = Option<String>)]
    pub timeout: Option<Span>,
    #[schema(value_type = Option<String>)]
    pub idle_timeout: Option<Span>,
    pub user: Option<String>,
    pub cwd: Option<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Hold the command back rather than cut its output. The target must be a name or an ID, and
    /// the client must post its progress to `/v1/runs/{run}/read`.
    #[serde(default)]
    pub pass_through: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    #[schema(value_type = Option<String>)]
    pub start_within: Option<Span>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retire {
    /// The machine is dead: only the `run_on` steps run.
    pub gone: bool,
    /// How long to wait for each offline node. Default `24h`.
    #[schema(value_type = Option<String>)]
    pub start_within: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Retirement {
    /// The node's name.
    pub node: String,
    /// The `on_leave` steps of one plan. Null if the node had none, and has been removed.
    pub run: Option<Run>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadProgress {
    /// The client has delivered all output before this offset.
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunKind {
    Plan,
    Command,
    Upgrade,
    DryRun,
}

/// What a search for runs can go by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum RunType {
    Plan,
    Command,
    Upgrade,
    DryRun,
    Drift,
    Retirement,
}

/// What a search for runs can go by. A run may be in several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    /// It has not ended.
    Open,
    /// It is a standing plan, still active for nodes that join later.
    Standing,
    /// It has ended, with no failure and no drift.
    Succeeded,
    /// It or one of its nodes has failed, timed out or been interrupted.
    Failed,
    /// It was cancelled.
    Cancelled,
    /// It is a drift check that has found a difference.
    Differs,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StepCommand {
    /// As it was written, with its templates unfilled. Null unless the step's action is `run`.
    pub command: Option<Command>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub id: String,
    pub name: String,
    pub kind: RunKind,
    /// Of its first stage.
    pub target: String,
    pub status: Status,
    /// Why it stopped early, if no step gives the reason.
    pub message: String,
    /// Those that it has taken in so far.
    pub nodes: u32,
    pub stages: Vec<Stage>,
    /// It stays active for nodes that join later, until it is cancelled or replaced.
    pub standing: bool,
    /// The outcome on the nodes that were there when it was applied; for a run that is not standing, its final status.
    pub result: Option<Status>,
    pub created_at: Time,
    pub start_by: Time,
    pub finished_at: Option<Time>,
    pub retry_of: Option<String>,
    /// The run that has retried this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retried_as: Option<String>,
    /// Who has issued it, unless a schedule or the server has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// It is a drift check. Its `kind` is `dry_run`.
    #[serde(default)]
    pub drift: bool,
    /// It is a drift check, and has found a difference. Its `status` only says whether it could be made.
    #[serde(default)]
    pub differs: bool,
    /// It is a drift check, and could not compare every step on every node.
    #[serde(default)]
    pub could_not_tell: bool,
    /// It was applied as a standing plan, whether or not it still stands. So is a retry of it.
    #[serde(default)]
    pub applied_standing: bool,
    /// A schedule has issued it.
    #[serde(default)]
    pub scheduled: bool,
    /// The node whose `on_leave` steps it holds. If it succeeds with no `next_run`, that node has been removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retires: Option<String>,
    /// The run in which the retirement continues, with another plan's steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_run: Option<String>,
    /// Likely mistakes that were allowed. Only in the response to the request that created it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Stage {
    pub name: String,
    pub target: String,
    pub status: Status,
    /// What it waits for, or why it has stopped.
    pub message: String,
    pub nodes: u32,
    pub failed: u32,
    /// Nodes that a halt kept from starting.
    pub untouched: u32,
    /// The number of its first step. Its `on_failure` steps follow its `steps`.
    pub first_step: u32,
    pub steps: u32,
    pub on_failure: u32,
}

impl Run {
    /// Its status, but for a plan that still stands its result.
    pub fn outcome(&self) -> Status {
        self.result
            .filter(|_| !self.status.is_final())
            .unwrap_or(self.status)
    }

    /// Those of all its stages, each once.
    pub fn targets(&self) -> String {
        let mut all: Vec<&str> = Vec::new();
        for Stage { target, .. } in &self.stages {
            if !all.contains(&target.as_str()) {
                all.push(target);
            }
        }
        all.join("; ")
    }

    /// The stage of the step with this number.
    pub fn stage_of(&self, number: u32) -> Option<&Stage> {
        self.stages.iter().find(|stage| {
            (stage.first_step..stage.first_step + stage.steps + stage.on_failure).contains(&number)
        })
    }
}

/// A value that a step has captured.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Captured {
    pub stage: String,
    pub node: String,
    pub name: String,
    pub secret: bool,
    /// Null for a secret, unless it was asked for.
    pub value: serde_json::Value,
}

/// A file that a step has fetched.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Fetched {
    pub node: String,
    pub node_id: String,
    pub number: u32,
    /// Where the plan wants it, on the operator's machine.
    pub to: String,
    #[schema(value_type = String)]
    pub sha256: Sha256,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StepResult {
    pub stage: String,
    pub node: String,
    pub node_id: String,
    /// The step's place in the plan, from 1.
    pub number: u32,
    pub name: String,
    pub status: Status,
    /// What the result means for the node. It tells a tolerated failure from one that has stopped it.
    #[serde(default)]
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    pub attempts: u32,
    pub changed: bool,
    pub message: String,
    /// Whether the node's later steps were dropped because of this one.
    pub halted: bool,
    /// Bytes printed, including any that were cut.
    pub output_bytes: u64,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    pub duration_ms: Option<u64>,
    /// Of its last attempt.
    pub usage: Option<Usage>,
    /// Only in a drift check, and not for a step that could not be compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drift: Option<Drift>,
    /// The name of the node that `run_on` chose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ran_on: Option<String>,
}

/// A step in a node's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PastStep {
    pub run: String,
    pub run_name: String,
    #[serde(flatten)]
    pub step: StepResult,
}

/// Some of a step's output. One offset counts both streams; a gap between offsets is a cut.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Output {
    pub stream: Stream,
    pub offset: u64,
    #[serde(with = "base64_text")]
    #[schema(value_type = String, format = Byte)]
    pub data: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// The step's latest state.
    Step(StepResult),
    Output {
        node: String,
        number: u32,
        name: String,
        output: Output,
    },
    #[serde(other)]
    Unknown,
}

/// What has happened in a run since a cursor, in order.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Feed {
    pub run: Run,
    pub events: Vec<Event>,
    /// Pass as `after` to continue.
    pub cursor: u64,
    /// No later event exists at this moment.
    pub caught_up: bool,
    /// Nodes whose work cannot move, and why.
    pub waiting: Vec<Waiting>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    pub node: String,
    pub reason: String,
}
