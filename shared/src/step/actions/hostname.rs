//! `hostname`: the name that the machine has for itself.

use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::text_kind;
use crate::step::syntax::{Definition, Effect, Properties, Reader, Renderer, Rule, action_keys};
use crate::text;

text_kind!(HostName: Line, host_name);

fn host_name(name: &str) -> Result<(), String> {
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label
                .chars()
                .all(|sign| sign.is_ascii_alphanumeric() || sign == '-')
    };
    if name.len() <= 64 && name.split('.').all(is_label) {
        return Ok(());
    }
    Err(format!(
        "`{}` is not a hostname: use up to 64 letters, digits and `-`, with `.` between its parts",
        text::shorten(name, 80)
    ))
}

action_keys! {
    pub struct Hostname as "hostname" {
        /// The hostname.
        name: String = HostName,
    }
}

impl Definition for Template {
    type Action = Hostname;
    const KEY: Key = optional(
        "hostname",
        Shape::Either(&[Shape::Text(Rule::Line), Shape::Map(&TABLE)]),
        "Sets the hostname, now and at every boot.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open_or_first("hostname", &TABLE)?;
        Self::read_keys(reader)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Hostname, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[])
    }
}
