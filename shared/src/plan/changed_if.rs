//! A `changed_if` that waits for its command's result. Nodes have no template engine, so the server decides it.

use minijinja::Value;
use minijinja::value::Serde;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::engine::{Engine, Form};
use super::step_template::StepTemplate;
use super::{condition, scan};
use crate::limits::Limits;
use crate::step::syntax::Text;
use crate::step::{Drift, Outcome, Status, Verdict};

/// It is decided while results are stored, so it gets a small part of what a step's templates do.
const FUEL: u64 = 50_000;

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangedIf {
    /// `FILE:LINE`.
    origin: String,
    expression: String,
    /// All else that it names, as that was when the step was rendered.
    values: Map<String, Json>,
    continue_on_error: bool,
}

impl ChangedIf {
    pub(super) fn new(step_template: &StepTemplate, text: &Text, context: &Value) -> Self {
        let mut values = Map::new();
        for reference in scan::references(&text.source, Form::Expression).unwrap_or_default() {
            let mut path = reference.iter().map(|(name, _)| name.as_str());
            let Some(root) = path.next() else { continue };
            let whole = context.get_attr(root).unwrap_or_default();
            match path.next() {
                _ if whole.is_undefined() => {}
                // The vars may be large.
                Some(name) if root == "vars" && name != scan::INDEX => {
                    let vars = values.entry(root).or_insert_with(|| json!({}));
                    vars[name] = json!(whole.get_attr(name).unwrap_or_default());
                }
                _ => drop(values.insert(root.to_owned(), json!(whole))),
            }
        }
        Self {
            origin: format!("{}:{}", step_template.file, text.line),
            expression: text.source.clone(),
            values,
            continue_on_error: step_template.policy.continue_on_error,
        }
    }

    pub(super) fn reads_stdout(&self) -> bool {
        let references = scan::references(&self.expression, Form::Expression).unwrap_or_default();
        references
            .iter()
            .flatten()
            .any(|(name, _)| name == "stdout")
    }

    /// An expression that cannot be decided fails the step, which then counts as changed.
    pub fn decide(&self, stdout: &str, outcome: &mut Outcome, limits: &Limits) {
        let verdict = &mut outcome.verdict;
        let exit_code = verdict.exit_code;
        let decide = |stdout: &str| {
            let mut values = self.values.clone();
            values.insert("stdout".to_owned(), json!(stdout));
            values.insert("exit_code".to_owned(), json!(exit_code));
            let mut engine = Engine::with_fuel(limits, FUEL);
            let context = Serde(values).into();
            condition::decide("changed_if", &self.expression, &context, &mut engine)
                .map_err(|problem| problem.message)
        };
        match decide(stdout) {
            Ok(changed) => {
                verdict.changed = changed;
                if changed && verdict.drift.is_some() {
                    verdict.drift = Some(Drift::Differs);
                }
            }
            // The command's own failure is the cause.
            Err(_) if verdict.status != Status::Succeeded => verdict.changed = true,
            Err(cause) => {
                // The engine's words may quote stdout, which may hold a secret. Not if other text gets the same.
                let cause = match decide("") == Err(cause.clone()) {
                    true => format!("cannot be decided: {cause}"),
                    false => "gives neither true nor false for what it printed".to_owned(),
                };
                let message = format!(
                    "{}: the command succeeded, but `changed_if` {cause}",
                    self.origin
                );
                outcome.halts = verdict.drift.is_none() && !self.continue_on_error;
                *verdict = Verdict {
                    exit_code: verdict.exit_code,
                    changed: verdict.drift.is_none(),
                    measurements: verdict.measurements.take(),
                    ..Verdict::new(Status::Failed, message)
                };
            }
        }
    }
}
