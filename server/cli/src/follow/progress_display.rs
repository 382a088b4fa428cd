//! The progress by node that stays at the foot of a terminal.

use std::io::IsTerminal;
use std::time::Duration;

use console::{Style, Term, truncate_str};
use dialhome_shared::api::{StepResult, Waiting};
use dialhome_shared::step::Status;
use dialhome_shared::text::harmless;
use indicatif::{ProgressBar, ProgressStyle};

use super::stages::{Place, position};
use super::summary::status_counts;
use super::tracker::Tracker;
use crate::output;

const MAX_ROWS: usize = 12;
const BAR_CELLS: u64 = 10;
const TICK: Duration = Duration::from_millis(120);

pub struct ProgressDisplay(ProgressBar);

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

impl ProgressDisplay {
    /// A pager or `tee` on stdout would write over it, so both streams must be the terminal.
    pub fn on_terminal() -> Option<Self> {
        let bar = ProgressBar::new_spinner();
        if bar.is_hidden() || !std::io::stdout().is_terminal() {
            return None;
        }
        bar.set_style(ProgressStyle::with_template("{spinner} {elapsed} {msg}").ok()?);
        bar.enable_steady_tick(TICK);
        output::keep_below(&bar);
        Some(Self(bar))
    }

    pub fn draw(&self, tracker: &Tracker, waiting: &[Waiting]) {
        let (height, width) = Term::stderr().size();
        let room = MAX_ROWS.min(usize::from(height) / 2);
        let is_waiting = |step: &&StepResult| waiting.iter().any(|entry| entry.node == step.node);
        let mut steps: Vec<_> = tracker
            .nodes
            .values()
            .filter(|step| !is_waiting(step))
            .collect();
        if steps.len() + waiting.len() > room {
            // In a big fleet the rows go to nodes at work, then to those that failed.
            steps.sort_by_key(|step| (tracker.ending(step).map(Status::is_good), &step.node));
        }
        let mut rows: Vec<_> = steps
            .iter()
            .take(room)
            .map(|step| row(tracker, step))
            .collect();
        let stuck = waiting.iter().map(|entry| {
            (
                &entry.node,
                Status::Pending,
                format!("waiting: {}", entry.reason),
            )
        });
        rows.truncate(room - waiting.len().min(room / 2));
        rows.extend(stuck.take(room - rows.len()));
        rows.sort();

        let name_width = rows.iter().map(|(node, ..)| node.len()).max().unwrap_or(0);
        let fit = |text: String| {
            truncate_str(
                &harmless(&text).replace('\t', " "),
                usize::from(width).max(2) - 1,
                "…",
            )
            .into_owned()
        };
        let awaited = tracker
            .run
            .stages
            .iter()
            .find(|stage| stage.status == Status::Pending && !stage.message.is_empty());
        let mut text = awaited.map_or_else(
            || status_counts(tracker),
            |stage| {
                truncate_str(
                    &fit(stage.message.clone()),
                    usize::from(width).max(20) - 12,
                    "…",
                )
                .into_owned()
            },
        );
        for (node, status, doing) in &rows {
            text += &format!(
                "\n{}",
                colour(*status).apply_to(fit(format!("  {node:name_width$}  {doing}")))
            );
        }
        match (tracker.run.nodes as usize).saturating_sub(rows.len()) {
            more @ 1.. if !rows.is_empty() => text += &format!("\n  … and {more} more"),
            _ => {}
        }
        self.0.set_message(text);
    }
}

fn row<'a>(tracker: &Tracker, step: &'a StepResult) -> (&'a String, Status, String) {
    let place = Place::of(&tracker.run, step.number);
    let total = place.total.max(1);
    let done = place
        .rank(step.number)
        .saturating_sub(u32::from(!step.status.is_final() || step.halted))
        .min(total);
    let filled = u64::from(done) * BAR_CELLS / u64::from(total);
    let bar: String = (0..BAR_CELLS)
        .map(|cell| if cell < filled { '█' } else { '░' })
        .collect();
    let ending = tracker.ending(step);
    let doing = match (ending, tracker.unfinished_line(step)) {
        (Some(Status::Succeeded), _) => "done".to_owned(),
        (Some(Status::Skipped), _) => "never touched".to_owned(),
        (Some(status), _) => format!("{status} at {}", step.name),
        (None, _) if step.status == Status::Cancelling => format!("cancelling {}", step.name),
        (None, Some(line)) => format!("{}: {line}", step.name),
        (None, None) => step.name.clone(),
    };
    let stage = if tracker.run.stages.len() > 1 {
        format!("{}: ", step.stage)
    } else {
        String::new()
    };
    (
        &step.node,
        ending.unwrap_or(Status::Running),
        format!(
            "{bar} {}  {stage}{doing}",
            position(&tracker.run, step.number)
        ),
    )
}

pub fn colour(status: Status) -> Style {
    let style = Style::new().for_stderr();
    match status {
        Status::Running => style,
        Status::Succeeded => style.green(),
        Status::Skipped => style.dim(),
        Status::Pending | Status::Cancelling | Status::Cancelled => style.yellow(),
        Status::Failed | Status::TimedOut | Status::Interrupted => style.red(),
    }
}
