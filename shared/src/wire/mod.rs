//! The protocol between agent and server: JSON control messages and binary data frames.
//!
//! Every message about work states a position rather than an event, so one that is repeated or late
//! changes nothing. Unknown fields and message types are skipped, since agents outlive servers.

mod frame;
mod handshake;
mod work;

use serde::{Deserialize, Serialize};

pub use crate::limits::MAX_MESSAGE;
pub use crate::step::PROTOCOL;
pub use frame::{Chunk, Frame, Piece};
pub use handshake::{Hello, NextKey, Refusal, RefusalCode, Welcome, challenge_text};
pub use work::{Assignment, OutputPolicy, Position, Report, Stop};

use crate::facts::Facts;
use crate::id::{JobId, Sha256};
use crate::inventory::Offer;
use crate::metrics::{Sample, Totals};

pub const PATH: &str = "/link";
/// Data in one frame. A connection's buffers stay as large as its largest message.
pub const MAX_FRAME_DATA: usize = 16 << 10;
/// Unacknowledged output of one step, and the most of a file that one request asks for.
pub const WINDOW: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToServer {
    Hello(Hello),
    /// In place of a hello: would this one be welcome? Nothing changes.
    Enquiry(Hello),
    Ping,
    Pong {
        nonce: u64,
    },
    /// First after the welcome: the jobs that the node holds open.
    Holding {
        jobs: Vec<JobId>,
    },
    Facts {
        facts: Box<Facts>,
    },
    /// What is wrong with the node's state folder, if anything.
    Storage {
        problem: Option<String>,
    },
    /// Samples are stamped with the time since boot, so the node's clock does not matter.
    Metrics {
        uptime_ms: u64,
        samples: Vec<(u64, Sample)>,
        /// The node's own clock, in milliseconds since 1970.
        clock_ms: i64,
        /// With the newest sample, the counters behind it.
        totals: Option<Box<Totals>>,
    },
    /// On each connection, and again when a list has changed.
    Inventory(Box<Offer>),
    /// Whole lines of what the server last wanted.
    InventoryPart {
        text: String,
        is_last: bool,
    },
    /// The agent has been told to stop.
    Goodbye,
    Report {
        job: JobId,
        report: Report,
    },
    Want {
        sha256: Sha256,
        offset: u64,
        length: u64,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToAgent {
    Challenge {
        protocol: u32,
        nonce: String,
    },
    Welcome(Welcome),
    WouldAdmit {
        message: String,
    },
    Refused(Refusal),
    /// A heartbeat or a liveness probe; answered with a pong.
    Ping {
        nonce: u64,
    },
    Assign(Assignment),
    /// Everything before `position` is in the database.
    Stored {
        job: JobId,
        position: Position,
    },
    /// The server wants nothing more of this job.
    Close {
        job: JobId,
    },
    MetricsStored {
        uptime_ms: u64,
    },
    WantInventory {
        kind: String,
        digest: Sha256,
        only_changes: bool,
    },
    NoSuchBlob {
        sha256: Sha256,
    },
    Open {
        stream: u32,
        request: crate::stream::Request,
    },
    #[serde(other)]
    Unknown,
}

/// Serializes a type that holds only what JSON can express, as all of dialhome's do.
pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// How long a link may stay silent before it counts as dead.
pub fn silence_limit(heartbeat: crate::units::Span) -> std::time::Duration {
    heartbeat.duration() * 4
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::step::{Action, Step};

    #[test]
    fn what_a_newer_peer_adds_is_survivable() {
        assert_eq!(
            serde_json::from_str::<ToAgent>(r#"{"type":"teleport","to":1}"#).unwrap(),
            ToAgent::Unknown
        );
        let ping = serde_json::from_str::<ToAgent>(r#"{"type":"ping","nonce":1,"new":[]}"#);
        assert_eq!(ping.unwrap(), ToAgent::Ping { nonce: 1 });
        let step: Step =
            serde_json::from_str(r#"{"action":{"do":"levitate","height":3},"new":1}"#).unwrap();
        assert_eq!(step.action, Action::Unknown);
        let step: Step =
            serde_json::from_str(r#"{"action":{"do":"wait","until":{"sunrise":true}}}"#).unwrap();
        assert_eq!(step.action, Action::Unknown);
    }
}
