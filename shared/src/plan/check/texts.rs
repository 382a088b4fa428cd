//! Reads the values that are rendered for each node: texts, lists, maps, commands, `env` and conditions.

use std::collections::BTreeMap;

use minijinja::Value;

use super::Checker;
use super::state::Needs;
use crate::diagnostic::Diagnostic;
use crate::plan::engine::{Engine, Form};
use crate::plan::hints::CURLY_QUOTES;
use crate::plan::problem::Problem;
use crate::plan::rules;
use crate::plan::scan;
use crate::plan::step_template::Bound;
use crate::plan::tree::{Data, Node};
use crate::plan::{condition, engine, hints, values};
use crate::step::syntax::{Entries, Rule, Text, TextRule, Words};
use crate::text;

const SHELL_IS_PLAIN: &str = "this is sent literally, since shell text is never templated; \
     pass the value in `env`, as in `env: { NAME: \"${{ node.name }}\" }`";

impl Checker<'_> {
    pub(super) fn scalar<'n>(&mut self, node: &'n Node, key: &str) -> Option<&'n str> {
        if node
            .plain()
            .is_some_and(|text| text.starts_with(CURLY_QUOTES) && text.ends_with(CURLY_QUOTES))
        {
            return self.refuse(
                node.offset,
                "YAML would keep these quotes as part of the value",
            );
        }
        node.text()
            .or_else(|| self.wrong_type(node, &format!("`{key}`"), "text"))
    }

    pub(super) fn unchecked_text(&mut self, node: &Node, key: &str, rule: Rule) -> Option<Text> {
        let source = self.scalar(node, key)?.to_owned();
        let keeps_lines = matches!(&node.data, Data::Scalar(_, style) if style.is_literal());
        let blank_lines = source
            .bytes()
            .take_while(u8::is_ascii_whitespace)
            .filter(|byte| *byte == b'\n');
        let line = self
            .line(self.locate(node, 0))
            .saturating_sub(if keeps_lines { blank_lines.count() } else { 0 });
        Some(Text {
            source,
            rule,
            line,
            keeps_lines,
        })
    }

    /// Checks the templates of a scalar, and says what they need.
    pub(super) fn needs(&mut self, node: &Node, source: &str, form: Form) -> Option<Needs> {
        let needs = self.analyze(source, form);
        needs
            .map_err(|problems| {
                problems
                    .into_iter()
                    .for_each(|it| self.error_inside(node, it))
            })
            .ok()
    }

    pub(super) fn error_inside(&mut self, node: &Node, problem: Problem) {
        if !self.has_enough_errors() {
            self.error(self.locate(node, problem.offset), problem.message);
        }
    }

    /// Reports what a trial rendering found.
    fn tried<T>(&mut self, node: &Node, result: Option<Result<T, Problem>>) -> Option<T> {
        result?
            .map_err(|problem| self.error_inside(node, problem))
            .ok()
    }

    /// One that never reads the candidate would judge the old file, and let anything in.
    pub(super) fn check_validate(&mut self, offset: usize, words: &Words) {
        let (placeholder, reads_it) = match words {
            Words::Argv(words) => {
                let last = words.last().map(|word| word.source.as_str());
                (last.filter(|word| matches!(*word, "%s" | "$1")), true)
            }
            Words::Shell(text) => {
                let reads_it = ["$1", "${1", "$@", "$*"].iter().any(|it| text.contains(it));
                ((!reads_it && text.contains("%s")).then_some("%s"), reads_it)
            }
        };
        let advice =
            "the new content's path is `$1` in shell text, and is added at the end of a list";
        if let Some(placeholder) = placeholder {
            self.error(
                offset,
                format!("`{placeholder}` means nothing here in `validate`; {advice}"),
            );
        } else if !reads_it {
            let message = format!(
                "`validate` does not use `$1`, so it cannot check the new content; {advice}"
            );
            self.warn(|source_file| {
                Diagnostic::at(&source_file.file, &source_file.source, offset, message)
            });
        }
    }

    /// Other tools write a template without our `$`, and here that is plain text.
    pub(super) fn warn_of_plain_template(
        &mut self,
        node: &Node,
        source: &str,
        advice: Option<&str>,
    ) {
        if let Some((inner, hint)) = hints::plain_template(source, &self.plan.vars) {
            let offset = self.locate(node, inner);
            let message = advice.map_or(hint, str::to_owned);
            self.warn(|source_file| {
                Diagnostic::at(&source_file.file, &source_file.source, offset, message)
            });
        }
    }

    pub(super) fn text(&mut self, node: &Node, key: &str, rule: TextRule) -> Option<Text> {
        let limits = self.limits;
        let text = self.tried_text(node, key, rule, |text, engine, context| {
            values::text(text, rule, engine, context, limits).map(drop)
        })?;
        if !engine::is_template(&text.source) {
            self.accept(node.offset, rule.check(&text.source, limits))?;
        }
        Some(text)
    }

    /// If it is a template, checks what it names, and tries `render` on it.
    fn tried_text(
        &mut self,
        node: &Node,
        key: &str,
        rule: TextRule,
        render: impl FnOnce(&Text, &mut Engine, &Value) -> Result<(), Problem>,
    ) -> Option<Text> {
        let text = self.unchecked_text(node, key, rule.rule)?;
        self.warn_of_plain_template(node, &text.source, None);
        if engine::is_template(&text.source) {
            self.step.may_hold_secret = rule.may_hold_secret;
            let needs = self.needs(node, &text.source, Form::Inline);
            self.step.may_hold_secret = false;
            let rendered = self.trial(needs?, |engine, context| render(&text, engine, context));
            self.tried(node, rendered);
        }
        Some(text)
    }

    pub(super) fn list(&mut self, node: &Node, key: &str, rule: TextRule) -> Option<Vec<Text>> {
        let limits = self.limits;
        let item = |item: &Node| match item.text().is_some_and(engine::is_template) {
            true => self.tried_text(item, key, rule, |text, engine, context| {
                values::list(text, rule, engine, context, limits).map(drop)
            }),
            false => self.text(item, key, rule),
        };
        let items: Vec<_> = node.one_or_many().iter().map(item).collect();
        items.into_iter().collect()
    }

    pub(super) fn text_map(
        &mut self,
        node: &Node,
        key: &str,
        keys: TextRule,
        values: TextRule,
    ) -> Option<Entries> {
        let limits = self.limits;
        if node.text().is_some_and(engine::is_template) {
            let whole = self.tried_text(node, key, values, |text, engine, context| {
                values::map(text, keys, values, engine, context, limits).map(drop)
            });
            return whole.map(Entries::Whole);
        }
        let Data::Map(entries) = &node.data else {
            return self.wrong_type(node, &format!("`{key}`"), "a map such as { NAME: value }");
        };
        let mut read = Vec::new();
        for entry in entries.iter() {
            if engine::is_template(&entry.key) {
                self.error(
                    entry.offset,
                    "a key is never a template; one `${{ }}` can give the whole map",
                );
            } else {
                self.accept(entry.offset, keys.check(&entry.key, limits));
            }
            let value = self.text(&entry.value, &entry.key, values);
            read.extend(value.map(|value| (entry.key.to_string(), value)));
        }
        Some(Entries::Each(read))
    }

    pub(super) fn words(&mut self, node: &Node, key: &str) -> Option<Words> {
        match &node.data {
            Data::List(items) if items.is_empty() => {
                self.refuse(node.offset, "the command is empty")
            }
            Data::List(items) => {
                let rules = std::iter::once(Rule::Program).chain(std::iter::repeat(Rule::Argument));
                let words: Vec<_> = items
                    .iter()
                    .zip(rules)
                    .map(|(item, rule)| self.text(item, key, TextRule::plain(rule)))
                    .collect();
                words.into_iter().collect::<Option<_>>().map(Words::Argv)
            }
            Data::Scalar(..) => {
                let shell = self.scalar(node, key)?;
                if let Some(offset) = shell.find(engine::OPEN) {
                    return self.refuse(self.locate(node, offset), use_env(&shell[offset..]));
                }
                self.warn_of_plain_template(node, shell, Some(SHELL_IS_PLAIN));
                self.accept(node.offset, Rule::Program.check(shell, self.limits))?;
                Some(Words::Shell(shell.to_owned()))
            }
            Data::Map(_) => {
                let message = format!(
                    "`{key}` must be shell text or a list; put text that holds `: ` in quotes"
                );
                self.refuse(node.offset, message)
            }
            Data::Empty => self.wrong_type(
                node,
                &format!("`{key}`"),
                "shell text or a list of arguments",
            ),
        }
    }

    pub(super) fn env(&mut self, node: &Node) -> Option<BTreeMap<String, Text>> {
        let Data::Map(entries) = &node.data else {
            return self.wrong_type(node, "`env`", "a map such as { NAME: value }");
        };
        let mut env = BTreeMap::new();
        for entry in entries.iter() {
            self.accept(entry.offset, rules::env_name(&entry.key));
            let value = self.text(&entry.value, &entry.key, TextRule::secret(Rule::Argument));
            env.extend(value.map(|value| (entry.key.to_string(), value)));
        }
        Some(env)
    }

    fn expression(&mut self, node: &Node, key: &str) -> Option<(Text, Needs)> {
        let text = self.unchecked_text(node, key, Rule::Any)?;
        if text.source.contains(engine::OPEN)
            && scan::references(&text.source, Form::Expression).is_err()
        {
            return self.refuse(
                node.offset,
                format!("`{key}` is a bare expression; drop the `${{{{` and `}}}}`"),
            );
        }
        let needs = self.needs(node, &text.source, Form::Expression)?;
        Some((text, needs))
    }

    pub(super) fn condition(&mut self, node: &Node) -> Option<Bound> {
        let (text, needs) = self.expression(node, "if")?;
        let decided = self.trial(needs, |engine, context| {
            condition::decide("if", &text.source, context, engine)
        });
        self.tried(node, decided);
        Some(self.bind(text))
    }

    pub(super) fn changed_if(&mut self, node: &Node) -> Option<Text> {
        self.step.sees_result = true;
        let expression = self.expression(node, "changed_if");
        self.step.sees_result = false;
        let (text, needs) = expression?;
        let decided = self.trial(needs, |engine, context| {
            condition::decide("changed_if", &text.source, context, engine)
        });
        self.tried(node, decided);
        Some(text)
    }
}

/// Shows the `env` form of the template that `rest` starts with.
fn use_env(rest: &str) -> String {
    let template = rest.find("}}").map_or("${{ … }}", |end| &rest[..end + 2]);
    let mut words = template
        .split('|')
        .next()
        .unwrap_or_default()
        .rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let name = words
        .find(|word| rules::env_name(word).is_ok())
        .unwrap_or("value")
        .to_uppercase();
    // Advice to set one of these would break the step.
    let name = if ["PATH", "HOME", "USER", "SHELL"].contains(&name.as_str()) {
        "VALUE".to_owned()
    } else {
        name
    };
    let template = text::shorten(&template.replace('"', "'"), 100);
    format!(
        "shell text is never templated, so that no value can become code; \
         add `env: {{ {name}: \"{template}\" }}` to the step and write \"${name}\" here"
    )
}
