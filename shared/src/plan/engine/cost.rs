//! What an operation costs in fuel, paid before it starts.
//!
//! MiniJinja charges for instructions and for the top level of a result. It does not look inside values,
//! and a short expression can make a list that holds another one a billion times.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use super::SharedNotes;
use super::errors::invalid;

/// Costs are counted in bytes handled.
const PER_FUEL: u64 = 64;
const TO_READ_A_VALUE: u64 = 16;
const TO_MAKE_A_VALUE: u64 = 32;
/// The exact digits of a fraction take long to find.
const TO_ROUND: u64 = 4096;
/// Comparing, printing and dropping a value all recurse.
const MAX_DEPTH: usize = 2000;
/// Of `map`, where each may name another `map`.
const MAX_ARGUMENTS: usize = 32;

/// These look only at the top of a value, or pass each item to another hook.
const SHALLOW_FILTERS: &[&str] = &[
    "address_in",
    "attr",
    "batch",
    "bool",
    "count",
    "d",
    "default",
    "first",
    "items",
    "last",
    "length",
    "list",
    "map",
    "reject",
    "rejectattr",
    "reverse",
    "select",
    "selectattr",
    "slice",
];
const SORTING_FILTERS: &[&str] = &["dictsort", "groupby", "max", "min", "sort", "unique"];
const SHALLOW_TESTS: &[&str] = &[
    "boolean",
    "defined",
    "false",
    "float",
    "holds",
    "int",
    "integer",
    "iterable",
    "mapping",
    "none",
    "number",
    "sequence",
    "string",
    "true",
    "undefined",
];

pub fn to_compile(source: &str) -> u64 {
    source.len() as u64 / 32
}

pub fn fuel_left(state: &State) -> u64 {
    state.fuel_levels().map_or(0, |(_, left)| left)
}

pub fn pay(state: &State, cost: u64) -> Result<(), Error> {
    state.consume_fuel(cost / PER_FUEL)?;
    SharedNotes::of(state).lock().fuel_left = fuel_left(state);
    Ok(())
}

/// The size of a value, with all that is inside it.
#[derive(Default)]
pub struct Size {
    values: u64,
    bytes: u64,
    longest_text: u64,
    depth: u64,
}

impl Size {
    fn cost(&self) -> u64 {
        self.values * TO_READ_A_VALUE + self.bytes
    }
}

/// Pays for reading all of `values`, and shows `visit` each one that holds no others.
pub fn walk(state: &State, values: &[Value], mut visit: impl FnMut(&Value)) -> Result<Size, Error> {
    let most = fuel_left(state).saturating_mul(PER_FUEL);
    let mut size = Size::default();
    let mut open: Vec<Box<dyn Iterator<Item = Value>>> = vec![Box::new(values.iter().cloned())];
    while let Some(items) = open.last_mut() {
        let Some(value) = items.next() else {
            open.pop();
            continue;
        };
        let bytes = value.as_str().map_or(0, str::len) as u64;
        size.values += 1;
        size.bytes += bytes;
        size.longest_text = size.longest_text.max(bytes);
        if size.cost() > most {
            return Err(ErrorKind::OutOfFuel.into());
        }
        match (value.kind(), value.as_object()) {
            (ValueKind::Map, Some(map)) => {
                open.push(Box::new(
                    map.try_iter_pairs()
                        .into_iter()
                        .flatten()
                        .flat_map(<[Value; 2]>::from),
                ));
            }
            (ValueKind::Seq | ValueKind::Iterable, _) => open.push(Box::new(value.try_iter()?)),
            _ => {
                visit(&value);
                continue;
            }
        }
        size.values += 1;
        size.depth = size.depth.max(open.len() as u64);
        if open.len() > MAX_DEPTH {
            return Err(invalid("the value nests too deeply"));
        }
    }
    pay(state, size.cost())?;
    Ok(size)
}

pub fn read(state: &State, values: &[Value]) -> Result<Size, Error> {
    walk(state, values, |_| ())
}

/// Works out a lazy list, whose every use would cost more than its length says.
pub fn settle(state: &State, value: Value) -> Result<Value, Error> {
    if value.kind() != ValueKind::Iterable {
        return Ok(value);
    }
    let most = fuel_left(state).saturating_mul(PER_FUEL) / TO_MAKE_A_VALUE;
    if value.len().is_some_and(|length| length as u64 > most) {
        return Err(ErrorKind::OutOfFuel.into());
    }
    // One too many is enough for MiniJinja, which charges for a list that it is given, to refuse it.
    value
        .try_iter()?
        .checked()
        .take(most as usize + 1)
        .collect()
}

fn attribute(name: &str, args: &[Value]) -> Option<Value> {
    let positional = match name {
        "groupby" | "rejectattr" | "selectattr" | "sum" => args.first(),
        "join" => args.get(1),
        _ => None,
    };
    positional
        .filter(|it| !it.is_kwargs() && !it.is_none())
        .cloned()
        .or_else(|| option(args, "attribute"))
}

/// How many numbers a filter's `attribute` has. Each may pick a letter from a text.
pub fn indexes(name: &str, args: &[Value]) -> u64 {
    let is_number = |part: &&str| part.trim().parse::<usize>().is_ok();
    attribute(name, args).map_or(0, |attribute| match attribute.as_str() {
        Some(paths) => paths.split(['.', ',']).filter(is_number).count() as u64,
        None => 1,
    })
}

/// What a filter compares or joins: its input, or the `attribute` of each item.
pub fn keys(state: &mut State, name: &str, input: &Value, args: &[Value]) -> Result<Value, Error> {
    let attribute = attribute(name, args);
    let Some(paths) = attribute.as_ref().and_then(Value::as_str) else {
        return Ok(input.clone());
    };
    let mut keys = Vec::new();
    for path in paths
        .split(',')
        .map(str::trim)
        .filter(|path| !path.is_empty())
    {
        pay(
            state,
            count(input).saturating_mul(TO_MAKE_A_VALUE) + PER_FUEL,
        )?;
        let options = Kwargs::from_iter([
            ("attribute", Value::from(path)),
            ("default", Value::from(false)),
        ]);
        keys.push(state.apply_filter("map", &[input.clone(), options.into()])?);
    }
    Ok(if keys.is_empty() {
        input.clone()
    } else {
        keys.into()
    })
}

fn option(args: &[Value], name: &str) -> Option<Value> {
    args.last()
        .filter(|last| last.is_kwargs())?
        .get_attr(name)
        .ok()
        .filter(|value| !value.is_undefined())
}

/// At least the number of items that a loop over it has.
fn count(value: &Value) -> u64 {
    value
        .as_str()
        .map(str::len)
        .or_else(|| value.len())
        .unwrap_or(0) as u64
}

/// Of the arguments that are text, such as the path to an attribute.
fn text_bytes(args: &[Value]) -> u64 {
    let attribute = option(args, "attribute");
    args.iter()
        .chain(&attribute)
        .filter_map(Value::as_str)
        .map(|text| text.len() as u64)
        .sum()
}

pub fn filter(state: &mut State, name: &str, input: &Value, args: &[Value]) -> Result<(), Error> {
    let text = input.as_str().unwrap_or_default();
    let per_item = |cost: u64| count(input).saturating_mul(cost);
    match name {
        "count" | "d" | "default" | "first" | "last" | "length" | "bool" => return pay(state, 0),
        "attr" | "address_in" => return read(state, args).map(drop),
        "map" if args.len() > MAX_ARGUMENTS => return Err(ErrorKind::TooManyArguments.into()),
        _ => {}
    }
    let arguments = read(state, args)?;
    // A letter is found by reading all before it, and a sort does so for each comparison.
    if let indexes @ 1.. = indexes(name, args) {
        let rounds = if SORTING_FILTERS.contains(&name) {
            count(input).max(1).ilog2() + 1
        } else {
            1
        };
        let bytes = read(state, std::slice::from_ref(input))?.bytes;
        pay(state, bytes.saturating_mul(indexes * u64::from(rounds)))?;
    }
    if SHALLOW_FILTERS.contains(&name) {
        let is_sized = matches!(name, "batch" | "slice");
        let made = args
            .first()
            .filter(|_| is_sized)
            .and_then(Value::as_usize)
            .unwrap_or(0) as u64;
        let path = option(args, "attribute").filter(|path| path.as_str().is_none());
        let each = if path.is_some() {
            arguments.cost()
        } else {
            text_bytes(args)
        };
        return pay(
            state,
            made.saturating_mul(TO_MAKE_A_VALUE)
                .saturating_add(per_item(each + 1)),
        );
    }

    let goes_by_key = SORTING_FILTERS.contains(&name) || matches!(name, "join" | "sum");
    if goes_by_key {
        pay(state, per_item(arguments.cost() + 1))?;
    }
    let keys = if goes_by_key {
        keys(state, name, input, args)?
    } else {
        input.clone()
    };
    let size = read(state, &[keys])?;
    let has_fraction = args
        .iter()
        .chain([input])
        .any(|value| value.is_number() && !value.is_integer());
    let cost = match name {
        // Each comparison copies both texts, to put them in lower case.
        _ if SORTING_FILTERS.contains(&name) => {
            let rounds = u64::from(count(input).max(1).ilog2());
            let longest = if text.is_empty() {
                size.longest_text
            } else {
                TO_MAKE_A_VALUE
            };
            size.cost()
                .saturating_mul(rounds)
                .saturating_add(per_item(longest))
        }
        // Texts and lists are copied again for each item that is added.
        "sum" if size.bytes > 0 || size.depth > 2 || arguments.depth > 0 => {
            per_item(size.cost() / 32)
        }
        "split" | "lines" => {
            let pieces = match args.first().and_then(Value::as_str) {
                Some(separator) => text.matches(separator).count(),
                None if name == "lines" => text.lines().count(),
                None => text.split_whitespace().count(),
            };
            pieces as u64 * TO_MAKE_A_VALUE
                + if text.is_empty() {
                    size.cost() * TO_MAKE_A_VALUE
                } else {
                    0
                }
        }
        "zip" | "chain" => (text.len() as u64 + text_bytes(args)) * TO_MAKE_A_VALUE,
        "trim" => size.cost().saturating_mul(arguments.cost()) / TO_READ_A_VALUE,
        "format" => {
            let repeats = text.matches("%(").count() as u64;
            let fractions = if has_fraction {
                text.matches('%').count() as u64
            } else {
                repeats
            };
            repeats
                .saturating_mul(arguments.cost())
                .saturating_add(fractions * TO_ROUND)
        }
        "round" if has_fraction => TO_ROUND,
        // Each level of indentation is one more pass over all that is inside it.
        "pprint" => size.cost().saturating_mul(size.depth * size.depth),
        _ => 0,
    };
    pay(state, cost)
}

pub fn test(state: &State, name: &str, input: &Value, args: &[Value]) -> Result<(), Error> {
    match (name, args) {
        _ if SHALLOW_TESTS.contains(&name) => pay(state, 0),
        // No comparison reads more than the value that is looked for.
        ("in", [container]) => {
            let sought = read(state, std::slice::from_ref(input))?.cost();
            let comparisons = match container.kind() {
                ValueKind::Map => u64::from(count(container).max(1).ilog2()),
                ValueKind::String => 1,
                _ => count(container),
            };
            pay(state, sought.saturating_mul(comparisons))
        }
        _ => read(state, std::slice::from_ref(input))
            .and_then(|_| read(state, args))
            .map(drop),
    }
}
