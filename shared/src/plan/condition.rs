//! Decides a step's `if` or `changed_if`.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::engine::{Engine, truth};
use super::problem::Problem;
use crate::text;

pub fn decide(
    key: &str,
    expression: &str,
    context: &Value,
    engine: &mut Engine,
) -> Result<bool, Problem> {
    let value = engine.evaluate(expression, context)?;
    if let Some(flag) = truth::flag(&value) {
        return Ok(flag);
    }
    let given = match value.kind() {
        ValueKind::Undefined => {
            // Only using an undefined value makes the engine name it.
            engine.evaluate(&format!("not ({expression})"), context)?;
            return Err(Problem::new(
                0,
                format!("`{key}` gives no value; it must give true or false"),
            ));
        }
        kind @ (ValueKind::String | ValueKind::Number) => {
            format!("the {kind} `{}`", text::shorten(&value.to_string(), 80))
        }
        kind => format!("a {kind}"),
    };
    Err(Problem::new(
        0,
        format!("`{key}` must give true or false, not {given}; compare it with `==`"),
    ))
}
