//! Holds a plan's tree against the language, and collects every error that it can.
//!
//! A reader that meets an error records it and gives `None`; the check goes on with the next value.

mod action_reader;
mod fields;
mod files;
mod includes;
mod lists;
mod names;
mod references;
mod requirements;
mod secrets;
mod settings;
mod stages;
mod state;
mod steps;
mod texts;
mod trials;
mod vars;
mod watchers;

use std::rc::Rc;

use minijinja::value::Serde;
use serde_json::Value;

use super::engine::Engine;
use super::problem::Problem;
use super::tree::{self, Node};
use super::{Files, Given, MAX_ERRORS, Plan, hints, keys};
use crate::diagnostic::Diagnostic;
use crate::limits::Limits;

/// Errors are not found in file order, so more are collected than are shown.
const MAX_COLLECTED: usize = 5 * MAX_ERRORS;

struct Checker<'a> {
    source_file: SourceFile,
    limits: &'a Limits,
    files: &'a mut dyn Files,
    /// Each under the offset in the plan that it sorts by.
    errors: Vec<(usize, Diagnostic)>,
    /// What has been read so far. A var that has no value is null.
    plan: Plan,
    lacks_a_var: bool,
    /// The vars as templates see them.
    vars: minijinja::Value,
    /// What trial renderings have used so far.
    trial_fuel: u64,
    settings_engine: Engine<'a>,
    /// Apart, so that names never use up what settings need.
    names_engine: Engine<'a>,
    plan_context: state::PlanContext,
    frame: state::Frame,
    step: state::Current,
    loaded: files::Loaded,
}

/// The file that is being read.
#[derive(Clone)]
struct SourceFile {
    file: Rc<str>,
    source: Rc<str>,
    line_starts: Rc<[usize]>,
    /// What its paths are relative to, from the plan's folder: empty, or ending in `/`.
    folder: Rc<str>,
    /// The offset in the plan that led here.
    anchor: Option<usize>,
}

impl SourceFile {
    fn new(file: &str, source: &str) -> Self {
        let line_starts = std::iter::once(0)
            .chain(source.match_indices('\n').map(|(at, _)| at + 1))
            .collect();
        Self {
            file: file.into(),
            source: source.into(),
            line_starts,
            folder: "".into(),
            anchor: None,
        }
    }
}

pub fn plan(
    file: &str,
    source: &str,
    given: Option<&Given>,
    files: &mut dyn Files,
    limits: &Limits,
) -> Result<Plan, Vec<Diagnostic>> {
    let mut checker = Checker {
        source_file: SourceFile::new(file, source),
        limits,
        files,
        errors: Vec::new(),
        plan: Plan::default(),
        lacks_a_var: false,
        vars: minijinja::Value::UNDEFINED,
        trial_fuel: 0,
        settings_engine: Engine::new(limits),
        names_engine: Engine::new(limits),
        plan_context: state::PlanContext::default(),
        frame: state::Frame::default(),
        step: state::Current::default(),
        loaded: files::Loaded::default(),
    };
    let is_whole = checker
        .parse()
        .and_then(|root| checker.document(&root, given))
        .is_some();
    let mut errors = checker.errors;
    errors.sort_by_key(|(offset, _)| *offset);
    match is_whole && errors.is_empty() {
        true => Ok(checker.plan),
        false => Err(errors
            .into_iter()
            .map(|(_, error)| error)
            .take(MAX_ERRORS)
            .collect()),
    }
}

impl Checker<'_> {
    fn parse(&mut self) -> Option<Node> {
        match tree::parse(&self.source_file.source, self.limits) {
            Ok((root, duplicates)) => {
                duplicates
                    .into_iter()
                    .for_each(|problem| self.error(problem.offset, problem.message));
                Some(root)
            }
            Err(Problem { offset, message }) => self.refuse(offset, message),
        }
    }

    fn document(&mut self, root: &Node, given: Option<&Given>) -> Option<()> {
        let fields = self.fields(root, &keys::PLAN)?;
        self.declare_vars(fields.get("vars"), given);
        self.lacks_a_var = self.plan.vars.values().any(Value::is_null);
        self.vars = Serde(&self.plan.vars).into();
        self.plan.name = fields.get("name").and_then(|node| self.title(node, "name"));
        self.plan_context.is_named = fields.get("name").is_some();
        fields
            .get("secrets")
            .and_then(|node| self.declare_secrets(node));
        self.stages(root, &fields)
    }

    /// Reads another file, whose errors sort by `offset` in this one.
    fn in_sheet<T>(
        &mut self,
        source_file: SourceFile,
        offset: usize,
        read: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let anchor = self.source_file.anchor.or(Some(offset));
        let outer = std::mem::replace(
            &mut self.source_file,
            SourceFile {
                anchor,
                ..source_file
            },
        );
        let value = read(self);
        self.source_file = outer;
        value
    }

    fn has_enough_errors(&self) -> bool {
        self.errors.len() >= MAX_COLLECTED
    }

    fn error(&mut self, offset: usize, message: impl AsRef<str>) {
        if !self.has_enough_errors() {
            let message = format!(
                "{}{}",
                message.as_ref(),
                hints::look_alikes(&self.source_file.source, offset)
            );
            self.record(
                offset,
                Diagnostic::at(
                    &self.source_file.file,
                    &self.source_file.source,
                    offset,
                    message,
                ),
            );
        }
    }

    fn warn(&mut self, warning: impl FnOnce(&SourceFile) -> Diagnostic) {
        if self.plan.warnings.len() < MAX_ERRORS {
            let warning = warning(&self.source_file);
            if !self.plan.warnings.contains(&warning) {
                self.plan.warnings.push(warning);
            }
        }
    }

    /// An error in a value that aliases repeat is recorded once.
    fn record(&mut self, offset: usize, error: Diagnostic) {
        if !self.errors.iter().any(|(_, known)| *known == error) {
            self.errors
                .push((self.source_file.anchor.unwrap_or(offset), error));
        }
    }

    fn refuse<T>(&mut self, offset: usize, message: impl AsRef<str>) -> Option<T> {
        self.error(offset, message);
        None
    }

    fn accept<T>(&mut self, offset: usize, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.error(offset, message)).ok()
    }

    fn wrong_type<T>(&mut self, node: &Node, what: &str, expected: &str) -> Option<T> {
        self.refuse(
            node.offset,
            format!("{what} must be {expected}, but here is {}", node.kind()),
        )
    }

    fn line(&self, offset: usize) -> usize {
        self.source_file
            .line_starts
            .partition_point(|start| *start <= offset)
    }

    /// Where the byte `inner` of a scalar's text was typed. Quotes, escapes and indentation come
    /// between, so the visible ASCII characters are matched up in order.
    fn locate(&self, node: &Node, inner: usize) -> usize {
        let text = node.text().unwrap_or_default();
        let typed = self.source_file.source.get(node.offset..node.end);
        let mut typed = typed.unwrap_or_default().bytes().enumerate();
        let mut found = node.offset;
        for (index, byte) in text
            .bytes()
            .enumerate()
            .filter(|(_, byte)| byte.is_ascii_graphic())
        {
            let Some((position, _)) = typed.find(|(_, candidate)| *candidate == byte) else {
                return node.offset;
            };
            found = node.offset + position;
            if index >= inner {
                break;
            }
        }
        found
    }
}
