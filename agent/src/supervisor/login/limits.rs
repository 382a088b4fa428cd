//! Reads `limits.conf` as PAM does. Pure.

use nix::sys::resource::{RLIM_INFINITY, Resource};

use crate::os::syscalls::Limit;

/// Each item's word, its resource, and what one of its units is to the kernel.
const ITEMS: [(&str, Resource, u64); 15] = [
    ("as", Resource::RLIMIT_AS, 1024),
    ("core", Resource::RLIMIT_CORE, 1024),
    ("cpu", Resource::RLIMIT_CPU, 60),
    ("data", Resource::RLIMIT_DATA, 1024),
    ("fsize", Resource::RLIMIT_FSIZE, 1024),
    ("locks", Resource::RLIMIT_LOCKS, 1),
    ("memlock", Resource::RLIMIT_MEMLOCK, 1024),
    ("msgqueue", Resource::RLIMIT_MSGQUEUE, 1),
    ("nice", Resource::RLIMIT_NICE, 1),
    ("nofile", Resource::RLIMIT_NOFILE, 1),
    ("nproc", Resource::RLIMIT_NPROC, 1),
    ("rss", Resource::RLIMIT_RSS, 1024),
    ("rtprio", Resource::RLIMIT_RTPRIO, 1),
    ("sigpending", Resource::RLIMIT_SIGPENDING, 1),
    ("stack", Resource::RLIMIT_STACK, 1024),
];

pub struct Who<'a> {
    pub name: &'a str,
    pub uid: u32,
    pub groups: Vec<String>,
    /// Neither `*` nor a group means this user.
    pub is_named_only: bool,
    /// What `unlimited` means for open files.
    pub most_files: u64,
}

impl Who<'_> {
    /// A line for the user outranks one for a group, and that one for all. `None` if it is for others.
    fn rank(&self, domain: &str) -> Option<u8> {
        let is_in_range = |(from, to): (&str, &str)| match (from.parse::<u32>(), to.parse::<u32>())
        {
            (Ok(from), Ok(to)) => (from..=to).contains(&self.uid),
            (Ok(from), _) => to.is_empty() && from <= self.uid,
            (_, to) => from.is_empty() && to == Ok(self.uid),
        };
        match domain.strip_prefix('@') {
            _ if domain == self.name || domain.split_once(':').is_some_and(is_in_range) => Some(2),
            _ if self.is_named_only => None,
            Some(group) => self.groups.iter().any(|own| own == group).then_some(1),
            None => (domain == "*").then_some(0),
        }
    }
}

pub fn parse(text: &str, who: &Who) -> Vec<Limit> {
    let lines = text
        .lines()
        .map(|line| line.split('#').next().unwrap_or_default());
    let lines: Vec<Vec<&str>> = lines
        .map(|line| line.split_whitespace().collect())
        .collect();
    let limit = |(word, resource, unit): (&str, Resource, u64)| {
        let value = |text: &str| match (word, text) {
            ("nice", _) => u64::try_from(20 - text.parse::<i64>().ok()?.clamp(-20, 19)).ok(),
            ("nofile", "unlimited" | "infinity" | "-1") => Some(who.most_files),
            (_, "unlimited" | "infinity" | "-1") => Some(RLIM_INFINITY),
            _ => Some(text.parse::<u64>().ok()?.saturating_mul(unit)),
        };
        let [soft, hard] = ["soft", "hard"].map(|wanted| {
            let given = lines.iter().filter_map(|line| match line[..] {
                [domain, kind, item, text, ..]
                    if item == word && (kind == wanted || kind == "-") =>
                {
                    who.rank(domain).zip(value(text))
                }
                _ => None,
            });
            given.max_by_key(|(rank, _)| *rank).map(|(_, value)| value)
        });
        soft.or(hard).map(|_| Limit {
            resource,
            soft,
            hard,
        })
    };
    ITEMS.into_iter().filter_map(limit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_line_counts_and_of_those_the_last() {
        let text = "ada soft nofile 10\n@dev - nofile 20 # a remark\n* - nofile 30\n@dev hard nofile unlimited\r\n\
                    bob - nofile 1\n1000: soft core 2\n:5 soft stack 1\n* soft nonsense 1\n* soft nproc many";
        let limits = |name, uid, is_named_only| {
            let groups = vec!["dev".to_owned()];
            let found = parse(
                text,
                &Who {
                    name,
                    uid,
                    groups,
                    is_named_only,
                    most_files: 99,
                },
            );
            found
                .iter()
                .map(|limit| (limit.soft, limit.hard))
                .collect::<Vec<_>>()
        };
        assert_eq!(
            limits("ada", 1000, false),
            [(Some(2048), None), (Some(10), Some(99))]
        );
        assert_eq!(limits("root", 0, true), []);
    }
}
