//! What `settle` and `on_unreachable` have found. They saw it happen, so the step's own words are the evidence.

use dialhome_shared::api::{Finding, StepResult};
use dialhome_shared::metrics::Cause;

use super::finding::finding;
use crate::domain::settle::WENT_SILENT;

/// `lines` are the end of the step's output.
pub fn finding_of(step: &StepResult, cause: Option<Cause>, lines: &[String]) -> Option<Finding> {
    let mend = "Fix the problem in its log and apply the plan again; the later batches have not been touched";
    let (code, summary, advice) = match cause {
        Some(Cause::LinkCut) => (
            "link_cut_by_step",
            "The node could not reach the server after a step",
            "Change the step so that the node can still reach the server; if the server itself was down, apply again",
        ),
        Some(Cause::UnitFailed) => ("unit_failed", "A unit failed on the node", mend),
        Some(Cause::UnitRestarting) => (
            "unit_restarting",
            "A unit keeps restarting on the node",
            mend,
        ),
        Some(Cause::KilledForMemory) => (
            "oom_killed",
            "The kernel killed a process for lack of memory",
            "Give the machine more memory or swap, or raise the limit of the process's cgroup",
        ),
        Some(Cause::Rebooted) => (
            "rebooted_unasked",
            "The machine rebooted, and no step had asked it to",
            "`journalctl --boot -1` on the node shows the end of the previous boot",
        ),
        _ if step.message.starts_with(WENT_SILENT) => (
            "went_silent",
            "The node went silent during `settle`",
            "Look at the machine's console; `on_unreachable` rolls back a step that cuts the node off from the server",
        ),
        _ => return None,
    };
    let evidence: Vec<&str> = [&step.message]
        .into_iter()
        .chain(lines)
        .map(String::as_str)
        .collect();
    Some(finding(code, summary, evidence.join("\n"), advice))
}
