//! What an action must define, and what the plan language does for it in return.

use super::keys::{Key, Table};
use super::rules::Rule;
use super::template::{Entries, Text, Words};
use crate::id::Blob;
use crate::limits::Limits;
use crate::step::Command;

/// An action as a plan has it, before it is rendered for a node. Nothing here has a default.
pub trait Definition: Texts + Sized {
    /// What it renders to.
    type Action;
    const KEY: Key;

    fn read(reader: &mut dyn Reader) -> Option<Self>;
    fn render(&self, renderer: &mut dyn Renderer) -> Result<Self::Action, String>;
    fn properties(&self) -> Properties<'_>;
}

pub trait Texts {
    /// All of them. If one is missed, a step that was rendered for one node may be sent to another.
    fn texts(&self) -> Vec<&Text>;
}

/// An action as a node gets it.
pub trait Details {
    /// What a dry run shows first.
    fn describe(&self) -> String;
    /// The file that the node may ask the server for.
    fn blob(&self) -> Option<Blob>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It compares the node with what is asked, and changes only what differs.
    Compared,
    ChangesNothing,
    /// It is not safe to repeat.
    Unknown,
}

/// The keys beside an action that only some actions take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKey {
    Env,
    User,
    Cwd,
    Shell,
    Login,
    IdleTimeout,
    Capture,
    ReadOnly,
    ChangedIf,
}

pub struct Properties<'a> {
    /// The first [protocol](crate::step::PROTOCOL) whose agents know the action, and every key that it is given.
    pub protocol: u32,
    pub effect: Effect,
    /// When it fails, it has changed nothing.
    pub is_atomic: bool,
    pub step_keys: Vec<StepKey>,
    /// One that the plan's author wrote.
    pub command: Option<&'a Words>,
}

impl<'a> Properties<'a> {
    pub fn new(protocol: u32, effect: Effect, step_keys: &[StepKey]) -> Self {
        Self {
            protocol,
            effect,
            is_atomic: false,
            step_keys: step_keys.to_vec(),
            command: None,
        }
    }

    /// With the step's own command, if it has one.
    pub fn running(mut self, command: Option<&'a Words>) -> Self {
        self.step_keys
            .extend(command.iter().flat_map(|_| [StepKey::User, StepKey::Login]));
        self.validated_by(command)
    }

    /// With a command that runs as the agent's user.
    pub fn validated_by(mut self, command: Option<&'a Words>) -> Self {
        self.step_keys
            .extend(command.iter().flat_map(|_| [StepKey::Env, StepKey::Cwd]));
        self.step_keys
            .extend(matches!(command, Some(Words::Shell(_))).then_some(StepKey::Shell));
        Self { command, ..self }
    }

    pub fn atomic(self) -> Self {
        Self {
            is_atomic: true,
            ..self
        }
    }
}

/// All that a text must meet, as typed and as rendered.
#[derive(Clone, Copy)]
pub struct TextRule {
    pub rule: Rule,
    pub check: fn(&str) -> Result<(), String>,
    pub may_hold_secret: bool,
}

impl TextRule {
    pub const fn plain(rule: Rule) -> Self {
        Self {
            rule,
            check: |_| Ok(()),
            may_hold_secret: false,
        }
    }

    pub const fn secret(rule: Rule) -> Self {
        Self {
            may_hold_secret: true,
            ..Self::plain(rule)
        }
    }

    pub fn check(&self, value: &str, limits: &Limits) -> Result<(), String> {
        self.rule.check(value, limits)?;
        (self.check)(value)
    }
}

/// How a value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Missing,
    /// Null, or nothing after the colon.
    Nothing,
    /// A word that stands for true or false.
    Flag(bool),
    Text,
    List,
    Map,
}

/// Reads one action's value. At first the only key is the action's own name.
///
/// A reader records an error and gives `None`. It also gives `None` for a key that is missing, and for a value
/// that needs a var which an offline check lacks.
pub trait Reader {
    fn form(&self, key: &str) -> Form;
    /// Goes into the map under `key`, and checks its keys.
    fn open(&mut self, key: &str, table: &'static Table) -> Option<()>;
    /// Goes into the action's map. Any other value stands for the table's first key.
    fn open_or_first(&mut self, key: &str, table: &'static Table) -> Option<()>;
    /// The key of the table's `one_of` that is given.
    fn chosen(&self) -> Option<&'static str>;
    /// At the key, or at the map if that lacks it.
    fn error(&mut self, key: &str, message: &str);
    fn error_in_value(&mut self, key: &str, message: &str);

    fn text(&mut self, key: &str, rule: TextRule) -> Option<Text>;
    /// One text or a list. A template may give a list.
    fn list(&mut self, key: &str, rule: TextRule) -> Option<Vec<Text>>;
    fn entries(&mut self, key: &str, keys: TextRule, values: TextRule) -> Option<Entries>;
    fn command(&mut self, key: &str) -> Option<Words>;
    /// A command that is given a file to judge.
    fn validator(&mut self, key: &str) -> Option<Words>;

    /// What a text that has been read will give, if it needs nothing but vars.
    fn foreseen(&mut self, text: &Text) -> Option<String>;

    /// A value that is the same for all nodes. So are those below.
    fn setting(&mut self, key: &str, rule: TextRule) -> Option<String>;
    fn flag(&mut self, key: &str) -> Option<bool>;
    fn choice(&mut self, key: &str, choices: &[&'static str]) -> Option<&'static str>;
    /// The places of the earlier steps that it names.
    fn earlier_steps(&mut self, key: &str) -> Vec<u32>;
    /// Whether its templates use more of a node than its name.
    fn reads_node(&mut self, key: &str) -> Option<bool>;

    /// A file beside the plan. So are those below.
    fn blob(&mut self, key: &str) -> Option<Blob>;
    fn bytes(&mut self, key: &str) -> Option<Vec<u8>>;
    /// Its listing, and `Some(None)` if it is no folder.
    fn folder(&mut self, key: &str) -> Option<Option<Blob>>;
    /// Its name and its text.
    fn template(&mut self, key: &str) -> Option<(String, Text)>;
    /// What the operator's machine fetches from `url`, with `headers` and `sha256`.
    fn download(&mut self) -> Option<Blob>;

    fn has(&self, key: &str) -> bool {
        self.form(key) != Form::Missing
    }

    /// Refuses those of `keys` that are given.
    fn refuse_beside(&mut self, keys: &[&str], what: &str) {
        for key in keys {
            if self.has(key) {
                self.error(key, &format!("`{key}` makes no sense beside {what}"));
            }
        }
    }
}

/// Fills templates in for one node. An error names its place in the plan.
pub trait Renderer {
    fn text(&mut self, text: &Text, rule: TextRule) -> Result<String, String>;
    fn list(&mut self, items: &[Text], rule: TextRule) -> Result<Vec<String>, String>;
    fn entries(
        &mut self,
        entries: &Entries,
        keys: TextRule,
        values: TextRule,
    ) -> Result<Vec<(String, String)>, String>;
    /// A `template` file, which may hold secrets.
    fn template(&mut self, file: &str, text: &Text) -> Result<String, String>;
    /// Whether any of these earlier steps has changed something.
    fn has_changed(&self, places: &[u32]) -> bool;
    fn limits(&self) -> &Limits;
    /// Gives a cause the step's place.
    fn at_step(&self, cause: &str) -> String;

    /// A text that has no check beyond its own rule.
    fn plain(&mut self, text: &Text) -> Result<String, String> {
        self.text(text, TextRule::plain(text.rule))
    }

    fn optional(&mut self, text: &Option<Text>) -> Result<Option<String>, String> {
        text.as_ref().map(|text| self.plain(text)).transpose()
    }

    fn command(&mut self, words: &Words) -> Result<Command, String> {
        match words {
            Words::Shell(text) => Ok(Command::Shell(text.clone())),
            Words::Argv(items) => items
                .iter()
                .map(|item| self.plain(item))
                .collect::<Result<_, _>>()
                .map(Command::Argv),
        }
    }

    fn optional_command(&mut self, words: &Option<Words>) -> Result<Option<Command>, String> {
        words.as_ref().map(|words| self.command(words)).transpose()
    }
}
