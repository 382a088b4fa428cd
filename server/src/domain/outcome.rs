//! What a step's result means for its node.

use dialhome_shared::api::{Outcome, StepResult};
use dialhome_shared::step::{Drift, Status};

pub fn outcome_of(step: &StepResult) -> Outcome {
    match (step.drift, step.status) {
        (Some(Drift::Same), _) => Outcome::Same,
        (Some(Drift::Differs), _) => Outcome::Differs,
        (Some(Drift::NoWayToTell), _) => Outcome::NoWayToTell,
        // A step that was dropped with a lost node has no end.
        (_, status) if status.is_failure() && !step.halted && step.finished_at.is_some() => {
            Outcome::Tolerated
        }
        (_, Status::Pending) => Outcome::Pending,
        (_, Status::Running | Status::Cancelling) => Outcome::Running,
        (_, Status::Succeeded) if step.changed => Outcome::Changed,
        (_, Status::Succeeded) => Outcome::Succeeded,
        (_, Status::Failed) => Outcome::Failed,
        (_, Status::TimedOut) => Outcome::TimedOut,
        (_, Status::Interrupted) => Outcome::Interrupted,
        (_, Status::Skipped) => Outcome::Skipped,
        (_, Status::Cancelled) => Outcome::Cancelled,
    }
}
