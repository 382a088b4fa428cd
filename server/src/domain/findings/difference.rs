//! What sets the nodes on which a step has failed apart from those on which it has succeeded.
//!
//! Each value of a label, a fact or a package divides the nodes in two. Fisher's exact test says how likely chance is to make
//! the failures follow one such division, and that is multiplied by the number of divisions that could have looked as good.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use dialhome_shared::api::Finding;
use dialhome_shared::text;
use dialhome_shared::units::{Size, Time};

use super::finding::finding;
use crate::domain::node::Node;

const MOST_CHANCE: f64 = 0.0501;
/// Of the failed nodes, the least share that must have the value; of the others, as many must lack it.
const LEAST_SHARE: f64 = 0.8;
const KEYS_SHOWN: usize = 5;

/// Such as `("the label zone", "b")`.
pub type Trait<'a> = (&'a str, &'a str);

pub struct Compared<'a> {
    pub has_failed: bool,
    pub traits: Vec<Trait<'a>>,
}

/// Its labels and facts.
pub fn traits_of(node: &Node, has_any_rebooted: bool) -> Vec<(String, String)> {
    let facts = node.facts.parse();
    // Machines of one size differ by what their firmware keeps.
    let memory = facts
        .memory
        .map(|bytes| Size(bytes.div_ceil(512 << 20).saturating_mul(512 << 20)).to_string());
    let network = facts.address.and_then(|address| {
        let address: std::net::IpAddr = address.parse().ok()?;
        Some(
            ipnet::IpNet::new(address, if address.is_ipv4() { 24 } else { 64 })
                .ok()?
                .trunc()
                .to_string(),
        )
    });
    let lasting = [
        ("os", facts.os),
        ("arch", facts.arch),
        ("cpus", facts.cpus.map(|cpus| cpus.to_string())),
        ("memory", memory),
        ("agent_version", facts.agent_version),
    ];
    let of_this_boot = [("os_version", facts.os_version), ("kernel", facts.kernel)];
    let facts = lasting
        .into_iter()
        .chain(of_this_boot.into_iter().filter(|_| !has_any_rebooted));
    let facts = facts.filter_map(|(name, value)| Some((format!("the fact {name}"), value?)));
    let labels = node
        .labels
        .iter()
        .map(|(key, value)| (format!("the label {key}"), value.clone()));
    labels
        .chain(facts)
        .chain(network.map(|network| ("the network".to_owned(), network)))
        .collect()
}

/// A boot since then may be the plan's own doing, and so may the kernel that it has brought.
pub fn has_rebooted(node: &Node, since: Time) -> bool {
    node.history.booted_at > since
}

/// The nodes on one side of a division.
#[derive(Clone, Copy, Default)]
struct Side {
    failed: usize,
    succeeded: usize,
    /// The same for the same nodes.
    mark: u64,
}

impl Side {
    fn add(&mut self, node: &Compared, mark: u64) {
        self.failed += usize::from(node.has_failed);
        self.succeeded += usize::from(!node.has_failed);
        self.mark ^= mark;
    }

    fn rest_of(self, all: Self) -> Self {
        Self {
            failed: all.failed - self.failed,
            succeeded: all.succeeded - self.succeeded,
            mark: all.mark ^ self.mark,
        }
    }
}

pub fn nodes_differ(nodes: &[Compared]) -> Option<Finding> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut all = Side::default();
    // With no value, for having the key at all.
    let mut sides: HashMap<(&str, Option<&str>), (Side, usize)> = HashMap::new();
    for (place, node) in nodes.iter().enumerate() {
        let mark = random.u64(..);
        all.add(node, mark);
        for which in node
            .traits
            .iter()
            .flat_map(|(key, value)| [(*key, Some(*value)), (*key, None)])
        {
            let (side, last) = sides.entry(which).or_insert((Side::default(), usize::MAX));
            if std::mem::replace(last, place) != place {
                side.add(node, mark);
            }
        }
    }
    if all.failed == 0 || all.succeeded == 0 {
        return None;
    }
    // Each division once, by the side that has more of the failures, with the keys that make it.
    let mut divisions: BTreeMap<u64, (Side, BTreeSet<&str>)> = BTreeMap::new();
    for ((key, _), (side, _)) in sides
        .into_iter()
        .filter(|(_, (side, _))| side.mark != all.mark)
    {
        let rest = side.rest_of(all);
        let worse = if side.failed * all.succeeded > side.succeeded * all.failed {
            side
        } else {
            rest
        };
        divisions
            .entry(side.mark.min(rest.mark))
            .or_insert((worse, BTreeSet::new()))
            .1
            .insert(key);
    }
    let odds = Odds::new(all);
    let is_clear = |side: &Side| {
        side.failed as f64 >= LEAST_SHARE * all.failed as f64
            && (all.succeeded - side.succeeded) as f64 >= LEAST_SHARE * all.succeeded as f64
    };
    let clear = divisions.values().filter(|(side, _)| is_clear(side));
    let (best, keys) = clear
        .map(|(side, keys)| (odds.of(*side), keys))
        .min_by(|one, other| one.0.total_cmp(&other.0))?;
    let rivals = divisions.values().filter(|(side, _)| {
        odds.at_best(*side).min(odds.at_best(side.rest_of(all))) <= best * 1.001
    });
    let chance = best * rivals.count() as f64;
    // With as many failures as successes, either side of a division could have been the one to fail.
    let both_ways = if all.failed == all.succeeded {
        2.0
    } else {
        1.0
    };
    (chance <= MOST_CHANCE).then(|| describe(nodes, keys, chance * both_ways))
}

struct Odds {
    all: Side,
    ln_factorials: Vec<f64>,
}

impl Odds {
    fn new(all: Side) -> Self {
        let mut ln_factorials = vec![0.0];
        for number in 1..=all.failed + all.succeeded {
            ln_factorials.push(ln_factorials[number - 1] + (number as f64).ln());
        }
        Self { all, ln_factorials }
    }

    /// That so many nodes, picked at random, include at least so many failures.
    fn of(&self, side: Side) -> f64 {
        let ln_choose = |all: usize, some: usize| {
            self.ln_factorials[all] - self.ln_factorials[some] - self.ln_factorials[all - some]
        };
        let Side {
            failed, succeeded, ..
        } = self.all;
        let size = side.failed + side.succeeded;
        let exactly = |hits| {
            (ln_choose(failed, hits) + ln_choose(succeeded, size - hits)
                - ln_choose(failed + succeeded, size))
            .exp()
        };
        (side.failed..=size.min(failed)).map(exactly).sum()
    }

    /// The same if a side of that size had all the failures that it can hold.
    fn at_best(&self, side: Side) -> f64 {
        let size = side.failed + side.succeeded;
        let failed = size.min(self.all.failed);
        self.of(Side {
            failed,
            succeeded: size - failed,
            mark: 0,
        })
    }
}

fn describe(nodes: &[Compared], keys: &BTreeSet<&str>, chance: f64) -> Finding {
    let values = |key: &str, has_failed: bool| {
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for node in nodes.iter().filter(|node| node.has_failed == has_failed) {
            let own: Vec<&str> = node
                .traits
                .iter()
                .filter(|one| one.0 == key)
                .map(|one| one.1)
                .collect();
            let own = match key.strip_prefix("the label ") {
                _ if own.is_empty() => "none".to_owned(),
                Some(label) => format!("{label}={}", own[0]),
                None => own.join(" and "),
            };
            *counts.entry(own).or_default() += 1;
        }
        let counted: Vec<String> = counts
            .iter()
            .map(|(value, count)| format!("{count} with {}", text::shorten(value, 80)))
            .collect();
        text::some_names(&counted)
    };
    let line = |key: &&str| {
        format!(
            "{key}: of those that failed, {}; of those that succeeded, {}",
            values(key, true),
            values(key, false)
        )
    };
    let mut evidence: Vec<String> = keys.iter().take(KEYS_SHOWN).map(line).collect();
    let more: Vec<&str> = keys.iter().skip(KEYS_SHOWN).copied().collect();
    evidence.extend(
        (!more.is_empty()).then(|| format!("they also differ in {}", text::some_names(&more))),
    );
    evidence.push(match 1.0 / chance {
        once_in if once_in > 10_000.0 => {
            "chance would give such a split less than once in 10,000 runs".to_owned()
        }
        once_in => format!("chance would give such a split about once in {once_in:.0} runs"),
    });
    let named: Vec<&str> = keys.iter().take(2).copied().collect();
    let rest = if keys.len() > named.len() {
        ", among others"
    } else {
        ""
    };
    finding(
        "nodes_differ",
        format!(
            "The nodes on which it failed differ from the others in {}{rest}",
            named.join(" and ")
        ),
        evidence.join("\n"),
        "This is a lead, not proof: remove that difference on one failed node, then run `dialhome retry`",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node as its result and its values, such as `Fab`.
    fn differ(nodes: &str) -> Option<Finding> {
        const KEYS: [&str; 3] = ["the label zone", "the package foo", "the fact os"];
        let node = |word| {
            let word: &str = word;
            let traits = (1..word.len())
                .map(|at| (KEYS[at - 1], &word[at..=at]))
                .filter(|one| one.1 != "-");
            Compared {
                has_failed: word.starts_with('F'),
                traits: traits.collect(),
            }
        };
        nodes_differ(&nodes.split(' ').map(node).collect::<Vec<_>>())
    }

    #[test]
    fn what_divides_the_nodes_as_their_results_do_is_named() {
        let found = differ("Fb Fb Fb Sa Sa Sa").unwrap();
        assert!(
            found
                .evidence
                .contains("failed, 3 with zone=b; of those that succeeded, 3 with zone=a"),
            "{found:?}"
        );
        assert!(found.evidence.ends_with("once in 10 runs"));
        let found = differ("Fa- Fb- Fa- Fb- Sa1 Sb2 Sa1 Sb3 Sa1").unwrap();
        assert!(
            found.summary.ends_with("in the package foo") && found.evidence.contains("4 with none")
        );
        assert!(differ(&format!("{}Fa Sb{}", "Fb ".repeat(9), " Sa".repeat(20))).is_some());
    }

    #[test]
    fn a_split_that_chance_explains_is_not() {
        for nodes in [
            "Fb Sa",
            "Fb Fb Sa Sa",
            "Fb Sa Sa Sa Sa",
            "Fa Fb Fa Sb Sa Sb",
            "Fa Fa Fa Sa Sa Sa",
            "Fa Fb",
            "Fa Fb Fc Sd Se Sf",
        ] {
            assert_eq!(differ(nodes), None, "{nodes}");
        }
        let each_its_own: Vec<String> = ('b'..='z').map(|value| format!("S{value}")).collect();
        assert_eq!(differ(&format!("Fa {}", each_its_own.join(" "))), None);
    }

    #[test]
    fn failures_at_random_are_seldom_given_a_reason() {
        let keys: Vec<String> = (0..60).map(|key| key.to_string()).collect();
        let mut random = fastrand::Rng::with_seed(1);
        let mut named = 0;
        for round in 0..1000 {
            let node = |_| Compared {
                has_failed: random.u8(..3) == 0,
                traits: keys[..1 + round % 60]
                    .iter()
                    .map(|key| (&**key, ["a", "b", "b"][random.usize(..3)]))
                    .collect(),
            };
            named += usize::from(
                nodes_differ(&(0..4 + round % 13).map(node).collect::<Vec<_>>()).is_some(),
            );
        }
        assert!(named <= 50, "{named}");
    }
}
