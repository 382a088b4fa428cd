//! `file`: writes a file atomically, or copies a folder.

use serde::{Deserialize, Serialize};

use crate::id::Blob;
use crate::step::syntax::keys::{Key, NAME, PATH, Shape, Table, optional, required};
use crate::step::syntax::kinds::{Body, Kind, Mode, Name, Optional, Path};
use crate::step::syntax::{
    Definition, Details, Effect, Properties, Reader, Renderer, Rule, StepKey, Text, Texts, Words,
};
use crate::step::{Command, Content};

const TABLE: Table = Table {
    what: "`file`",
    keys: &[
        required("path", PATH, "Where to write, on the node."),
        optional("content", Shape::Text(Rule::Any), "The text to write."),
        optional(
            "source",
            PATH,
            "A file or a folder beside the plan, sent byte for byte.",
        ),
        optional(
            "template",
            PATH,
            "A file beside the plan, rendered for each node.",
        ),
        optional(
            "mode",
            Shape::Text(Rule::Mode),
            "Octal permissions. Default: the file's own, or 0644.",
        ),
        optional("owner", NAME, "A user's name or number."),
        optional("group", NAME, "A group's name or number."),
        optional(
            "validate",
            Shape::Command,
            "A command that must accept the new content. A list gets its path as the last argument, shell text as $1.",
        ),
    ],
    one_of: &["content", "source", "template"],
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub content: Content,
    pub mode: Option<u32>,
    pub owner: Option<String>,
    pub group: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validate: Option<Command>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folder {
    pub path: String,
    /// It holds a [`Listing`](crate::listing::Listing).
    pub listing: Blob,
    pub mode: Option<u32>,
    pub owner: Option<String>,
    pub group: Option<String>,
}

pub enum FileOrFolder {
    File(File),
    Folder(Folder),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template {
    path: Text,
    payload: Payload,
    mode: Option<Text>,
    owner: Option<Text>,
    group: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    validate: Option<Words>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Payload {
    Content(Text),
    Source(Blob),
    /// Its listing.
    Folder(Blob),
    Template {
        file: String,
        text: Text,
    },
}

impl Definition for Template {
    type Action = FileOrFolder;
    const KEY: Key = optional("file", Shape::Map(&TABLE), "Writes a file atomically.");

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open("file", &TABLE)?;
        let path = Path::read(reader, "path");
        let mode = Mode::read(reader, "mode");
        let [owner, group] = ["owner", "group"].map(|key| Name::read(reader, key));
        let validate = reader.validator("validate");
        let payload = match reader.chosen()? {
            key @ "content" => Payload::Content(Body::read(reader, key)?),
            key @ "source" => match reader.folder(key)? {
                Some(listing) => Payload::Folder(listing),
                None => Payload::Source(reader.blob(key)?),
            },
            key => {
                let (file, text) = reader.template(key)?;
                Payload::Template { file, text }
            }
        };
        let path = path?;
        if matches!(payload, Payload::Folder(_)) {
            reader.refuse_beside(&["validate"], "a `source` that is a folder");
        } else if path.source.ends_with('/') {
            reader.error_in_value("path", "`path` names a folder; add the file's name");
            return None;
        }
        Some(Self {
            path,
            payload,
            mode,
            owner,
            group,
            validate,
        })
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<FileOrFolder, String> {
        let path = renderer.plain(&self.path)?;
        let owner = renderer.optional(&self.owner)?;
        let group = renderer.optional(&self.group)?;
        let mode = Optional::<Mode>::render(&self.mode, renderer)?;
        let content = match &self.payload {
            Payload::Content(text) => Content::Text(Body::render(text, renderer)?),
            Payload::Template { file, text } => Content::Text(renderer.template(file, text)?),
            Payload::Source(blob) => Content::Blob(*blob),
            Payload::Folder(listing) => {
                return Ok(FileOrFolder::Folder(Folder {
                    path,
                    listing: *listing,
                    mode,
                    owner,
                    group,
                }));
            }
        };
        Ok(FileOrFolder::File(File {
            path,
            content,
            mode,
            owner,
            group,
            validate: renderer.optional_command(&self.validate)?,
        }))
    }

    fn properties(&self) -> Properties<'_> {
        let protocol = if self.validate.is_some() { 2 } else { 1 };
        Properties {
            is_atomic: !matches!(self.payload, Payload::Folder(_)),
            ..Properties::new(protocol, Effect::Compared, &[StepKey::Cwd])
        }
        .validated_by(self.validate.as_ref())
    }
}

impl Texts for Template {
    fn texts(&self) -> Vec<&Text> {
        let Self {
            path,
            payload,
            mode,
            owner,
            group,
            validate,
        } = self;
        let content = match payload {
            Payload::Content(text) | Payload::Template { file: _, text } => Some(text),
            Payload::Source(_) | Payload::Folder(_) => None,
        };
        let rights = [mode, owner, group].into_iter().flatten();
        let validate = validate.iter().flat_map(Words::texts);
        rights
            .chain(content)
            .chain([path])
            .chain(validate)
            .collect()
    }
}

fn describe_rights(mode: Option<u32>, owner: &Option<String>, group: &Option<String>) -> String {
    let all = [
        mode.map(|mode| format!(", mode {mode:04o}")),
        owner.as_ref().map(|owner| format!(", owner {owner}")),
        group.as_ref().map(|group| format!(", group {group}")),
    ];
    all.into_iter().flatten().collect()
}

impl Details for File {
    fn describe(&self) -> String {
        let rights = describe_rights(self.mode, &self.owner, &self.group);
        let validate = self
            .validate
            .as_ref()
            .map(|command| format!(", validate {}", command.describe()));
        format!(
            "file: {}{rights}{}",
            self.path,
            validate.unwrap_or_default()
        )
    }

    fn blob(&self) -> Option<Blob> {
        self.content.blob()
    }
}

impl Details for Folder {
    fn describe(&self) -> String {
        let rights = describe_rights(self.mode, &self.owner, &self.group);
        format!("folder: {}{rights}", self.path)
    }

    fn blob(&self) -> Option<Blob> {
        Some(self.listing)
    }
}
