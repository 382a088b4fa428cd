//! Which runs a search is for.

use dialhome_shared::api::{RunKind, RunState, RunType};
use dialhome_shared::step::Status;

use super::run::Run;

#[derive(Default)]
pub struct RunFilter {
    /// Part of the name or the ID, in either case.
    pub search: Option<String>,
    pub state: Option<RunState>,
    pub kind: Option<RunType>,
    /// A name or an ID.
    pub node: Option<String>,
    /// Of a node that has been removed, which only its runs still know.
    pub former_node: Option<String>,
    pub operator: Option<String>,
    pub only_standing: bool,
}

impl RunFilter {
    /// Whether runs that the database has chosen may still be left out.
    pub fn needs_a_second_look(&self) -> bool {
        self.state.is_some() || self.kind.is_some()
    }

    pub fn passes(&self, run: &Run) -> bool {
        self.kind.is_none_or(|kind| kind == type_of(run))
            && self.state.is_none_or(|state| is_in(run, state))
    }
}

fn type_of(run: &Run) -> RunType {
    match run.kind {
        _ if run.options.checks_drift => RunType::Drift,
        _ if run.options.retires.is_some() => RunType::Retirement,
        RunKind::Plan => RunType::Plan,
        RunKind::Command => RunType::Command,
        RunKind::Upgrade => RunType::Upgrade,
        RunKind::DryRun => RunType::DryRun,
    }
}

fn is_in(run: &Run, state: RunState) -> bool {
    // A standing plan's status says nothing of the nodes that came later.
    let has_failed = run.result.is_some_and(Status::is_failure)
        || run.stages.iter().any(|stage| stage.progress.failed > 0);
    let is_cancelled = run.status == Status::Cancelled;
    match state {
        RunState::Open => !run.status.is_final(),
        RunState::Standing => run.is_standing(),
        RunState::Succeeded => {
            run.status == Status::Succeeded
                && !has_failed
                && !run.differs()
                && !run.could_not_tell()
        }
        RunState::Failed => has_failed && !is_cancelled && run.status != Status::Cancelling,
        RunState::Cancelled => is_cancelled,
        RunState::Differs => run.differs(),
    }
}
