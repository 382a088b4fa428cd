//! Reads the values that are the same for every node, and so may use `vars` and nothing else.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::Checker;
use super::fields::Fields;
use super::state::Needs;
use crate::plan::engine::Form;
use crate::plan::tree::{Data, Node};
use crate::plan::{engine, keys, values};
use crate::step::Policy;
use crate::step::syntax::Rule;
use crate::text;
use crate::units::Span;

const MAX_RETRIES: u32 = 10_000;
const MAX_TITLE_CHARACTERS: usize = 200;

impl Checker<'_> {
    /// Also `None`, with no error, when the value needs a var that an offline check lacks.
    pub(super) fn setting<T>(
        &mut self,
        node: &Node,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let source = self.scalar(node, key)?;
        self.warn_of_plain_template(node, source, None);
        if !engine::is_template(source) {
            return self.accept(node.offset, parse(source));
        }
        match self.needs(node, source, Form::Inline)? {
            Needs::Vars => {
                let context = self.context();
                let rendered = self.settings_engine.render(source, &context);
                let value = rendered
                    .map_err(|problem| self.error_inside(node, problem))
                    .ok()?;
                self.accept(node.offset, parse(&value))
            }
            Needs::MissingVar => None,
            _ => self.refuse(node.offset, same_for_all(key)),
        }
    }

    /// A value of any type, with its templates filled in. Null stands for one that needs a missing var.
    pub(super) fn shared_value(&mut self, node: &Node, key: &str) -> Option<Value> {
        match &node.data {
            Data::List(items) => items
                .iter()
                .map(|item| self.shared_value(item, key))
                .collect(),
            Data::Map(entries) => entries
                .iter()
                .map(|entry| Some((entry.key.to_string(), self.shared_value(&entry.value, key)?)))
                .collect(),
            Data::Scalar(source, _) if engine::is_template(source) => {
                match self.needs(node, source, Form::Inline)? {
                    Needs::Vars => {
                        let context = self.context();
                        let value = values::typed(source, &mut self.settings_engine, &context);
                        value
                            .map_err(|problem| self.error_inside(node, problem))
                            .ok()
                    }
                    Needs::MissingVar => Some(Value::Null),
                    _ => self.refuse(node.offset, same_for_all(key)),
                }
            }
            _ => {
                self.warn_of_plain_template(node, node.text().unwrap_or_default(), None);
                Some(super::vars::value(node))
            }
        }
    }

    pub(super) fn number(
        &mut self,
        fields: &Fields,
        key: &str,
        range: RangeInclusive<u32>,
    ) -> Option<u32> {
        self.setting(fields.get(key)?, key, |value| {
            let number = value.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| {
                format!(
                    "`{key}` must be a whole number from {} to {}",
                    range.start(),
                    range.end()
                )
            })
        })
    }

    /// The name of a plan or a step.
    pub(super) fn title(&mut self, node: &Node, key: &str) -> Option<String> {
        let limits = self.limits;
        self.setting(node, key, |title| {
            if title.chars().count() > MAX_TITLE_CHARACTERS {
                return Err(format!(
                    "a name may be at most {MAX_TITLE_CHARACTERS} characters"
                ));
            }
            Rule::Line.check(title, limits).map(|()| title.to_owned())
        })
    }

    pub(super) fn flag(&mut self, fields: &Fields, key: &str) -> Option<bool> {
        self.flag_in(fields.get(key)?, key)
    }

    pub(super) fn flag_in(&mut self, node: &Node, key: &str) -> Option<bool> {
        self.setting(node, key, |value| {
            text::flag(value).ok_or_else(|| {
                format!(
                    "`{key}` must be true or false, not `{}`",
                    text::shorten(value, 80)
                )
            })
        })
    }

    pub(super) fn choice(
        &mut self,
        fields: &Fields,
        key: &str,
        choices: &[&'static str],
    ) -> Option<&'static str> {
        self.choice_in(fields.get(key)?, key, choices)
    }

    pub(super) fn choice_in(
        &mut self,
        node: &Node,
        key: &str,
        choices: &[&'static str],
    ) -> Option<&'static str> {
        self.setting(node, key, |value| {
            choices
                .iter()
                .copied()
                .find(|choice| *choice == value)
                .ok_or_else(|| {
                    format!(
                        "`{key}` must be one of {}, not `{}`",
                        choices.join(", "),
                        text::shorten(value, 80)
                    )
                })
        })
    }

    pub(super) fn time_limit(&mut self, fields: &Fields, key: &str) -> Option<Span> {
        self.setting(fields.get(key)?, key, |value| match value.parse()? {
            Span(0) => Err(format!("`{key}` must be longer than zero")),
            span => Ok(span),
        })
    }

    pub(super) fn policy(&mut self, fields: &Fields, is_safe_to_repeat: bool) -> Policy {
        let default = Policy::default();
        let retries = self.number(fields, "retries", 0..=MAX_RETRIES);
        let retry_delay = fields
            .get("retry_delay")
            .and_then(|node| self.setting(node, "retry_delay", str::parse));
        let read_only = self.flag(fields, "read_only").unwrap_or(default.read_only);
        let on_interrupt = self.choice(fields, "on_interrupt", keys::ON_INTERRUPT);
        Policy {
            timeout: self
                .time_limit(fields, "timeout")
                .unwrap_or(default.timeout),
            idle_timeout: self.time_limit(fields, "idle_timeout"),
            retries: retries.unwrap_or(default.retries),
            retry_delay: retry_delay.unwrap_or(default.retry_delay),
            continue_on_error: self
                .flag(fields, "continue_on_error")
                .unwrap_or(default.continue_on_error),
            retry_on_interrupt: on_interrupt
                .map_or(is_safe_to_repeat || read_only, |choice| choice == "retry"),
            read_only,
        }
    }
}

fn same_for_all(key: &str) -> String {
    format!("`{key}` is the same for every node, so it can use only `vars`")
}
