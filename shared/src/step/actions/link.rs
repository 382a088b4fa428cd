//! `link`: makes a symbolic link.

use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::Path;
use crate::step::syntax::{Definition, Effect, Properties, Reader, Renderer, StepKey, action_keys};

action_keys! {
    pub struct Link as "link" {
        /// Where the link is.
        path: String = Path,
        /// What it leads to. A relative path counts from the link's folder.
        to: String = Path,
    }
}

impl Definition for Template {
    type Action = Link;
    const KEY: Key = optional(
        "link",
        Shape::Map(&TABLE),
        "Makes a symbolic link, or swaps one atomically.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open("link", &TABLE)?;
        let link = Self::read_keys(reader)?;
        if link.path.source.starts_with('/') && link.path.source == link.to.source {
            reader.error_in_value(
                "to",
                "the link would lead to itself; `path` is the link, and `to` what it leads to",
            );
        }
        Some(link)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Link, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[StepKey::Cwd]).atomic()
    }
}
