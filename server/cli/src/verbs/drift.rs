//! `dialhome drift`: says whether the nodes are as a plan asks, and changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use dialhome_shared::api::{Event, NewPlan, NewRun, Run, StepResult};
use dialhome_shared::selector::Selector;
use dialhome_shared::step::{Drift, Status};
use dialhome_shared::text::{count, harmless, some_names};
use serde_json::json;

use super::apply::{self, Start};
use super::schedule::When;
use crate::client::Client;
use crate::failure::{DRIFT_FOUND, Failure, Result, WORK_FAILED};
use crate::follow::Follower;
use crate::follow::waiting::WaitingNotes;
use crate::interrupt::{Interrupt, OnCtrlC};
use crate::json::{self, Format};
use crate::{output, plan_file};

/// Of one step's output. `dialhome logs` has the rest.
const MAX_DIFF_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 no drift, 4 drift found, 1 the check could not be completed."
)]
pub struct Args {
    /// A plan in YAML or JSON; the files that it names are relative to its folder
    plan: PathBuf,
    #[command(flatten)]
    vars: plan_file::Vars,
    /// Check only these nodes; templates still see the other nodes and their outputs from the plan's last run
    #[arg(long, value_name = "SELECTOR")]
    only: Option<Selector>,
    /// Leave out nodes that are not online now
    #[arg(long, conflicts_with = "timing")]
    online: bool,
    #[command(flatten)]
    start: Start,
    #[command(flatten)]
    when: When,
    #[command(flatten)]
    format: Format,
}

struct Compared {
    step: StepResult,
    /// Empty unless it differs, or could not be compared.
    output: String,
}

impl Args {
    pub fn execute(self, client: Result<Client>) -> Result {
        let (plan, mut client) = plan_file::send(&self.plan, &self.vars, client)?;
        let plan = NewPlan {
            drift: true,
            only: self.only,
            ..plan
        };
        let start_within = self.start.start_within;
        if self.when.is_given() {
            return self
                .when
                .create(&mut client, plan, start_within, &self.format);
        }
        let request = NewRun {
            plan: Some(plan),
            start_within,
            online: self.online,
            ..NewRun::default()
        };
        if self.start.detach {
            return apply::detach(
                &apply::create_run(&mut client, "/v1/runs", &request)?,
                &self.format,
            );
        }
        let interrupt = Interrupt::listen(OnCtrlC::Detach)?;
        let run = apply::create_run(&mut client, "/v1/runs", &request)?;
        interrupt.set_run(&run.id);
        if !self.format.json {
            return follow(&mut client, run);
        }
        let (run, steps) = collect(&mut client, run)?;
        json::print(&steps.iter().map(Compared::json).collect::<Vec<_>>())?;
        conclude(&run, &steps)
    }
}

/// Prints what differs, once the check has ended.
pub fn follow(client: &mut Client, run: Run) -> Result {
    let (run, steps) = collect(client, run)?;
    output::print(String::from_iter(
        steps.iter().filter_map(Compared::difference),
    ))?;
    conclude(&run, &steps)
}

/// Gives the check as it ended, and its exit code.
pub fn wait(client: &mut Client, run: Run) -> Result<(Run, Result)> {
    let (run, steps) = collect(client, run)?;
    let verdict = conclude(&run, &steps);
    Ok((run, verdict))
}

/// By node, and then by step.
fn collect(client: &mut Client, mut run: Run) -> Result<(Run, Vec<Compared>)> {
    let mut outputs: BTreeMap<(String, u32), Vec<u8>> = BTreeMap::new();
    let mut steps = BTreeMap::new();
    let mut follower = Follower::new(&run.id);
    let mut waiting = WaitingNotes::default();
    while let Some(feed) = follower.next(client)? {
        waiting
            .update(&feed.waiting)
            .iter()
            .for_each(|line| output::note(harmless(line)));
        run = feed.run;
        for event in feed.events {
            match event {
                Event::Output {
                    node,
                    number,
                    output,
                    ..
                } => {
                    let held = outputs.entry((node, number)).or_default();
                    held.extend(
                        output
                            .data
                            .iter()
                            .take(MAX_DIFF_BYTES.saturating_sub(held.len())),
                    );
                }
                Event::Step(step) if step.status.is_final() => {
                    let key = (step.node.clone(), step.number);
                    let output = outputs
                        .remove(&key)
                        .filter(|_| step.drift != Some(Drift::Same));
                    let output = String::from_utf8_lossy(&output.unwrap_or_default()).into_owned();
                    steps.entry(key).or_insert(Compared { step, output });
                }
                Event::Step(_) | Event::Unknown => {}
            }
        }
    }
    Ok((run, steps.into_values().collect()))
}

impl Compared {
    fn differs(&self) -> Option<bool> {
        match self.step.drift? {
            Drift::Same => Some(false),
            Drift::Differs => Some(true),
            Drift::NoWayToTell => None,
        }
    }

    /// What an apply would do, or why it would fail, and then the step's output.
    fn diff(&self) -> Option<String> {
        let StepResult {
            status, message, ..
        } = &self.step;
        let first = match status {
            Status::Succeeded if message.is_empty() => "`changed_if` is true".to_owned(),
            Status::Succeeded => message.clone(),
            _ => format!("would fail: {message}"),
        };
        (self.differs() == Some(true)).then(|| format!("{first}\n{}", self.output))
    }

    fn json(&self) -> serde_json::Value {
        let StepResult {
            stage,
            node,
            number,
            name,
            message,
            ..
        } = &self.step;
        json!({
            "stage": stage, "node": node, "number": number, "name": name,
            "differs": self.differs(), "diff": self.diff(), "message": message,
        })
    }

    fn difference(&self) -> Option<String> {
        let StepResult {
            node, number, name, ..
        } = &self.step;
        let diff = self.diff()?;
        let lines = diff.lines().map(|line| format!("    {}\n", harmless(line)));
        Some(
            harmless(&format!("{node}: step {number} ({name}) differs"))
                + "\n"
                + &lines.collect::<String>(),
        )
    }
}

/// Why some of it could not be compared. Nodes with the same cause share a line.
fn doubts(run: &Run, steps: &[Compared]) -> Vec<String> {
    let mut causes: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for Compared { step, .. } in steps
        .iter()
        .filter(|compared| compared.step.drift.is_none())
    {
        let cause = match step.attempts {
            _ if step.message.starts_with("not run") => continue,
            0 => step.message.clone(),
            _ => format!(
                "step {} ({}) could not be compared: {}",
                step.number, step.name, step.message
            ),
        };
        causes.entry(cause).or_default().insert(&step.node);
    }
    let of_nodes = causes
        .into_iter()
        .map(|(cause, nodes)| format!("{}: {cause}", some_names(&Vec::from_iter(nodes))));
    let stages = run
        .stages
        .iter()
        .filter(|stage| !stage.message.is_empty() && run.message.is_empty());
    let of_stages = stages.map(|stage| format!("Stage {}: {}", stage.name, stage.message));
    let of_run = (!run.message.is_empty()).then(|| run.message.clone());
    of_nodes.chain(of_stages).chain(of_run).collect()
}

fn conclude(run: &Run, steps: &[Compared]) -> Result {
    let doubts = doubts(run, steps);
    doubts
        .iter()
        .for_each(|doubt| output::note(harmless(doubt)));
    let with = |drift| {
        steps
            .iter()
            .map(|compared| &compared.step)
            .filter(move |step| step.drift == Some(drift))
    };
    let unknown: BTreeMap<u32, &String> = with(Drift::NoWayToTell)
        .map(|step| (step.number, &step.name))
        .collect();
    if !unknown.is_empty() {
        let names: Vec<String> = unknown
            .iter()
            .map(|(number, name)| format!("step {number} ({name})"))
            .collect();
        output::note(harmless(&format!(
            "Cannot check {}; add `creates`, `unless` or `read_only` to make a step checkable",
            some_names(&names)
        )));
    }
    let drifted: BTreeSet<&String> = with(Drift::Differs).map(|step| &step.node).collect();
    let nodes = count(run.nodes as usize, "node");
    let is_sure = doubts.is_empty() && run.status == Status::Succeeded;
    let (found, result) = match with(Drift::Differs).count() {
        0 if is_sure => (format!("nothing differs on {nodes}"), Ok(())),
        0 => ("it could not tell".to_owned(), Err(WORK_FAILED)),
        steps => {
            let verb = if steps == 1 { "differs" } else { "differ" };
            (
                format!(
                    "{} {verb} on {} of {nodes}",
                    count(steps, "step"),
                    drifted.len()
                ),
                Err(DRIFT_FOUND),
            )
        }
    };
    output::note(harmless(&format!(
        "Drift check {} of {}: {found}",
        run.id, run.name
    )));
    result.map_err(Failure::silent)
}
