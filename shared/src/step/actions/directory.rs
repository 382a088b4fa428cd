//! `directory`: makes folders.

use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::{List, Mode, Name, Optional, Path};
use crate::step::syntax::{Definition, Effect, Properties, Reader, Renderer, StepKey, action_keys};

action_keys! {
    pub struct Directory as "directory" {
        /// A folder, or a list of them. Missing parents are made too.
        path: Vec<String> = List<Path>,
        /// Octal permissions. Default: the folder's own, or 0755.
        mode: Option<u32> = Optional<Mode>,
        /// A user's name or number.
        owner: Option<String> = Optional<Name>,
        /// A group's name or number.
        group: Option<String> = Optional<Name>,
    }
}

impl Definition for Template {
    type Action = Directory;
    const KEY: Key = optional(
        "directory",
        Shape::Either(&[Shape::Names, Shape::Map(&TABLE)]),
        "Makes folders.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open_or_first("directory", &TABLE)?;
        Self::read_keys(reader)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Directory, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[StepKey::Cwd])
    }
}
