//! A checked step whose templates are still to be rendered. This is a stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use serde_json::Value;

use super::restarts::Verb;
use crate::selector::Selector;
use crate::step::actions::Task;
use crate::step::syntax::{Text, Words};
use crate::step::{Command, Policy};
use crate::units::Span;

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
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub login: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_if: Option<Text>,
    /// If it was made up from a value that differs from node to node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<NameTemplate>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_on: Option<Selector>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_unreachable: Option<OnUnreachable>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OnUnreachable {
    pub after: Span,
    pub run: Words,
}

impl StepTemplate {
    /// The first protocol whose agents know all of it.
    pub fn protocol(&self) -> u32 {
        let own = if self.login || self.changed_if.is_some() || self.on_unreachable.is_some() {
            2
        } else {
            1
        };
        self.task.properties().protocol.max(own)
    }

    pub fn command(&self) -> Option<Command> {
        let words = self.task.properties().command;
        Some(match words.filter(|_| matches!(self.task, Task::Run(_)))? {
            Words::Shell(text) => Command::Shell(text.clone()),
            Words::Argv(items) => {
                Command::Argv(items.iter().map(|item| item.source.clone()).collect())
            }
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NameTemplate {
    /// From the includes around the step.
    pub prefix: String,
    pub action: String,
    pub subject: Vec<Text>,
    /// From `for_each`.
    pub suffix: String,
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
