//! `reboot`: reboots the node, then goes on.

use serde::{Deserialize, Serialize};

use crate::id::Blob;
use crate::step::Command;
use crate::step::syntax::keys::{Key, Shape, Table, optional};
use crate::step::syntax::{
    Definition, Details, Effect, Form, Properties, Reader, Renderer, Text, Texts, Words,
};

const TABLE: Table = Table {
    what: "`reboot`",
    keys: &[optional(
        "command",
        Shape::Command,
        "The command that reboots, in place of the usual one.",
    )],
    one_of: &[],
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reboot {
    pub command: Option<Command>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template(Option<Words>);

impl Definition for Template {
    type Action = Reboot;
    const KEY: Key = optional(
        "reboot",
        Shape::Either(&[Shape::Bare, Shape::Map(&TABLE)]),
        "Reboots the node, then continues.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        match reader.form("reboot") {
            Form::Nothing | Form::Flag(true) => Some(Self(None)),
            Form::Map => {
                reader.open("reboot", &TABLE)?;
                Some(Self(reader.command("command")))
            }
            _ => {
                let message = "`reboot` takes true, nothing, or { command: … }; to make it depend on a value, use `if`";
                reader.error_in_value("reboot", message);
                None
            }
        }
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Reboot, String> {
        Ok(Reboot {
            command: renderer.optional_command(&self.0)?,
        })
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(1, Effect::Unknown, &[]).running(self.0.as_ref())
    }
}

impl Texts for Template {
    fn texts(&self) -> Vec<&Text> {
        self.0.iter().flat_map(Words::texts).collect()
    }
}

impl Details for Reboot {
    fn describe(&self) -> String {
        match &self.command {
            Some(command) => format!("reboot: {}", command.describe()),
            None => "reboot".to_owned(),
        }
    }

    fn blob(&self) -> Option<Blob> {
        None
    }
}
