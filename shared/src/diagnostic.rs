//! An error at a place in a file that a person wrote.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text;

/// Characters of a long line that are shown on each side of the error.
const CONTEXT: usize = 80;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(utoipa::ToSchema))]
pub struct Diagnostic {
    pub file: String,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1, in characters.
    pub column: usize,
    pub message: String,
    /// The line itself, shortened if long.
    pub excerpt: String,
    /// Characters of `excerpt` before the error.
    pub caret: usize,
}

impl Diagnostic {
    /// Points at the byte `offset` of `source`.
    pub fn at(file: &str, source: &str, offset: usize, message: impl AsRef<str>) -> Self {
        let (before, after) = source.split_at(source.floor_char_boundary(offset));
        let start = before.rsplit('\n').next().unwrap_or_default();
        let end = after.split('\n').next().unwrap_or_default();
        let column = start.chars().count();
        let shown: String = start.chars().skip(column.saturating_sub(CONTEXT)).collect();
        let shown = text::harmless(&shown.replace('\t', " "));
        Self {
            file: text::harmless(file),
            line: before.matches('\n').count() + 1,
            column: column + 1,
            message: text::harmless(&text::shorten(message.as_ref(), 700)),
            caret: shown.chars().count(),
            excerpt: shown + &text::harmless(&text::shorten(end, CONTEXT)),
        }
    }
}

/// Decodes a file that should be text, or says where it stops being text.
pub fn decode(file: &str, bytes: &[u8]) -> Result<String, Diagnostic> {
    text::decode(bytes).map_err(|good| {
        Diagnostic::at(
            file,
            &good,
            good.len(),
            "this is not UTF-8 text; save the file as UTF-8",
        )
    })
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            file,
            line,
            column,
            message,
            excerpt,
            caret,
        } = self;
        let gutter = " ".repeat(line.to_string().len());
        let indent = " ".repeat((*caret).min(excerpt.len()));
        write!(
            f,
            "{file}:{line}:{column}: {message}\n {line} | {excerpt}\n {gutter} | {indent}^"
        )
    }
}

impl std::error::Error for Diagnostic {}
