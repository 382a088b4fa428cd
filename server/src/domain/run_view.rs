//! A run as the API shows it.

use dialhome_shared::api::{self, RunKind};
use dialhome_shared::step::Status;

use super::run::{Blocker, Run, Stage};

impl Run {
    /// Whether the stage was still waiting when the run was stopped. What it waited for no longer matters.
    pub fn has_abandoned(&self, Stage { progress, .. }: &Stage) -> bool {
        let is_stopped = self.halted || self.status == Status::Cancelling || self.status.is_final();
        let was_waiting =
            !progress.is_open && progress.worst.is_none() && !progress.message.is_empty();
        is_stopped && (was_waiting || progress.blocker == Some(Blocker::LostPick))
    }

    fn stage_view(&self, stage: &Stage) -> api::Stage {
        let Stage { plan, progress } = stage;
        let is_cancelled = matches!(self.status, Status::Cancelling | Status::Cancelled);
        let is_abandoned = self.has_abandoned(stage);
        api::Stage {
            name: plan.name.clone(),
            target: plan.target.to_string(),
            status: match progress.worst {
                _ if stage.is_busy() => Status::Running,
                Some(status) => status,
                None if progress.untouched > 0
                    && self.result.is_none_or(|result| !result.is_good()) =>
                {
                    Status::Cancelled
                }
                None if progress.is_open => Status::Succeeded,
                None if self.halted || is_cancelled || self.status.is_final() => Status::Skipped,
                None => Status::Pending,
            },
            message: match is_abandoned {
                false => progress.message.clone(),
                true if progress.is_open => String::new(),
                true if is_cancelled => {
                    "the run was cancelled before this stage could start".to_owned()
                }
                true => "the run was stopped before this stage could start".to_owned(),
            },
            nodes: progress.nodes,
            failed: progress.failed,
            untouched: progress.untouched,
            first_step: plan.steps.start + 1,
            steps: plan.steps.len() as u32,
            on_failure: plan.on_failure.len() as u32,
        }
    }

    pub fn view(&self) -> api::Run {
        let stages = Vec::from_iter(self.stages.iter().map(|stage| self.stage_view(stage)));
        api::Run {
            id: self.id.clone(),
            name: self.name.clone(),
            kind: self.kind,
            target: stages
                .first()
                .map(|first| first.target.clone())
                .unwrap_or_default(),
            status: self.status,
            message: self.message.clone(),
            nodes: self.nodes,
            stages,
            standing: self.is_standing(),
            result: self.result,
            created_at: self.created_at,
            start_by: self.created_at.plus(self.options.start_within),
            finished_at: self.finished_at,
            retry_of: self.retry_of.clone(),
            retried_as: None,
            operator: self.operator.clone(),
            drift: self.options.checks_drift,
            differs: self.differs(),
            could_not_tell: self.could_not_tell(),
            applied_standing: self.standing && self.kind == RunKind::Plan,
            scheduled: self.options.is_scheduled && self.retry_of.is_none(),
            retires: self
                .options
                .retires
                .as_ref()
                .map(|retires| retires.name.clone()),
            next_run: self.next_run.clone(),
            warnings: Vec::new(),
        }
    }
}
