//! The bodies for the inventory and the timeline.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::inventory::Kind;
use crate::step::Status;
use crate::units::Time;

/// A lookup has a row for each node, so its pages are larger than others.
pub const MAX_INVENTORY_PAGE: usize = 20_000;

/// A package, a service or a listening port of one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct InventoryItem {
    pub node: String,
    /// For a port, that of the program, which is empty if that is not known.
    pub name: String,
    /// Only a package has one.
    pub version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arch: Option<String>,
    /// Of a service: `running`, `exited`, `stopped`, `failed`, `restarting`, or the init system's own word.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// Whether a service starts at boot, in the init system's word, such as `enabled`, `static` or `masked`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enabled: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

impl InventoryItem {
    /// `detail` is what follows the name in a list's line.
    pub fn new(node: &str, kind: Kind, name: &str, detail: &str) -> Self {
        let mut fields = detail.split('\t');
        let mut next = || {
            fields
                .next()
                .filter(|field| !field.is_empty())
                .map(str::to_owned)
        };
        let item = Self {
            node: node.to_owned(),
            name: name.to_owned(),
            ..Self::default()
        };
        match kind {
            Kind::Packages => Self {
                version: next(),
                arch: next(),
                ..item
            },
            Kind::Services => Self {
                state: next(),
                enabled: next(),
                ..item
            },
            Kind::Ports => Self {
                protocol: next(),
                address: next(),
                port: next().and_then(|port| port.parse().ok()),
                ..item
            },
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct InventoryPage {
    /// By node, and then by name.
    pub items: Vec<InventoryItem>,
    /// The `after` of the next page.
    pub next: Option<String>,
    /// The nodes on this page whose list is missing or out of date.
    pub gaps: Vec<InventoryGap>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct InventoryGap {
    pub node: String,
    pub reason: String,
}

/// One phase of a node's setup, from its join token to the end of its first plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Phase {
    /// `token`, `kernel`, `init`, `cloud-init STAGE`, `agent`, `joined` or `step`.
    pub phase: String,
    pub start: Time,
    pub seconds: f64,
    /// What happened meanwhile; for a step, its name.
    pub name: String,
    pub run: Option<String>,
    /// The step's number in that run.
    pub step: Option<u32>,
    pub status: Option<Status>,
    /// The step is worth baking into the image.
    pub bake: bool,
}
