//! The bodies for operators and the audit log.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::selector::Selector;
use crate::units::{Span, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Reads nodes, runs, output and metrics.
    Viewer,
    /// Creates join tokens, and nothing else.
    Provisioner,
    /// Has root on nodes.
    Operator,
    /// Also manages operators, and reads the audit log.
    Admin,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Viewer, Self::Provisioner, Self::Operator, Self::Admin];

    pub fn as_str(self) -> &'static str {
        ["viewer", "provisioner", "operator", "admin"][self as usize]
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewOperator {
    pub name: String,
    pub role: Role,
    /// Confines the key to the nodes that match.
    #[schema(value_type = Option<String>)]
    pub scope: Option<Selector>,
    /// If absent, it never expires.
    #[schema(value_type = Option<String>)]
    pub ttl: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OperatorInfo {
    pub name: String,
    pub role: Role,
    #[schema(value_type = Option<String>)]
    pub scope: Option<Selector>,
    /// `active`, `expired` or `revoked`.
    pub status: String,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    /// Whether this is a person who has signed in through the identity provider.
    #[serde(default)]
    pub oidc: bool,
    /// Only in the answer that creates it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub time: Time,
    /// Null if a machine or an unauthenticated client did it.
    pub operator: Option<String>,
    pub address: String,
    /// Such as `run.create`, `session.shell`, `secret.read` or `refused`.
    pub action: String,
    pub node: Option<String>,
    pub run: Option<String>,
    pub detail: String,
    /// All of it as a sentence, for people. The wording may change.
    #[serde(default)]
    pub summary: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ConsoleLink {
    /// To follow the server's URL.
    pub path: String,
}

/// One of the two.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    pub key: Option<String>,
    /// The last part of a link.
    pub code: Option<String>,
}
