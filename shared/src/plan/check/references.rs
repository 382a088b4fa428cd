//! Checks that every value which a template names will be there.

use serde_json::Value;

use super::Checker;
use super::state::{Needs, Param, PlanContext};
use crate::plan::MAX_ERRORS;
use crate::plan::engine::Form;
use crate::plan::inputs::{NODE_FIELDS, STEP_FIELDS};
use crate::plan::problem::Problem;
use crate::plan::scan;
use crate::{facts, text};

const ROOTS: &[&str] = &[
    "vars", "secrets", "node", "steps", "stages", "item", "params",
];

type Part = (String, usize);

impl Checker<'_> {
    /// The offsets of the problems are within `source`.
    pub(super) fn analyze(&mut self, source: &str, form: Form) -> Result<Needs, Vec<Problem>> {
        let mut needs = Needs::Vars;
        let mut problems = Vec::new();
        if self.has_enough_errors() {
            return Err(problems);
        }
        // The part of a dashed name after its dash reads as another name; one error is enough.
        let mut reported_to = 0;
        for reference in scan::references(source, form).map_err(|problem| vec![problem])? {
            match self.resolve(&reference, source) {
                Ok(more) => needs = needs.max(more),
                Err(problem) if problem.offset < reported_to => {}
                Err(problem) => {
                    reported_to = problem.offset + dashed_name(source, problem.offset).len();
                    problems.push(problem);
                }
            }
            if problems.len() >= MAX_ERRORS {
                break;
            }
        }
        if needs == Needs::Node && problems.is_empty() {
            problems.extend(
                scan::outputs(source, form)
                    .iter()
                    .filter_map(|name| self.output(name).err())
                    .take(MAX_ERRORS),
            );
        }
        if problems.is_empty() {
            Ok(needs)
        } else {
            Err(problems)
        }
    }

    fn resolve(&mut self, reference: &[Part], source: &str) -> Result<Needs, Problem> {
        let [root, rest @ ..] = reference else {
            return Ok(Needs::Vars);
        };
        match (root.0.as_str(), rest) {
            ("stdout" | "exit_code", _) if self.step.sees_result => Ok(Needs::Node),
            ("vars", []) if self.lacks_a_var => Ok(Needs::MissingVar),
            ("vars", []) => Ok(Needs::Vars),
            ("vars", [name, ..]) => self.var(name, source),
            ("node", [(field, _), ..]) if field == "name" => Ok(Needs::NodeName),
            ("node", [(field, offset), ..]) if field == "gone" => {
                match self.plan_context.is_in_on_leave {
                    true => Ok(Needs::Node),
                    false => Err(Problem::new(
                        *offset,
                        "`node.gone` is known only in `on_leave`",
                    )),
                }
            }
            ("node", _) => {
                self.step.reads.node |= rest.first().is_none_or(|(field, _)| field == "outputs");
                self.step.reads.facts |= reads_facts(rest);
                node(rest, source).map(|()| Needs::Node)
            }
            ("item", _) => {
                let item = self.frame.item.as_ref().ok_or_else(|| {
                    Problem::new(root.1, "`item` exists only on a step with `for_each`")
                })?;
                self.step.locals.item.get_or_insert_with(|| item.clone());
                Ok(if self.lacks_a_var && lacks_a_value(item) {
                    Needs::MissingVar
                } else {
                    Needs::Vars
                })
            }
            (what @ ("steps" | "stages" | "secrets" | "params"), []) => Err(Problem::new(
                root.1,
                format!("name one: {what}.NAME or {what}[\"NAME\"]"),
            )),
            (what @ ("steps" | "stages" | "secrets" | "params"), [(name, offset), ..])
                if self.is_dashed(what, name, dashed_name(source, *offset)) =>
            {
                Err(dashed(what, source, *offset))
            }
            ("steps", [(name, offset), fields @ ..]) => {
                self.earlier_step(name)
                    .map_err(|message| Problem::new(*offset, message))?;
                fields.first().map_or(Ok(()), |field| {
                    one_of(field, "a step has no field", STEP_FIELDS)
                })?;
                Ok(Needs::Node)
            }
            ("stages", [name, fields @ ..]) => self
                .stage_reference(name, fields, source)
                .map(|()| Needs::Node),
            ("secrets", [name, ..]) => self.secret(name).map(|()| Needs::Node),
            ("params", [name, ..]) => self.param(name),
            (name, _) if self.plan.vars.contains_key(name) => Err(Problem::new(
                root.1,
                format!("unknown name `{name}`; did you mean `vars.{name}`?"),
            )),
            _ if self.step.sees_result => {
                let known = [&["stdout", "exit_code"], ROOTS].concat();
                one_of(root, "unknown name", &known).map(|()| Needs::Vars)
            }
            _ => one_of(root, "unknown name", ROOTS).map(|()| Needs::Vars),
        }
    }

    /// Whether a name with a dash was meant, where only its start was read.
    fn is_dashed(&self, root: &str, read: &str, whole: &str) -> bool {
        whole.len() > read.len()
            && whole.starts_with(read)
            && match root {
                "steps" => self.frame.names.contains_key(whole),
                "stages" => self.plan_context.stages.iter().any(|name| name == whole),
                "params" => self
                    .frame
                    .params
                    .as_ref()
                    .is_some_and(|params| params.contains_key(whole)),
                _ => true,
            }
    }

    fn var(&self, (name, offset): &Part, source: &str) -> Result<Needs, Problem> {
        let vars = &self.plan.vars;
        match vars.get(name) {
            Some(value) => Ok(if value.is_null() {
                Needs::MissingVar
            } else {
                Needs::Vars
            }),
            None if vars.contains_key(dashed_name(source, *offset)) => {
                Err(dashed("vars", source, *offset))
            }
            None => {
                let near = text::near(name, vars.keys().map(String::as_str));
                let advice = near
                    .first()
                    .map_or("add it under `vars`".to_owned(), |near| {
                        format!("did you mean `{near}`?")
                    });
                Err(Problem::new(
                    *offset,
                    format!("the var `{name}` is not declared; {advice}"),
                ))
            }
        }
    }

    fn param(&mut self, part @ (name, offset): &Part) -> Result<Needs, Problem> {
        let params = self.frame.params.as_ref().ok_or_else(|| {
            Problem::new(*offset, "only an included file has `params`; use `vars`")
        })?;
        one_of(
            part,
            "the file has no param",
            &params.keys().map(String::as_str).collect::<Vec<_>>(),
        )?;
        let Some(Param {
            binding,
            needs,
            reads,
        }) = params.get(name)
        else {
            return Ok(Needs::Vars);
        };
        let needs = *needs;
        let reads = reads.clone();
        self.step
            .locals
            .params
            .entry(name.clone())
            .or_insert_with(|| binding.clone());
        if reads.is_secret {
            self.use_secret(*offset)?;
        }
        let own = &mut self.step.reads;
        own.places.extend(reads.places);
        own.stages.extend(reads.stages);
        own.outputs.extend(reads.outputs);
        own.secrets.extend(reads.secrets);
        own.node |= reads.node;
        own.facts |= reads.facts;
        Ok(needs)
    }

    pub(super) fn earlier_step(&mut self, name: &str) -> Result<Vec<u32>, String> {
        match self.frame.names.get(name) {
            Some(Some(places)) => {
                self.step.reads.places.extend(places);
                self.step
                    .locals
                    .steps
                    .insert(name.to_owned(), places.clone());
                Ok(places.clone())
            }
            Some(None) => Err(format!(
                "the step `{name}` has not run yet; a step can read only earlier ones"
            )),
            None => {
                let known: Vec<&str> = self.frame.names.keys().map(String::as_str).collect();
                Err(format!(
                    "no step has the name `{name}` in this stage or file; {}",
                    text::suggest(name, &known)
                ))
            }
        }
    }

    fn stage_reference(
        &mut self,
        part @ (name, offset): &Part,
        fields: &[Part],
        source: &str,
    ) -> Result<(), Problem> {
        let PlanContext {
            stages,
            current,
            captures,
            ..
        } = &self.plan_context;
        one_of(
            part,
            "no stage has the name",
            &stages.iter().map(String::as_str).collect::<Vec<_>>(),
        )?;
        let stage = stages
            .iter()
            .position(|known| known == name)
            .unwrap_or_default();
        if stage > *current {
            return Err(Problem::new(
                *offset,
                format!(
                    "the stage `{name}` has no nodes yet; a step can read only its own stage and earlier ones"
                ),
            ));
        }
        fields.first().map_or(Ok(()), |field| {
            one_of(field, "a stage has no field", &["nodes"])
        })?;
        match fields {
            [_, (index, offset), ..] if index != scan::INDEX => {
                return Err(Problem::new(
                    *offset,
                    "`nodes` is a list; take one, as in nodes[0], or use `| map(attribute=…)`",
                ));
            }
            [_, _, (field, offset), ..] if field == "outputs" && stage == *current => {
                return Err(Problem::new(
                    *offset,
                    "the nodes of this stage run side by side, so their outputs cannot be read yet; use `node.outputs`, or a later stage",
                ));
            }
            [_, _, (field, _), output, ..] if field == "outputs" => {
                let known: Vec<&str> = captures
                    .iter()
                    .filter(|(at, ..)| *at == stage)
                    .map(|(_, name, _)| name.as_str())
                    .collect();
                one_of(output, &format!("the stage `{name}` captures no"), &known)?;
            }
            [_, _, path @ ..] => node(path, source)?,
            _ => {}
        }
        // The node is one of its own stage.
        self.step.reads.facts |=
            stage == *current && reads_facts(fields.get(2..).unwrap_or_default());
        self.step.reads.stages.insert(name.clone());
        Ok(())
    }

    fn output(&mut self, part @ (name, offset): &Part) -> Result<(), Problem> {
        let captures = &self.plan_context.captures;
        one_of(
            part,
            "no earlier step captures",
            &captures
                .iter()
                .map(|(_, name, _)| name.as_str())
                .collect::<Vec<_>>(),
        )?;
        self.step.reads.outputs.insert(name.clone());
        let is_secret = captures
            .iter()
            .any(|(_, known, is_secret)| known == name && *is_secret);
        if is_secret {
            self.use_secret(*offset)
        } else {
            Ok(())
        }
    }

    fn secret(&mut self, (name, offset): &Part) -> Result<(), Problem> {
        self.use_secret(*offset)?;
        // A step under `if` may never need it.
        if !self.plan.generated.contains_key(name) && !self.step.is_conditional {
            self.files
                .secret(name)
                .map_err(|cause| Problem::new(*offset, cause))?;
        }
        self.step.reads.secrets.insert(name.clone());
        Ok(())
    }

    fn use_secret(&mut self, offset: usize) -> Result<(), Problem> {
        if !self.step.may_hold_secret {
            return Err(Problem::new(
                offset,
                "a secret here would be visible in process lists or messages; it can go only into `env`, a file's content, `text`, `headers` or `body`",
            ));
        }
        self.step.reads.is_secret = true;
        Ok(())
    }
}

fn lacks_a_value(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(lacks_a_value),
        Value::Object(entries) => entries.values().any(lacks_a_value),
        other => other.is_null(),
    }
}

/// Whether a path into a node may lead to a fact that a step can change.
fn reads_facts(path: &[Part]) -> bool {
    match path {
        [] => true,
        [(field, _), rest @ ..] => {
            field == "facts" && rest.first().is_none_or(|(fact, _)| fact != "arch")
        }
    }
}

fn node(path: &[Part], source: &str) -> Result<(), Problem> {
    let [field, rest @ ..] = path else {
        return Ok(());
    };
    match (field.0.as_str(), rest) {
        ("facts", [fact, ..]) => one_of(fact, "unknown fact", facts::NAMES),
        ("labels", [(first, offset), (second, _), ..]) => Err(Problem::new(
            *offset,
            format!(
                "a label is text; for a key with a dot, write node.labels[\"{first}.{second}\"]"
            ),
        )),
        ("labels", [(key, offset)]) if dashed_name(source, *offset).len() > key.len() => {
            Err(dashed("node.labels", source, *offset))
        }
        (name, _) if facts::NAMES.contains(&name) => Err(Problem::new(
            field.1,
            format!("a node has no field `{name}`; did you mean `node.facts.{name}`?"),
        )),
        _ => one_of(field, "a node has no field", NODE_FIELDS),
    }
}

fn one_of((name, offset): &Part, complaint: &str, known: &[&str]) -> Result<(), Problem> {
    if known.contains(&name.as_str()) {
        return Ok(());
    }
    Err(Problem::new(
        *offset,
        format!("{complaint} `{name}`; {}", text::suggest(name, known)),
    ))
}

/// The word at `offset`, read on through dashes.
fn dashed_name(source: &str, offset: usize) -> &str {
    let rest = source.get(offset..).unwrap_or_default();
    let word = rest
        .split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-'))
        .next();
    word.unwrap_or_default().trim_end_matches('-')
}

fn dashed(parent: &str, source: &str, offset: usize) -> Problem {
    let name = dashed_name(source, offset);
    Problem::new(
        offset,
        format!("a dash reads as a minus; write {parent}[\"{name}\"]"),
    )
}
