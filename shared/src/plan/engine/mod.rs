//! Runs templates on MiniJinja, with three things added: a bound on all work, one rule of truth, and a
//! record of what was made from a secret.
//!
//! MiniJinja has no place to add these. So `compile` rewrites each parsed template to call `hooks` around
//! every operation, and the hooks use `cost`, `truth` and `secrets`.

mod compile;
mod cost;
mod environment;
mod errors;
mod filters;
mod hooks;
mod printing;
mod secrets;
pub mod truth;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::value::Object;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value, machinery};

pub use compile::free_names;
pub use environment::ENVIRONMENT;

use super::problem::Problem;
use crate::limits::Limits;

pub const OPEN: &str = "${{";
pub const OPEN_BLOCK: &str = "${%";
pub const FUNCTIONS: &[&str] = &["range", "dict"];
pub const TOO_MUCH_WORK: &str = "the template does too much work; shorten its loops and values";
/// A unit of fuel is about one instruction, or 64 bytes of data.
const BASE_FUEL: u64 = 500_000;
/// No template can spell this name.
const NOTES: &str = "#notes";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Text in a plan: `${{ }}` only.
    Inline,
    /// A `template` file: `${% %}` too.
    File,
    /// The bare expression of an `if`.
    Expression,
}

pub fn is_template(text: &str) -> bool {
    text.contains(OPEN) || text.contains(OPEN_BLOCK)
}

pub fn problem(error: &Error) -> Problem {
    let message = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => TOO_MUCH_WORK.to_owned(),
        (ErrorKind::UndefinedError, Some(detail)) => {
            format!("{detail}; `| default(…)` gives a fallback")
        }
        (kind, Some(detail)) => format!("template {kind}: {detail}"),
        (kind, None) => format!("template error: {kind}"),
    };
    Problem::new(error.range().map_or(0, |range| range.start), message)
}

/// What the hooks tell the engine. An error takes MiniJinja's own state with it.
#[derive(Default)]
struct Notes {
    fuel_left: u64,
    /// The key of the last `a[key]` that found nothing.
    missing_key: Option<String>,
    /// Whether a `${{ }}` of the last template gave only white space, or nothing.
    printed_nothing: bool,
    secrets: secrets::Tracker,
}

#[derive(Default)]
struct SharedNotes(Mutex<Notes>);

impl Object for SharedNotes {}

impl std::fmt::Debug for SharedNotes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(NOTES)
    }
}

impl SharedNotes {
    fn of(state: &State) -> Arc<Self> {
        state
            .lookup(NOTES)
            .and_then(|notes| notes.downcast_object())
            .unwrap_or_default()
    }

    fn lock(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Renders the templates of one step, or of one check, from one supply of fuel.
pub struct Engine<'a> {
    limits: &'a Limits,
    environment: Environment<'static>,
    notes: Arc<SharedNotes>,
}

impl<'a> Engine<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        let notes = Arc::new(SharedNotes::default());
        notes.lock().fuel_left = Self::fuel_limit(limits);
        let mut environment = ENVIRONMENT.clone();
        environment.add_global(NOTES, Value::from_dyn_object(notes.clone()));
        Self {
            limits,
            environment,
            notes,
        }
    }

    /// With less fuel than a step has.
    pub fn with_fuel(limits: &'a Limits, fuel: u64) -> Self {
        let engine = Self::new(limits);
        engine.notes.lock().fuel_left = fuel.min(Self::fuel_limit(limits));
        engine
    }

    pub fn fuel_limit(limits: &Limits) -> u64 {
        BASE_FUEL + limits.plan_text.0 / 8
    }

    pub fn fuel_used(&self) -> u64 {
        Self::fuel_limit(self.limits) - self.notes.lock().fuel_left
    }

    /// From now on, whatever is made from this value is followed.
    pub fn add_secret(&mut self, value: &serde_json::Value) {
        self.notes.lock().secrets.add(value);
    }

    pub fn add_made_from_secret(&mut self, text: &str) -> Result<(), Problem> {
        self.notes
            .lock()
            .secrets
            .note_made(&text.into())
            .map_err(|error| problem(&error))
    }

    /// Whether the last template printed anything that came from a secret.
    pub fn printed_a_secret(&self) -> bool {
        self.notes.lock().secrets.was_printed()
    }

    pub fn printed_nothing(&self) -> bool {
        self.notes.lock().printed_nothing
    }

    /// The lines to mask, beside the secrets themselves.
    pub fn made_from_secrets(&self) -> BTreeSet<String> {
        self.notes.lock().secrets.lines().clone()
    }

    pub fn render(&mut self, source: &str, context: &Value) -> Result<String, Problem> {
        let mut output = String::new();
        self.run(source, Form::File, context, &mut output)?;
        let most = self.limits.plan_text;
        if output.len() as u64 > most.0 {
            return Err(Problem::new(
                0,
                format!("a template may give at most {most} (limits.plan_text)"),
            ));
        }
        self.notes
            .lock()
            .secrets
            .end_template(source, &output)
            .map_err(|error| problem(&error))?;
        Ok(output)
    }

    pub fn evaluate(&mut self, expression: &str, context: &Value) -> Result<Value, Problem> {
        self.run(expression, Form::Expression, context, &mut String::new())
            .map(Option::unwrap_or_default)
    }

    fn run(
        &mut self,
        source: &str,
        form: Form,
        context: &Value,
        output: &mut String,
    ) -> Result<Option<Value>, Problem> {
        let fuel = {
            let mut notes = self.notes.lock();
            notes.missing_key = None;
            notes.printed_nothing = false;
            notes.secrets.start_template();
            notes.fuel_left = notes.fuel_left.saturating_sub(cost::to_compile(source));
            notes.fuel_left
        };
        if fuel == 0 {
            return Err(Problem::new(0, TOO_MUCH_WORK));
        }
        self.environment.set_fuel(Some(fuel));
        let instructions = compile::instructions(source, form)?;
        // MiniJinja panics on a few odd templates, such as one with `break` inside `with`.
        let result = catch_unwind(AssertUnwindSafe(|| {
            let blocks = BTreeMap::new();
            let mut output = machinery::make_string_output(output);
            let root = context.clone();
            machinery::eval(
                &self.environment,
                &instructions,
                root,
                &blocks,
                &mut output,
                AutoEscape::None,
            )
            .map(|(value, state)| (value, cost::fuel_left(&state)))
        }));
        let mut notes = self.notes.lock();
        match result {
            Ok(Ok((value, fuel_left))) => {
                notes.fuel_left = fuel_left;
                Ok(value)
            }
            Ok(Err(error)) => {
                let mut problem = problem(&error);
                match (error.kind(), error.detail(), &notes.missing_key) {
                    (ErrorKind::OutOfFuel, ..) => notes.fuel_left = 0,
                    (ErrorKind::UndefinedError, None, Some(key)) => {
                        problem.message =
                            format!("there is no item {key}; `| default(…)` gives a fallback");
                    }
                    _ => {}
                }
                Err(problem)
            }
            Err(_) => Err(Problem::new(
                0,
                "the template engine cannot run this; check `break` and `loop`",
            )),
        }
    }
}
