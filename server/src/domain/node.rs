//! A node, and who may be given work.

use dialhome_shared::api::{self, NodeStatus, Warning};
use dialhome_shared::facts::Facts;
use dialhome_shared::name::{self, Labels};
use dialhome_shared::selector::{Candidate, Selector};
use dialhome_shared::units::{Span, Time};
use dialhome_shared::wire::{Refusal, RefusalCode};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

/// A clock that is out by more than this is reported.
const MAX_SKEW: Span = Span::seconds(60);
const DROPS_KEPT: usize = 10;
pub const CLOCK_SKEW: &str = "clock_skew";
pub const NAME_CLASH: &str = "name_clash";
pub const CLONE_SUSPECTED: &str = "clone_suspected";
pub const CUT_OFF: &str = "cut_off";
const REPLACES: &str = "replaces";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Membership {
    /// A token holds its name; no machine has come yet.
    Expected,
    Unapproved,
    Member,
    Revoked,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub id: String,
    pub name: String,
    pub name_trusted: bool,
    pub public_key: Option<String>,
    /// An operator has asked for a new key.
    pub is_key_due: bool,
    pub membership: Membership,
    pub labels: Labels,
    pub warnings: Vec<Warning>,
    pub ephemeral: Option<Span>,
    pub created_at: Time,
    pub connection: Option<i64>,
    /// The server that holds that connection.
    pub server: Option<i64>,
    pub online: bool,
    pub facts: FactsJson,
    pub storage_problem: Option<String>,
    pub remote_address: Option<String>,
    pub last_seen_at: Option<Time>,
    pub boot_id: Option<String>,
    pub history: History,
    /// Webhooks have been told that it is silent.
    pub is_silence_reported: bool,
    pub replaces: Option<Replacement>,
    /// Of its agent, as of its last connection.
    pub protocol: Option<u32>,
    pub retirement: Option<Box<Retirement>>,
    /// The ID of the node that it has replaced. It gets no work until that one is retired.
    pub predecessor: Option<String>,
    /// It is kept apart, and filled in only for operators' lists.
    pub drift: Vec<api::DriftVerdict>,
}

/// A node's facts as they are stored. Most work on a node never reads them, so they are parsed only on demand.
#[derive(Clone, Debug, PartialEq)]
pub struct FactsJson(pub String);

impl Default for FactsJson {
    fn default() -> Self {
        Self::of(&Facts::default())
    }
}

impl Serialize for FactsJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serde_json::from_str::<&RawValue>(&self.0) {
            Ok(json) => json.serialize(serializer),
            Err(_) => Facts::default().serialize(serializer),
        }
    }
}

impl FactsJson {
    pub fn of(facts: &Facts) -> Self {
        Self(dialhome_shared::wire::to_json(facts))
    }

    pub fn parse(&self) -> Facts {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

/// The name that a node takes over once it is approved. A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    pub name: String,
    /// The ID of the token that it came with.
    pub token: String,
}

/// A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retirement {
    /// For its steps. A node that is replaced has since lost it.
    pub name: String,
    pub cause: Departure,
    /// Only the `run_on` steps run.
    pub is_gone: bool,
    /// Of the key that asked for it.
    pub scope: Option<Selector>,
    pub start_within: Span,
    /// The latest. `None` if it had nothing to run.
    pub run: Option<String>,
    /// That run has not ended.
    pub is_open: bool,
}

/// How a node has left, as webhooks are told.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Departure {
    Removed,
    Retired,
    Expired,
    Replaced,
    /// It never joined.
    TokenRevoked,
}

impl Retirement {
    /// What goes on with it.
    pub fn command(&self, name: &str) -> String {
        let flag = if self.is_gone { " --gone" } else { "" };
        format!("dialhome node retire {name}{flag}")
    }

    fn warning(&self, name: &str) -> Option<Warning> {
        let run = self.run.as_ref()?;
        let (code, message) = match self.is_open {
            true => ("retiring", format!("it is being retired in {run}")),
            false => (
                "retirement_failed",
                format!(
                    "its retirement stopped in {run}; `{}` resumes it",
                    self.command(name)
                ),
            ),
        };
        Some(Warning {
            code: code.to_owned(),
            message,
        })
    }
}

/// How its connections have gone. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    /// By the server's clock.
    pub booted_at: Time,
    /// The latest times at which its link broke, and the last one's cause.
    pub drops: Vec<Time>,
    pub last_drop: Option<String>,
    /// How its last connection ended, if that was seen.
    #[serde(rename = "parting")]
    pub disconnect: Option<Disconnect>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Disconnect {
    /// The agent said goodbye.
    pub is_clean: bool,
    pub cause: String,
}

/// Why a node that the server knew may not be connected, if it may not. `None` has been removed.
pub fn refusal_of_known(node: Option<&Node>) -> Option<Refusal> {
    let (code, message) = match node {
        None => (
            RefusalCode::NodeUnknown,
            "this node was removed from the server; it needs a new token".to_owned(),
        ),
        Some(Node {
            membership: Membership::Revoked,
            name,
            ..
        }) => (
            RefusalCode::NodeRevoked,
            format!(
                "node {name} was revoked; to let it rejoin, run `dialhome node remove {name}` and give it a new token"
            ),
        ),
        Some(_) => return None,
    };
    Some(Refusal { code, message })
}

pub const AWAITS_RETIREMENT: &str = "it gets no work until the node that it replaces is retired";

pub fn awaits_retirement(predecessor: &str) -> String {
    format!("{AWAITS_RETIREMENT}; see `dialhome why {predecessor}`")
}

impl Node {
    pub fn expected(id: String, name: String, labels: Labels, now: Time) -> Self {
        Self {
            id,
            name,
            name_trusted: true,
            public_key: None,
            is_key_due: false,
            membership: Membership::Expected,
            labels,
            warnings: Vec::new(),
            ephemeral: None,
            created_at: now,
            connection: None,
            server: None,
            online: false,
            facts: FactsJson::default(),
            storage_problem: None,
            remote_address: None,
            last_seen_at: None,
            boot_id: None,
            history: History::default(),
            is_silence_reported: false,
            replaces: None,
            protocol: None,
            retirement: None,
            predecessor: None,
            drift: Vec::new(),
        }
    }

    pub fn status(&self) -> NodeStatus {
        match self.membership {
            Membership::Expected => NodeStatus::Expected,
            Membership::Unapproved => NodeStatus::Unapproved,
            Membership::Revoked => NodeStatus::Revoked,
            Membership::Member if self.online => NodeStatus::Online,
            Membership::Member => NodeStatus::Offline,
        }
    }

    pub fn candidate(&self) -> Candidate<'_> {
        Candidate::new(&self.id, &self.name, &self.labels)
    }

    pub fn matches(&self, selector: &Selector) -> bool {
        self.matches_as_of(selector, Time(i64::MAX))
    }

    /// A name that the node chose counts only if the node was there by `then`.
    pub fn matches_as_of(&self, selector: &Selector, then: Time) -> bool {
        let facts = selector.reads_facts().then(|| self.facts.parse());
        selector.matches(&Candidate {
            is_name_trusted: self.name_trusted || self.created_at <= then,
            facts: facts.as_ref(),
            ..self.candidate()
        })
    }

    /// Neither a fact nor a name that the node chose counts in a scope. `None` is the whole fleet.
    pub fn is_in(&self, scope: Option<&Selector>) -> bool {
        let candidate = Candidate {
            is_name_trusted: self.name_trusted,
            ..self.candidate()
        };
        scope.is_none_or(|scope| scope.matches(&candidate))
    }

    pub fn is_retiring(&self) -> bool {
        self.retirement
            .as_ref()
            .is_some_and(|retirement| retirement.is_open)
    }

    /// It has been retired as gone, or is being.
    pub fn is_given_up(&self) -> bool {
        self.retirement
            .as_ref()
            .is_some_and(|retirement| retirement.is_gone)
    }

    /// Whether a node that `selector` matches may be given the work.
    pub fn takes_work(&self, selector: &Selector, only_online: bool) -> bool {
        match self.status() {
            NodeStatus::Online => true,
            NodeStatus::Offline => !only_online,
            NodeStatus::Expected => !only_online && selector.literal().is_some(),
            NodeStatus::Unapproved | NodeStatus::Revoked => false,
        }
    }

    pub fn is_too_old_for(&self, protocol: u32) -> bool {
        self.protocol.is_some_and(|own| own < protocol)
    }

    /// The name with a suffix from the ID, for when the name itself is another node's.
    pub fn suffixed_name(&self, wanted: &str) -> String {
        let stem: String = wanted.chars().take(name::MAX_NAME - 7).collect();
        format!(
            "{stem}-{}",
            self.id
                .get(self.id.len().saturating_sub(6)..)
                .unwrap_or_default()
        )
    }

    /// Leaves `name` to its holder until this node is approved.
    pub fn wait_to_replace(&mut self, name: &str, token: &str) {
        self.name = self.suffixed_name(name);
        self.replaces = Some(Replacement {
            name: name.to_owned(),
            token: token.to_owned(),
        });
        let message = format!(
            "`dialhome node approve {}` revokes {name}, and gives this node its name",
            self.name
        );
        self.set_warning(REPLACES, Some(message));
    }

    pub fn stop_replacing(&mut self) -> Option<Replacement> {
        self.set_warning(REPLACES, None);
        self.replaces.take()
    }

    pub fn set_warning(&mut self, code: &str, message: Option<String>) {
        self.warnings.retain(|warning| warning.code != code);
        self.warnings.extend(message.map(|message| Warning {
            code: code.to_owned(),
            message,
        }));
    }

    pub fn note_clock(&mut self, its_clock: Time, now: Time) {
        let (skew, side) = (its_clock.since(now), "ahead of").max((now.since(its_clock), "behind"));
        // In whole minutes, so that the node's row does not change with each sample.
        let shown = Span((skew.0 + 30_000) / 60_000 * 60_000).rounded();
        let message =
            (skew > MAX_SKEW).then(|| format!("its clock is {shown} {side} the server's"));
        if self
            .warnings
            .iter()
            .find(|warning| warning.code == CLOCK_SKEW)
            .map(|warning| &warning.message)
            != message.as_ref()
        {
            self.set_warning(CLOCK_SKEW, message);
        }
    }

    /// `None` is a connection that the server itself has ended.
    pub fn disconnect(&mut self, last_heard: Time, disconnect: Option<Disconnect>) {
        self.connection = None;
        self.online = false;
        self.last_seen_at = Some(last_heard);
        if let Some(Disconnect {
            is_clean: false,
            cause,
        }) = &disconnect
        {
            self.note_drop(last_heard, cause);
        }
        self.history.disconnect = disconnect;
    }

    pub fn note_drop(&mut self, time: Time, cause: &str) {
        let History {
            drops, last_drop, ..
        } = &mut self.history;
        drops.push(time);
        drops.drain(..drops.len().saturating_sub(DROPS_KEPT));
        *last_drop = Some(cause.to_owned());
    }

    /// Replaces the labels that the node claims for itself.
    pub fn claim_labels(&mut self, claimed: &Labels) {
        self.labels
            .retain(|key, _| !key.starts_with(name::SELF_PREFIX));
        self.labels.extend(
            claimed
                .iter()
                .map(|(key, value)| (format!("{}{key}", name::SELF_PREFIX), value.clone())),
        );
    }

    pub fn view(self, now: Time) -> api::Node {
        self.view_with(now, |facts| facts.parse())
    }

    pub fn view_with<F>(self, now: Time, facts: impl FnOnce(FactsJson) -> F) -> api::Node<F> {
        let status = self.status();
        let storage = self.storage_problem.map(|message| Warning {
            code: "storage".to_owned(),
            message,
        });
        let retirement = self
            .retirement
            .and_then(|retirement| retirement.warning(&self.name));
        let predecessor = self.predecessor.map(|id| Warning {
            code: "awaits_retirement".to_owned(),
            message: awaits_retirement(&id),
        });
        api::Node {
            id: self.id,
            name: self.name,
            status,
            key: self.public_key,
            labels: self.labels,
            facts: facts(self.facts),
            created_at: self.created_at,
            last_seen_at: if self.online {
                Some(now)
            } else {
                self.last_seen_at
            },
            remote_address: self.remote_address,
            warnings: self
                .warnings
                .into_iter()
                .chain(storage)
                .chain(retirement)
                .chain(predecessor)
                .collect(),
            drift: self.drift,
        }
    }
}
