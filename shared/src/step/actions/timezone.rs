//! `timezone`: the machine's local time.

use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::text_kind;
use crate::step::syntax::{Definition, Effect, Properties, Reader, Renderer, Rule, action_keys};
use crate::text;

text_kind!(Zone: Line, zone);

fn zone(name: &str) -> Result<(), String> {
    let is_part = |part: &str| {
        !part.is_empty()
            && part
                .chars()
                .all(|sign| sign.is_ascii_alphanumeric() || "_+-".contains(sign))
    };
    if name.split('/').all(is_part) {
        return Ok(());
    }
    Err(format!(
        "`{}` is not the name of a time zone, such as Europe/Berlin or UTC",
        text::shorten(name, 80)
    ))
}

action_keys! {
    pub struct Timezone as "timezone" {
        /// Such as Europe/Berlin.
        name: String = Zone,
    }
}

impl Definition for Template {
    type Action = Timezone;
    const KEY: Key = optional(
        "timezone",
        Shape::Either(&[Shape::Text(Rule::Line), Shape::Map(&TABLE)]),
        "Sets the time zone.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open_or_first("timezone", &TABLE)?;
        Self::read_keys(reader)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Timezone, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[])
    }
}
