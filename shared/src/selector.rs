//! Selectors: which nodes a command is for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use wildmatch::WildMatch;

use crate::id::serde_as_text;
use crate::name::{self, Labels};
use crate::text;

const MAX_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Term {
    All,
    /// A name or an ID.
    Literal(String),
    Glob(String),
    Is(String, String),
    IsNot(String, String),
}

impl Selector {
    pub fn matches(&self, id: &str, name: &str, labels: &Labels) -> bool {
        self.0.iter().all(|term| match term {
            Term::All => true,
            Term::Literal(literal) => literal == name || literal == id,
            Term::Glob(pattern) => WildMatch::new(pattern).matches(name),
            Term::Is(key, value) => labels.get(key) == Some(value),
            Term::IsNot(key, value) => labels.get(key) != Some(value),
        })
    }

    /// Whether the words alone show that `wider` matches all that this does.
    pub fn is_within(&self, wider: &Self) -> bool {
        let implies = |own: &Term, term: &Term| match (own, term) {
            (Term::Is(key, value), Term::IsNot(its_key, its_value)) => {
                key == its_key && value != its_value
            }
            (Term::Literal(name), Term::Glob(pattern)) => {
                !name::is_node_id(name) && WildMatch::new(pattern).matches(name)
            }
            _ => own == term,
        };
        wider
            .0
            .iter()
            .all(|term| *term == Term::All || self.0.iter().any(|own| implies(own, term)))
    }

    /// The labels that every match has.
    pub fn labels(&self) -> Labels {
        let label = |term: &Term| {
            if let Term::Is(key, value) = term {
                Some((key.clone(), value.clone()))
            } else {
                None
            }
        };
        self.0.iter().filter_map(label).collect()
    }

    /// Whether it goes by a label that nodes claim for themselves.
    pub fn trusts_nodes(&self) -> bool {
        self.0.iter().any(|term| matches!(term, Term::Is(key, _) | Term::IsNot(key, _) if key.starts_with(name::SELF_PREFIX)))
    }

    /// The name or ID, when the selector is nothing else.
    pub fn literal(&self) -> Option<&str> {
        match self.0.as_slice() {
            [Term::Literal(literal)] => Some(literal),
            _ => None,
        }
    }

    pub fn has_exclusions(&self) -> bool {
        self.0.iter().any(|term| matches!(term, Term::IsNot(..)))
    }

    /// A `KEY!=VALUE` that no node's labels fit leaves out no node. That is an error where the key
    /// looks like a slip, and otherwise gives a warning, since such nodes may be yet to come.
    pub fn check_exclusions<'a>(
        &self,
        fleet: impl Iterator<Item = &'a Labels>,
    ) -> Result<Vec<String>, String> {
        let mut known: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (key, value) in fleet.flatten() {
            known.entry(key).or_default().insert(value);
        }
        let mut warnings = Vec::new();
        for term in &self.0 {
            let Term::IsNot(key, value) = term else {
                continue;
            };
            let idle = format!("`{term}` leaves out no node");
            if let Some(values) = known.get(key.as_str()) {
                if values.contains(value.as_str()) {
                    continue;
                }
                let pattern = WildMatch::new(value);
                if let Some(meant) = values.iter().find(|known| pattern.matches(known)) {
                    return Err(format!(
                        "{idle}, since a value is not a pattern; did you mean `{key}!={meant}`?"
                    ));
                }
                let is_listed =
                    |known: &str| value.split(['|', ' ', ';']).any(|part| part == known);
                let meant = values
                    .iter()
                    .find(|known| value.is_empty() || is_listed(known) || is_slip(value, known));
                warnings
                    .extend(meant.map(|meant| format!("{idle}; did you mean `{key}!={meant}`?")));
            } else if key.eq_ignore_ascii_case("name") {
                return Err(format!(
                    "{idle}, since a name is not a label; use a glob, or give the node a label"
                ));
            } else if let Some(meant) = known.keys().find(|known| is_slip_of_key(key, known)) {
                return Err(format!(
                    "{idle}, since none has the label `{key}`; did you mean `{meant}!={value}`?"
                ));
            } else {
                warnings.push(format!("{idle}, since none has the label `{key}`"));
            }
        }
        Ok(warnings)
    }

    /// What the operator may have meant, given the fleet's names and `KEY=VALUE` labels.
    pub fn advice(&self, names: &[String], labels: &[String]) -> String {
        if self
            .0
            .iter()
            .filter(|term| matches!(term, Term::Literal(_)))
            .count()
            > 1
        {
            return "a comma means \"and\"; for several nodes use a glob or a label".to_owned();
        }
        let mut near = Vec::new();
        for term in &self.0 {
            let word = term.to_string().replace(['*', '?'], "");
            near.extend(text::near(
                &word,
                names.iter().chain(labels).map(String::as_str),
            ));
        }
        if !near.is_empty() {
            return format!("near it: {}", near.join(", "));
        }
        match names {
            [] => {
                "no node has joined yet; `dialhome bootstrap cloud-init` prints user-data for one"
                    .to_owned()
            }
            _ => format!("the nodes are: {}", text::shorten(&names.join(", "), 200)),
        }
    }
}

/// Stricter than [`text::near`], since it decides and does not only suggest.
fn is_slip(word: &str, meant: &str) -> bool {
    let allowed = match word.len().max(meant.len()) {
        0..3 => 0,
        3..8 => 1,
        _ => 2,
    };
    word.len().abs_diff(meant.len()) <= allowed
        && strsim::osa_distance(&word.to_lowercase(), &meant.to_lowercase()) <= allowed
}

fn is_slip_of_key(key: &str, meant: &str) -> bool {
    is_slip(
        key.trim_start_matches(name::SELF_PREFIX),
        meant.trim_start_matches(name::SELF_PREFIX),
    )
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("a selector may be at most {MAX_BYTES} bytes"));
        }
        text.split(',')
            .map(|term| parse_term(term.trim()))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

fn parse_term(term: &str) -> Result<Term, String> {
    if let Some((key, value)) = term.split_once('=') {
        let value = value.trim().to_owned();
        let (key, negated) = key
            .strip_suffix('!')
            .map_or((key, false), |key| (key, true));
        let key = key.trim().to_owned();
        name::check_label_key(&key)?;
        return Ok(if negated {
            Term::IsNot(key, value)
        } else {
            Term::Is(key, value)
        });
    }
    if term.is_empty()
        || !term
            .chars()
            .all(|c| name::is_name_character(c) || matches!(c, '*' | '?'))
    {
        return Err(format!(
            "`{term}` is not a selector; write all, a name, a glob such as web-*, KEY=VALUE or KEY!=VALUE"
        ));
    }
    Ok(match term {
        "all" => Term::All,
        _ if term.contains(['*', '?']) => Term::Glob(term.to_owned()),
        _ => Term::Literal(term.to_owned()),
    })
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Literal(text) | Self::Glob(text) => f.write_str(text),
            Self::Is(key, value) => write!(f, "{key}={value}"),
            Self::IsNot(key, value) => write!(f, "{key}!={value}"),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .0
                .iter()
                .map(Term::to_string)
                .collect::<Vec<_>>()
                .join(","),
        )
    }
}
serde_as_text!(Selector);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exclusion_of_nothing_is_refused_or_warned_of() {
        let labels = [
            ("role", "master"),
            ("self.rack", "a"),
            ("environment", "prod"),
            ("dc", "1"),
        ];
        let fleet = [Labels::from(
            labels.map(|(key, value)| (key.into(), value.into())),
        )];
        let check = |text: &str| {
            text.parse::<Selector>()
                .unwrap()
                .check_exclusions(fleet.iter())
        };
        for key in [
            "rol",
            "roel",
            "Role",
            "roles",
            "self.role",
            "rack",
            "enviromnet",
            "DC",
            "name",
        ] {
            assert!(check(&format!("web-*,{key}!=a")).is_err(), "{key}");
        }
        check("role!=mas*").unwrap_err();
        for text in [
            "zone!=a",
            "db!=1",
            "role!=mastr",
            "role!=Master",
            "role!=",
            "role!=master|etcd",
        ] {
            assert_eq!(check(text).unwrap().len(), 1, "{text}");
        }
        for text in ["role!=master", "role!=worker", "dc!=2", "rol=master"] {
            assert_eq!(check(text), Ok(Vec::new()), "{text}");
        }
    }

    #[test]
    fn a_comma_means_and() {
        let labels = Labels::from([("role".into(), "web tier=1".into())]);
        let matches = |text: &str| {
            text.parse::<Selector>()
                .unwrap()
                .matches("node_1", "web-1", &labels)
        };
        for text in [
            "all",
            "web-1",
            "node_1",
            "web-*",
            "w?b-1, role=web tier=1",
            "zone!=a",
        ] {
            assert!(matches(text), "{text}");
        }
        for text in ["web", "web-*,role=db", "role!=web tier=1", "zone="] {
            assert!(!matches(text), "{text}");
        }
    }
}
