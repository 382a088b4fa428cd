//! `download`: fetches a file from a URL.

use super::http::Headers;
use crate::id::{Blob, Sha256};
use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::{Hash, Kind, Mode, Name, Optional, OrDefault, Path, Url};
use crate::step::syntax::{
    Definition, Effect, Properties, Reader, Renderer, StepKey, Text, action_keys,
};

/// `via`. With `operator`, its value is the file that the operator's machine has fetched.
pub struct Via;

const WAYS: &[&str] = &["node", "operator"];

impl Kind for Via {
    type Template = Option<Blob>;
    type Value = Option<Blob>;
    const SHAPE: Shape = Shape::Choice(WAYS);
    const IS_REQUIRED: bool = false;

    fn read(reader: &mut dyn Reader, key: &str) -> Option<Option<Blob>> {
        match reader.choice(key, WAYS) {
            Some("operator") => reader.download().map(Some),
            _ => Some(None),
        }
    }

    fn render(fetched: &Option<Blob>, _: &mut dyn Renderer) -> Result<Option<Blob>, String> {
        Ok(*fetched)
    }

    fn texts(_: &Option<Blob>) -> Vec<&Text> {
        Vec::new()
    }

    fn show(fetched: &Option<Blob>) -> Option<String> {
        fetched.map(|_| "operator".to_owned())
    }

    fn blob(fetched: &Option<Blob>) -> Option<Blob> {
        *fetched
    }
}

action_keys! {
    pub struct Download as "download" {
        /// Where to write, on the node.
        path: String = Path,
        /// What to fetch.
        url: String = Url,
        /// The hash that the file must have.
        sha256: Option<Sha256> = Optional<Hash>,
        /// Request headers. They may hold secrets.
        headers: Vec<(String, String)> = OrDefault<Headers>,
        /// Octal permissions. Default: the file's own, or 0644.
        mode: Option<u32> = Optional<Mode>,
        /// A user's name or number.
        owner: Option<String> = Optional<Name>,
        /// A group's name or number.
        group: Option<String> = Optional<Name>,
        /// Who fetches it. With `operator`, the dialhome command does, once for all nodes. Default: node.
        via: Option<Blob> = Via,
    }
}

impl Definition for Template {
    type Action = Download;
    const KEY: Key = optional("download", Shape::Map(&TABLE), "Fetches a file from a URL.");

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open("download", &TABLE)?;
        let mut download = Self::read_keys(reader)?;
        if download.path.source.ends_with('/') {
            reader.error_in_value("path", "`path` names a folder; add the file's name");
        }
        // They have done their work, and the nodes need not see them.
        download.headers.take_if(|_| download.via.is_some());
        Some(download)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Download, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[StepKey::Cwd]).atomic()
    }
}
