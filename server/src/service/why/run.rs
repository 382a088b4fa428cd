//! Gathers the evidence for a run: its failed and running steps, and what keeps others from starting.

use std::collections::BTreeSet;

use dialhome_shared::api::{Diagnosis, Failure, Finding, Outcome, RunningStep, StepResult};
use dialhome_shared::causes::{self, Line};
use dialhome_shared::id::JobId;
use dialhome_shared::metrics::MachineState;
use dialhome_shared::step::Status;
use dialhome_shared::text;
use dialhome_shared::units::Span;

use super::stored::{self, LASTING};
use super::{Diagnoses, diagnose_node, difference, waits};
use crate::clock::now;
use crate::domain::findings::{self, finding};
use crate::domain::node::{AWAITS_RETIREMENT, Node};
use crate::domain::run::{Blocker, Run, Stage};
use crate::service::error::Result;
use crate::service::lookup;
use crate::service::stuck_jobs::{self, StuckJob};
use crate::store::{Db, delegations, failures, nodes, output, steps};

const MAX_STEPS: usize = 50;
const MAX_NODES: usize = 20;
const STEPS_COMPARED: usize = 3;
const LINES_SHOWN: usize = 10;
/// A step that is younger than this is not held up yet.
const WORTH_A_LOOK: Span = Span::seconds(1);

/// A step that has failed or is running.
struct Troubled {
    step: StepResult,
    lines: Vec<Line>,
    machine_state: Option<MachineState>,
    /// For one that is running: its node, and the job by which that knows it.
    runner: Option<(Node, JobId)>,
}

impl Diagnoses {
    /// With `node`, only that node's steps are explained.
    pub async fn why_run(&self, id: &str, node: Option<&str>) -> Result<Diagnosis> {
        let mut db = self.database.read().await?;
        let run = lookup::run(&mut db, id).await?;
        let node = match node {
            Some(word) => Some(lookup::node_in_run(&mut db, id, word).await?),
            None => None,
        };
        let (mut found, mut absent) = match node {
            Some(_) => Default::default(),
            None => blockers(&mut db, &run).await?,
        };
        let mut troubled = Vec::new();
        for (job, step) in steps::failed_or_running(&mut db, id, node.as_deref(), MAX_STEPS).await?
        {
            let stage = stage_name(&run, step.number);
            let (one, away) = load(&mut db, job, step).await?;
            absent.extend(away.map(|node| (stage, node)));
            troubled.push(one);
        }
        for (stage, node) in absent.iter().take(MAX_NODES) {
            let (own, _) = diagnose_node(&mut db, node).await?;
            found.extend(own.into_iter().map(|one| in_stage(stage, one)));
        }
        let stopping = troubled
            .iter()
            .filter(|one| one.step.halted && one.step.attempts > 0);
        for number in BTreeSet::from_iter(stopping.map(|one| one.step.number))
            .into_iter()
            .take(STEPS_COMPARED)
        {
            found.extend(difference::of_step(&mut db, &run, number).await?);
        }
        // No reader of the database waits for a node.
        drop(db);
        self.look_at_running_steps(&mut troubled).await;
        if !run.status.is_final() {
            found.extend(self.stoppages().await);
        }

        let mut diagnosis = Diagnosis::default();
        let mut tolerated = Vec::new();
        for one in &troubled {
            let has_mattered = one.step.halted || !one.step.status.is_final();
            let own = judge(one, &mut diagnosis);
            if has_mattered {
                &mut found
            } else {
                &mut tolerated
            }
            .extend(own);
        }
        diagnosis.findings = [found, tolerated].map(findings::sort_and_merge).concat();
        for one in &mut diagnosis.findings {
            let of_step = one.step.map(|number| stage_name(&run, number));
            one.stage = of_step
                .or(one.stage.take())
                .filter(|_| run.stages.len() > 1);
        }
        let because = if run.message.is_empty() {
            String::new()
        } else {
            format!("; {}", run.message)
        };
        diagnosis.summary = format!("{id} {}{because}", state_of(&run));
        Ok(diagnosis)
    }

    async fn look_at_running_steps(&self, troubled: &mut [Troubled]) {
        let running = troubled.iter_mut().filter(|one| one.runner.is_some());
        let looks = running.take(MAX_NODES).map(async |one| {
            let (node, job) = one.runner.as_ref()?;
            let inspection = self.inspect(node, Some(*job)).await?;
            let state = one.machine_state.get_or_insert_default();
            state.duration_ms = now().since(one.step.started_at?).0;
            state.inspection = Some(inspection);
            Some(())
        });
        futures_util::future::join_all(looks).await;
    }
}

fn state_of(run: &Run) -> String {
    let failed: u32 = run.stages.iter().map(|stage| stage.progress.failed).sum();
    match failed {
        _ if run.status.is_final() => format!("ended as {}", run.status),
        _ if !run.takes_late_joiners() => format!("is {}", run.status),
        0 => "is standing".to_owned(),
        _ => format!(
            "is standing, and has failed on {}",
            text::count(failed as usize, "node")
        ),
    }
}

fn stage_name(run: &Run, step: u32) -> String {
    let has_it = |stage: &&Stage| (stage.plan.steps.start + 1..=stage.plan.end()).contains(&step);
    let stage = run.stages.iter().find(has_it);
    stage
        .map(|stage| stage.plan.name.clone())
        .unwrap_or_default()
}

fn in_stage(stage: &str, found: Finding) -> Finding {
    Finding {
        stage: Some(stage.to_owned()),
        ..found
    }
}

/// Also gives the node that the step ran on, if that is away and may be the cause.
async fn load(db: &mut Db, job: JobId, step: StepResult) -> Result<(Troubled, Option<Node>)> {
    let place = step.number - 1;
    let tail = output::tail(db, job, place, causes::TAIL_BYTES as u64).await?;
    let lines = causes::lines(
        &mut tail
            .iter()
            .map(|(is_stderr, bytes)| (*is_stderr, &bytes[..])),
    );
    let node = nodes::find(db, step.ran_on.as_ref().unwrap_or(&step.node_id)).await?;
    let age = step.started_at.map(|start| now().since(start));
    let mut machine_state = None;
    let mut runner = None;
    match node.clone().filter(|node| node.online) {
        _ if step.status.is_final() => {
            machine_state = failures::get(db, job, place)
                .await?
                .and_then(|kept| kept.machine_state);
        }
        Some(node) if age >= Some(WORTH_A_LOOK) => {
            let sample = match stored::latest(db, &node).await? {
                Some(latest) if age >= Some(LASTING) => {
                    stored::sustained(db, &node, latest.time).await?
                }
                _ => None,
            };
            machine_state = sample.map(|sample| MachineState {
                sample,
                duration_ms: LASTING.0,
                ..MachineState::default()
            });
            let own = match step.ran_on {
                Some(_) => delegations::open_delegate(db, job, &node.id).await?,
                None => Some(job),
            };
            runner = own.map(|job| (node, job));
        }
        _ => {}
    }
    let is_unexplained = machine_state.is_none() && step.status != Status::Failed;
    let troubled = Troubled {
        step,
        lines,
        machine_state,
        runner,
    };
    Ok((troubled, node.filter(|node| is_unexplained && !node.online)))
}

/// Gives its findings, and lists it in the diagnosis.
fn judge(
    Troubled {
        step,
        lines,
        machine_state,
        ..
    }: &Troubled,
    diagnosis: &mut Diagnosis,
) -> Vec<Finding> {
    let evidence = findings::step::Evidence {
        step,
        machine_state: machine_state.as_ref(),
        lines,
    };
    let mut found = evidence.findings();
    let inspection = evidence.inspection().cloned().unwrap_or_default();
    let StepResult {
        node,
        number,
        name,
        status,
        message,
        ..
    } = step.clone();
    if status.is_final() {
        diagnosis.failures.push(Failure {
            node,
            number,
            name,
            status,
            message,
            tolerated: step.outcome == Outcome::Tolerated,
            ran_on: step.ran_on.clone(),
            machine: evidence.machine(&found),
            last_lines: evidence.last_lines(LINES_SHOWN),
            waits: inspection.waits,
            ruled_out: inspection.ruled_out,
        });
    } else if !inspection.waits.is_empty() {
        diagnosis.running.push(RunningStep {
            node,
            number,
            name,
            waits: inspection.waits,
        });
    }
    if step.attempts == 0 && status == Status::TimedOut {
        found.push(in_stage(
            &step.stage,
            waiting_for(&step.node, &step.message),
        ));
    }
    found
}

/// What keeps stages and jobs from starting, and the nodes that they wait for, each with its stage.
async fn blockers(db: &mut Db, run: &Run) -> Result<(Vec<Finding>, Vec<(String, Node)>)> {
    let mut found = Vec::new();
    let mut absent = Vec::new();
    for stage in run.stages.iter().filter(|stage| !run.has_abandoned(stage)) {
        let name = &stage.plan.name;
        let own = match stage.progress.blocker {
            Some(Blocker::Requirement) => {
                findings::step::requirement_unmet(&stage.progress.message)
            }
            Some(Blocker::Nodes) => {
                let advice = "Boot the missing machines, check that their tokens carry the labels, or lower `count`";
                let matching = lookup::select(
                    db,
                    Some(&stage.plan.target),
                    run.options.scope.as_ref(),
                    "",
                    usize::MAX,
                )
                .await?;
                let away = matching.into_iter().filter(|node| !node.online);
                absent.extend(away.map(|node| (name.clone(), node)));
                finding(
                    "waiting_for_nodes",
                    format!("The stage {name} lacks nodes"),
                    &stage.progress.message,
                    advice,
                )
            }
            Some(Blocker::LostPick) => waits::lost_pick(run, stage),
            None => continue,
        };
        found.push(in_stage(name, own));
    }
    for StuckJob {
        node,
        reason,
        is_for_run_on,
        stage,
        ..
    } in stuck_jobs::find(db, &run.id, MAX_NODES).await?
    {
        let stage = run
            .stages
            .get(stage as usize)
            .map_or("", |stage| &stage.plan.name);
        let mut own = waiting_for(&node.name, &reason);
        if run.status == Status::Cancelling {
            "Its node has yet to confirm the cancel".clone_into(&mut own.summary);
            "Bring the node back, and it stops the work".clone_into(&mut own.advice);
        }
        found.push(in_stage(stage, own));
        if !node.online && !is_for_run_on {
            absent.push((stage.to_owned(), node));
        }
    }
    Ok((found, absent))
}

fn waiting_for(node: &str, evidence: &str) -> Finding {
    let advice = match evidence.contains(AWAITS_RETIREMENT) {
        true => "Wait for that retirement to end, or resume it if it has stopped",
        false => "Bring the node back or let it finish; `--online` leaves out offline nodes",
    };
    Finding {
        nodes: vec![node.to_owned()],
        ..finding(
            "waiting_for_nodes",
            "The work cannot reach its node",
            evidence,
            advice,
        )
    }
}
