//! Turns values into text.

use minijinja::value::{Kwargs, StringInput, ValueKind};
use minijinja::{Error, State, Value};

use super::errors::{invalid, require_defined};

const MAX_INDENT: usize = 16;

/// A value as text: booleans as YAML writes them, lists and maps as JSON.
pub fn show(state: &State, value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::Undefined => require_defined(state, value).map(|()| String::new()),
        ValueKind::None => Err(invalid("the value is null, which has no text")),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Seq | ValueKind::Map | ValueKind::Iterable => {
            // Pays for every item first, and finds the undefined ones, which JSON would show as null.
            visit(state, value, 0)?;
            serde_json::to_string(value).map_err(|error| invalid(error.to_string()))
        }
        _ => Ok(value.to_string()),
    }
}

fn visit(state: &State, value: &Value, depth: usize) -> Result<(), Error> {
    const MAX_DEPTH: usize = 256;
    if depth > MAX_DEPTH {
        return Err(invalid("the value nests too deeply"));
    }
    state
        .consume_fuel(1 + (value.as_str().map_or(0, str::len) + depth * MAX_INDENT) as u64 / 64)?;
    match value.kind() {
        ValueKind::Undefined => require_defined(state, value),
        ValueKind::Seq | ValueKind::Iterable => value
            .try_iter()?
            .try_for_each(|item| visit(state, &item, depth + 1)),
        ValueKind::Map => value.try_iter()?.try_for_each(|key| {
            visit(state, &key, depth + 1)?;
            visit(state, &value.get_item(&key)?, depth + 1)
        }),
        _ => Ok(()),
    }
}

/// The built-in filter would skip undefined items, and print booleans with a capital.
pub fn join(
    state: &mut State,
    value: &Value,
    joiner: Option<StringInput>,
    attribute: Option<&str>,
    options: Kwargs,
) -> Result<Value, Error> {
    visit(state, value, 0)?;
    let lower = |item: Value| {
        if item.kind() == ValueKind::Bool {
            item.is_true().to_string().into()
        } else {
            item
        }
    };
    let items = if value.kind() == ValueKind::Seq {
        value.try_iter()?.map(lower).collect()
    } else {
        value.clone()
    };
    minijinja::filters::join(state, &items, joiner, attribute, options)
}

/// The built-in filter would print an undefined value as null.
pub fn tojson(
    state: &mut State,
    value: &Value,
    indent: Option<Value>,
    options: Kwargs,
) -> Result<Value, Error> {
    visit(state, value, 0)?;
    // Called this way it uses no fuel; `visit` has paid for a modest indent.
    let width = indent
        .clone()
        .or(options.peek("indent")?)
        .and_then(|width| width.as_usize());
    if width.is_some_and(|width| width > MAX_INDENT) {
        return Err(invalid(format!("`indent` may be at most {MAX_INDENT}")));
    }
    minijinja::filters::tojson(value, indent, options)
}
