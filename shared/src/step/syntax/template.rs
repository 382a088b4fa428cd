//! Values whose templates are still to be rendered. These are stored formats.

use serde::{Deserialize, Serialize};

use super::rules::Rule;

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

impl Words {
    pub fn texts(&self) -> Vec<&Text> {
        match self {
            Self::Shell(_) => Vec::new(),
            Self::Argv(items) => items.iter().collect(),
        }
    }
}

/// A map of texts, in the order written.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entries {
    Each(Vec<(String, Text)>),
    /// One template that gives the map.
    Whole(Text),
}

impl Entries {
    pub fn texts(&self) -> Vec<&Text> {
        match self {
            Self::Each(entries) => entries.iter().map(|(_, text)| text).collect(),
            Self::Whole(text) => vec![text],
        }
    }
}
