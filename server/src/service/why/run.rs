//! Gathers the evidence for a run: its failed and running steps, and what keeps others from starting.

use std::collections::BTreeSet;

use dialhome_shared::api::{Diagnosis, Failure, Finding, RunningStep, StepResult};
use dialhome_shared::causes::{self, Line};
use dialhome_shared::id::JobId;
use dialhome_shared::metrics::MachineState;
use dialhome_shared::step::Status;
use dialhome_shared::units::Span;

use super::{Diagnoses, LASTING, diagnose_node, difference, recent, waits};
use crate::clock::now;
use crate::domain::findings::{self, finding};
use crate::domain::node::{AWAITS_RETIREMENT, Node};
use crate::domain::run::{Blocker, Run};
use crate::domain::series;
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
    pub async fn why_run(&self, id: &str) -> Result<Diagnosis> {
        let mut db = self.database.read().await?;
        let run = lookup::run(&mut db, id).await?;
        let (mut found, mut absent) = blockers(&mut db, &run).await?;
        let mut troubled = Vec::new();
        for (job, step) in steps::failed_or_running(&mut db, id, MAX_STEPS).await? {
            troubled.push(load(&mut db, job, step, &mut absent).await?);
        }
        for node in absent.iter().take(MAX_NODES) {
            found.extend(diagnose_node(&mut db, node).await?.0);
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
        let because = if run.message.is_empty() {
            String::new()
        } else {
            format!("; {}", run.message)
        };
        let state = if run.status.is_final() {
            "ended as"
        } else {
            "is"
        };
        diagnosis.summary = format!("{id} {state} {}{because}", run.status);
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

/// Adds the node that the step ran on to `absent`, if that is away and may be the cause.
async fn load(
    db: &mut Db,
    job: JobId,
    step: StepResult,
    absent: &mut Vec<Node>,
) -> Result<Troubled> {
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
            let sample = series::sustained(&recent(db, &node).await?, LASTING)
                .filter(|_| age >= Some(LASTING));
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
    if machine_state.is_none() && step.status != Status::Failed {
        absent.extend(node.filter(|node| !node.online));
    }
    Ok(Troubled {
        step,
        lines,
        machine_state,
        runner,
    })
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
        found.push(waiting_for(&step.node, &step.message));
    }
    found
}

/// What keeps stages and jobs from starting, and the nodes that they wait for.
async fn blockers(db: &mut Db, run: &Run) -> Result<(Vec<Finding>, Vec<Node>)> {
    let mut found = Vec::new();
    let mut absent = Vec::new();
    for stage in &run.stages {
        match stage.progress.blocker {
            Some(Blocker::Requirement) => {
                found.push(findings::step::requirement_unmet(&stage.progress.message))
            }
            Some(Blocker::Nodes) => {
                let advice = "Boot the missing machines, check that their tokens carry the labels, or lower `count`";
                found.push(finding(
                    "waiting_for_nodes",
                    format!("The stage {} lacks nodes", stage.plan.name),
                    &stage.progress.message,
                    advice,
                ));
                let matching = lookup::select(
                    db,
                    Some(&stage.plan.target),
                    run.options.scope.as_ref(),
                    "",
                    usize::MAX,
                )
                .await?;
                absent.extend(matching.into_iter().filter(|node| !node.online));
            }
            Some(Blocker::LostPick) if run.is_standing() => {
                found.push(waits::lost_pick(run, stage))
            }
            Some(Blocker::LostPick) | None => {}
        }
    }
    for StuckJob {
        node,
        reason,
        is_for_run_on,
        ..
    } in stuck_jobs::find(db, &run.id, MAX_NODES).await?
    {
        found.push(waiting_for(&node.name, &reason));
        absent.extend(Some(node).filter(|node| !node.online && !is_for_run_on));
    }
    Ok((found, absent))
}

fn waiting_for(node: &str, evidence: &str) -> Finding {
    let advice = match evidence.contains(AWAITS_RETIREMENT) {
        true => "Let that retirement end, or go on with it if it has stopped",
        false => "Bring the node back or let it finish; `--online` leaves out those that are away",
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
