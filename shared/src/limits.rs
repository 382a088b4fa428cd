//! The limits that a server's operator can set.

use serde::{Deserialize, Serialize};

use crate::units::{Size, Span};

/// On the wire. No setting raises it.
pub const MAX_MESSAGE: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub plan_text: Size,
    pub plan_steps: usize,
    pub plan_nesting: usize,
    pub file: Size,
    /// Kept of one step's output: half from its start, half from its end.
    pub step_output: Size,
    /// How long pass-through output waits for a client that has stopped reading.
    pub reader_patience: Span,
    /// Linux refuses an argument or variable over 128 KiB.
    pub env_value: Size,
    pub captured_value: Size,
    pub wire_message: Size,
    pub handshake_message: Size,
    pub handshake_time: Span,
    pub unauthenticated_connections: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            plan_text: Size(4 << 20),
            plan_steps: 10_000,
            plan_nesting: 32,
            file: Size(4 << 30),
            step_output: Size(64 << 20),
            reader_patience: Span::seconds(600),
            env_value: Size(120 << 10),
            captured_value: Size(256 << 10),
            wire_message: Size(MAX_MESSAGE as u64),
            handshake_message: Size(16 << 10),
            handshake_time: Span::seconds(30),
            unauthenticated_connections: 1024,
        }
    }
}
