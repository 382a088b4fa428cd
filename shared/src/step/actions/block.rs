//! `block`: keeps some lines of a text file between two marker comments.

use super::line::{PlacePattern, check_place};
use super::presence::Presence;
use crate::step::Command;
use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::{Body, OneLine, Optional, OrDefault, Path, Validator, text_kind};
use crate::step::syntax::{Definition, Effect, Properties, Reader, Renderer, StepKey, action_keys};

text_kind!(Comment: Line, comment);

fn comment(signs: &str) -> Result<(), String> {
    if signs.split_whitespace().count() <= 2 {
        return Ok(());
    }
    Err("`comment` is what starts a comment, such as `//`, or what starts and ends one, such as `<!-- -->`".to_owned())
}

action_keys! {
    pub struct Block as "block" {
        /// The file. It is made if its folder exists.
        path: String = Path,
        /// The markers carry it, so it tells this block from others in the file.
        name: String = OneLine,
        /// The lines between the markers.
        text: Option<String> = Optional<Body>,
        /// What starts a comment in the file, and after a space what ends one. Default: #.
        comment: Option<String> = Optional<Comment>,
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
    type Action = Block;
    const KEY: Key = optional(
        "block",
        Shape::Map(&TABLE),
        "Adds, replaces or removes a named block of lines in a text file.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open("block", &TABLE)?;
        let block = Self::read_keys(reader)?;
        check_place(reader, block.state);
        if block.state != Some(Presence::Absent) && !reader.has("text") {
            reader.error("text", "`block` needs `text`");
        }
        Some(block)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Block, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[StepKey::Cwd])
            .validated_by(self.validate.as_ref())
            .atomic()
    }
}
