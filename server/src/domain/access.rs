//! Operators, and what a role and a scope allow.

use dialhome_shared::api::{OperatorInfo, Role};
use dialhome_shared::id::Sha256;
use dialhome_shared::selector::{Candidate, Selector};
use dialhome_shared::units::Time;

use super::node::Node;

/// In bytes.
pub const MAX_NAME: usize = 100;

/// A key, and whom it stands for.
#[derive(Clone, Debug)]
pub struct Operator {
    pub name: String,
    pub key_hash: Sha256,
    pub role: Role,
    pub scope: Option<Selector>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    pub revoked: bool,
    /// It is from single sign-on, so several keys may have this name.
    pub is_person: bool,
}

/// A scope as it is kept: `all` is none.
pub fn checked_scope(scope: Option<Selector>) -> Result<Option<Selector>, &'static str> {
    match scope.as_ref().is_some_and(Selector::trusts_nodes) {
        true => Err(
            "a scope cannot select by `self.` labels or by facts, since nodes report those themselves",
        ),
        false => Ok(scope.filter(|scope| scope.to_string() != "all")),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Nothing,
    View,
    Provision,
    Operate,
    Administer,
}

impl Need {
    pub fn is_met_by(self, role: Role) -> bool {
        match role {
            Role::Viewer => matches!(self, Self::Nothing | Self::View),
            Role::Provisioner => matches!(self, Self::Nothing | Self::Provision),
            Role::Operator => self != Self::Administer,
            Role::Admin => true,
        }
    }
}

impl Operator {
    pub fn status(&self, now: Time) -> &'static str {
        match self.expires_at {
            _ if self.revoked => "revoked",
            Some(expiry) if expiry <= now => "expired",
            _ => "active",
        }
    }

    pub fn is_active(&self, now: Time) -> bool {
        self.status(now) == "active"
    }

    /// Such as `operator for team=web`.
    pub fn rights(&self) -> String {
        match &self.scope {
            Some(scope) => format!("{} for {scope}", self.role.as_str()),
            None => self.role.as_str().to_owned(),
        }
    }

    /// For a key that is not active.
    pub fn refusal(&self, now: Time) -> String {
        let name = &self.name;
        let status = self.status(now);
        match self.is_person {
            true => format!(
                "the sign-in of {name} is {status}; sign in again, in the console or with `dialhome login URL --oidc`"
            ),
            false => format!("the key of {name} is {status}; ask an admin for another"),
        }
    }

    pub fn reaches(&self, node: &Node) -> bool {
        node.is_in(self.scope.as_ref())
    }

    /// Whether what is confined to `scope`, such as a run, a secret or another key, lies within this key's.
    pub fn covers(&self, scope: Option<&Selector>) -> bool {
        self.scope
            .as_ref()
            .is_none_or(|own| scope.is_some_and(|scope| scope.is_within(own)))
    }

    /// Whether a change to a node would make it one of `target` by more than what this key's scope says
    /// of all its nodes. The key has root there, so it would gain whatever is sent to `target`.
    pub fn would_gain(&self, target: &Selector, before: Option<&Node>, after: &Node) -> bool {
        // With root on the node, it can also choose the facts.
        let target = &target.without_facts();
        self.scope.as_ref().is_some_and(|scope| {
            let is_implied = scope.is_within(target)
                || before.is_none() && target.matches(&Candidate::new("", "", &scope.labels()));
            !is_implied
                && after.is_in(Some(target))
                && !before.is_some_and(|node| node.is_in(Some(target)))
        })
    }

    pub fn info(&self, now: Time) -> OperatorInfo {
        let Self {
            name,
            role,
            scope,
            created_at,
            expires_at,
            ..
        } = self.clone();
        OperatorInfo {
            name,
            role,
            scope,
            status: self.status(now).to_owned(),
            created_at,
            expires_at,
            oidc: self.is_person,
            key: None,
        }
    }
}
