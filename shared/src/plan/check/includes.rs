//! Reads an `include`: its step file, and the values for that file's params.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

use super::fields::Fields;
use super::state::{Condition, Current, Frame, Needs, Param};
use super::{Checker, SourceFile, vars};
use crate::plan::engine::Form;
use crate::plan::step_template::Binding;
use crate::plan::tree::{Data, Entry, Node};
use crate::plan::{Reads, engine, keys};
use crate::step::Status;
use crate::step::syntax::Rule;
use crate::{diagnostic, text, wire};

const MAX_DEPTH: usize = 8;
const KEYS: [&str; 5] = ["include", "with", "name", "if", "for_each"];

impl Checker<'_> {
    pub(super) fn include(
        &mut self,
        node: &Node,
        fields: &Fields,
        name: Option<String>,
    ) -> Option<()> {
        for (key, offset) in fields.keys().filter(|(key, _)| !KEYS.contains(key)) {
            self.error(
                offset,
                format!("`{key}` makes no sense on an `include`; put it on the steps in the file"),
            );
        }
        let errors_before = self.errors.len();
        let Some(path) = self.path(node, "include") else {
            let is_unknown = self.errors.len() == errors_before;
            return is_unknown.then(|| {
                self.add_decided(
                    node,
                    "include".to_owned(),
                    Status::Failed,
                    "a var that names this file has no value",
                )
            })?;
        };
        if self.frame.trail.contains(&path) || self.frame.trail.len() >= MAX_DEPTH {
            let trail = self.frame.trail.join(" → ");
            return self.refuse(
                node.offset,
                format!(
                    "files may include each other {MAX_DEPTH} deep, and never in a cycle: {trail} → {path}"
                ),
            );
        }
        let (source_file, root) = self.step_file(node, &path)?;
        let (declared, steps) = self.in_sheet(source_file.clone(), node.offset, |checker| {
            checker.parts(&root)
        })?;

        let mut conditions = self.frame.conditions.clone();
        let bound = fields.get("if").and_then(|node| self.condition(node));
        let mut reads = std::mem::take(&mut self.step.reads);
        let decided_at = std::mem::take(&mut reads.facts).then(Rc::default);
        conditions.extend(bound.map(|bound| Condition { bound, decided_at }));
        let params = self.params(node, fields.get("with"), declared, !conditions.is_empty());
        let inner = Frame {
            conditions,
            reads,
            prefix: self.frame.prefix.clone() + &name.map(|name| name + ": ").unwrap_or_default(),
            trail: [&self.frame.trail[..], &[path]].concat(),
            ..Frame::with_params(params)
        };
        let outer = std::mem::replace(&mut self.frame, inner);
        let places = self.in_sheet(source_file, node.offset, |checker| {
            checker.steps(steps, "steps")
        });
        self.frame = outer;
        places.map(drop)
    }

    fn step_file(&mut self, node: &Node, path: &str) -> Option<(SourceFile, Node)> {
        if let Some(known) = self.loaded.step_files.get(path) {
            return known.clone();
        }
        self.loaded.step_files.insert(path.to_owned(), None);
        let bytes = self
            .files
            .bytes(path)
            .map_err(|cause| format!("cannot read `{path}`: {cause}"));
        let bytes = self.accept(node.offset, bytes)?;
        self.spend(node, bytes.len())?;
        let source = diagnostic::decode(path, &bytes)
            .map_err(|error| self.record(node.offset, error))
            .ok()?;
        let source_file = SourceFile {
            folder: path[..path.rfind('/').map_or(0, |slash| slash + 1)].into(),
            ..SourceFile::new(path, &source)
        };
        let read = self
            .in_sheet(source_file.clone(), node.offset, Self::parse)
            .map(|root| (source_file, root));
        self.loaded.step_files.insert(path.to_owned(), read.clone());
        read
    }

    /// A step file's params and steps. One with no params may be a bare list.
    fn parts<'n>(&mut self, root: &'n Node) -> Option<(&'n [Entry], &'n Node)> {
        if matches!(root.data, Data::List(_)) {
            return Some((&[], root));
        }
        let fields = self.fields(root, &keys::STEP_FILE)?;
        Some((
            self.entries(fields.get("params"), "`params`"),
            fields.get("steps")?,
        ))
    }

    fn params(
        &mut self,
        include: &Node,
        with: Option<&Node>,
        declared: &[Entry],
        is_conditional: bool,
    ) -> BTreeMap<String, Param> {
        let known = |value: Value| {
            let needs = if value.is_null() {
                Needs::MissingVar
            } else {
                Needs::Vars
            };
            Param {
                binding: Binding::Known(value),
                needs,
                reads: Reads::default(),
            }
        };
        let mut params: BTreeMap<_, _> = declared
            .iter()
            .map(|entry| (entry.key.to_string(), known(vars::value(&entry.value))))
            .collect();
        let given = self.entries(with, "`with`");
        for Entry { key, offset, value } in given {
            if !params.contains_key(&**key) {
                let advice =
                    text::suggest(key, &params.keys().map(String::as_str).collect::<Vec<_>>());
                self.error(
                    *offset,
                    format!(
                        "the file has no param `{}`; {advice}",
                        text::shorten(key, 80)
                    ),
                );
                continue;
            }
            self.step = Current {
                is_conditional,
                may_hold_secret: true,
                ..Current::default()
            };
            let param = match value.text().filter(|text| engine::is_template(text)) {
                Some(source) => match self.needs(value, source, Form::Inline) {
                    Some(needs) if needs > Needs::MissingVar => self.late(value, key, needs),
                    Some(_) => self.shared_value(value, key).map(known),
                    None => None,
                },
                None if value.is_null() => {
                    self.refuse(*offset, format!("the param `{key}` is given no value"))
                }
                None => self.shared_value(value, key).map(known),
            };
            params.insert(key.to_string(), param.unwrap_or_else(|| known(Value::Null)));
        }
        for entry in declared.iter().filter(|entry| {
            entry.value.is_null() && !given.iter().any(|given| given.key == entry.key)
        }) {
            self.error(
                include.offset,
                format!(
                    "the file needs the param `{0}`; add `with: {{ {0}: VALUE }}`",
                    entry.key
                ),
            );
        }
        params
    }

    fn late(&mut self, node: &Node, key: &str, needs: Needs) -> Option<Param> {
        let text = self.unchecked_text(node, key, Rule::Any)?;
        let binding = Binding::Late(Box::new(self.bind(text)));
        self.spend(node, wire::to_json(&binding).len())?;
        Some(Param {
            binding,
            needs,
            reads: std::mem::take(&mut self.step.reads),
        })
    }
}
