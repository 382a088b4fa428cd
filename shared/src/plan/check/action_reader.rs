//! Reads a step's action for that action's own definition.

use serde_json::Value;

use super::Checker;
use super::fields::Fields;
use super::state::Needs;
use crate::id::Blob;
use crate::plan::tree::{Data, Node};
use crate::plan::{Download, engine};
use crate::step::actions::Task;
use crate::step::actions::http::{HeaderName, HeaderValue};
use crate::step::syntax::keys::Table;
use crate::step::syntax::kinds::{Hash, TextKind, Url};
use crate::step::syntax::{Entries, Form, Reader, Text, TextRule, Words};
use crate::text;

impl Checker<'_> {
    pub(super) fn task(&mut self, action: &'static str, node: &Node) -> Option<Task> {
        let mut reader = ActionReader {
            checker: self,
            node,
            keys: Keys::One {
                key: action,
                written: action,
            },
        };
        Task::read(action, &mut reader)
    }
}

struct ActionReader<'c, 'a, 'n> {
    checker: &'c mut Checker<'a>,
    /// The map that is open, or the one value.
    node: &'n Node,
    keys: Keys<'n>,
}

enum Keys<'n> {
    /// The value stands for `key`, though the plan has it under `written`.
    One {
        key: &'static str,
        written: &'static str,
    },
    Map(Fields<'n>),
}

impl<'n> ActionReader<'_, '_, 'n> {
    /// The value, and its key as errors name it.
    fn find<'k>(&self, wanted: &'k str) -> Option<(&'n Node, &'k str)> {
        match &self.keys {
            Keys::One { key, written } => (*key == wanted).then_some((self.node, written)),
            Keys::Map(fields) => Some((fields.get(wanted)?, wanted)),
        }
    }

    fn known_headers(&mut self) -> Option<Vec<(String, String)>> {
        let Some((node, key)) = self.find("headers") else {
            return Some(Vec::new());
        };
        let mut headers = Vec::new();
        for (name, value) in self.checker.shared_value(node, key)?.as_object()? {
            let value = match value {
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            headers.push((
                HeaderName::parse(name).ok()?,
                HeaderValue::parse(&value).ok()?,
            ));
        }
        Some(headers)
    }
}

impl Reader for ActionReader<'_, '_, '_> {
    fn form(&self, key: &str) -> Form {
        match self.find(key).map(|(node, _)| (node, &node.data)) {
            None => Form::Missing,
            Some((node, _)) if node.is_null() => Form::Nothing,
            Some((_, Data::List(_))) => Form::List,
            Some((_, Data::Map(_))) => Form::Map,
            Some((node, _)) => node
                .text()
                .and_then(text::flag)
                .map_or(Form::Text, Form::Flag),
        }
    }

    fn open(&mut self, key: &str, table: &'static Table) -> Option<()> {
        self.node = self.find(key)?.0;
        self.keys = Keys::Map(self.checker.fields(self.node, table)?);
        Some(())
    }

    fn open_or_first(&mut self, key: &str, table: &'static Table) -> Option<()> {
        match self.keys {
            Keys::One { written, .. } if self.form(key) != Form::Map => {
                let node = self.find(key).map(|(node, _)| node);
                let start = node
                    .and_then(Node::text)
                    .and_then(|text| text.split_once('='));
                if let Some((name, _)) =
                    start.filter(|(name, _)| table.keys.iter().any(|key| key.name == *name))
                {
                    self.error_in_value(
                        key,
                        &format!(
                            "keys go into a map, so write `{key}: {{ {name}: … }}` for `{name}=…`"
                        ),
                    );
                    return None;
                }
                let key = table.keys.first()?.name;
                self.keys = Keys::One { key, written };
                Some(())
            }
            _ => self.open(key, table),
        }
    }

    fn chosen(&self) -> Option<&'static str> {
        match &self.keys {
            Keys::One { .. } => None,
            Keys::Map(fields) => fields.chosen.map(|(key, _)| key),
        }
    }

    fn error(&mut self, key: &str, message: &str) {
        let offset = match &self.keys {
            Keys::One { .. } => None,
            // A key that is missing beside an unknown one is most likely that one, mistyped.
            Keys::Map(fields) if !self.has(key) && fields.has_unknown_keys => return,
            Keys::Map(fields) => fields.key_offset(key),
        };
        self.checker
            .error(offset.unwrap_or(self.node.offset), message);
    }

    fn error_in_value(&mut self, key: &str, message: &str) {
        let node = self.find(key).map_or(self.node, |(node, _)| node);
        self.checker.error(node.offset, message);
    }

    fn text(&mut self, key: &str, rule: TextRule) -> Option<Text> {
        let (node, key) = self.find(key)?;
        self.checker.text(node, key, rule)
    }

    fn list(&mut self, key: &str, rule: TextRule) -> Option<Vec<Text>> {
        let (node, key) = self.find(key)?;
        self.checker.list(node, key, rule)
    }

    fn entries(&mut self, key: &str, keys: TextRule, values: TextRule) -> Option<Entries> {
        let (node, key) = self.find(key)?;
        self.checker.text_map(node, key, keys, values)
    }

    fn command(&mut self, key: &str) -> Option<Words> {
        let (node, key) = self.find(key)?;
        self.checker.words(node, key)
    }

    fn validator(&mut self, key: &str) -> Option<Words> {
        let (node, key) = self.find(key)?;
        let words = self.checker.words(node, key)?;
        self.checker.check_validate(node.offset, &words);
        Some(words)
    }

    fn foreseen(&mut self, text: &Text) -> Option<String> {
        let render =
            |engine: &mut engine::Engine, context: &_| engine.render(&text.source, context);
        self.checker.trial(Needs::Vars, render)?.ok()
    }

    fn setting(&mut self, key: &str, rule: TextRule) -> Option<String> {
        let (node, key) = self.find(key)?;
        let limits = self.checker.limits;
        self.checker.setting(node, key, |value| {
            rule.check(value, limits).map(|()| value.to_owned())
        })
    }

    fn flag(&mut self, key: &str) -> Option<bool> {
        let (node, key) = self.find(key)?;
        self.checker.flag_in(node, key)
    }

    fn choice(&mut self, key: &str, choices: &[&'static str]) -> Option<&'static str> {
        let (node, key) = self.find(key)?;
        self.checker.choice_in(node, key, choices)
    }

    fn earlier_steps(&mut self, key: &str) -> Vec<u32> {
        let mut places = Vec::new();
        for node in self
            .find(key)
            .map_or(&[][..], |(node, _)| node.one_or_many())
        {
            let checker = &mut *self.checker;
            let found = checker
                .title(node, key)
                .map(|name| checker.earlier_step(&name));
            places.extend(
                found
                    .and_then(|found| checker.accept(node.offset, found))
                    .unwrap_or_default(),
            );
        }
        places
    }

    fn reads_node(&mut self, key: &str) -> Option<bool> {
        let (node, _) = self.find(key)?;
        let needs = self
            .checker
            .needs(node, node.text()?, engine::Form::Inline)?;
        Some(needs == Needs::Node)
    }

    fn blob(&mut self, key: &str) -> Option<Blob> {
        let (node, key) = self.find(key)?;
        self.checker.blob(node, key)
    }

    fn bytes(&mut self, key: &str) -> Option<Vec<u8>> {
        let (node, key) = self.find(key)?;
        self.checker.bytes(node, key)
    }

    fn folder(&mut self, key: &str) -> Option<Option<Blob>> {
        let (node, key) = self.find(key)?;
        self.checker.folder(node, key)
    }

    fn template(&mut self, key: &str) -> Option<(String, Text)> {
        let (node, _) = self.find(key)?;
        self.checker.step.may_hold_secret = true;
        let template = self.checker.template(node);
        self.checker.step.may_hold_secret = false;
        template
    }

    fn download(&mut self) -> Option<Blob> {
        if self.checker.step.reads.is_secret {
            let message = "with `via: operator`, `headers` cannot hold a secret, since the operator's machine never gets one; use a var";
            self.error("headers", message);
            return None;
        }
        let sha256 = match self.has("sha256") {
            true => Some(Hash::parse(&self.setting("sha256", Hash::rule())?).ok()?),
            false => None,
        };
        let download = Download {
            url: self.setting("url", Url::rule())?,
            headers: self.known_headers()?,
            sha256,
        };
        self.checker.download(self.find("url")?.0, &download)
    }
}
