//! `fetch`: brings a file back to the operator.

use serde::{Deserialize, Serialize};

use crate::id::Blob;
use crate::step::syntax::keys::{Key, PATH, Shape, Table, optional, required};
use crate::step::syntax::kinds::{Kind, Path};
use crate::step::syntax::{
    Definition, Details, Effect, Properties, Reader, Renderer, StepKey, Text, Texts,
};
use crate::units::Size;

const TABLE: Table = Table {
    what: "`fetch`",
    keys: &[
        required("path", PATH, "The file on the node."),
        required(
            "to",
            PATH,
            "Where to save it on the operator's machine. It may use vars and node.name.",
        ),
    ],
    one_of: &[],
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fetch {
    pub path: String,
    pub limit: Size,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template {
    path: Text,
    /// The node never learns it.
    pub to: Text,
}

impl Definition for Template {
    type Action = Fetch;
    const KEY: Key = optional(
        "fetch",
        Shape::Map(&TABLE),
        "Brings a file back to the operator.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open("fetch", &TABLE)?;
        let path = Path::read(reader, "path");
        let to = Path::read(reader, "to")?;
        let fault = if to.source.ends_with('/') {
            "`to` names a folder; add the file's name, which may hold ${{ node.name }}"
        } else if reader.reads_node("to")? {
            "a node may not choose where its file lands, so `to` can use only `vars` and `node.name`"
        } else {
            return Some(Self { path: path?, to });
        };
        reader.error_in_value("to", fault);
        None
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Fetch, String> {
        Ok(Fetch {
            path: renderer.plain(&self.path)?,
            limit: renderer.limits().file,
        })
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(1, Effect::ChangesNothing, &[StepKey::Cwd])
    }
}

impl Texts for Template {
    fn texts(&self) -> Vec<&Text> {
        let Self { path, to } = self;
        vec![path, to]
    }
}

impl Details for Fetch {
    fn describe(&self) -> String {
        format!("fetch: {}", self.path)
    }

    fn blob(&self) -> Option<Blob> {
        None
    }
}
