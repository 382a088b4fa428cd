//! A step as a node receives it, with every template rendered.

mod names;
mod requirement;
mod result;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::id::Blob;
use crate::mask::Mask;
use crate::units::{Size, Span};
pub use names::{PackageSpec, check_service_name};
pub use requirement::{Headroom, Requirement};
pub use result::{Measurements, Outcome, Status, Stream, Verdict};

pub const DEFAULT_TIMEOUT: Span = Span::seconds(3600);
pub const DEFAULT_RETRY_DELAY: Span = Span::seconds(5);
/// A larger file travels only once its step has found that the node's own differs.
pub const FETCHED_AHEAD_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    #[serde(deserialize_with = "known_action")]
    pub action: Action,
    #[serde(flatten)]
    pub process: Process,
    #[serde(flatten)]
    pub policy: Policy,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capture: Option<Capture>,
    /// What to hide in its output.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub masks: Vec<Mask>,
    /// The node must keep no trace of it once it has ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_secret: bool,
}

/// Makes a command's stdout the step's product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capture {
    /// It is kept out of the step's output.
    pub secret: bool,
    pub json: bool,
    pub limit: Size,
}

/// An action with a part that only a newer agent knows fails its step, and not the whole link.
fn known_action<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Action, D::Error> {
    Ok(
        Action::deserialize(serde_json::Value::deserialize(deserializer)?)
            .unwrap_or(Action::Unknown),
    )
}

impl Step {
    pub fn new(action: Action) -> Self {
        Self {
            action,
            process: Process::default(),
            policy: Policy::default(),
            capture: None,
            masks: Vec::new(),
            has_secret: false,
        }
    }

    /// The file that the node must hold before this step can start.
    pub fn blob(&self) -> Option<Blob> {
        let may_be_right = matches!(self.action.real(), Action::File { .. });
        self.action
            .blob()
            .filter(|blob| !may_be_right || blob.size <= FETCHED_AHEAD_BYTES)
    }

    /// The most that the step may send back beside its output: a captured value or a fetched file.
    pub fn product_limit(&self) -> Option<Size> {
        match self.action {
            Action::Fetch { limit, .. } => Some(limit),
            _ => self.capture.map(|capture| capture.limit),
        }
    }
}

impl Action {
    /// The file that it names.
    pub fn blob(&self) -> Option<Blob> {
        match self.real() {
            Self::Script {
                content: Content::Blob(blob),
            }
            | Self::File {
                content: Content::Blob(blob),
                ..
            }
            | Self::Folder { listing: blob, .. }
            | Self::Upgrade { agent: blob, .. } => Some(*blob),
            _ => None,
        }
    }

    fn real(&self) -> &Self {
        match self {
            Self::Preview {
                action: Some(action),
                ..
            } => action,
            other => other,
        }
    }
}

/// How a step's commands are started, and whether they are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creates: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unless: Option<Command>,
}

/// How long a step may take, and what follows when it goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub timeout: Span,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_timeout: Option<Span>,
    pub retries: u32,
    pub retry_delay: Span,
    pub continue_on_error: bool,
    pub retry_on_interrupt: bool,
    /// The command changes nothing, so its author says.
    pub read_only: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            timeout: DEFAULT_TIMEOUT,
            idle_timeout: None,
            retries: 0,
            retry_delay: DEFAULT_RETRY_DELAY,
            continue_on_error: false,
            retry_on_interrupt: false,
            read_only: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Action {
    Run {
        command: Command,
    },
    Script {
        content: Content,
    },
    File {
        path: String,
        content: Content,
        mode: Option<u32>,
        owner: Option<String>,
        group: Option<String>,
    },
    /// `listing` holds a [`Listing`](crate::listing::Listing).
    Folder {
        path: String,
        listing: Blob,
        mode: Option<u32>,
        owner: Option<String>,
        group: Option<String>,
    },
    Fetch {
        path: String,
        limit: Size,
    },
    /// Prints `shown`, and says what `action` would change. An action of its own, so that no agent
    /// can mistake it for the real thing.
    Preview {
        shown: String,
        action: Option<Box<Action>>,
    },
    Package {
        names: Vec<String>,
        present: bool,
    },
    Service {
        name: String,
        state: Option<ServiceState>,
        enabled: Option<bool>,
    },
    Wait {
        until: Probe,
    },
    Reboot {
        command: Option<Command>,
    },
    Require {
        requirement: Box<Requirement>,
    },
    /// Replaces the agent, unless the new one is not home `within` this time.
    Upgrade {
        agent: Blob,
        within: Span,
    },
    /// The server has decided this step (a false `if`, a template error). It still passes through
    /// the node, so that results keep their order.
    Decided {
        status: Status,
        message: String,
    },
    /// An action from a newer server.
    #[serde(other)]
    Unknown,
}

/// Shell text, or an argument vector that is never split again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(utoipa::ToSchema))]
#[serde(untagged)]
pub enum Command {
    Shell(String),
    Argv(Vec<String>),
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shell(text) => f.write_str(text),
            Self::Argv(words) => f.write_str(&words.join(" ")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Text(String),
    Blob(Blob),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServiceState {
    Started,
    Stopped,
    Restarted,
    Reloaded,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    Tcp(String),
    Http(String),
    Path(String),
    Command(Command),
    CloudInit,
    Headroom(Headroom),
}
