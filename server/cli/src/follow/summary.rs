//! The last thing an operator reads of a run: each failure with its last lines, and what to do next.

use std::collections::BTreeMap;

use dialhome_shared::api::{Finding, Run, RunKind};
use dialhome_shared::step::{OnUnreachable, Status};
use dialhome_shared::text::{count, some_names};

use super::stages;
use super::tracker::Tracker;
use crate::findings::{self, Causes};

/// Each failure with its cause under it, and then the result.
pub fn render(tracker: &Tracker, with_output: bool, mut causes: Causes) -> Vec<String> {
    let Tracker { run, outcomes, .. } = tracker;
    let mut lines = Vec::new();
    let all_findings = causes.0.findings.clone();
    for (fault, nodes) in &outcomes.faults {
        let mut nodes = nodes.clone();
        nodes.sort();
        let step = match run.kind {
            RunKind::Plan | RunKind::DryRun => format!("step {} ({}) ", fault.number, fault.name),
            RunKind::Command | RunKind::Upgrade => String::new(),
        };
        let allowed = if fault.halted {
            ""
        } else if fault.is_rescue {
            " (on_failure)"
        } else {
            " (continue_on_error)"
        };
        let elsewhere = fault
            .ran_on
            .as_ref()
            .map(|other| format!(" on {other}"))
            .unwrap_or_default();
        let colon = if fault.message.is_empty() { "" } else { ": " };
        lines.push(String::new());
        lines.push(format!(
            "{}: {step}{}{elsewhere}{allowed}{colon}{}",
            some_names(&nodes),
            fault.status,
            fault.message
        ));
        lines.extend(
            fault
                .tail
                .iter()
                .filter(|_| with_output)
                .map(|line| format!("    | {line}")),
        );
        let runners = fault
            .ran_on
            .clone()
            .map_or(nodes.clone(), |other| vec![other]);
        let is_its = |found: &Finding| Causes::explains(found, fault.number, &runners);
        match causes.failure(fault.number, &nodes) {
            Some(failure) if !all_findings.iter().any(is_its) && fault.halted => {
                lines.extend(findings::observations(failure));
                lines.push(format!("  {}", failure.machine));
            }
            _ => {
                let shown = [
                    &lines[lines.len().saturating_sub(fault.tail.len() + 1)..],
                    &fault.tail,
                ]
                .concat();
                lines.extend(causes.take(is_its, &shown));
            }
        }
    }
    if outcomes.left_out > 0 {
        lines.push(format!(
            "… and {} more: see `dialhome show {}`",
            outcomes.left_out, run.id
        ));
    }
    let rest = causes.take(|_| true, &lines);
    lines.extend(rest);
    if !lines.is_empty() {
        lines.push(String::new());
    }
    if run.stages.len() > 1 {
        lines.extend(
            run.stages
                .iter()
                .map(|stage| format!("Stage {}", stages::state(stage))),
        );
    }
    if !outcomes.untouched.is_empty() {
        lines.push(format!(
            "Never touched: {}",
            some_names(&outcomes.untouched)
        ));
    }
    lines.extend(conclusion(tracker));
    lines
}

pub fn kind(run: &Run) -> &'static str {
    match run.kind {
        RunKind::DryRun => "Dry run",
        _ if run.retires.is_some() => "Retirement",
        _ => "Run",
    }
}

fn conclusion(tracker @ Tracker { run, outcomes, .. }: &Tracker) -> Vec<String> {
    let id = &run.id;
    let result = run.outcome();
    let took = run
        .finished_at
        .map(|end| format!(" in {}", end.since(run.created_at).rounded()))
        .unwrap_or_default();
    let nodes = if run.nodes == 0 {
        "no nodes".to_owned()
    } else {
        format!(
            "{}: {}",
            count(run.nodes as usize, "node"),
            status_counts(tracker)
        )
    };
    let why = if run.message.is_empty() {
        String::new()
    } else {
        format!("; {}", run.message)
    };
    if run.kind == RunKind::DryRun {
        return vec![format!(
            "{} {id} {result} ({nodes}){why}. {} would change something; nothing was changed",
            kind(run),
            count(outcomes.changes, "step")
        )];
    }
    let mut lines = vec![format!("Run {id} {result}{took} ({nodes}){why}")];
    if run.standing {
        lines.push(format!("It stays active for nodes that join later: `dialhome watch -f {id}` follows them, `dialhome cancel {id}` ends it"));
    }
    if !result.is_good() {
        lines.extend((run.nodes > 0).then(|| format!("All its output: `dialhome logs {id}`")));
        let mut faults = outcomes.faults.iter();
        let is_undone = faults.any(|(fault, _)| fault.message.starts_with(OnUnreachable::HAS_RUN));
        if run.retires.is_none() && !is_undone {
            lines.push(format!(
                "To resume at the failed steps: `dialhome retry {id}`"
            ));
        }
    } else if let Some(node) = &run.retires {
        lines.push(match &run.next_run {
            Some(next) => format!("The retirement of {node} continues in {next}"),
            None => format!("Retired {node}"),
        });
    }
    lines
}

/// Such as `2 succeeded, 1 failed`.
pub fn status_counts(tracker: &Tracker) -> String {
    let mut counts: BTreeMap<Status, usize> = BTreeMap::new();
    for step in tracker.nodes.values() {
        *counts
            .entry(tracker.ending(step).unwrap_or(Status::Running))
            .or_default() += 1;
    }
    let unheard = (tracker.run.nodes as usize).saturating_sub(tracker.nodes.len());
    counts.extend((unheard > 0).then_some((Status::Pending, unheard)));
    counts
        .iter()
        .map(|(status, nodes)| {
            format!(
                "{nodes} {}",
                if *status == Status::Skipped {
                    "never touched"
                } else {
                    status.as_str()
                }
            )
        })
        .collect::<Vec<_>>()
        .join(", ")
}
