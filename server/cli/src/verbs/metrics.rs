//! `dialhome metrics`: a node's samples, as charts, JSON or CSV.

use dialhome_shared::api::Metric;
use dialhome_shared::metrics::Sample;
use dialhome_shared::units::{Size, Span};

use super::node::Which;
use crate::chart::{self, CHARTS};
use crate::client::{Client, query, run_path};
use crate::failure::Result;
use crate::json::{self, Format};
use crate::{output, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    node: Which,
    /// How far back to go
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    since: Span,
    /// Show the time around a step of this run instead; a failed step's metrics are kept as long as the run
    #[arg(long, requires = "step", conflicts_with = "since")]
    run: Option<String>,
    /// The number of the step, for --run
    #[arg(long, requires = "run", value_name = "N")]
    step: Option<u32>,
    /// Print every metric as CSV, one sample per line
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn execute(self, client: &mut Client) -> Result {
        let width = console::Term::stdout()
            .size_checked()
            .map_or(80, |(_, columns)| usize::from(columns))
            .clamp(40, 160)
            - 2;
        let is_chart = !self.csv && !self.format.json;
        let metrics: Vec<Metric> = match &self.run {
            Some(run) => {
                let which = [
                    ("node", Some(self.node.node.clone())),
                    ("step", self.step.map(|step| step.to_string())),
                ];
                client
                    .get::<dialhome_shared::api::Page<Metric>>(&query(
                        &run_path(run, "/metrics"),
                        which,
                    ))?
                    .items
            }
            None => {
                let step = Some(Span(self.since.0 / 900))
                    .filter(|step| is_chart && *step > Span::seconds(10));
                client.list(&query(
                    &self.node.path("/metrics"),
                    [
                        ("since", Some(self.since.to_string())),
                        ("step", step.map(|step| step.to_string())),
                    ],
                ))?
            }
        };
        match &metrics[..] {
            _ if self.format.json => json::print(&metrics),
            _ if self.csv => output::print(csv(&metrics)),
            [] => {
                output::note("No samples in that time; an agent takes one every 10s");
                Ok(())
            }
            [first, ..] => output::print(charts(&metrics, first, width)),
        }
    }
}

fn csv(metrics: &[Metric]) -> String {
    let names: Vec<&str> = Sample::FIGURES.iter().map(|(name, _)| *name).collect();
    let line = |metric: &Metric| {
        let figures =
            metric.sample.figures().into_iter().map(|figure| {
                table::optional(figure.map(|figure| (figure * 100.0).round() / 100.0))
            });
        format!(
            "{},{}\n",
            metric.time,
            figures.collect::<Vec<_>>().join(",")
        )
    };
    format!("time,{}\n", names.join(",")) + &metrics.iter().map(line).collect::<String>()
}

fn charts(metrics: &[Metric], first: &Metric, width: usize) -> String {
    let Metric { time, sample } = metrics.last().unwrap_or(first);
    let mut text: String = CHARTS
        .iter()
        .filter_map(|chart| chart.draw(metrics, (first.time, *time), width))
        .collect();
    let start = table::ago(first.time);
    let end = table::ago(*time);
    let room = width.saturating_sub(start.len());
    text += &format!("└{}\n {start}{end:>room$}\n", "─".repeat(width));
    let column = Span(time.since(first.time).0 / width as u64).max(Span::seconds(1));
    text += &format!(
        " Each column shows the highest value in its {}.\n\n",
        column.rounded()
    );
    let filesystems = sample.filesystems.iter().map(|found| {
        let used =
            [found.space_percent(), found.inodes_percent()].map(|used| chart::percent(used.into()));
        [
            found.mount.clone(),
            Size(found.size_bytes).to_string(),
            Size(found.free_bytes).to_string(),
            used[0].clone(),
            used[1].clone(),
        ]
    });
    text += &table::render(
        ["FILESYSTEM", "SIZE", "FREE", "USED", "INODES"],
        filesystems,
    );
    if !sample.processes.is_empty() {
        let programs = sample.processes.iter().map(|program| {
            [
                program.name.clone(),
                program.count.to_string(),
                format!("{}%", program.cpu_percent),
                Size(program.memory_bytes).to_string(),
            ]
        });
        text += &format!(
            "\n{}",
            table::render(["PROGRAM", "PROCESSES", "CPU", "MEMORY"], programs)
        );
    }
    text
}
