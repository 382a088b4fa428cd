//! The plan language: YAML text to a checked plan, and a planned step to what one node runs.
//!
//! `tree` reads the text, `check` holds it against the tables in `keys` and in `step::actions` and leaves a `step_template` for
//! each step, and `render` fills that in for a node.

mod baking;
mod changed_if;
mod check;
mod condition;
mod drift;
mod engine;
mod hints;
mod inputs;
mod keys;
mod names;
mod preview;
mod problem;
mod render;
pub mod restarts;
mod rules;
mod sameness;
mod scan;
mod schema;
mod step_template;
mod tree;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use changed_if::ChangedIf;
pub use drift::PROTOCOL as DRIFT_PROTOCOL;
pub use inputs::{Output, Peer, RenderInputs, StageNodes, Vars};
pub use render::{Product, Rendered};
pub use rules::check_process;
pub use schema::json_schema;

use crate::diagnostic::{self, Diagnostic};
use crate::id::{Blob, Sha256};
use crate::limits::Limits;
use crate::listing::Listing;
use crate::selector::Selector;
use crate::step::actions::Task;
use crate::step::{Action, Command, Policy, Requirement, Status, Step};
use crate::text;
use crate::units::{Share, Span};

/// The most errors that one check reports.
pub const MAX_ERRORS: usize = 20;

#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    pub file: &'a str,
    pub bytes: &'a [u8],
}

/// The files that a plan names, by their paths as written. An error is the cause, such as "no such file".
pub trait Files {
    /// For `source` and `script`.
    fn blob(&mut self, path: &str) -> Result<Blob, String>;
    /// For `template` and `include`. Implementations refuse more than `Limits::plan_text`.
    fn bytes(&mut self, path: &str) -> Result<Vec<u8>, String>;

    /// `None` if the path is no folder.
    fn folder(&mut self, _path: &str) -> Option<Result<Listing, String>> {
        None
    }

    /// For `via: operator`. `None` from a check that fetches nothing.
    fn download(&mut self, _download: &Download) -> Result<Option<Blob>, String> {
        Ok(None)
    }

    /// Whether an operator has set this secret, where that can be known.
    fn secret(&mut self, _name: &str) -> Result<(), String> {
        Ok(())
    }
}

/// What the operator's machine is to fetch for the nodes.
#[derive(Clone)]
pub struct Download {
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub sha256: Option<Sha256>,
}

/// Values for a plan's vars.
#[derive(Clone, Debug, Default)]
pub struct Given<'a> {
    /// From `--var`.
    pub vars: BTreeMap<String, String>,
    pub files: Vec<Source<'a>>,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub name: Option<String>,
    pub vars: Map<String, Value>,
    pub generated: BTreeMap<String, Generator>,
    pub stages: Vec<Stage>,
    /// Of all stages. A step's index here is its place.
    pub steps: Vec<PlannedStep>,
    /// Of the folders that steps send.
    pub listings: Vec<Listing>,
    /// What is allowed, but is likely a slip.
    pub warnings: Vec<Diagnostic>,
}

/// This and all that it holds are stored formats.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    /// The name `unset`, if an offline check lacked a var that the target needs.
    pub target: Selector,
    pub count: Option<u32>,
    pub pick: Option<u32>,
    /// Earlier stages, by index.
    pub except: Vec<u32>,
    pub batch: Option<Share>,
    pub max_failures: Share,
    pub start_within: Option<Span>,
    /// Its first step checks this on the node.
    pub require: Option<Requirement>,
    pub steps: Range<u32>,
    pub on_failure: Range<u32>,
    /// The first protocol whose agents know all its steps.
    #[serde(default = "first_protocol")]
    pub protocol: u32,
    /// Its last step watches the node for this long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settle: Option<Span>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_leave: Option<OnLeave>,
    /// Of all its steps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub run_on: Vec<Selector>,
}

/// The steps that a retirement runs. They follow the stage's `on_failure`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OnLeave {
    pub steps: Range<u32>,
    pub protocol: u32,
}

fn first_protocol() -> u32 {
    1
}

impl Stage {
    pub fn new(target: Selector, steps: Range<u32>) -> Self {
        Self {
            name: "main".to_owned(),
            target,
            count: None,
            pick: None,
            except: Vec::new(),
            batch: None,
            max_failures: Share::Count(0),
            start_within: None,
            require: None,
            on_failure: steps.end..steps.end,
            protocol: first_protocol(),
            settle: None,
            on_leave: None,
            run_on: Vec::new(),
            steps,
        }
    }

    /// The place after all its lists of steps.
    pub fn end(&self) -> u32 {
        let on_leave = self.on_leave.as_ref();
        on_leave.map_or(self.on_failure.end, |on_leave| on_leave.steps.end)
    }
}

/// How to make a secret that a plan keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generator {
    Alphanumeric { characters: u32 },
    Hex { bytes: u32 },
    Base64 { bytes: u32 },
}

/// A checked step. It is stored in the database, and needs neither its plan nor the plan's files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedStep {
    /// As given, or made up from the action.
    pub name: String,
    pub reads: Reads,
    body: Body,
}

/// What must be at hand to render a step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reads {
    /// The places of earlier steps that must have ended.
    pub places: BTreeSet<u32>,
    pub stages: BTreeSet<String>,
    /// Whether it may look at the node's own outputs.
    pub node: bool,
    /// Whether it reads facts that a step can change, so that every step before it must have ended.
    pub facts: bool,
    /// The outputs that it names. It sees no secret output but these.
    pub outputs: BTreeSet<String>,
    pub secrets: BTreeSet<String>,
    /// Whether it names a secret, or a secret output.
    pub is_secret: bool,
    /// Whether it reads nothing but vars and stages. False in what 0.1.0 stored.
    pub is_same_for_all_nodes: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Body {
    Literal(Box<Step>),
    #[serde(rename = "recipe")]
    StepTemplate(Box<step_template::StepTemplate>),
    /// By architecture.
    ByArch(BTreeMap<String, Step>),
}

impl PlannedStep {
    /// A step in which nothing is a template.
    pub fn literal(name: String, step: Step) -> Self {
        Self {
            name,
            reads: Reads::default(),
            body: Body::Literal(Box::new(step)),
        }
    }

    pub fn by_arch(name: String, steps: BTreeMap<String, Step>) -> Self {
        Self {
            name,
            reads: Reads::default(),
            body: Body::ByArch(steps),
        }
    }

    pub fn into_literal(self) -> Option<Step> {
        match self.body {
            Body::Literal(step) => Some(*step),
            _ => None,
        }
    }

    /// The first protocol whose agents know all of it.
    pub fn protocol(&self) -> u32 {
        match &self.body {
            Body::StepTemplate(step_template) => step_template.protocol(),
            Body::Literal(step) => step.protocol,
            Body::ByArch(_) => first_protocol(),
        }
    }

    fn template(&self) -> Option<&step_template::StepTemplate> {
        match &self.body {
            Body::StepTemplate(step_template) => Some(step_template),
            Body::Literal(_) | Body::ByArch(_) => None,
        }
    }

    /// Of a `run` step, with its templates unfilled, so that it holds no secret's value.
    pub fn command(&self) -> Option<Command> {
        match &self.body {
            Body::Literal(step) => match &step.action {
                Action::Run(run) => Some(run.command.clone()),
                _ => None,
            },
            Body::StepTemplate(template) => template.command(),
            Body::ByArch(_) => None,
        }
    }

    pub fn run_on(&self) -> Option<&Selector> {
        self.template()?.run_on.as_ref()
    }

    /// The name of the value that it captures.
    pub fn capture(&self) -> Option<&str> {
        Some(&self.template()?.capture.as_ref()?.name)
    }

    /// Whether it is under an `if`.
    pub fn is_conditional(&self) -> bool {
        self.template()
            .is_some_and(|step| !step.conditions.is_empty())
    }

    /// Whether it has `if`, `creates`, `unless` or `continue_on_error`, so that it may capture nothing.
    pub fn is_optional(&self) -> bool {
        self.is_conditional()
            || self.template().is_some_and(|step| {
                step.creates.is_some() || step.unless.is_some() || step.policy.continue_on_error
            })
    }

    pub fn policy(&self) -> Policy {
        self.template().map(|step| step.policy).unwrap_or_default()
    }

    /// Whether its node is expected to be out of reach for a while.
    pub fn may_cut_the_link(&self) -> bool {
        self.template().is_some_and(|step| {
            step.on_unreachable.is_some() || matches!(step.task, Task::Reboot(_))
        })
    }

    /// Whether rendering it may take a while.
    pub fn has_templates(&self) -> bool {
        matches!(self.body, Body::StepTemplate(_))
    }

    /// Whether `render` and `preview` read nothing of their scope but `vars` and `stages`. Such a step may
    /// still have to wait, as its `reads` say.
    pub fn is_same_for_all_nodes(&self) -> bool {
        match self.body {
            Body::Literal(_) => true,
            Body::StepTemplate(_) => self.reads.is_same_for_all_nodes,
            Body::ByArch(_) => false,
        }
    }

    /// Whether it restarts or reloads a service when another step has changed something.
    pub fn watches_steps(&self) -> bool {
        matches!(&self.body, Body::StepTemplate(step_template) if step_template.task.watches_steps())
    }

    /// A false `if` or an error gives `Action::Decided`, under the step's own policy.
    pub fn render(&self, inputs: &RenderInputs, limits: &Limits) -> Rendered {
        match &self.body {
            Body::Literal(step) => Rendered {
                is_literal: true,
                ..Step::clone(step).into()
            },
            Body::StepTemplate(step_template) => {
                render::step(step_template, &self.reads, inputs, limits)
            }
            Body::ByArch(steps) => {
                let arch = inputs
                    .node
                    .facts
                    .arch
                    .as_deref()
                    .unwrap_or("an unknown architecture");
                let given = Vec::from_iter(steps.keys().map(String::as_str)).join(" and ");
                let message = format!(
                    "there is no agent for {0}, which this node runs, but only for {given}; \
                     give one with --agent dialhome-agent-linux-{0}",
                    text::shorten(arch, 40)
                );
                steps
                    .get(arch)
                    .cloned()
                    .unwrap_or_else(|| {
                        Step::new(Action::Decided {
                            status: Status::Failed,
                            message,
                        })
                    })
                    .into()
            }
        }
    }

    /// What a dry run sends in the step's stead. It changes nothing, and shows no secret.
    pub fn preview(&self, inputs: &RenderInputs, is_online: bool, limits: &Limits) -> Rendered {
        match &self.body {
            Body::StepTemplate(step_template) => {
                preview::step(step_template, &self.reads, inputs, is_online, limits)
            }
            Body::Literal(step) if matches!(step.action, Action::Require { .. }) => {
                Step::clone(step).into()
            }
            _ => Step::new(Action::Decided {
                status: Status::Skipped,
                message: "nothing to do".to_owned(),
            })
            .into(),
        }
    }

    /// What a drift check sends in the step's stead. It changes nothing, and its failure stops no later step.
    pub fn drift_check(&self, inputs: &RenderInputs, limits: &Limits) -> Rendered {
        drift::as_check(match &self.body {
            Body::StepTemplate(step_template) => {
                drift::step(step_template, &self.reads, inputs, limits)
            }
            _ => self.preview(inputs, true, limits),
        })
    }
}

/// Gives the plan, or its first errors in file order.
///
/// No `given` is an offline check, where a var left empty is no error.
pub fn check(
    source: Source,
    given: Option<&Given>,
    files: &mut dyn Files,
    limits: &Limits,
) -> Result<Plan, Vec<Diagnostic>> {
    if source.bytes.len() as u64 > limits.plan_text.0 {
        let message = format!(
            "a plan may be at most {} (limits.plan_text); move large content into a `source` file",
            limits.plan_text
        );
        return Err(vec![Diagnostic::at(source.file, "", 0, message)]);
    }
    let text = diagnostic::decode(source.file, source.bytes).map_err(|error| vec![error])?;
    let mut plan = check::plan(source.file, &text, given, files, limits)?;
    // Only now, because a later `service` step adds to the steps that it watches.
    for PlannedStep { reads, body, .. } in &mut plan.steps {
        if let Body::StepTemplate(step_template) = body {
            reads.is_same_for_all_nodes =
                !reads.is_secret && sameness::is_same_for_all_nodes(step_template);
        }
    }
    Ok(plan)
}
