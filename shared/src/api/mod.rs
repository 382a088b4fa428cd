//! The bodies of the REST API under `/v1`. Requests refuse unknown fields; answers may gain some.

mod access;
mod drift;
mod health;
mod inventory;
mod outcome;
mod progress;
mod runs;
mod schedules;
mod single_sign_on;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::diagnostic::Diagnostic;
use crate::facts::Facts;
use crate::id::Sha256;
use crate::limits::Limits;
use crate::name::Labels;
use crate::selector::Selector;
use crate::units::{Span, Time};
use crate::url::ServerUrl;
pub use access::*;
pub use drift::*;
pub use health::*;
pub use inventory::*;
pub use outcome::*;
pub use progress::*;
pub use runs::*;
pub use schedules::*;
pub use single_sign_on::*;

pub const IDEMPOTENCY_HEADER: &str = "idempotency-key";
pub const DEFAULT_START_WITHIN: Span = Span::seconds(24 * 3600);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    /// Stable: `bad_request`, `bad_plan`, `no_match`, `not_found`, `conflict`, `too_large`,
    /// `unauthorized`, `forbidden`, `storage_full`, `unavailable`.
    pub code: String,
    pub message: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass as `after` for the next page; null on the last.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Health {
    pub status: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Info {
    pub version: String,
    pub time: Time,
    /// The addresses that nodes dial.
    #[schema(value_type = Vec<String>)]
    pub urls: Vec<ServerUrl>,
    /// The hash of the server's CA.
    #[schema(value_type = String)]
    pub pin: Sha256,
    /// In PEM: the CA that nodes need beside the system's, when a reverse proxy terminates TLS.
    pub ca: Option<String>,
    /// The newest agent for each architecture, served at `/agent/{sha256}`.
    pub agents: Vec<AgentBinary>,
    #[schema(value_type = Object)]
    pub limits: Limits,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AgentBinary {
    /// As `uname -m` prints it.
    pub arch: String,
    #[schema(value_type = String)]
    pub sha256: Sha256,
    #[serde(rename = "static")]
    pub is_static: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeStatus {
    Online,
    Expected,
    Unapproved,
    Revoked,
    #[serde(other)]
    Offline,
}

impl NodeStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Online => "online",
            Self::Offline => "offline",
            Self::Expected => "expected",
            Self::Unapproved => "unapproved",
            Self::Revoked => "revoked",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(bound = "")]
pub struct Node<F = Facts> {
    pub id: String,
    pub name: String,
    pub status: NodeStatus,
    /// Its Ed25519 public key, in hexadecimal.
    pub key: Option<String>,
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    // The server lists a fleet's facts without parsing them.
    #[schema(value_type = Facts)]
    pub facts: F,
    pub created_at: Time,
    pub last_seen_at: Option<Time>,
    /// Where its last connection came from.
    pub remote_address: Option<String>,
    pub warnings: Vec<Warning>,
    /// The last drift check of each plan, unless the plan has been applied since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drift: Vec<DriftVerdict>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Warning {
    /// `name_clash`, `clone_suspected`, `clock_skew`, `cut_off` or `storage`.
    pub code: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeChange {
    pub name: Option<String>,
    /// A null value removes the label.
    pub labels: BTreeMap<String, Option<String>>,
}

/// A machine that the server refused.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Refused {
    pub time: Time,
    pub address: String,
    pub code: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewToken {
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    pub name: Option<String>,
    /// Take `name` from the node that holds it, and revoke that node.
    pub replace: bool,
    /// Default 1; null is unlimited.
    pub uses: Option<u32>,
    /// Default `24h`; null never expires.
    #[schema(value_type = Option<String>)]
    pub ttl: Option<Span>,
    /// Networks, in CIDR form, that may use the token. Empty allows any.
    pub from: Vec<String>,
    /// Remove the token's nodes after this long offline.
    #[schema(value_type = Option<String>)]
    pub ephemeral: Option<Span>,
    /// The token's nodes get no work until an operator approves them.
    pub approval: bool,
}

impl Default for NewToken {
    fn default() -> Self {
        Self {
            labels: Labels::new(),
            name: None,
            replace: false,
            uses: Some(1),
            ttl: Some(Span::seconds(24 * 3600)),
            from: Vec::new(),
            ephemeral: None,
            approval: false,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenInfo {
    pub id: String,
    /// `active`, `spent`, `expired` or `revoked`.
    pub status: String,
    pub used: u32,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    pub terms: NewToken,
    /// The token itself, only in the answer that creates it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// The expected node that has no other token, and that revoking this token removes. Not in lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removes: Option<ExpectedNode>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ExpectedNode {
    pub node: String,
    /// The runs whose work waits for it, and is cancelled with it.
    pub runs: Vec<String>,
}

/// The nodes that a command would run on now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reach {
    /// The nodes that match, by status.
    pub groups: Vec<ReachGroup>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReachGroup {
    pub status: NodeStatus,
    /// They get the command: at once if they are online, or else when they connect.
    pub reached: bool,
    pub count: usize,
    /// The first ten.
    pub names: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BootMethod {
    CloudInit,
    Guestinfo,
    Ignition,
    Shell,
    /// The `qm set` command. It needs `baked`.
    Proxmox,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewBootDocument {
    pub method: BootMethod,
    /// The image has the agent. For `cloud_init`, `guestinfo` and `proxmox`.
    #[serde(default)]
    pub baked: bool,
    #[serde(default)]
    pub token: NewToken,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct BootDocument {
    pub text: String,
    pub token_id: String,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct BlobInfo {
    #[schema(value_type = String)]
    pub sha256: Sha256,
    pub size: u64,
}

/// How much of a file an earlier upload left on the server.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Upload {
    pub received: u64,
    /// Whether this server takes a file in several requests, each with `size`.
    #[serde(default)]
    pub takes_parts: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSecret {
    pub value: String,
    /// Only nodes that match are ever sent it. Absent keeps the scope that it has.
    #[schema(value_type = Option<String>)]
    pub scope: Option<Selector>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SecretInfo {
    pub name: String,
    #[schema(value_type = Option<String>)]
    pub scope: Option<Selector>,
    pub updated_at: Time,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SecretValue {
    pub value: String,
}

mod base64_text {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        STANDARD
            .decode(String::deserialize(deserializer)?)
            .map_err(serde::de::Error::custom)
    }
}
