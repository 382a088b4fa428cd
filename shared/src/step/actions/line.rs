//! `line`: sees that a text file has a line, or does not.

use super::presence::Presence;
use crate::step::Command;
use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::{
    Optional, OrDefault, Path, Pattern, TextKind, Validator, pattern, text_kind,
};
use crate::step::syntax::{
    Definition, Effect, Properties, Reader, Renderer, Rule, StepKey, action_keys,
};

pub struct LineText;

impl TextKind for LineText {
    type Value = String;
    const RULE: Rule = Rule::Any;
    const MAY_HOLD_SECRET: bool = true;

    fn parse(text: &str) -> Result<String, String> {
        // A `|` block ends in a newline, and so may a secret.
        match text.trim_end_matches(['\r', '\n']) {
            line if line.contains(['\r', '\n']) => {
                Err("`text` must be one line; for more, use `block`".to_owned())
            }
            line if line.contains('\0') => Err("`text` cannot hold a NUL byte".to_owned()),
            line if line.trim().is_empty() => Err("`text` is empty".to_owned()),
            line => Ok(line.to_owned()),
        }
    }
}

text_kind!(PlacePattern: Line, place_pattern);

/// Ansible has words for a file's ends.
fn place_pattern(text: &str) -> Result<(), String> {
    let advice = match text {
        "BOF" => "for the start of the file, write `before: '^'`",
        "EOF" => "the end of the file is the default",
        _ => return pattern(text).map(drop),
    };
    Err(format!(
        "`{text}` has no meaning of its own here: {advice}; to match that word, write `({text})`"
    ))
}

action_keys! {
    pub struct Line as "line" {
        /// The file. It is made if its folder exists.
        path: String = Path,
        /// The line.
        text: Option<String> = Optional<LineText>,
        /// A regular expression. The last line that matches is replaced; with `state: absent`, all are removed.
        r#match: Option<String> = Optional<Pattern>,
        /// A regular expression. What is new goes after the last line that matches. Default: at the end.
        after: Option<String> = Optional<PlacePattern>,
        /// A regular expression. What is new goes before the first line that matches.
        before: Option<String> = Optional<PlacePattern>,
        /// Default: present.
        state: Presence = OrDefault<Presence>,
        /// A command that must accept the new content. A list gets its path as the last argument, shell text as $1.
        validate: Option<Command> = Optional<Validator>,
    }
}

impl Definition for Template {
    type Action = Line;
    const KEY: Key = optional(
        "line",
        Shape::Map(&TABLE),
        "Adds, replaces or removes a line of a text file.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open("line", &TABLE)?;
        let line = Self::read_keys(reader)?;
        check_place(reader, line.state);
        match line.state {
            Some(Presence::Absent) if !reader.has("text") && !reader.has("match") => {
                reader.error("state", "`line` needs `text` or `match`")
            }
            Some(Presence::Absent) => {}
            _ if reader.has("text") => {}
            _ => reader.error("text", "`line` needs `text`"),
        }
        Some(line)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Line, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[StepKey::Cwd])
            .validated_by(self.validate.as_ref())
            .atomic()
    }
}

/// Of `after` and `before`.
pub(super) fn check_place(reader: &mut dyn Reader, state: Option<Presence>) {
    if state == Some(Presence::Absent) {
        reader.refuse_beside(&["after", "before"], "`state: absent`");
    } else if reader.has("after") {
        reader.refuse_beside(&["before"], "`after`");
    }
}
