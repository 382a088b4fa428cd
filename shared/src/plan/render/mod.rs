//! Fills a step's template in for one node.

mod actions;

use std::collections::{BTreeMap, BTreeSet};

use minijinja::Value;
use minijinja::value::{Serde, ValueKind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::engine::{self, Engine};
use super::problem::Problem;
use super::restarts::Restarts;
use super::step_template::{Binding, Bound, Locals, StepTemplate, Task, Text};
use super::{Reads, RenderInputs, condition, rules, scan};
use crate::limits::Limits;
use crate::mask::{self, Mask, Masker};
use crate::step::{Action, Capture, Process, Status, Step, Verdict};
use crate::{text, wire};

#[derive(Clone)]
pub struct Rendered {
    pub step: Step,
    /// What to hide in the node's output from now on.
    pub secret_parts: BTreeSet<String>,
    pub product: Option<Product>,
    pub restarts: Restarts,
    /// It is its plan's step as that stands, with nothing filled in.
    pub is_literal: bool,
}

/// What the server is to do with what a step sends back. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Product {
    Value {
        name: String,
        secret: bool,
        json: bool,
    },
    File {
        to: String,
    },
}

impl From<Step> for Rendered {
    fn from(step: Step) -> Self {
        Self {
            is_literal: false,
            step,
            secret_parts: BTreeSet::new(),
            product: None,
            restarts: Restarts::default(),
        }
    }
}

pub fn step(
    step_template: &StepTemplate,
    reads: &Reads,
    inputs: &RenderInputs,
    limits: &Limits,
) -> Rendered {
    let mut renderer = Renderer::new(step_template, reads, inputs, limits);
    let mut render = || {
        for condition in &step_template.conditions {
            if !renderer.holds(condition)? {
                return Ok(skipped(step_template, condition));
            }
        }
        renderer.step()
    };
    render().unwrap_or_else(|cause: String| {
        decided(
            step_template,
            Status::Failed,
            &renderer.hide_secrets(&cause),
        )
    })
}

pub fn skipped(step_template: &StepTemplate, condition: &Bound) -> Rendered {
    decided(step_template, Status::Skipped, &why_skipped(condition))
}

/// Later steps read an include's decision from this.
fn why_skipped(condition: &Bound) -> String {
    match condition.decided_at {
        Some(_) => text::harmless(&format!(
            "`if` is false on the include at {}",
            condition.origin()
        )),
        None => "`if` is false".to_owned(),
    }
}

pub fn decided(step_template: &StepTemplate, status: Status, message: &str) -> Rendered {
    let message = text::shorten(&text::harmless(message), Verdict::MAX_MESSAGE);
    Step {
        policy: step_template.policy,
        ..Step::new(Action::Decided { status, message })
    }
    .into()
}

/// A text's value: a single `${{ }}` keeps its type.
pub fn typed(source: &str, engine: &mut Engine, context: &Value) -> Result<Json, Problem> {
    let rendered = engine.render(source, context)?;
    let is_secret = engine.printed_a_secret();
    let value = scan::sole_expression(source)
        .and_then(|expression| engine.evaluate(expression, context).ok());
    let is_text = value.is_none_or(|value| value.kind() == ValueKind::String);
    if is_text && is_secret {
        engine.add_made_from_secret(&rendered)?;
    }
    Ok(if is_text {
        None
    } else {
        serde_json::from_str(&rendered).ok()
    }
    .unwrap_or(Json::String(rendered)))
}

/// Renders one item of a list of names. An item that is a single list-valued `${{ }}` gives many.
pub fn names(text: &Text, engine: &mut Engine, context: &Value) -> Result<Vec<String>, Problem> {
    match typed(&text.source, engine, context)? {
        Json::String(name) => Ok(vec![name]),
        list @ Json::Array(_) => serde_json::from_value(list)
            .map_err(|_| Problem::new(0, "every item of a list of names must be text")),
        other => Ok(vec![other.to_string()]),
    }
}

/// What a template can see, by root name.
type Roots = BTreeMap<String, Value>;

pub struct Renderer<'a> {
    step_template: &'a StepTemplate,
    reads: &'a Reads,
    inputs: &'a RenderInputs,
    limits: &'a Limits,
    engine: Engine<'a>,
    /// Without and with secrets. Built on first use, as most steps hold no template.
    shared: [Option<Roots>; 2],
    contexts: [Option<Value>; 2],
    /// Only while `env` and a file's content are rendered.
    sees_secrets: bool,
}

fn placed(file: &str, text: &Text, problem: Problem) -> String {
    format!(
        "{file}:{}: {}",
        text.line_of(problem.offset),
        problem.message
    )
}

impl<'a> Renderer<'a> {
    pub fn new(
        step_template: &'a StepTemplate,
        reads: &'a Reads,
        inputs: &'a RenderInputs,
        limits: &'a Limits,
    ) -> Self {
        Self {
            step_template,
            reads,
            inputs,
            limits,
            engine: Engine::new(limits),
            shared: [None, None],
            contexts: [None, None],
            sees_secrets: false,
        }
    }

    pub fn holds(&mut self, condition: &Bound) -> Result<bool, String> {
        let Bound {
            file,
            text,
            locals,
            decided_at,
            ..
        } = condition;
        // Where the `if` itself failed on the first step, it is tried again.
        let first = decided_at.and_then(|place| self.inputs.steps.get(&place));
        if let Some(first) =
            first.filter(|first| !first.message.starts_with(&(condition.origin() + ":")))
        {
            return Ok(first.message != why_skipped(condition));
        }
        let context = self.values(locals)?;
        condition::decide(&text.source, &context, &mut self.engine)
            .map_err(|problem| placed(file, text, problem))
    }

    /// Whatever its conditions say.
    pub fn step(&mut self) -> Result<Rendered, String> {
        let step_template = self.step_template;
        let secrets = self
            .reads
            .secrets
            .iter()
            .filter_map(|name| self.inputs.secrets.get(name));
        let secrets: Vec<&String> = secrets
            .map(Result::as_ref)
            .collect::<Result<_, _>>()
            .map_err(|cause| self.at_step(cause))?;
        secrets
            .iter()
            .for_each(|secret| self.engine.add_secret(&secret.as_str().into()));
        self.inputs
            .secret_values(self.reads)
            .for_each(|value| self.engine.add_secret(value));
        let mut action = self.action()?;
        let restarts = self.restarts(&mut action);
        let env = step_template.env.iter().map(|(name, value)| {
            Ok((name.clone(), self.private_text(&step_template.file, value)?))
        });
        let process = Process {
            env: env.collect::<Result<_, String>>()?,
            user: self.optional(&step_template.user)?,
            cwd: self.optional(&step_template.cwd)?,
            shell: self.optional(&step_template.shell)?,
            creates: self.optional(&step_template.creates)?,
            unless: step_template
                .unless
                .as_ref()
                .map(|words| self.command(words))
                .transpose()?,
        };
        // A file's content can travel apart from its step.
        let inline = Some(&action).filter(|action| !matches!(action, Action::File { .. }));
        rules::fits_a_message(&(inline, &process), self.limits)
            .map_err(|cause| self.at_step(&cause))?;

        let limit = self.limits.captured_value;
        let capture = step_template.capture.as_ref().map(|named| Capture {
            secret: named.secret,
            json: named.json,
            limit,
        });
        let step = Step {
            process,
            policy: step_template.policy,
            capture,
            has_secret: self.reads.is_secret,
            ..Step::new(action)
        };
        let product = match (&step_template.task, step_template.capture.clone()) {
            (Task::Fetch { to, .. }, _) => Some(Product::File { to: self.text(to)? }),
            (_, named) => named.map(|named| Product::Value {
                name: named.name,
                secret: named.secret,
                json: named.json,
            }),
        };
        let secret_parts = secrets
            .into_iter()
            .flat_map(|secret| mask::parts(secret))
            .chain(self.outputs_in(&step))
            .chain(self.engine.made_from_secrets())
            .collect();
        Ok(Rendered {
            is_literal: false,
            step,
            secret_parts,
            product,
            restarts,
        })
    }

    /// Of the secret outputs that the step could see, the parts that it holds; other nodes' stay unknown to it.
    fn outputs_in(&self, step: &Step) -> Vec<String> {
        let mut parts: Vec<String> = self
            .inputs
            .secret_outputs(self.reads)
            .flat_map(|secret| mask::parts(&secret))
            .collect();
        if !parts.is_empty() {
            let sent = wire::to_json(step);
            parts.retain(|part| sent.contains(wire::to_json(part).trim_matches('"')));
        }
        parts
    }

    /// A template's error may quote a value.
    pub fn hide_secrets(&self, message: &str) -> String {
        let named = self
            .reads
            .secrets
            .iter()
            .filter_map(|name| self.inputs.secrets.get(name));
        let secrets = named
            .flatten()
            .cloned()
            .chain(self.inputs.secret_outputs(self.reads));
        let parts = secrets
            .flat_map(|secret| mask::parts(&secret))
            .chain(self.engine.made_from_secrets());
        Masker::new(parts.map(|part| Mask::of(&part, 0)).collect()).apply(message)
    }

    fn optional(&mut self, text: &Option<Text>) -> Result<Option<String>, String> {
        text.as_ref().map(|text| self.text(text)).transpose()
    }

    fn text(&mut self, text: &Text) -> Result<String, String> {
        self.text_in(&self.step_template.file, text)
    }

    fn text_in(&mut self, file: &str, text: &Text) -> Result<String, String> {
        if !engine::is_template(&text.source) {
            return Ok(text.source.clone());
        }
        let context = self.context()?;
        let rendered = self.engine.render(&text.source, &context);
        self.checked(
            file,
            text,
            rendered.map_err(|problem| placed(file, text, problem))?,
        )
    }

    fn checked(&self, file: &str, text: &Text, value: String) -> Result<String, String> {
        text.rule
            .check(&value, self.limits)
            .map_err(|cause| placed(file, text, Problem::new(0, cause)))?;
        Ok(value)
    }

    fn private_text(&mut self, file: &str, text: &Text) -> Result<String, String> {
        self.sees_secrets = self.reads.is_secret;
        let rendered = self.text_in(file, text);
        self.sees_secrets = false;
        rendered
    }

    fn context(&mut self) -> Result<Value, String> {
        let which = usize::from(self.sees_secrets);
        if let Some(context) = &self.contexts[which] {
            return Ok(context.clone());
        }
        let context = self.values(&self.step_template.locals)?;
        Ok(self.contexts[which].insert(context).clone())
    }

    fn values(&mut self, locals: &Locals) -> Result<Value, String> {
        let mut params = Map::new();
        for (name, binding) in &locals.params {
            let value = match binding {
                Binding::Known(value) => value.clone(),
                Binding::Late(bound) if bound.is_secret && !self.sees_secrets => continue,
                Binding::Late(bound) => self.late_value(bound)?,
            };
            params.insert(name.clone(), value);
        }
        let steps = locals
            .steps
            .iter()
            .map(|(name, places)| (name.clone(), self.inputs.result(places)));
        let own = [
            ("params", Some(params.into())),
            ("steps", Some(steps.collect())),
            ("item", locals.item.clone()),
        ];

        let shared = self.shared[usize::from(self.sees_secrets)].get_or_insert_with(|| {
            let roots = self.inputs.values(self.reads, self.sees_secrets);
            roots
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value))
                .collect()
        });
        let mut roots = shared.clone();
        roots.extend(
            own.into_iter()
                .filter_map(|(name, value)| Some((name.to_owned(), Serde(value?).into()))),
        );
        Ok(roots.into())
    }

    fn late_value(
        &mut self,
        Bound {
            file, text, locals, ..
        }: &Bound,
    ) -> Result<Json, String> {
        let context = self.values(locals)?;
        typed(&text.source, &mut self.engine, &context)
            .map_err(|problem| placed(file, text, problem))
    }

    fn at_step(&self, cause: &str) -> String {
        format!(
            "{}:{}: {cause}",
            self.step_template.file, self.step_template.line
        )
    }
}
