//! What a node says about itself. All of it is untrusted, and what a node cannot tell is absent.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Facts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    /// `ID` from os-release, such as `debian`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u32>,
    /// Bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<u64>,
    pub disks: Vec<Disk>,
    /// The node's own address on its connection to the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Of every interface that is up, but not loopback and link-local ones.
    pub addresses: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud_init: Option<CloudInit>,
}

/// The names of the facts, for `check`.
pub const NAMES: &[&str] = &[
    "hostname",
    "os",
    "os_version",
    "kernel",
    "arch",
    "cpus",
    "memory",
    "disks",
    "address",
    "addresses",
    "boot_id",
    "agent_version",
    "cloud_init",
];

/// Those that a selector can compare with a value.
pub const SELECTABLE: &[&str] = &[
    "hostname",
    "os",
    "os_version",
    "kernel",
    "arch",
    "cpus",
    "memory",
    "address",
    "addresses",
    "boot_id",
    "agent_version",
    "cloud_init.status",
];

/// The status of cloud-init in this boot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct CloudInit {
    pub status: CloudInitStatus,
    /// The stage that is running, such as `modules-final`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    pub errors: Vec<String>,
    /// What cloud-init calls recoverable errors.
    pub warnings: Vec<String>,
}

impl CloudInit {
    /// How the error begins that the agent adds when cloud-init has ended without a word.
    pub const DIED: &str = "cloud-init died";

    pub fn has_died(&self) -> bool {
        self.errors
            .iter()
            .any(|error| error.starts_with(Self::DIED))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum CloudInitStatus {
    Done,
    Error,
    Disabled,
    #[default]
    #[serde(other)]
    Running,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Disk {
    pub mount: String,
    pub filesystem: String,
    /// Bytes.
    pub size: u64,
}
