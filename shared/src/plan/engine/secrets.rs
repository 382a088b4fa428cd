//! Follows a secret through a template, so that whatever is made from it can be masked too.
//!
//! A text or number is secret if it equals one that is known to be. Lists and maps only carry them.

use std::collections::{BTreeSet, HashSet};

use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};
use serde_json::Value as Json;

use super::errors::invalid;
use super::{SharedNotes, cost};
use crate::mask;

/// Masking less would hide parts of ordinary words.
const SHORTEST_PRINTED: usize = 4;
/// Each mask travels with every later step.
const MAX_LINES: usize = 4000;

/// Given a list or a map, these pick and arrange its items, and make no new text.
const PICKING_FILTERS: &[&str] = &[
    "address_in",
    "attr",
    "batch",
    "chain",
    "dictsort",
    "first",
    "groupby",
    "items",
    "last",
    "list",
    "map",
    "max",
    "min",
    "reject",
    "rejectattr",
    "reverse",
    "select",
    "selectattr",
    "slice",
    "sort",
    "unique",
    "zip",
];
/// These give one of their operands whole, or tell nothing that could be masked.
const HARMLESS_FILTERS: &[&str] = &["bool", "count", "d", "default", "length"];

#[derive(Default)]
pub struct Tracker {
    texts: HashSet<String>,
    /// Those of all `texts`.
    letters: HashSet<char>,
    /// The secrets themselves, which have masks of their own.
    given: HashSet<String>,
    lines: BTreeSet<String>,
    /// For each operand of the operators that are under way, whether it is secret.
    operands: Vec<bool>,
    was_printed: bool,
    /// A piece too short to mask was printed, such as one letter on each turn of a loop.
    was_printed_in_pieces: bool,
}

impl Tracker {
    pub fn add(&mut self, secret: &Json) {
        self.given.extend(secret.as_str().map(str::to_owned));
        self.add_parts(secret);
    }

    fn add_parts(&mut self, value: &Json) {
        match value {
            Json::Array(items) => items.iter().for_each(|item| self.add_parts(item)),
            Json::Object(entries) => entries.values().for_each(|item| self.add_parts(item)),
            Json::Null | Json::Bool(_) => {}
            _ => self.add_text(
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned),
            ),
        }
    }

    fn add_text(&mut self, text: String) {
        self.letters.extend(text.chars());
        self.texts.insert(text);
    }

    pub fn was_printed(&self) -> bool {
        self.was_printed
    }

    pub fn lines(&self) -> &BTreeSet<String> {
        &self.lines
    }

    pub fn start_template(&mut self) {
        self.operands.clear();
        self.was_printed = false;
        self.was_printed_in_pieces = false;
    }

    pub fn end_template(&mut self, source: &str, output: &str) -> Result<(), Error> {
        if self.was_printed_in_pieces {
            let typed: HashSet<&str> = source.lines().collect();
            for line in output.lines().filter(|line| !typed.contains(line)) {
                self.mask(line, SHORTEST_PRINTED)?;
            }
        }
        Ok(())
    }

    fn has(&self, value: &Value) -> bool {
        match value.as_str() {
            Some(text) => !text.is_empty() && self.texts.contains(text),
            None => value.is_number() && self.texts.contains(&value.to_string()),
        }
    }

    fn mask(&mut self, text: &str, shortest: usize) -> Result<(), Error> {
        for line in mask::lines(text).filter(|line| line.len() >= shortest) {
            self.lines.insert(line.to_owned());
            if self.lines.len() > MAX_LINES {
                return Err(invalid(format!(
                    "a step may make at most {MAX_LINES} lines from secrets; apply filters to the secret separately from other text"
                )));
            }
        }
        Ok(())
    }

    pub fn note_made(&mut self, value: &Value) -> Result<(), Error> {
        if !matches!(value.kind(), ValueKind::String | ValueKind::Number) || self.has(value) {
            return Ok(());
        }
        let text = value.to_string();
        self.mask(&text, mask::SHORTEST_PART)?;
        self.add_text(text);
        Ok(())
    }
}

/// Gives the default where the step has no secret, as most have none.
fn tracking<T: Default>(state: &State, look: impl FnOnce(&mut Tracker) -> T) -> T {
    let notes = SharedNotes::of(state);
    let tracker = &mut notes.lock().secrets;
    if tracker.texts.is_empty() {
        T::default()
    } else {
        look(tracker)
    }
}

pub fn is_inside(state: &State, values: &[Value]) -> Result<bool, Error> {
    let mut found = false;
    if tracking(state, |_| true) {
        let notes = SharedNotes::of(state);
        cost::walk(state, values, |value| {
            found = found || notes.lock().secrets.has(value)
        })?;
    }
    Ok(found)
}

/// Whether what the filter gives will be made from a secret.
pub fn goes_into_filter(
    state: &mut State,
    name: &str,
    input: &Value,
    args: &[Value],
) -> Result<bool, Error> {
    if !tracking(state, |_| true) || HARMLESS_FILTERS.contains(&name) {
        return Ok(false);
    }
    if cost::indexes(name, args) > 0 && is_inside(state, std::slice::from_ref(input))? {
        tracking(state, |tracker| {
            tracker
                .texts
                .extend(tracker.letters.iter().map(char::to_string))
        });
        cost::pay(
            state,
            tracking(state, |tracker| tracker.letters.len() as u64 * 64),
        )?;
    }
    if PICKING_FILTERS.contains(&name) {
        let others = if matches!(name, "chain" | "zip") {
            args
        } else {
            &[]
        };
        return Ok(tracking(state, |tracker| {
            others.iter().chain([input]).any(|value| tracker.has(value))
        }));
    }
    let read = cost::keys(state, name, input, args)?;
    Ok(is_inside(state, &[read])? || is_inside(state, args)?)
}

pub fn note_made(state: &State, value: &Value) -> Result<(), Error> {
    let notes = SharedNotes::of(state);
    let mut result = Ok(());
    cost::walk(state, std::slice::from_ref(value), |part| {
        if result.is_ok() {
            result = notes.lock().secrets.note_made(part);
        }
    })?;
    result
}

pub fn note_operand(state: &State, value: &Value) {
    tracking(state, |tracker| tracker.operands.push(tracker.has(value)));
}

pub fn note_result(state: &State, value: &Value, operands: usize) -> Result<(), Error> {
    let is_secret = tracking(state, |tracker| {
        let first = tracker.operands.len().saturating_sub(operands);
        tracker.operands.split_off(first).contains(&true)
    });
    if is_secret && value.as_object().is_none() {
        note_made(state, value)
    } else {
        Ok(())
    }
}

pub fn note_loop(state: &State, value: &Value) -> Result<(), Error> {
    if value.as_str().is_none() || !tracking(state, |tracker| tracker.has(value)) {
        return Ok(());
    }
    value
        .try_iter()?
        .try_for_each(|letter| cost::pay(state, 64).and_then(|()| note_made(state, &letter)))
}

/// What a number in brackets has picked is taken for secret if it is a letter that a secret has.
pub fn note_picked(state: &State, value: &Value) -> Result<(), Error> {
    let letter = value.as_str().and_then(|text| text.parse::<char>().ok());
    let is_secret =
        letter.is_some_and(|letter| tracking(state, |tracker| tracker.letters.contains(&letter)));
    if is_secret {
        note_made(state, value)
    } else {
        Ok(())
    }
}

pub fn note_captured(state: &State, value: &Value) -> Result<(), Error> {
    let is_secret = value.as_str().is_some() && tracking(state, |tracker| tracker.was_printed);
    if is_secret {
        note_made(state, value)
    } else {
        Ok(())
    }
}

pub fn note_printed(state: &State, value: &Value, text: &str) -> Result<(), Error> {
    if !is_inside(state, std::slice::from_ref(value))? {
        return Ok(());
    }
    let notes = SharedNotes::of(state);
    let tracker = &mut notes.lock().secrets;
    tracker.was_printed = true;
    if tracker.given.contains(text) {
        return Ok(());
    }
    // As with a secret itself, the short lines of a long text are everyone's.
    let longest = mask::lines(text).map(str::len).max().unwrap_or(0);
    tracker.was_printed_in_pieces |= (1..SHORTEST_PRINTED).contains(&longest);
    tracker.mask(
        text,
        if longest < mask::SHORTEST_PART {
            SHORTEST_PRINTED
        } else {
            mask::SHORTEST_PART
        },
    )
}
