//! How a step ended.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::id::Blob;
use crate::metrics::{MachineState, Usage};

/// The status of a step or a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Pending,
    Running,
    Cancelling,
    Succeeded,
    Failed,
    Skipped,
    TimedOut,
    Cancelled,
    /// What became of the step cannot be known. A status from a newer peer reads as this.
    #[serde(other)]
    Interrupted,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Cancelling => "cancelling",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::TimedOut => "timed_out",
            Self::Cancelled => "cancelled",
            Self::Interrupted => "interrupted",
        }
    }

    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running | Self::Cancelling)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut | Self::Interrupted)
    }

    pub fn is_good(self) -> bool {
        matches!(self, Self::Succeeded | Self::Skipped)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// How one attempt at a step ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(default)]
    pub changed: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The last bytes of [`Stream::Product`], which are the captured value or the fetched file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub product: Option<Blob>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "account")]
    pub measurements: Option<Box<Measurements>>,
    /// Only in a drift check, and not for a step that could not be compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drift: Option<Drift>,
}

/// How a node compares with one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Drift {
    Same,
    Differs,
    /// It is a command with no `creates`, `unless` or `read_only`.
    #[serde(other)]
    NoWayToTell,
}

impl Drift {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Same => "same",
            Self::Differs => "differs",
            Self::NoWayToTell => "no_way_to_tell",
        }
    }
}

/// What was measured around an attempt. A node forgets it once the server has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measurements {
    pub usage: Option<Usage>,
    /// Only after a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "scene")]
    pub machine_state: Option<MachineState>,
}

impl Verdict {
    /// Characters; a verdict must fit the space that is set aside for it before a step starts.
    pub const MAX_MESSAGE: usize = 600;

    pub fn new(status: Status, message: impl AsRef<str>) -> Self {
        let message = crate::text::shorten(message.as_ref(), Self::MAX_MESSAGE);
        Self {
            status,
            exit_code: None,
            changed: false,
            message,
            product: None,
            measurements: None,
            drift: None,
        }
    }
}

/// How a step ended, after all its attempts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub verdict: Verdict,
    pub attempts: u32,
    /// Bytes printed, over both streams and all attempts.
    pub output_end: u64,
    /// No later step of the job runs.
    pub halts: bool,
    #[serde(default)]
    pub duration_ms: u64,
    /// The job ends here because its record is lost, so nothing is known of its later steps either.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub later_may_have_run: bool,
}

impl Outcome {
    /// The end of a job at a step that never ran.
    pub fn halt(status: Status, message: impl AsRef<str>) -> Self {
        Self {
            verdict: Verdict::new(status, message),
            attempts: 0,
            output_end: 0,
            halts: true,
            duration_ms: 0,
            later_may_have_run: false,
        }
    }

    /// The end of a job at a step that may have run, as may those after it.
    pub fn unknown_from_here(message: impl AsRef<str>) -> Self {
        Self {
            later_may_have_run: true,
            ..Self::halt(Status::Interrupted, message)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout = 1,
    Stderr = 2,
    /// Travels as output does, but is sealed on the server and is in no log.
    #[serde(skip)]
    Product = 3,
}

impl Stream {
    pub fn from_number(number: u8) -> Option<Self> {
        [Self::Stdout, Self::Stderr, Self::Product]
            .into_iter()
            .find(|stream| *stream as u8 == number)
    }
}
