//! What a step's commands and environment must meet.

use serde::Serialize;

use crate::limits::Limits;
use crate::step::syntax::Rule;
use crate::step::{Command, Process};
use crate::text;
use crate::units::Size;

pub fn env_name(name: &str) -> Result<(), String> {
    let well_formed = name.len() <= 255
        && name.starts_with(|first: char| !first.is_ascii_digit())
        && name
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || character == '_');
    if well_formed {
        return Ok(());
    }
    Err(format!(
        "`{}` is not a name for an environment variable: use letters, digits and `_`, with no digit first",
        text::shorten(name, 80)
    ))
}

/// Refuses a step that could not travel to a node. Half of a message is left for what goes with it.
pub fn fits_a_message(step: &impl Serialize, limits: &Limits) -> Result<(), String> {
    let room = Size(limits.wire_message.0 / 2);
    if crate::wire::to_json(step).len() as u64 > room.0 {
        return Err(format!(
            "a step's commands and `env` together may be at most {room} (half of limits.wire_message); \
             send large values as files"
        ));
    }
    Ok(())
}

/// Checks a command that comes from no plan, by the rules that a plan's would meet.
pub fn check_process(command: &Command, process: &Process, limits: &Limits) -> Result<(), String> {
    for command in std::iter::once(command).chain(&process.unless) {
        let words = match command {
            Command::Shell(text) => std::slice::from_ref(text),
            Command::Argv(words) => words,
        };
        Rule::Program.check(words.first().map_or("", String::as_str), limits)?;
        words
            .iter()
            .try_for_each(|word| Rule::Argument.check(word, limits))?;
    }
    for (name, value) in &process.env {
        env_name(name)?;
        Rule::Argument
            .check(value, limits)
            .map_err(|cause| format!("`{name}`: {cause}"))?;
    }
    for (key, value, rule) in [
        ("user", &process.user, Rule::Name),
        ("cwd", &process.cwd, Rule::Path),
        ("shell", &process.shell, Rule::Line),
        ("creates", &process.creates, Rule::Path),
    ] {
        if let Some(value) = value {
            rule.check(value, limits)
                .map_err(|cause| format!("`{key}`: {cause}"))?;
        }
    }
    fits_a_message(&(command, process), limits)
}
