//! A checked step whose templates are still to be rendered. This is a stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use serde_json::Value;

use super::restarts::Verb;
use super::rules::Rule;
use crate::id::Blob;
use crate::step::{Headroom, Policy, ServiceState};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepTemplate {
    /// Where the step was written, for errors.
    pub file: String,
    pub line: usize,
    /// Those of the includes around it, then its own.
    pub conditions: Vec<Bound>,
    pub locals: Locals,
    pub task: Task,
    pub env: BTreeMap<String, Text>,
    pub user: Option<Text>,
    pub cwd: Option<Text>,
    pub shell: Option<Text>,
    pub creates: Option<Text>,
    pub unless: Option<Words>,
    pub policy: Policy,
    pub capture: Option<Capture>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watchers: Vec<Watcher>,
}

/// A later `service` step that names this one in `restart_on` or `reload_on`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watcher {
    pub service: Bound,
    pub verb: Verb,
    pub place: u32,
}

/// The names whose meaning depends on where a text was written: those that it uses.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Locals {
    pub item: Option<Value>,
    pub params: BTreeMap<String, Binding>,
    /// The places of the steps that go by each name.
    pub steps: BTreeMap<String, Vec<u32>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binding {
    Known(Value),
    /// It differs from node to node.
    Late(Box<Bound>),
}

/// A text that takes its surroundings along.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bound {
    pub file: String,
    pub text: Text,
    pub locals: Locals,
    pub is_secret: bool,
    /// Of an include's `if` that reads facts: the place of the first step under it. It is decided there
    /// for all of them, or a step that changed the fact would skip the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decided_at: Option<u32>,
}

impl Bound {
    pub fn new(file: String, text: Text, locals: Locals, is_secret: bool) -> Self {
        Self {
            file,
            text,
            locals,
            is_secret,
            decided_at: None,
        }
    }

    /// `FILE:LINE`.
    pub fn origin(&self) -> String {
        format!("{}:{}", self.file, self.text.line)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Capture {
    pub name: String,
    pub secret: bool,
    pub json: bool,
}

/// Text that may hold templates, and the rule that its rendering must meet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Text {
    pub source: String,
    pub rule: Rule,
    pub line: usize,
    /// Whether the lines of `source` are the lines of its file, as in a `|` block.
    pub keeps_lines: bool,
}

impl Text {
    /// The line in the file of the byte `offset` of `source`.
    pub fn line_of(&self, offset: usize) -> usize {
        let before = self
            .source
            .bytes()
            .take(if self.keeps_lines { offset } else { 0 });
        self.line + before.filter(|byte| *byte == b'\n').count()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Words {
    /// Never templated.
    Shell(String),
    Argv(Vec<Text>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Run(Words),
    Script(Blob),
    File {
        path: Text,
        payload: Payload,
        mode: Option<Text>,
        owner: Option<Text>,
        group: Option<Text>,
    },
    Package {
        names: Vec<Text>,
        present: bool,
    },
    Service {
        name: Text,
        state: Option<ServiceState>,
        enabled: Option<bool>,
        restart_on: Vec<u32>,
        reload_on: Vec<u32>,
    },
    Fetch {
        path: Text,
        to: Text,
    },
    Wait(Until),
    Reboot(Option<Words>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Payload {
    Content(Text),
    Source(Blob),
    /// Its listing.
    Folder(Blob),
    Template {
        file: String,
        text: Text,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    Tcp(Text),
    Http(Text),
    Path(Text),
    Command(Words),
    CloudInit,
    Headroom(Headroom),
}

impl Task {
    pub fn is_safe_to_repeat(&self) -> bool {
        !matches!(self, Self::Run(_) | Self::Script(_) | Self::Reboot(_))
    }

    pub fn watches_steps(&self) -> bool {
        matches!(self, Self::Service { restart_on, reload_on, .. } if !restart_on.is_empty() || !reload_on.is_empty())
    }

    /// The command, if the plan's author wrote one.
    pub fn words(&self) -> Option<&Words> {
        match self {
            Self::Run(words) | Self::Wait(Until::Command(words)) | Self::Reboot(Some(words)) => {
                Some(words)
            }
            _ => None,
        }
    }
}
