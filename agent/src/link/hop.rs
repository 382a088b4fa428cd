//! The hops between the node and the server, and what went wrong at one.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hop {
    Settings,
    Link,
    Address,
    Route,
    Dns,
    Proxy,
    Tcp,
    Tls,
    WebSocket,
    Admission,
}

impl Hop {
    pub const ALL: [Self; 10] = [
        Self::Settings,
        Self::Link,
        Self::Address,
        Self::Route,
        Self::Dns,
        Self::Proxy,
        Self::Tcp,
        Self::Tls,
        Self::WebSocket,
        Self::Admission,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Settings => "settings",
            Self::Link => "link",
            Self::Address => "address",
            Self::Route => "route",
            Self::Dns => "DNS",
            Self::Proxy => "proxy",
            Self::Tcp => "TCP",
            Self::Tls => "TLS",
            Self::WebSocket => "WebSocket",
            Self::Admission => "admission",
        }
    }

    pub fn failed(self, saw: impl fmt::Display, advice: &'static str) -> HopFailure {
        HopFailure {
            hop: self,
            saw: saw.to_string(),
            advice,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HopFailure {
    pub hop: Hop,
    pub saw: String,
    /// Empty when `saw` has its own.
    pub advice: &'static str,
}

impl HopFailure {
    /// What it saw and what to try.
    pub fn description(&self) -> String {
        let separator = if self.advice.is_empty() { "" } else { "; " };
        format!("{}{separator}{}", self.saw, self.advice)
    }
}

impl fmt::Display for HopFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed: {}", self.hop.name(), self.description())
    }
}

impl std::error::Error for HopFailure {}
