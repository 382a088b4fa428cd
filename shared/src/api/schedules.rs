//! The bodies for schedules.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::runs::NewPlan;
use crate::step::Status;
use crate::units::{Span, Time};

/// Exactly one of `every` and `cron`. It takes the place of the schedule of the same plan and kind.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSchedule {
    /// It needs a `name`. With `drift`, the schedule checks; without, it applies.
    pub plan: NewPlan,
    /// The first run is at once.
    #[schema(value_type = Option<String>)]
    pub every: Option<Span>,
    /// Minute, hour, day, month and weekday, such as `0 3 * * 0`.
    pub cron: Option<String>,
    /// For `cron`, such as `Europe/Berlin`. Default `UTC`.
    pub zone: Option<String>,
    /// How long each run waits for offline nodes. Default: it leaves them to the next.
    #[schema(value_type = Option<String>)]
    pub start_within: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum ScheduleKind {
    Apply,
    Drift,
}

impl ScheduleKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Apply => "apply",
            Self::Drift => "drift",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    /// The plan's.
    pub name: String,
    pub kind: ScheduleKind,
    #[schema(value_type = Option<String>)]
    pub every: Option<Span>,
    pub cron: Option<String>,
    pub zone: Option<String>,
    /// `active`; `failing` if its last run could not be issued; `stopped` if its creator's key has expired or been revoked.
    pub status: String,
    /// Why it has stopped or is failing, or why its last run was skipped.
    pub message: String,
    /// Its runs have this operator's name and scope.
    pub operator: String,
    pub created_at: Time,
    pub next_at: Option<Time>,
    pub last_run: Option<String>,
    /// That of the last run, while the server keeps it.
    pub last_status: Option<Status>,
    /// The last run was a drift check, and found a difference.
    #[serde(default)]
    pub last_differs: bool,
    /// The last run was a drift check, and could not compare everything.
    #[serde(default)]
    pub last_could_not_tell: bool,
    /// Likely mistakes that were allowed. Only in the response to the request that created it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}
