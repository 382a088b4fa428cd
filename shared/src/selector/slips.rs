//! Finds the slips in a selector, by holding it against the fleet.

use std::collections::{BTreeMap, BTreeSet};

use wildmatch::WildMatch;

use super::{Candidate, FACT_PREFIX, Selector, Term, fact_path, is_named};
use crate::{facts, name, text};

impl Selector {
    /// Whether it has a part that can be wrong, and still leave it matching nodes or waiting for them.
    pub fn can_hide_a_slip(&self) -> bool {
        self.0.iter().any(|term| match term {
            Term::IsNot(..) | Term::Not(_) | Term::AnyOf(_) => true,
            Term::Is(key, _) => key.starts_with(FACT_PREFIX),
            Term::All | Term::Literal(_) | Term::Glob(_) => false,
        })
    }

    /// A `KEY!=VALUE` that no node's labels fit leaves out no node. That is an error where the key
    /// looks like a slip, and otherwise gives a warning, since such nodes may be yet to come.
    /// So does a name in `a|b` or `!a` that no node has.
    pub fn check_for_slips(&self, fleet: &[Candidate]) -> Result<Vec<String>, String> {
        let mut known: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (key, value) in fleet.iter().flat_map(|node| node.labels) {
            known.entry(key).or_default().insert(value);
        }
        let mut warnings = Vec::new();
        for term in &self.0 {
            let (key, value) = match term {
                Term::Not(names) | Term::AnyOf(names) => {
                    warnings.extend(unknown_names(term, names, fleet));
                    continue;
                }
                Term::Is(key, _) | Term::IsNot(key, _)
                    if key.starts_with(FACT_PREFIX) && !known.contains_key(key.as_str()) =>
                {
                    check_fact(key)?;
                    continue;
                }
                Term::IsNot(key, value) => (key, value),
                _ => continue,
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
                    "{idle}, since a name is not a label; write `!{value}`"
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
            return "a comma means \"and\"; for several nodes write `a|b`, a glob or a label"
                .to_owned();
        }
        let is_list = |term: &&Term| matches!(term, Term::Is(_, value) if value.contains('|'));
        if let Some(term) = self.0.iter().find(is_list) {
            return format!("`|` goes only between names, so `{term}` matches that exact value");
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

fn unknown_names(term: &Term, names: &[String], fleet: &[Candidate]) -> Vec<String> {
    let is_unknown = |name: &&String| !fleet.iter().any(|node| is_named(name, node.id, node.name));
    let warning = |name: &String| {
        let near = text::near(name, fleet.iter().map(|node| node.name));
        let advice = near.first().map(|near| format!("; did you mean `{near}`?"));
        format!(
            "`{name}` in `{}` names no node{}",
            text::shorten(&term.to_string(), 80),
            advice.unwrap_or_default()
        )
    };
    names.iter().filter(is_unknown).map(warning).collect()
}

fn check_fact(key: &str) -> Result<(), String> {
    if fact_path(key).is_some() {
        return Ok(());
    }
    let name = key.trim_start_matches(FACT_PREFIX);
    Err(format!(
        "no selector can read the fact `{name}`; {}",
        text::suggest(name, facts::SELECTABLE)
    ))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::name::Labels;

    #[test]
    fn an_exclusion_of_nothing_is_refused_or_warned_of() {
        let labels = [
            ("role", "master"),
            ("self.rack", "a"),
            ("environment", "prod"),
            ("dc", "1"),
        ];
        let labels = Labels::from(labels.map(|(key, value)| (key.into(), value.into())));
        let fleet = [Candidate::new("node_1", "web1", &labels)];
        let check = |text: &str| text.parse::<Selector>().unwrap().check_for_slips(&fleet);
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
            "facts.oss",
            "facts.disks",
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
            "!wbe1",
            "web1|db*",
        ] {
            assert_eq!(check(text).unwrap().len(), 1, "{text}");
        }
        for text in [
            "role!=master",
            "role!=worker",
            "dc!=2",
            "rol=master",
            "!web1",
            "web1|w*",
            "facts.os!=alpine",
        ] {
            assert_eq!(check(text), Ok(Vec::new()), "{text}");
        }
    }
}
