//! `run`: a command.

use serde::{Deserialize, Serialize};

use crate::id::Blob;
use crate::step::Command;
use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::{
    Definition, Details, Effect, Properties, Reader, Renderer, StepKey, Text, Texts, Words,
};

/// Those of a step whose output and exit code are the plan's author's.
pub(super) const OUTPUT_KEYS: [StepKey; 4] = [
    StepKey::IdleTimeout,
    StepKey::Capture,
    StepKey::ReadOnly,
    StepKey::ChangedIf,
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub command: Command,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template(Words);

impl Definition for Template {
    type Action = Run;
    const KEY: Key = optional(
        "run",
        Shape::Command,
        "Shell text, which is never templated, or a list of arguments.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.command("run").map(Self)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Run, String> {
        Ok(Run {
            command: renderer.command(&self.0)?,
        })
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(1, Effect::Unknown, &OUTPUT_KEYS).running(Some(&self.0))
    }
}

impl Texts for Template {
    fn texts(&self) -> Vec<&Text> {
        self.0.texts()
    }
}

impl Details for Run {
    fn describe(&self) -> String {
        format!("run: {}", self.command.describe())
    }

    fn blob(&self) -> Option<Blob> {
        None
    }
}
