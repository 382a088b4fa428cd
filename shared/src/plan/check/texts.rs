//! Reads the values that are rendered for each node: texts, commands, names, `env` and `if`.

use std::collections::BTreeMap;

use super::Checker;
use super::state::Needs;
use crate::diagnostic::Diagnostic;
use crate::plan::engine::Form;
use crate::plan::hints::CURLY_QUOTES;
use crate::plan::problem::Problem;
use crate::plan::rules::{self, Rule};
use crate::plan::scan;
use crate::plan::step_template::{Bound, Text, Words};
use crate::plan::tree::{Data, Node};
use crate::plan::{condition, engine, hints, render};
use crate::text;

const SHELL_IS_PLAIN: &str = "this is sent as it is typed, since shell text is never templated; \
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

    pub(super) fn text(&mut self, node: &Node, key: &str, rule: Rule) -> Option<Text> {
        let text = self.unchecked_text(node, key, rule)?;
        self.warn_of_plain_template(node, &text.source, None);
        if !engine::is_template(&text.source) {
            self.accept(node.offset, rule.check(&text.source, self.limits))?;
            return Some(text);
        }
        let needs = self.needs(node, &text.source, Form::Inline)?;
        let rendered = self.trial(needs, |engine, context| {
            engine.render(&text.source, context)
        });
        if let Some(value) = self.tried(node, rendered) {
            self.accept(node.offset, rule.check(&value, self.limits))?;
        }
        Some(text)
    }

    pub(super) fn names(&mut self, node: &Node, key: &str) -> Option<Vec<Text>> {
        let items = match &node.data {
            Data::List(items) if items.is_empty() => {
                return self.refuse(node.offset, "the list is empty");
            }
            Data::List(items) => items,
            _ => std::slice::from_ref(node),
        };
        let names: Vec<_> = items
            .iter()
            .map(|item| self.name_or_names(item, key))
            .collect();
        names.into_iter().collect()
    }

    fn name_or_names(&mut self, node: &Node, key: &str) -> Option<Text> {
        if !node.text().is_some_and(engine::is_template) {
            return self.text(node, key, Rule::Package);
        }
        let text = self.unchecked_text(node, key, Rule::Package)?;
        let needs = self.needs(node, &text.source, Form::Inline)?;
        let names = self.trial(needs, |engine, context| {
            render::names(&text, engine, context)
        });
        for name in self.tried(node, names).unwrap_or_default() {
            self.accept(node.offset, Rule::Package.check(&name, self.limits))?;
        }
        Some(text)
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
                    .map(|(item, rule)| self.text(item, key, rule))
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
            let value = self.text(&entry.value, &entry.key, Rule::Argument);
            env.extend(value.map(|value| (entry.key.to_string(), value)));
        }
        Some(env)
    }

    pub(super) fn condition(&mut self, node: &Node) -> Option<Bound> {
        let text = self.unchecked_text(node, "if", Rule::Any)?;
        if text.source.contains(engine::OPEN)
            && scan::references(&text.source, Form::Expression).is_err()
        {
            return self.refuse(
                node.offset,
                "`if` is a bare expression; drop the `${{` and `}}`",
            );
        }
        let needs = self.needs(node, &text.source, Form::Expression)?;
        let decided = self.trial(needs, |engine, context| {
            condition::decide(&text.source, context, engine)
        });
        self.tried(node, decided);
        Some(self.bind(text))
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
