//! What a node has installed, runs and listens on, and how it has booted. All of it is untrusted.
//!
//! A list is text: a line for each item, in byte order, with tabs between the item's name and its other fields.

use serde::{Deserialize, Serialize};

use crate::id::Sha256;

pub const MAX_LIST_BYTES: usize = 2 << 20;
pub const MAX_ITEMS: usize = 20_000;
pub const MAX_LINE_BYTES: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(utoipa::ToSchema, clap::ValueEnum), schema(as = InventoryKind))]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Installed packages, with their versions
    Packages,
    /// Services, with their states
    Services,
    /// Listening TCP and UDP ports, with their programs
    Ports,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Packages, Self::Services, Self::Ports];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Packages => "packages",
            Self::Services => "services",
            Self::Ports => "ports",
        }
    }

    /// Messages name a kind by text, so that one from a newer agent can be skipped.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == name)
    }
}

/// What a node has to tell. The server asks for what it lacks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offer {
    pub lists: Vec<List>,
    pub boot_id: String,
    pub boot: Vec<BootPhase>,
}

impl Offer {
    /// Times are left out, since they come out a little different at each look.
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        let ended = |offer: &Self| {
            offer
                .boot
                .iter()
                .filter(|phase| phase.end_ms.is_some())
                .count()
        };
        let is_same = |(one, other): (&List, &List)| {
            one.digest == other.digest && one.problem == other.problem
        };
        self.lists.iter().zip(&other.lists).all(is_same) && ended(self) == ended(other)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct List {
    pub kind: String,
    /// Of its text. `None` if it could not be read, and `problem` then says why.
    pub digest: Option<Sha256>,
    /// Of the list from which the node can send only the changes.
    pub previous: Option<Sha256>,
    /// When it last changed, in milliseconds since the boot; before that, 0.
    pub changed_ms: u64,
    pub problem: String,
}

/// In milliseconds since the boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BootPhase {
    pub name: String,
    pub start_ms: u64,
    pub end_ms: Option<u64>,
}

impl BootPhase {
    pub const KERNEL: &str = "kernel";
    pub const AGENT: &str = "agent";
}

/// The lines that `new` has lost, each behind a `-`, and those that it has gained, behind a `+`.
pub fn changes(old: &str, new: &str) -> String {
    let mut changes = String::new();
    let mut old = old.lines().peekable();
    for line in new.lines() {
        while let Some(gone) = old.next_if(|earlier| *earlier < line) {
            changes.extend(["-", gone, "\n"]);
        }
        if old.next_if_eq(&line).is_none() {
            changes.extend(["+", line, "\n"]);
        }
    }
    old.for_each(|gone| changes.extend(["-", gone, "\n"]));
    changes
}

/// The list that [`changes`] were made for.
pub fn apply<'a>(old: impl Iterator<Item = &'a str>, changes: &'a str) -> String {
    let mut lines = std::collections::BTreeSet::from_iter(old);
    for change in changes.lines() {
        match change.split_at_checked(1) {
            Some(("+", line)) => lines.insert(line),
            Some((_, line)) => lines.remove(line),
            None => false,
        };
    }
    lines.into_iter().flat_map(|line| [line, "\n"]).collect()
}

pub fn is_well_formed(list: &str) -> bool {
    let is_good = |line: &str| {
        line.len() <= MAX_LINE_BYTES && line.contains('\t') && !line.contains(['\0', '\r'])
    };
    list.len() <= MAX_LIST_BYTES
        && (list.is_empty() || list.ends_with('\n'))
        && list.split_terminator('\n').all(is_good)
        && list.lines().count() <= MAX_ITEMS
        && list.lines().is_sorted_by(|one, next| one < next)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn list() -> impl Strategy<Value = String> {
        let lines = prop::collection::btree_set("[a+é-]{1,2}\t[12]", 0..12);
        lines.prop_map(|lines| lines.into_iter().map(|line| line + "\n").collect())
    }

    proptest! {
        #[test]
        fn the_changes_lead_from_one_list_to_the_other(old in list(), new in list()) {
            prop_assert!(is_well_formed(&new));
            prop_assert_eq!(apply(old.lines(), &changes(&old, &new)), new.clone());
            prop_assert_eq!(changes(&new, &new), "");
        }
    }

    #[test]
    fn a_list_has_one_form_only() {
        for list in [
            "b\t1\na\t1\n",
            "a\t1\na\t1\n",
            "a\n",
            "a\t1",
            "a\t\0\n",
            "a\t1\r\n",
        ] {
            assert!(!is_well_formed(list), "{list:?}");
        }
    }
}
