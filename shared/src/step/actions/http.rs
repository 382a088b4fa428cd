//! `http`: one request.

use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::{
    Authorities, Body, Kind, List, Map, Optional, OrDefault, TextKind, Url, text_kind,
};
use crate::step::syntax::{
    Definition, Effect, Properties, Reader, Renderer, Rule, StepKey, Text, action_keys,
};
use crate::text;

pub type Headers = Map<HeaderName, HeaderValue>;

text_kind!(HeaderName: Line, header_name);

fn header_name(name: &str) -> Result<(), String> {
    let name = ::http::HeaderName::from_bytes(name.as_bytes())
        .map_err(|_| format!("`{}` is not the name of a header", text::shorten(name, 80)))?;
    match name.as_str() {
        "content-length" | "transfer-encoding" | "connection" => {
            Err(format!("dialhome sets the header `{name}` itself"))
        }
        _ => Ok(()),
    }
}

pub struct HeaderValue;

impl TextKind for HeaderValue {
    type Value = String;
    const RULE: Rule = Rule::Any;
    const MAY_HOLD_SECRET: bool = true;

    fn parse(text: &str) -> Result<String, String> {
        match text.trim() {
            value if value.contains(char::is_control) => {
                Err("a header's value must be one line with no control characters".to_owned())
            }
            value => Ok(value.to_owned()),
        }
    }
}

const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// The same for all nodes, since it decides whether the step is safe to repeat.
pub struct Method;

impl Kind for Method {
    type Template = String;
    type Value = String;
    const SHAPE: Shape = Shape::Choice(METHODS);
    const IS_REQUIRED: bool = false;

    fn read(reader: &mut dyn Reader, key: &str) -> Option<String> {
        match reader.has(key) {
            true => reader.choice(key, METHODS).map(str::to_owned),
            false => Some("GET".to_owned()),
        }
    }

    fn render(method: &String, _: &mut dyn Renderer) -> Result<String, String> {
        Ok(method.clone())
    }

    fn texts(_: &String) -> Vec<&Text> {
        Vec::new()
    }

    fn show(method: &String) -> Option<String> {
        Some(method.clone())
    }
}

pub struct StatusCode;

impl TextKind for StatusCode {
    type Value = u16;
    const RULE: Rule = Rule::Line;

    fn parse(text: &str) -> Result<u16, String> {
        let code = text.parse().ok().filter(|code| (200..600).contains(code));
        code.ok_or_else(|| {
            format!(
                "`{}` is not a status from 200 to 599",
                text::shorten(text, 80)
            )
        })
    }
}

/// Whether a request with it changes nothing.
pub fn is_safe(method: &str) -> bool {
    matches!(method, "GET" | "HEAD")
}

action_keys! {
    pub struct Http as "http" {
        /// What to ask.
        url: String = Url,
        /// Default: GET. Only GET and HEAD are safe to repeat.
        method: String = Method,
        /// Request headers. They may hold secrets.
        headers: Vec<(String, String)> = OrDefault<Headers>,
        /// The text to send. It may hold secrets.
        body: Option<String> = Optional<Body>,
        /// The status that counts as success, or a list. Default: 200 to 299.
        status: Vec<u16> = OrDefault<List<StatusCode>>,
        /// The CAs to trust in place of the node's: a file on the node, or PEM text.
        ca: Option<String> = Optional<Authorities>,
    }
}

impl Definition for Template {
    type Action = Http;
    const KEY: Key = optional(
        "http",
        Shape::Either(&[Shape::Text(Rule::Http), Shape::Map(&TABLE)]),
        "Makes an HTTP request. The response is the step's output.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open_or_first("http", &TABLE)?;
        let http = Self::read_keys(reader)?;
        if is_safe(&http.method) {
            reader.refuse_beside(
                &["body"],
                &format!("the method {}; set `method`", http.method),
            );
        }
        if http.url.source.starts_with("http://") {
            reader.refuse_beside(&["ca"], "an http:// URL");
        }
        Some(http)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Http, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        let keys = [StepKey::Capture, StepKey::ReadOnly, StepKey::Cwd];
        match is_safe(&self.method) {
            true => Properties::new(2, Effect::ChangesNothing, &keys),
            false => Properties::new(2, Effect::Unknown, &keys),
        }
    }
}
