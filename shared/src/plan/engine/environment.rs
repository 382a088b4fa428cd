//! The template engine's settings, which make it strict and leave shell syntax alone.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, State, UndefinedBehavior, Value};

use super::printing::{join, show, tojson};
use super::{OPEN, OPEN_BLOCK, SharedNotes, filters, hooks, secrets, truth};

pub static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder()
        .variable_delimiters(OPEN, "}}")
        .block_delimiters(OPEN_BLOCK, "%}")
        // Comments cannot be switched off, so they start with a byte that no template may hold.
        .comment_delimiters("\0#", "#\0")
        .keep_trailing_newline(true)
        .build();
    environment.set_syntax(syntax.unwrap_or_default());
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    // Errors then name the value that is undefined.
    environment.set_debug(true);
    environment.set_formatter(|output, state, value| {
        // Only `a if b` with no `else` gets here undefined.
        let text = if value.is_undefined() {
            String::new()
        } else {
            show(state, value)?
        };
        if text.trim().is_empty() {
            SharedNotes::of(state).lock().printed_nothing = true;
        }
        secrets::note_printed(state, value, &text)?;
        Ok(output.write_str(&text)?)
    });
    environment.add_filter("string", |state: &State, value: &Value| show(state, value));
    environment.add_filter("quote", |state: &State, value: &Value| {
        show(state, value).map(|text| format!("'{}'", text.replace('\'', r"'\''")))
    });
    environment.add_filter("join", join);
    environment.add_filter("tojson", tojson);
    filters::add_to(&mut environment);
    truth::add_to(&mut environment);
    hooks::add_to(&mut environment);
    environment.remove_global("debug");
    // With it a loop could nest a value until dropping it overflows the stack.
    environment.remove_global("namespace");
    environment
});
