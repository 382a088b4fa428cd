//! Streams: shells, commands with stdin, copies and forwarded ports, between an operator and a node.
//!
//! The two ends speak [`Packet`]s, which the server only passes on. Unlike work, a stream is not
//! stored, and ends with either connection.

mod channel;
pub mod tree;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::id::JobId;
use crate::step::Command;
use crate::text;
pub use channel::{ConnectionEnd, MAX_IN_FLIGHT, Receiver, Sender, channel, cost};

/// On one node at a time.
pub const MAX_STREAMS: usize = 128;

/// The operator's first message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "open", rename_all = "snake_case")]
pub enum Request {
    Shell {
        user: Option<String>,
        term: String,
        size: Size,
    },
    Exec {
        command: Command,
        user: Option<String>,
        cwd: Option<String>,
        env: BTreeMap<String, String>,
    },
    /// If `path` is a folder, the copy goes into it under `name`.
    Put {
        path: String,
        name: String,
    },
    Get {
        path: String,
    },
    Connect {
        host: String,
        port: u16,
    },
    /// The server's own, for `why`: one packet of JSON on a job's running step, or else on the node's units.
    Inspect {
        job: Option<JobId>,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

impl Request {
    /// Its action and its subject, for the audit log.
    pub fn describe(&self) -> (&'static str, String) {
        let whom = |user: &Option<String>| {
            user.as_ref()
                .map(|user| format!("as {user}"))
                .unwrap_or_default()
        };
        match self {
            Self::Shell { user, .. } => ("session.shell", whom(user)),
            Self::Exec { command, user, .. } => (
                "session.exec",
                format!(
                    "{} {}",
                    text::shorten(&command.to_string(), 300),
                    whom(user)
                ),
            ),
            Self::Put { path, name } => ("copy.to", format!("{name} to {path}")),
            Self::Get { path } => ("copy.from", path.clone()),
            Self::Connect { host, port } => ("session.forward", format!("{host}:{port}")),
            Self::Inspect { .. } => ("session.inspect", String::new()),
            Self::Unknown => ("session.unknown", String::new()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Packet {
    Data(Vec<u8>),
    Stderr(Vec<u8>),
    Control(Control),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum Control {
    /// The node has done what was asked, and the stream is under way.
    Opened,
    /// No more data comes from this side.
    Eof,
    Resize(Size),
    /// Asks for a `Taken` once all before it has been consumed.
    Mark,
    Taken,
    /// The last packet. Without a code, the stream failed and the message says why.
    End {
        code: Option<u8>,
        message: String,
    },
    #[serde(other)]
    Unknown,
}

const DATA: u8 = 1;
const STDERR: u8 = 2;
const CONTROL: u8 = 3;

impl Packet {
    pub fn failure(message: impl Into<String>) -> Self {
        Self::Control(Control::End {
            code: None,
            message: message.into(),
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Data(data) => [&[DATA], &data[..]].concat(),
            Self::Stderr(data) => [&[STDERR], &data[..]].concat(),
            Self::Control(control) => [
                vec![CONTROL],
                serde_json::to_vec(control).unwrap_or_default(),
            ]
            .concat(),
        }
    }

    /// What cannot be read is taken to be from a newer peer.
    pub fn decode(bytes: &[u8]) -> Self {
        match bytes {
            [DATA, data @ ..] => Self::Data(data.to_vec()),
            [STDERR, data @ ..] => Self::Stderr(data.to_vec()),
            _ => Self::Control(Self::control(bytes).unwrap_or(Control::Unknown)),
        }
    }

    /// Copies no data.
    pub fn control(bytes: &[u8]) -> Option<Control> {
        serde_json::from_slice(bytes.strip_prefix(&[CONTROL])?).ok()
    }
}
