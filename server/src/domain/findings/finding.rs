//! Makes findings, and puts them in order.

use dialhome_shared::api::Finding;
use dialhome_shared::causes::{Observation, Problem};

/// Stands in [`ORDER`] for what a node has observed of a step. That comes in the node's own order.
const OBSERVED: &str = "";
/// Causes come before their symptoms.
const ORDER: &[&str] = &[
    "server_database_failing",
    "server_disk_low",
    "server_out_of_files",
    "server_clock_wrong",
    "server_certificate_expiring",
    "server_unreachable",
    "webhook_failing",
    "token_refused",
    "never_dialled",
    "cloud_init_failed",
    "clone_suspected",
    "requirement_unmet",
    "pick_lost",
    "retirement_failed",
    "link_cut_by_step",
    "disk_read_only",
    "disk_full",
    "inodes_exhausted",
    "agent_storage_failing",
    "memory_starved",
    "oom_killed",
    "cpu_stolen",
    "io_stalled",
    "cpu_starved",
    "link_flapping",
    "went_silent",
    "rebooted_unasked",
    OBSERVED,
    "service_failed",
    "unit_failed",
    "unit_restarting",
    "nodes_differ",
    "waiting_for_nodes",
    "clock_skew",
];
const SUSPECTED: &str = "Suspected: ";

/// Every code that there is.
pub fn codes() -> Vec<&'static str> {
    let observed = Problem::ALL.iter().map(|problem| problem.code());
    let mut all: Vec<&str> = ORDER.iter().copied().chain(observed).collect();
    all.retain(|code| *code != OBSERVED);
    all.sort_unstable();
    all.dedup();
    all
}

pub fn finding(
    code: &str,
    summary: impl Into<String>,
    evidence: impl Into<String>,
    advice: impl Into<String>,
) -> Finding {
    debug_assert!(codes().contains(&code));
    Finding {
        code: code.to_owned(),
        summary: summary.into(),
        evidence: evidence.into(),
        advice: advice.into(),
        nodes: Vec::new(),
        step: None,
        stage: None,
        confirmed: true,
    }
}

/// Words a finding as one that is not confirmed.
pub fn suspicion(found: Finding) -> Finding {
    let mut letters = found.summary.chars();
    let first = letters.next().unwrap_or_default().to_ascii_lowercase();
    Finding {
        summary: format!("{SUSPECTED}{first}{}", letters.as_str()),
        confirmed: false,
        ..found
    }
}

/// `None` for a problem that only a newer agent knows.
pub fn observed(observation: &Observation) -> Option<Finding> {
    let Observation {
        problem,
        subject,
        is_confirmed,
        evidence,
    } = observation;
    let found = (*problem != Problem::Unknown).then(|| {
        finding(
            problem.code(),
            problem.summary(subject),
            evidence,
            problem.advice(),
        )
    })?;
    Some(if *is_confirmed {
        found
    } else {
        suspicion(found)
    })
}

/// Puts causes first, and makes one finding of those that say the same of several nodes.
pub fn sort_and_merge(found: Vec<Finding>) -> Vec<Finding> {
    let mut arranged: Vec<Finding> = Vec::new();
    for finding in found {
        let is_alike = |other: &&mut Finding| {
            (&other.code, &other.summary, other.step, &other.stage)
                == (
                    &finding.code,
                    &finding.summary,
                    finding.step,
                    &finding.stage,
                )
        };
        match arranged
            .iter_mut()
            .filter(|_| !finding.nodes.is_empty())
            .find(is_alike)
        {
            Some(first) if finding.nodes.iter().all(|node| first.nodes.contains(node)) => {}
            Some(first) => first.nodes.extend(finding.nodes),
            None => arranged.push(finding),
        }
    }
    arranged.sort_by_key(rank);
    arranged
}

fn rank(found: &Finding) -> Option<usize> {
    let place = |wanted: &str| ORDER.iter().position(|code| *code == wanted);
    match place(&found.code) {
        // A step's own complaint of the clock is a cause, where the node's mere skew is none.
        Some(_) if found.code == "clock_skew" && found.step.is_some() => place(OBSERVED),
        Some(own) if !found.confirmed => place(OBSERVED).max(Some(own)),
        own => own.or(place(OBSERVED)),
    }
}

pub fn about(
    node: &str,
    step: Option<u32>,
    found: impl IntoIterator<Item = Finding>,
) -> Vec<Finding> {
    found
        .into_iter()
        .map(|finding| Finding {
            nodes: vec![node.to_owned()],
            step,
            ..finding
        })
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_docs_have_a_row_for_each_code() {
        let rows = include_str!("../../../../docs/findings.md").lines();
        let mut listed: Vec<&str> = rows
            .filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0))
            .collect();
        listed.sort_unstable();
        assert_eq!(listed, super::codes());
    }
}
