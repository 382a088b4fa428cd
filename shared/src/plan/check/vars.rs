//! Reads `vars`, and lays the values of `--var-file` and `--var` over them.

use serde_json::Value;

use super::{Checker, SourceFile};
use crate::diagnostic::{self, Diagnostic};
use crate::plan::tree::{Data, Entry, Node};
use crate::plan::{Given, Source};
use crate::text;

impl Checker<'_> {
    /// Of a map that may be absent or empty.
    pub(super) fn entries<'n>(&mut self, node: Option<&'n Node>, what: &str) -> &'n [Entry] {
        match node {
            Some(Node {
                data: Data::Map(entries),
                ..
            }) => entries,
            Some(node) if !node.is_null() => self.wrong_type(node, what, "a map").unwrap_or(&[]),
            _ => &[],
        }
    }

    pub(super) fn declare_vars(&mut self, node: Option<&Node>, given: Option<&Given>) {
        let entries = self.entries(node, "`vars`");
        let start = node.map_or(0, |node| node.offset);
        for entry in entries {
            let name = &*entry.key;
            if name.is_empty() || !name.chars().all(crate::name::is_name_character) {
                self.error(
                    entry.offset,
                    format!(
                        "`{name}` is not a name for a var: use letters, digits, `_`, `-` and `.`"
                    ),
                );
            }
            self.plan.vars.insert(name.to_owned(), value(&entry.value));
        }
        let Some(given) = given else { return };
        for file in &given.files {
            self.var_file(file, start);
        }
        for (name, text) in &given.vars {
            match self.plan.vars.get(name).cloned() {
                Some(default) => {
                    let offset = entries
                        .iter()
                        .find(|entry| *entry.key == **name)
                        .map_or(start, |entry| entry.offset);
                    let value = self.given(text, &default, offset);
                    self.plan.vars.insert(name.clone(), value);
                }
                None if self.has_enough_errors() => {}
                None => self.error(
                    start,
                    format!(
                        "--var {}: {}",
                        text::shorten(name, 80),
                        self.no_such_var(name)
                    ),
                ),
            }
        }
        let errors_so_far = !self.errors.is_empty() && !given.files.is_empty();
        for Entry { key, offset, .. } in entries {
            if self.plan.vars[&**key].is_null()
                && !given.vars.contains_key(&**key)
                && !errors_so_far
            {
                self.error(
                    *offset,
                    format!("the var `{key}` has no value; pass --var {key}=VALUE"),
                );
            }
        }
    }

    fn no_such_var(&self, name: &str) -> String {
        let known: Vec<&str> = self.plan.vars.keys().map(String::as_str).collect();
        format!(
            "the plan declares no such var; {}",
            text::suggest(name, &known)
        )
    }

    fn var_file(&mut self, Source { file, bytes }: &Source, anchor: usize) -> Option<()> {
        if bytes.len() as u64 > self.limits.plan_text.0 {
            let message = format!(
                "a file of vars may be at most {} (limits.plan_text)",
                self.limits.plan_text
            );
            self.record(anchor, Diagnostic::at(file, "", 0, message));
            return None;
        }
        let source = diagnostic::decode(file, bytes)
            .map_err(|error| self.record(anchor, error))
            .ok()?;
        let is_blank = source
            .lines()
            .map(str::trim)
            .all(|line| line.is_empty() || line.starts_with('#') || line == "---");
        let sets_nothing = |source_file: &SourceFile| {
            Diagnostic::at(
                &source_file.file,
                &source_file.source,
                0,
                "this file sets no var; is it the right one?",
            )
        };
        self.in_sheet(SourceFile::new(file, &source), anchor, |checker| {
            if is_blank {
                checker.warn(sets_nothing);
                return None;
            }
            let root = checker.parse()?;
            let Data::Map(entries) = &root.data else {
                return checker.refuse(
                    root.offset,
                    "a file of vars is YAML or JSON, with lines such as `name: value`",
                );
            };
            if entries.is_empty() {
                checker.warn(sets_nothing);
            }
            for Entry {
                key,
                offset,
                value: node,
            } in entries.iter()
            {
                match checker.plan.vars.get(&**key) {
                    Some(_) if node.is_null() => checker.error(
                        *offset,
                        format!("`{key}` has no value here; give one, or remove the line"),
                    ),
                    Some(_) => drop(checker.plan.vars.insert(key.to_string(), value(node))),
                    None if checker.has_enough_errors() => {}
                    None => checker.error(
                        *offset,
                        format!("`{}`: {}", text::shorten(key, 80), checker.no_such_var(key)),
                    ),
                }
            }
            Some(())
        })
    }

    /// A `--var` has the type of its default when it fits that, and is text otherwise.
    fn given(&mut self, text: &str, default: &Value, offset: usize) -> Value {
        if text.len() as u64 > self.limits.plan_text.0 {
            self.error(
                offset,
                format!(
                    "a --var may be at most {} (limits.plan_text)",
                    self.limits.plan_text
                ),
            );
            return Value::Null;
        }
        let typed = match default {
            Value::Array(_) | Value::Object(_) => {
                crate::plan::tree::parse(text, self.limits)
                    .ok()
                    .filter(|(_, duplicates)| duplicates.is_empty())
            }
            .map_or(Value::Null, |(node, _)| value(&node)),
            _ => plain(text),
        };
        let fits =
            std::mem::discriminant(&typed) == std::mem::discriminant(default) && !typed.is_null();
        if fits { typed } else { text.into() }
    }
}

pub fn value(node: &Node) -> Value {
    match &node.data {
        Data::List(items) => items.iter().map(value).collect(),
        Data::Map(entries) => entries
            .iter()
            .map(|entry| (entry.key.to_string(), value(&entry.value)))
            .collect(),
        _ if node.is_null() => Value::Null,
        _ => node.plain().map_or_else(|| node.text().into(), plain),
    }
}

/// Only what prints back as it was typed becomes a boolean or a number.
fn plain(text: &str) -> Value {
    match (text.parse::<bool>(), text.parse::<i64>()) {
        (Ok(flag), _) => flag.into(),
        (_, Ok(number)) if number.to_string() == text => number.into(),
        _ => text.into(),
    }
}
