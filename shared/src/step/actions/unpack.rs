//! `unpack`: unpacks an archive into a folder.

use super::download::Via;
use super::http::Headers;
use crate::id::{Blob, Sha256};
use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::{
    Bytes, Hash, Name, Optional, OrDefault, Path, Source, TextKind, Url,
};
use crate::step::syntax::{
    Definition, Effect, Properties, Reader, Renderer, Rule, StepKey, action_keys,
};
use crate::units::Size;

pub const DEFAULT_MAX_SIZE: Size = Size(16 << 30);

pub struct Levels;

impl TextKind for Levels {
    type Value = u8;
    const RULE: Rule = Rule::Line;

    fn parse(text: &str) -> Result<u8, String> {
        text.parse()
            .map_err(|_| "`strip` must be a whole number from 0 to 255".to_owned())
    }
}

action_keys! {
    pub struct Unpack as "unpack", one of ["path", "source", "url"] {
        /// The folder to unpack into. It is made if it is missing.
        to: String = Path,
        /// An archive on the node.
        path: Option<String> = Optional<Path>,
        /// An archive beside the plan.
        source: Option<Blob> = Optional<Source>,
        /// An archive to fetch.
        url: Option<String> = Optional<Url>,
        /// The hash that the archive must have. `url` needs it.
        sha256: Option<Sha256> = Optional<Hash>,
        /// Request headers for `url`. They may hold secrets.
        headers: Vec<(String, String)> = OrDefault<Headers>,
        /// Who fetches `url`. With `operator`, the dialhome command does, once for all nodes. Default: node.
        via: Option<Blob> = Via,
        /// How many leading folders to drop from each name. Default: 0.
        strip: u8 = OrDefault<Levels>,
        /// A user's name or number.
        owner: Option<String> = Optional<Name>,
        /// A group's name or number.
        group: Option<String> = Optional<Name>,
        /// The most that it may expand to. Default: 16GiB.
        max_size: Option<Size> = Optional<Bytes>,
    }
}

impl Definition for Template {
    type Action = Unpack;
    const KEY: Key = optional(
        "unpack",
        Shape::Map(&TABLE),
        "Unpacks a tar or zip archive.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open("unpack", &TABLE)?;
        match reader.chosen()? {
            "url" if !reader.has("sha256") => {
                let message = "`url` needs `sha256`, so that a later run can tell whether the node has this archive";
                reader.error("url", message);
            }
            "url" => {}
            key => reader.refuse_beside(&["headers", "via"], &format!("`{key}`")),
        }
        let mut unpack = Self::read_keys(reader)?;
        if unpack
            .path
            .as_ref()
            .is_some_and(|path| path.source.contains("://"))
        {
            reader.error_in_value(
                "path",
                "`path` is a file on the node; for a download, use `url`",
            );
        }
        unpack.headers.take_if(|_| unpack.via.is_some());
        Some(unpack)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Unpack, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[StepKey::Cwd])
    }
}
