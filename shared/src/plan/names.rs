//! The name of a step that has none: its action and its subject, such as `run: echo hi`.

use minijinja::Value;
use serde_json::Value as Json;

use super::engine::{self, Engine};
use super::values;
use crate::{text, url};

const MAX_CHARACTERS: usize = 60;

pub fn made_up(action: &str, subject: &str) -> String {
    let mut lines = url::without_query(subject)
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let Some(line) = lines.next() else {
        return action.to_owned();
    };
    let more = if lines.next().is_some() { " …" } else { "" };
    text::harmless(&text::shorten(
        &format!("{action}: {line}{more}"),
        MAX_CHARACTERS,
    ))
}

/// One word of a subject, rendered. A list shows its items, and a map its keys.
pub fn word(source: &str, engine: &mut Engine, context: &Value) -> Option<String> {
    if !engine::is_template(source) {
        return Some(source.to_owned());
    }
    let plain = |value: &Json| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    Some(match values::typed(source, engine, context).ok()? {
        Json::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(" "),
        Json::Object(entries) => entries.keys().cloned().collect::<Vec<_>>().join(" "),
        other => plain(&other),
    })
}
