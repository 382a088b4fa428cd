//! `script`: a file beside the plan, to send and run.

use serde::{Deserialize, Serialize};

use super::run::OUTPUT_KEYS;
use crate::id::Blob;
use crate::step::Content;
use crate::step::syntax::keys::{Key, PATH, optional};
use crate::step::syntax::{
    Definition, Details, Effect, Properties, Reader, Renderer, StepKey, Text, Texts,
};
use crate::units::Size;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    pub content: Content,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template(Blob);

impl Definition for Template {
    type Action = Script;
    const KEY: Key = optional("script", PATH, "A script beside the plan, to send and run.");

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.blob("script").map(Self)
    }

    fn render(&self, _: &mut dyn Renderer) -> Result<Script, String> {
        Ok(Script {
            content: Content::Blob(self.0),
        })
    }

    fn properties(&self) -> Properties<'_> {
        use StepKey::{Cwd, Env, Login, Shell, User};
        let keys = [&OUTPUT_KEYS[..], &[Env, User, Cwd, Shell, Login]].concat();
        Properties::new(1, Effect::Unknown, &keys)
    }
}

impl Texts for Template {
    fn texts(&self) -> Vec<&Text> {
        Vec::new()
    }
}

impl Details for Script {
    fn describe(&self) -> String {
        format!("script of {}", Size(self.content.identity().size))
    }

    fn blob(&self) -> Option<Blob> {
        self.content.blob()
    }
}
