//! The part of `settle` that a node cannot do itself: noticing that it has gone silent.

use dialhome_shared::step::{Outcome, Status};
use dialhome_shared::units::{Span, Time};

use super::job::{Change, Job};
use super::node::Node;

/// How the message of a step begins that this has ended.
pub const WENT_SILENT: &str = "the node went silent";
/// An agent that only restarts is back within this time.
const RESTART_TIME: Span = Span::seconds(10);
/// So is one whose server has restarted, however long it had been dialling.
const REDIAL_TIME: Span = Span::seconds(60);

pub struct Silence<'a> {
    pub node: &'a Node,
    /// The stage's.
    pub settle: Span,
    /// Whether the job's next step is one that takes its node away for a while.
    pub is_expected: bool,
    /// When this server first saw it offline, since it and its database were last away.
    pub noticed_at: Time,
    pub now: Time,
}

/// A last step that cuts the link cannot report that it has ended, so silence counts there too, once it has outlasted `settle`.
pub fn end_if_silent(job: &mut Job, silence: &Silence) -> Vec<Change> {
    let node = silence.node;
    if !job.settles || job.ended.is_some() || node.online || job.awaits_delegator() {
        return Vec::new();
    }
    let since = node
        .last_seen_at
        .unwrap_or_default()
        .max(silence.noticed_at);
    let length = silence.now.since(since);
    let disconnect = node.history.disconnect.as_ref();
    let patience = disconnect.map_or(REDIAL_TIME, |_| RESTART_TIME);
    let cause = disconnect.map(|disconnect| format!(": {}", disconnect.cause));
    let describe = |when: &str| {
        format!(
            "{WENT_SILENT} {when}, and has been silent for {}{}",
            length.rounded(),
            cause.unwrap_or_default()
        )
    };
    let steps_left = job.total - job.stored.step - u32::from(job.decided_step().is_some());
    match steps_left {
        1 if length >= patience => {
            job.end_without_node(Outcome::halt(Status::Failed, describe("after its steps")))
        }
        2 if job.delegation.is_none()
            && job.accepted > job.stored.step
            && !silence.is_expected
            && length.0 >= patience.0.saturating_add(silence.settle.0) =>
        {
            job.end_without_node(Outcome::halt(
                Status::Interrupted,
                describe("during this step, which may have run"),
            ))
        }
        _ => Vec::new(),
    }
}
