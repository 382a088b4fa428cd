//! Renders one value, and holds it against its rule. The check's trials and the rendering for a node both use this.

use minijinja::Value;
use minijinja::value::ValueKind;
use serde_json::Value as Json;

use super::engine::Engine;
use super::problem::Problem;
use super::scan;
use crate::limits::Limits;
use crate::step::syntax::{Rule, Text, TextRule};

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

pub fn text(
    text: &Text,
    rule: TextRule,
    engine: &mut Engine,
    context: &Value,
    limits: &Limits,
) -> Result<String, Problem> {
    let value = engine.render(&text.source, context)?;
    checked(value, rule, limits)
}

/// One item of a list. An item that is a single list-valued `${{ }}` gives many.
pub fn list(
    item: &Text,
    rule: TextRule,
    engine: &mut Engine,
    context: &Value,
    limits: &Limits,
) -> Result<Vec<String>, Problem> {
    let values = match typed(&item.source, engine, context)? {
        Json::Array(items) => items.into_iter().map(scalar).collect::<Option<_>>(),
        other => scalar(other).map(|value| vec![value]),
    };
    let values: Vec<String> =
        values.ok_or_else(|| Problem::new(0, "every item of a list of names must be text"))?;
    // A part that was left out earlier, in `with` or `for_each`, shows only as a gap.
    let has_gap =
        |path: &String| path.contains("//") || path.ends_with('/') && !item.source.ends_with('/');
    if rule.rule == Rule::RemovedPath && (engine.printed_nothing() || values.iter().any(has_gap)) {
        let message = "a template in this path gave nothing, or left an extra `/`, so more might be removed than intended";
        return Err(Problem::new(0, message));
    }
    values
        .into_iter()
        .map(|value| checked(value, rule, limits))
        .collect()
}

/// A `${{ }}` that gives a whole map.
pub fn map(
    text: &Text,
    keys: TextRule,
    values: TextRule,
    engine: &mut Engine,
    context: &Value,
    limits: &Limits,
) -> Result<Vec<(String, String)>, Problem> {
    let not_a_map = || Problem::new(0, "this must give a map whose values are text");
    let Json::Object(entries) = typed(&text.source, engine, context)? else {
        return Err(not_a_map());
    };
    let entry = |(key, value)| {
        let value = scalar(value).ok_or_else(not_a_map)?;
        Ok((checked(key, keys, limits)?, checked(value, values, limits)?))
    };
    entries.into_iter().map(entry).collect()
}

fn scalar(value: Json) -> Option<String> {
    match value {
        Json::String(text) => Some(text),
        Json::Bool(_) | Json::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

fn checked(value: String, rule: TextRule, limits: &Limits) -> Result<String, Problem> {
    match rule.check(&value, limits) {
        Ok(()) => Ok(value),
        Err(cause) => Err(Problem::new(0, cause)),
    }
}
