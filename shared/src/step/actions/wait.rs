//! `wait`: tries until something is so.

use serde::{Deserialize, Serialize};

use crate::id::Blob;
use crate::step::Command;
use crate::step::requirement::Headroom;
use crate::step::syntax::keys::{Key, PATH, Shape, Table, optional};
use crate::step::syntax::kinds::{Authorities, Kind, Optional};
use crate::step::syntax::{
    Definition, Details, Effect, Form, Properties, Reader, Renderer, Rule, StepKey, Text, TextRule,
    Texts, Words,
};

const TABLE: Table = Table {
    what: "`wait`",
    keys: &[
        optional(
            "tcp",
            Shape::Text(Rule::Tcp),
            "HOST:PORT that must accept a connection.",
        ),
        optional(
            "http",
            Shape::Text(Rule::Http),
            "A URL that must answer with success.",
        ),
        optional("path", PATH, "A path that must exist."),
        optional("command", Shape::Command, "A command that must succeed."),
        optional(
            "cloud_init",
            Shape::Bare,
            "cloud-init must finish. The step fails if cloud-init does.",
        ),
        optional(
            "headroom",
            Shape::Either(&[Shape::Bare, Shape::Map(&HEADROOM)]),
            "CPU, memory and I/O pressure must fall below their limits.",
        ),
        optional(
            "ca",
            Authorities::SHAPE,
            "Beside `http`: the CAs to trust in place of the node's, as a file on the node or as PEM text.",
        ),
    ],
    one_of: &["tcp", "http", "path", "command", "cloud_init", "headroom"],
};

const HEADROOM: Table = Table {
    what: "`headroom`",
    keys: &[
        optional("cpu", Shape::Share, "The most CPU pressure to accept."),
        optional(
            "memory",
            Shape::Share,
            "The most memory pressure to accept.",
        ),
        optional("io", Shape::Share, "The most I/O pressure to accept."),
    ],
    one_of: &[],
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    pub until: Probe,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    Tcp(String),
    Http(String),
    /// An agent of protocol 1 does not know it, and so never passes over a certificate.
    Https {
        url: String,
        ca: Option<String>,
    },
    Path(String),
    Command(Command),
    CloudInit,
    Headroom(Headroom),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Template {
    Tcp(Text),
    Http(Text),
    Https { url: Text, ca: Option<Text> },
    Path(Text),
    Command(Words),
    CloudInit,
    Headroom(Headroom),
}

impl Definition for Template {
    type Action = Wait;
    const KEY: Key = optional(
        "wait",
        Shape::Map(&TABLE),
        "Waits until something is ready.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open("wait", &TABLE)?;
        let key = reader.chosen()?;
        if key != "http" {
            reader.refuse_beside(&["ca"], &format!("`{key}`"));
        }
        let is_bare = matches!(reader.form(key), Form::Nothing | Form::Flag(true));
        let mut text = |rule| reader.text(key, TextRule::plain(rule));
        match key {
            "tcp" => text(Rule::Tcp).map(Self::Tcp),
            "path" => text(Rule::Path).map(Self::Path),
            "http" => {
                let url = text(Rule::Http)?;
                if url.source.starts_with("http://") {
                    reader.refuse_beside(&["ca"], "an http:// URL");
                }
                let ca = Optional::<Authorities>::read(reader, "ca")?;
                let known = reader.foreseen(&url);
                let start = known.as_deref().unwrap_or(&url.source);
                Some(match ca.is_some() || start.starts_with("https://") {
                    true => Self::Https { url, ca },
                    false => Self::Http(url),
                })
            }
            "cloud_init" if is_bare => Some(Self::CloudInit),
            "cloud_init" => {
                let message = "`cloud_init` takes true; to make it depend on a value, use `if`";
                reader.error_in_value(key, message);
                None
            }
            "headroom" if is_bare => Some(Self::Headroom(Headroom::USUAL)),
            "headroom" => read_headroom(reader).map(Self::Headroom),
            _ => reader.command(key).map(Self::Command),
        }
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Wait, String> {
        let until = match self {
            Self::Tcp(text) => Probe::Tcp(renderer.plain(text)?),
            Self::Http(text) => match renderer.plain(text)? {
                url if url.starts_with("https://") => Probe::Https { url, ca: None },
                url => Probe::Http(url),
            },
            Self::Https { url, ca } => Probe::Https {
                url: renderer.plain(url)?,
                ca: Optional::<Authorities>::render(ca, renderer)?,
            },
            Self::Path(text) => Probe::Path(renderer.plain(text)?),
            Self::Command(words) => Probe::Command(renderer.command(words)?),
            Self::CloudInit => Probe::CloudInit,
            Self::Headroom(headroom) => Probe::Headroom(*headroom),
        };
        Ok(Wait { until })
    }

    fn properties(&self) -> Properties<'_> {
        let new = |protocol, keys| Properties::new(protocol, Effect::ChangesNothing, keys);
        match self {
            Self::Https { .. } => new(2, &[StepKey::Cwd]),
            Self::Path(_) => new(1, &[StepKey::Cwd]),
            Self::Command(words) => new(1, &[]).running(Some(words)),
            Self::Tcp(_) | Self::Http(_) | Self::CloudInit | Self::Headroom(_) => new(1, &[]),
        }
    }
}

fn read_headroom(reader: &mut dyn Reader) -> Option<Headroom> {
    reader.open("headroom", &HEADROOM)?;
    let keys = ["cpu", "memory", "io"];
    if !keys.iter().any(|key| reader.has(key)) {
        return Some(Headroom::USUAL);
    }
    let [cpu, memory, io] = keys.map(|key| {
        let text = reader.setting(key, TextRule::plain(Rule::Any))?;
        let number = text.trim_end_matches('%').trim().parse().ok();
        let number = number.filter(|number| (1..=100).contains(number));
        if number.is_none() {
            let message = format!("`{key}` is the most pressure to accept, from 1% to 100%");
            reader.error_in_value(key, &message);
        }
        number
    });
    Some(Headroom { cpu, memory, io })
}

impl Texts for Template {
    fn texts(&self) -> Vec<&Text> {
        match self {
            Self::Tcp(text) | Self::Http(text) | Self::Path(text) => vec![text],
            Self::Https { url, ca } => [url].into_iter().chain(ca).collect(),
            Self::Command(words) => words.texts(),
            Self::CloudInit | Self::Headroom(_) => Vec::new(),
        }
    }
}

impl Details for Wait {
    fn describe(&self) -> String {
        match &self.until {
            Probe::Tcp(subject)
            | Probe::Http(subject)
            | Probe::Https { url: subject, .. }
            | Probe::Path(subject) => format!("wait: {subject}"),
            Probe::Command(command) => format!("wait: {}", command.describe()),
            other => format!("wait: {}", serde_json::json!(other)),
        }
    }

    fn blob(&self) -> Option<Blob> {
        None
    }
}
