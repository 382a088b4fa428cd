//! The filters and tests that `compile` puts around every operation. No template can spell their names.

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::errors::{invalid, require_defined};
use super::{SharedNotes, cost, secrets, truth};
use crate::text;

/// Applies the filter, or the test, that its first argument names.
pub const FILTER: &str = "#filter";
pub const TEST: &str = "#test";
/// As `TEST`, but neither side may be undefined.
pub const COMPARE: &str = "#compare";
/// Comparisons in a row: after the first operand come the name and the operand of each.
pub const COMPARE_ALL: &str = "#compare_all";
/// Pays for reading all of a value.
pub const PAY: &str = "#pay";
/// Before and after arithmetic or a slice.
pub const OPERAND: &str = "#operand";
pub const RESULT: &str = "#result";
pub const ITEM: &str = "#item";
/// After a small index, which `ITEM` does not see.
pub const PICKED: &str = "#picked";
pub const ITERABLE: &str = "#iterable";
/// After a block or a call, whose text may hold a secret that was printed into it.
pub const CAPTURED: &str = "#captured";
pub const DESCRIBE: &str = "#describe";
/// The filter that `~` becomes.
pub const CONCAT: &str = "~";

pub fn add_to(environment: &mut Environment) {
    environment.add_filter(FILTER, filter);
    environment.add_test(TEST, test);
    environment.add_test(COMPARE, compare);
    environment.add_test(
        COMPARE_ALL,
        |state: &mut State, first: &Value, rest: Rest<Value>| {
            let mut left = first;
            for [name, right] in rest.as_chunks().0 {
                if !compare(state, left, name.as_str().unwrap_or_default(), right)? {
                    return Ok(false);
                }
                left = right;
            }
            Ok(true)
        },
    );
    environment.add_filter(PAY, |state: &State, value: &Value| {
        cost::read(state, std::slice::from_ref(value)).map(|_| value.clone())
    });
    environment.add_filter(OPERAND, |state: &State, value: &Value| {
        secrets::note_operand(state, value);
        cost::settle(state, value.clone())
    });
    environment.add_filter(RESULT, |state: &State, value: &Value, operands: usize| {
        let value = cost::settle(state, value.clone())?;
        secrets::note_result(state, &value, operands)?;
        cost::pay(state, 0).map(|()| value)
    });
    environment.add_filter(ITEM, item);
    environment.add_filter(PICKED, |state: &State, value: &Value| {
        secrets::note_picked(state, value).map(|()| value.clone())
    });
    environment.add_filter(ITERABLE, |state: &State, value: &Value| {
        secrets::note_loop(state, value).map(|()| value.clone())
    });
    environment.add_filter(CAPTURED, |state: &State, value: &Value| {
        secrets::note_captured(state, value)?;
        cost::settle(state, value.clone())
    });
    environment.add_filter(DESCRIBE, |values: Rest<ValueOrKwargs>| {
        format!("{:?}", values.into_values())
    });
    environment.add_filter(CONCAT, |state: &State, left: &Value, right: &Value| {
        require_defined(state, left)?;
        require_defined(state, right)?;
        Ok(format!("{left}{right}"))
    });
}

fn filter(
    state: &mut State,
    input: &Value,
    name: &str,
    args: Rest<ValueOrKwargs>,
) -> Result<Value, Error> {
    if name.starts_with('#') {
        return Err(ErrorKind::UnknownFilter.into());
    }
    let input = &cost::settle(state, input.clone())?;
    let mut args = args.into_values();
    cost::filter(state, name, input, &args)?;
    let is_secret = secrets::goes_into_filter(state, name, input, &args)?;

    // A filter or test that is named in an argument goes through its hook too.
    let is_given = |at: usize| {
        args.get(at)
            .is_some_and(|arg| !arg.is_kwargs() && !arg.is_none())
    };
    match name {
        "map" if is_given(0) => args.insert(0, FILTER.into()),
        "select" | "reject" | "selectattr" | "rejectattr" => {
            let at = usize::from(name.ends_with("attr")).min(args.len());
            if !is_given(at) {
                args.truncate(at);
                args.push(truth::HOLDS.into());
            }
            args.insert(at, TEST.into());
        }
        _ => {}
    }
    args.insert(0, input.clone());
    let result = state
        .apply_filter(name, &args)
        .map_err(|error| match error.kind() {
            ErrorKind::UnknownFilter if error.detail().is_none() => unknown(error.kind(), name),
            // Its message might quote a part of the secret.
            ErrorKind::InvalidOperation if is_secret => invalid(format!(
                "`{name}` cannot take this value, which comes from a secret"
            )),
            _ => error,
        })?;
    let result = match (name, result.kind()) {
        ("chain", ValueKind::Map) => Value::from_pairs(
            result
                .as_object()
                .and_then(|map| map.try_iter_pairs())
                .into_iter()
                .flatten(),
        ),
        ("chain", ValueKind::Seq) => result.try_iter()?.collect(),
        _ => cost::settle(state, result)?,
    };
    if is_secret {
        secrets::note_made(state, &result)?;
    }
    Ok(result)
}

fn test(
    state: &mut State,
    input: &Value,
    name: &str,
    args: Rest<ValueOrKwargs>,
) -> Result<bool, Error> {
    if name.starts_with('#') {
        return Err(ErrorKind::UnknownTest.into());
    }
    let mut args = args.into_values();
    cost::test(state, name, input, &args)?;
    args.insert(0, input.clone());
    state
        .perform_test(name, &args)
        .map_err(|error| match error.kind() {
            ErrorKind::UnknownTest => unknown(error.kind(), name),
            _ => error,
        })
}

fn compare(state: &mut State, left: &Value, name: &str, right: &Value) -> Result<bool, Error> {
    require_defined(state, left)?;
    require_defined(state, right)?;
    let plain = name.strip_prefix("not ");
    Ok(test(
        state,
        left,
        plain.unwrap_or(name),
        Rest(vec![right.clone().into()]),
    )? == plain.is_none())
}

fn unknown(kind: ErrorKind, name: &str) -> Error {
    Error::new(kind, format!("there is no `{}`", text::shorten(name, 60)))
}

fn item(state: &mut State, container: &Value, key: &Value) -> Result<Value, Error> {
    require_defined(state, container)?;
    let found = filter(state, container, "attr", Rest(vec![key.clone().into()]))?;
    if found.is_undefined() {
        let is_shown = !secrets::is_inside(state, std::slice::from_ref(key))?;
        let shown = is_shown.then(|| text::shorten(&format!("{key:?}"), 80));
        SharedNotes::of(state).lock().missing_key = shown;
    }
    Ok(found)
}
