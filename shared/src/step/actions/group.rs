//! `group`: a group of users.

use super::presence::Presence;
use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::{Flag, Id, Optional, OrDefault, text_kind};
use crate::step::syntax::{Definition, Effect, Properties, Reader, Renderer, Rule, action_keys};
use crate::text;

text_kind!(
    /// Of a user or a group that may have to be made.
    AccountName: Name, account_name
);

fn account_name(name: &str) -> Result<(), String> {
    let is_allowed = |sign: char| sign.is_ascii_alphanumeric() || "._-".contains(sign);
    if name.len() <= 32
        && name.chars().all(is_allowed)
        && name.contains(|sign: char| sign.is_ascii_alphabetic())
    {
        return Ok(());
    }
    Err(format!(
        "`{}` is not a name for a user or a group: use up to 32 letters, digits, `.`, `_` and `-`",
        text::shorten(name, 80)
    ))
}

action_keys! {
    pub struct Group as "group" {
        /// The group's name.
        name: String = AccountName,
        /// Default: the group's own, or the next that is free.
        gid: Option<u32> = Optional<Id>,
        /// A new group gets a low number.
        system: bool = OrDefault<Flag>,
        /// Default: present.
        state: Presence = OrDefault<Presence>,
    }
}

impl Definition for Template {
    type Action = Group;
    const KEY: Key = optional(
        "group",
        Shape::Either(&[Shape::Text(Rule::Name), Shape::Map(&TABLE)]),
        "Adds, changes or removes a group.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open_or_first("group", &TABLE)?;
        let group = Self::read_keys(reader)?;
        if group.state == Some(Presence::Absent) {
            reader.refuse_beside(&["gid", "system"], "`state: absent`");
        }
        Some(group)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Group, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[])
    }
}
