//! A run at a glance: counts for each stage, and a row for each of its first nodes.

use std::collections::BTreeMap;

use dialhome_shared::api::{
    NodeProgress, NodeState, Outcome, RunProgress, StageProgress, StepCommand, StepResult,
};
use dialhome_shared::step::Status;

use super::Runs;
use crate::domain::job::job_id;
use crate::domain::run::Run;
use crate::service::error::Result;
use crate::service::lookup;
use crate::store::job_states::{self, JobState};
use crate::store::{Db, jobs, runs, steps};

/// Rows times steps, for each stage. It bounds an answer's cost, and a page's.
const MAX_CELLS: usize = 20_000;

pub struct NodeFilter {
    pub state: Option<NodeState>,
    /// Part of the name, in lower case.
    pub search: String,
    pub limit: usize,
}

impl Runs {
    pub async fn progress(&self, id: &str, filter: &NodeFilter) -> Result<RunProgress> {
        let mut db = self.database.read().await?;
        // First, so that no run shows as ended beside nodes that are still at work.
        let run = lookup::run(&mut db, id).await?;
        let names = runs::step_names(&mut db, id).await?;
        let mut all = job_states::of_run(&mut db, id, run.options.checks_drift).await?;
        all.sort_by_cached_key(|job| (state_of(&run, job), job.node_name.clone()));

        let mut stages = Vec::new();
        for (index, stage) in (0..).zip(&run.stages) {
            let mut counts = BTreeMap::new();
            let mut matching = Vec::new();
            for job in all.iter().filter(|job| job.stage == index) {
                let state = state_of(&run, job);
                *counts.entry(state).or_default() += 1;
                if filter.state.is_none_or(|wanted| wanted == state)
                    && job.node_name.to_lowercase().contains(&filter.search)
                {
                    matching.push(job);
                }
            }
            let places = stage.plan.steps.start as usize..stage.plan.end() as usize;
            let room = filter.limit.min(MAX_CELLS / places.len().max(1));
            let shown = &matching[..matching.len().min(room.max(1))];
            stages.push(StageProgress {
                steps: names.get(places).unwrap_or_default().to_vec(),
                counts,
                matching: matching.len() as u32,
                nodes: rows(&mut db, &run, shown).await?,
            });
        }
        Ok(RunProgress {
            waiting: self.waiting.of(&mut db, &run).await?,
            run: super::results::view(&mut db, &run).await?,
            stages,
        })
    }

    pub async fn command(&self, id: &str, number: u32) -> Result<StepCommand> {
        let mut db = self.database.read().await?;
        let place = lookup::place_of(&lookup::run(&mut db, id).await?, number)?;
        let (step, _) = runs::planned_step(&mut db, id, place).await?;
        Ok(StepCommand {
            command: step.command(),
        })
    }
}

fn state_of(run: &Run, job: &JobState) -> NodeState {
    match job.ended {
        _ if job.differs => NodeState::Differs,
        Some(Status::Succeeded) if job.is_in_doubt => NodeState::CouldNotTell,
        Some(status) => status.into(),
        None if run.status == Status::Cancelling => NodeState::Cancelling,
        None if job.has_begun => NodeState::Running,
        None => NodeState::Pending,
    }
}

async fn rows(db: &mut Db, run: &Run, shown: &[&JobState]) -> Result<Vec<NodeProgress>> {
    let failed = shown
        .iter()
        .filter(|job| job.ended.is_some_and(Status::is_failure));
    let rescues = failed.map(|job| job_id(&run.id, job.stage, &job.node_id, true));
    let jobs = jobs::with_ids(db, shown.iter().map(|job| job.id).chain(rescues)).await?;
    let wanted: Vec<_> = jobs
        .iter()
        .flat_map(|job| run.places_of(job).map(move |place| (job, place)))
        .collect();
    let mut by_node: BTreeMap<String, Vec<StepResult>> = BTreeMap::new();
    for step in steps::at(db, &wanted).await? {
        by_node.entry(step.node_id.clone()).or_default().push(step);
    }
    let row = |job: &&JobState| {
        let mut steps = by_node.remove(&job.node_id)?;
        steps.sort_by_key(|step| step.number);
        let own = run.stages.get(job.stage as usize)?.plan.steps.len();
        let (steps, on_failure) = steps.split_at_checked(own)?;
        Some(NodeProgress {
            state: state_of(run, job),
            step: most_telling(steps, run.options.checks_drift)?.clone(),
            outcomes: steps.iter().map(|step| step.outcome).collect(),
            on_failure: on_failure.iter().map(|step| step.outcome).collect(),
        })
    };
    Ok(shown.iter().filter_map(row).collect())
}

fn most_telling(steps: &[StepResult], checks_drift: bool) -> Option<&StepResult> {
    let first = |is_it: &dyn Fn(&StepResult) -> bool| steps.iter().find(|step| is_it(step));
    first(&|step| step.halted)
        .or_else(|| first(&|step| step.outcome == Outcome::Differs))
        .or_else(|| first(&|step| !step.status.is_final()))
        .or_else(|| first(&|step| checks_drift && step.drift.is_none()))
        .or_else(|| steps.iter().rfind(|step| step.attempts > 0))
        .or(steps.last())
}
