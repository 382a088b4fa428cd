//! Passes one command's output through byte for byte, and works out the exit code.

use std::time::Duration;

use dialhome_shared::api::{Event, Output, ReadProgress, Run, StepResult};
use dialhome_shared::step::{Status, Stream};
use http::Method;
use serde::de::IgnoredAny;

use super::Follower;
use super::position::Position;
use super::waiting::WaitingNotes;
use crate::client::{Client, Outage, run_path};
use crate::failure::{Failure, OWN_FAILURE, Result, TIMED_OUT};
use crate::findings::{self, Causes};
use crate::{interrupt, output};

const REPORT_EVERY_BYTES: u64 = 1 << 20;
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);
/// A shell reports death by signal N as this plus N.
const SIGNAL_BASE: i32 = 128;

#[derive(Default)]
struct Delivery {
    position: Position,
    reported: u64,
    missing: u64,
}

/// Gives the exit code.
pub fn follow(client: &mut Client, run: &Run) -> Result<u8> {
    let id = &run.id;
    let mut follower = Follower::new(id);
    let mut waiting = WaitingNotes::default();
    let mut delivery = Delivery::default();
    let mut last = None;
    while let Some(feed) = follower.next(client)? {
        for event in feed.events {
            match event {
                Event::Output { output, .. } => delivery.deliver(client, id, &output)?,
                Event::Step(step) => last = Some(step),
                Event::Unknown => {}
            }
        }
        waiting
            .update(&feed.waiting)
            .iter()
            .for_each(|line| output::note(format!("dialhome: {line} ({id})")));
    }
    let step =
        last.ok_or_else(|| Failure::new(OWN_FAILURE, format!("run {id} ended with no result")))?;
    let (code, explanation) = conclude(&step);
    if let Some(explanation) = explanation {
        output::note(format!("dialhome: {explanation} ({id})"));
    }
    if step.status.is_failure() {
        print_cause(client, id, &step);
    }
    match delivery.missing + delivery.position.finish(step.output_bytes) {
        0 => Ok(code),
        missing => Err(Failure::new(
            OWN_FAILURE,
            format!(
                "{missing} bytes of output were cut or could not be delivered; the command itself: {}; \
                 `dialhome logs {id}` gives what was kept",
                step.status
            ),
        )),
    }
}

/// Nothing is added to the output of a command whose failure has no cause to show.
fn print_cause(client: &mut Client, run: &str, step: &StepResult) {
    let mut causes = Causes::of_run(client, run);
    let Some(failure) = causes.0.failures.pop() else {
        return;
    };
    let lines = match causes.take(|_| true, &failure.last_lines) {
        none if none.is_empty() && step.status == Status::TimedOut => {
            findings::observations(&failure)
        }
        found => found,
    };
    lines.iter().for_each(output::note);
}

impl Delivery {
    fn deliver(&mut self, client: &mut Client, run: &str, chunk: &Output) -> Result {
        let (cut, fresh) = self.position.advance(chunk);
        self.missing = self.missing.saturating_add(cut);
        match (output::write(chunk.stream, fresh), chunk.stream) {
            (Ok(()), _) => {}
            (Err(_), Stream::Stderr | Stream::Product) => {
                self.missing = self.missing.saturating_add(fresh.len() as u64)
            }
            (Err(error), Stream::Stdout) => {
                let asked = Outage::at_most(CANCEL_PATIENCE)
                    .retry(|| interrupt::request_cancel(client, run));
                let fate = match asked {
                    Ok(()) => format!("{run} is cancelled unless it had ended"),
                    Err(error) => format!("{run} could not be cancelled: {error}"),
                };
                return Err(Failure::new(
                    OWN_FAILURE,
                    format!("cannot write to stdout: {error}; {fate}"),
                ));
            }
        }
        let offset = self.position.0;
        if offset - self.reported >= REPORT_EVERY_BYTES {
            // The server holds the command back until it hears this, so it must arrive.
            let path = run_path(run, "/read");
            Outage::endless().retry(|| {
                client.send::<IgnoredAny>(Method::POST, &path, &ReadProgress { offset })
            })?;
            self.reported = offset;
        }
        Ok(())
    }
}

/// The exit code, and words for whatever a plain exit of the command does not explain.
fn conclude(step: &StepResult) -> (u8, Option<String>) {
    let colon = if step.message.is_empty() { "" } else { ": " };
    let explanation = format!("{}: {}{colon}{}", step.node, step.status, step.message);
    match (step.status, step.exit_code) {
        (Status::Succeeded, _) => (0, None),
        (Status::TimedOut, _) => (TIMED_OUT, Some(explanation)),
        (Status::Failed, Some(code @ 1..=255)) => {
            // 126 and 127 stand for a program that could not be started.
            let is_special = matches!(code, 126 | 127) || code > SIGNAL_BASE;
            (code as u8, is_special.then_some(explanation))
        }
        _ => (OWN_FAILURE, Some(explanation)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_exited_gives_its_own_code() {
        let ended = |status: &str, exit_code: Option<i32>| {
            let step = serde_json::json!({"stage": "", "node": "a", "node_id": "a", "number": 1, "name": "x",
                "status": status, "exit_code": exit_code, "attempts": 1, "changed": false, "message": "",
                "halted": true, "output_bytes": 0});
            let (code, explanation) = conclude(&serde_json::from_value(step).unwrap());
            (code, explanation.is_some())
        };
        assert_eq!(ended("succeeded", Some(0)), (0, false));
        assert_eq!(ended("failed", Some(7)), (7, false));
        assert_eq!(ended("failed", Some(137)), (137, true));
        assert_eq!(ended("timed_out", Some(143)), (124, true));
        for (status, code) in [
            ("failed", None),
            ("failed", Some(256)),
            ("interrupted", None),
            ("cancelled", Some(0)),
        ] {
            assert_eq!(ended(status, code), (255, true));
        }
    }
}
