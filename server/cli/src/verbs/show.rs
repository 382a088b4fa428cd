//! `dialhome show`: a run and each of its steps.

use dialhome_shared::api::{Feed, NodeState, Outcome, Run, Stage, StepCommand, StepResult};
use dialhome_shared::name;
use dialhome_shared::step::{Command, Drift};
use dialhome_shared::text::shorten;
use dialhome_shared::units::{Size, Span};
use serde::Serialize;

use crate::client::{Client, run_path};
use crate::failure::Result;
use crate::follow::stages;
use crate::json::{self, Format};
use crate::output;
use crate::table::{self, optional};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: Which,
    /// Only the steps with this status
    #[arg(long)]
    status: Option<NodeState>,
    /// Show only the step with this number, including its full command
    #[arg(long, value_name = "N")]
    step: Option<u32>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Which {
    /// A run's ID from `dialhome runs`, a prefix of the ID, or `last` for your newest run
    #[arg(value_parser = super::word)]
    run: String,
}

impl Which {
    pub fn path(&self, rest: &str) -> String {
        run_path(&self.run, rest)
    }

    /// Before several requests, since `last` may come to mean another run between them.
    pub fn resolve(&mut self, client: &mut Client) -> Result {
        if !name::is_run_id(&self.run) {
            self.run = client.get::<Run>(&self.path(""))?.id;
        }
        Ok(())
    }
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub run: Run,
    pub steps: Vec<StepResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<Command>,
}

impl Report {
    pub fn fetch(client: &mut Client, run: Run) -> Result<Self> {
        let steps = client.list(&run_path(&run.id, "/steps"))?;
        Ok(Self {
            run,
            steps,
            command: None,
        })
    }
}

impl Args {
    pub fn execute(mut self, client: &mut Client) -> Result {
        self.run.resolve(client)?;
        let run = client.get(&self.run.path(""))?;
        let mut report = Report::fetch(client, run)?;
        self.narrow(client, &mut report)?;
        if self.format.json {
            return json::print(&report);
        }
        let Report {
            run,
            steps,
            command,
        } = report;
        let mut head = vec![
            ("Run", run.id.clone()),
            ("Name", run.name.clone()),
            ("Target", run.targets()),
            ("Status", super::runs::status(&run)),
            (
                "Created",
                format!("{} ({})", run.created_at, table::ago(run.created_at)),
            ),
        ];
        head.extend(Some(("Message", run.message.clone())).filter(|_| !run.message.is_empty()));
        head.extend(
            run.finished_at
                .map(|end| ("Took", end.since(run.created_at).rounded().to_string())),
        );
        head.extend(run.retry_of.clone().map(|earlier| ("Retry of", earlier)));
        head.extend(run.retried_as.clone().map(|later| ("Retried as", later)));
        head.extend(run.operator.clone().map(|name| ("Issued by", name)));
        let command = command
            .map(|command| command.describe())
            .unwrap_or_default();
        head.extend(command.lines().map(|line| ("Command", line.to_owned())));
        head.extend(run.retires.clone().map(|node| ("Retires", node)));
        head.extend(run.next_run.clone().map(|next| ("Goes on in", next)));
        let is_worth_a_line = |stage: &&Stage| {
            run.stages.len() > 1 || !stage.message.is_empty() && run.message.is_empty()
        };
        head.extend(
            run.stages
                .iter()
                .filter(is_worth_a_line)
                .map(|stage| ("Stage", stages::state(stage))),
        );
        if !run.status.is_final() {
            let feed: Feed = client.get(&self.run.path("/feed?after=0&wait=0s"))?;
            head.extend(
                feed.waiting
                    .iter()
                    .map(|entry| ("Waiting for", format!("{}: {}", entry.node, entry.reason))),
            );
        }
        let head = table::align(
            head.into_iter()
                .map(|(key, value)| [format!("{key}:"), value]),
        );
        let header = [
            "NODE", "STEP", "NAME", "STATUS", "CHANGED", "EXIT", "TRIES", "TOOK", "CPU", "MEMORY",
            "MESSAGE",
        ];
        output::print(format!(
            "{head}\n{}",
            table::render(header, steps.into_iter().map(|step| row(&run, step)))
        ))
    }

    fn narrow(&self, client: &mut Client, report: &mut Report) -> Result {
        let has_status = |step: &StepResult, wanted| match step.outcome {
            Outcome::Differs => wanted == NodeState::Differs,
            _ if wanted == NodeState::CouldNotTell => report.run.drift && step.drift.is_none(),
            _ => wanted == step.status.into(),
        };
        report.steps.retain(|step| {
            self.status.is_none_or(|wanted| has_status(step, wanted))
                && self.step.is_none_or(|number| number == step.number)
        });
        let Some(number) = self.step else {
            return Ok(());
        };
        match client.get::<StepCommand>(&self.run.path(&format!("/command?step={number}"))) {
            Err(refusal) if refusal.has_code("forbidden") => {
                output::note(format!("The command is not shown: {refusal}"))
            }
            found => report.command = found?.command,
        }
        Ok(())
    }
}

fn row(run: &Run, step: StepResult) -> [String; 11] {
    let has_run = step.attempts > 0;
    [
        match &step.ran_on {
            Some(other) => format!("{} (on {other})", step.node),
            None => step.node,
        },
        step.number.to_string(),
        shorten(
            &if run.stages.len() > 1 {
                format!("{}: {}", step.stage, step.name)
            } else {
                step.name
            },
            50,
        ),
        match step.outcome {
            Outcome::Tolerated if !run.drift => format!("{} (tolerated)", step.status),
            _ => step
                .drift
                .map_or(step.status.as_str(), Drift::as_str)
                .to_owned(),
        },
        optional(step.changed.then_some("yes")),
        optional(step.exit_code),
        optional(has_run.then_some(step.attempts)),
        optional(
            step.duration_ms
                .filter(|_| has_run)
                .map(|ms| Span(ms).rounded()),
        ),
        optional(step.usage.map(|usage| Span(usage.cpu_ms).rounded())),
        optional(step.usage.map(|usage| Size(usage.peak_memory_bytes))),
        step.message,
    ]
}
