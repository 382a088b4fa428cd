//! Shows a run as lines that carry each node's name, with progress and a summary on stderr.

use std::io::{self, ErrorKind};

use dialhome_shared::api::Run;
use dialhome_shared::step::{Status, Stream};
use dialhome_shared::text::{count, harmless};

use super::Follower;
use super::progress_display::{self, ProgressDisplay};
use super::stages;
use super::summary;
use super::tracker::{Print, Tracker};
use super::waiting::WaitingNotes;
use crate::client::Client;
use crate::failure::{Failure, Result, WORK_FAILED};
use crate::findings::Causes;
use crate::json::Format;
use crate::output;

#[derive(Default)]
pub struct Shown {
    pub without_output: bool,
    /// Of a standing plan, which is otherwise left once the nodes that were there are done.
    pub late_joiners: bool,
}

impl Shown {
    /// A JSON document must have stdout to itself.
    pub fn beside(format: &Format) -> Self {
        Self {
            without_output: format.json,
            late_joiners: false,
        }
    }
}

pub fn verdict(run: &Run) -> Result {
    if run.outcome().is_good() {
        Ok(())
    } else {
        Err(Failure::silent(WORK_FAILED))
    }
}

/// Gives the run as it ended.
pub fn follow(client: &mut Client, run: Run, shown: Shown) -> Result<Run> {
    let retry = run
        .retry_of
        .as_ref()
        .map(|earlier| format!(", a retry of {earlier}"))
        .unwrap_or_default();
    let size = match run.stages.len() {
        2.. => format!(" in {}", count(run.stages.len(), "stage")),
        _ if run.nodes > 0 => format!(" on {}", count(run.nodes as usize, "node")),
        _ => String::new(),
    };
    let kind = summary::kind(&run);
    output::note(format!("{kind} {}: {}{size}{retry}", run.id, run.name));
    stages::news(None, &run).iter().for_each(output::note);
    let progress_display = ProgressDisplay::on_terminal();
    let mut screen = Screen {
        shows_output: !shown.without_output,
        has_board: progress_display.is_some(),
        fault: None,
    };
    let mut follower = Follower::new(&run.id);
    follower.stops_at_result = !shown.late_joiners;
    let mut tracker = Tracker::new(run);
    tracker.has_summary = !(shown.late_joiners && tracker.run.standing);
    let mut waiting = WaitingNotes::default();
    while let Some(feed) = follower.next(client)? {
        let news = stages::news(Some(&tracker.run), &feed.run);
        tracker.run = feed.run;
        let mut prints: Vec<_> = feed
            .events
            .into_iter()
            .flat_map(|event| tracker.apply(event))
            .collect();
        prints.extend(
            waiting
                .update(&feed.waiting)
                .into_iter()
                .chain(news)
                .map(|line| Print::Progress(Status::Pending, line)),
        );
        if let Some(progress_display) = &progress_display {
            progress_display.draw(&tracker, &feed.waiting);
        }
        if !prints.is_empty() {
            output::around_board(|| prints.into_iter().for_each(|print| screen.show(print)));
        }
    }
    drop(progress_display);
    // One node's last lines are just above, unless they went elsewhere.
    let has_shown_output = screen.shows_output && tracker.run.nodes == 1 && output::is_one_place();
    let mut faults = tracker.outcomes.faults.keys();
    let causes =
        match tracker.run.outcome().is_failure() || faults.any(|fault| fault.status.is_failure()) {
            true => Causes::of_run(client, &tracker.run.id),
            false => Causes::default(),
        };
    summary::render(&tracker, !has_shown_output, causes)
        .iter()
        .for_each(output::note);
    match screen.fault {
        Some(error) if error.kind() != ErrorKind::BrokenPipe => Err(Failure::new(
            WORK_FAILED,
            format!("cannot write the run's output: {error}"),
        )),
        _ => Ok(tracker.run),
    }
}

struct Screen {
    shows_output: bool,
    has_board: bool,
    /// Why stdout takes no more. The run is still followed, as its result is the exit code.
    fault: Option<io::Error>,
}

impl Screen {
    fn show(&mut self, print: Print) {
        match print {
            Print::Output(text) if self.shows_output && self.fault.is_none() => {
                self.fault = output::write(Stream::Stdout, text.as_bytes()).err();
                if let Some(error) = &self.fault {
                    progress(
                        Status::Pending,
                        &format!("No more output is shown ({error}); the run continues"),
                    );
                }
            }
            Print::Output(_) => {}
            Print::Progress(Status::Running, _) if self.has_board => {}
            Print::Heading(line) => progress(Status::Running, &line),
            Print::Progress(status, line) => progress(status, &line),
        }
    }
}

fn progress(status: Status, line: &str) {
    let line = format!(
        "{}\n",
        progress_display::colour(status).apply_to(harmless(line))
    );
    let _ = output::write(Stream::Stderr, line.as_bytes());
}
