//! The one rule of truth. Labels, `--var` and most YAML words are text, so text can say yes and no.

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, State, Value};

use crate::text;

/// The test behind every condition.
pub(super) const HOLDS: &str = "holds";
/// For `or` and `and`: these give the value in a list if it settles the matter, and else `false`.
pub(super) const IF_TRUE: &str = "#if_true";
pub(super) const IF_FALSE: &str = "#if_false";

pub(super) fn add_to(environment: &mut Environment) {
    environment.add_test(HOLDS, holds);
    environment.add_filter("bool", holds);
    for (name, wanted) in [(IF_TRUE, true), (IF_FALSE, false)] {
        environment.add_filter(name, move |state: &State, value: &Value| {
            Ok(if holds(state, value)? == wanted {
                vec![value.clone()].into()
            } else {
                Value::from(false)
            })
        });
    }
    environment.add_test("true", |value: &Value| flag(value) == Some(true));
    environment.add_test("false", |value: &Value| flag(value) == Some(false));
    for name in ["==", "eq", "equalto"] {
        environment.add_test(name, |left: &Value, right: &Value| equal(left, right));
    }
    for name in ["!=", "ne"] {
        environment.add_test(name, |left: &Value, right: &Value| !equal(left, right));
    }
    environment.add_test("in", |state: &State, value: &Value, container: &Value| {
        if container.kind() != ValueKind::Seq {
            return minijinja::tests::is_in(state, value, container);
        }
        Ok(container.try_iter()?.any(|item| equal(&item, value)))
    });
}

/// What a value says, if it says yes or no.
pub fn flag(value: &Value) -> Option<bool> {
    match value.kind() {
        ValueKind::Bool => Some(value.is_true()),
        ValueKind::Number => text::flag(&value.to_string()),
        _ => text::flag(value.as_str()?),
    }
}

/// A value that is no flag holds unless it is empty.
fn holds(state: &State, value: &Value) -> Result<bool, Error> {
    flag(value).map_or_else(|| minijinja::filters::bool(state, value), Ok)
}

/// Beside `true` or `false`, quoted or not, the other side is read as a flag.
fn equal(left: &Value, right: &Value) -> bool {
    let is_boolean = |value: &Value| match value.as_str() {
        Some(text) => text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false"),
        None => value.kind() == ValueKind::Bool,
    };
    if is_boolean(left) || is_boolean(right) {
        flag(left) == flag(right)
    } else {
        left == right
    }
}
