//! `remove`: removes files, links and folders.

use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::{Flag, List, OrDefault, text_kind};
use crate::step::syntax::{Definition, Effect, Properties, Reader, Renderer, StepKey, action_keys};
use crate::text;

text_kind!(RemovedPath: RemovedPath, check_path);

pub fn check_path(path: &str) -> Result<(), String> {
    let fault = match path.split('/').rfind(|part| !part.is_empty()) {
        None => "is the root folder, which is never removed",
        Some("." | "..") => "ends in `.` or `..`; name the folder itself",
        Some(_) if path.contains('*') => {
            "has a `*`, but a path is never a pattern; list the paths, or use `run`"
        }
        Some(_) => return Ok(()),
    };
    Err(format!("`{}` {fault}", text::shorten(path, 80)))
}

action_keys! {
    pub struct Remove as "remove" {
        /// A path, or a list of them. A link is removed, and not what it leads to.
        path: Vec<String> = List<RemovedPath>,
        /// Allows a folder that has content.
        recursive: bool = OrDefault<Flag>,
    }
}

impl Definition for Template {
    type Action = Remove;
    const KEY: Key = optional(
        "remove",
        Shape::Either(&[Shape::Names, Shape::Map(&TABLE)]),
        "Removes files, links and folders.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open_or_first("remove", &TABLE)?;
        Self::read_keys(reader)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Remove, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[StepKey::Cwd])
    }
}
