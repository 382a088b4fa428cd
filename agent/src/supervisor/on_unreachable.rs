//! `on_unreachable`: after a step, waits for the agent to reach the server anew, and else takes the step back.
//!
//! It runs in the supervisor, so it needs no agent to be alive. If it is cut short, the agent starts another that only checks.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use dialhome_shared::metrics::Cause;
use dialhome_shared::step::{OnUnreachable, Status, Verdict};
use dialhome_shared::units::{MAX_MS, Span};
use dialhome_shared::{text, wire};

use super::attempt_spec::AttemptSpec;
use super::executor::{Executor, Sink};
use super::launch::Launcher;
use super::verdict::failed;
use crate::state::{disk_reserve, durable, link_request, wakeup};
use crate::work::LinkCheck;

/// Tools such as netplan return a moment before their change takes hold.
const TIME_TO_TAKE_HOLD: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The command's own limit. The step's may be far too short for it.
const UNDO_TIME: Span = Span::seconds(600);

/// `None` if there is no check to make, or it was cut short. Then the verdict is `Interrupted`.
pub fn check(
    attempt: &AttemptSpec,
    executor: &mut Executor,
    verdict: &mut Verdict,
    acted: bool,
) -> Option<LinkCheck> {
    let undo = attempt.step.on_unreachable.as_deref()?;
    let undone = record(attempt, "undone");
    let ended = record(attempt, "ended");
    if attempt.checks_link_after.is_some() {
        // The command never runs twice. It may have been the one that rebooted the machine.
        if let Some(earlier) = read(undone.clone()) {
            executor.cause = Some(Cause::LinkCut);
            *verdict = earlier;
            return Some(LinkCheck::Undone);
        }
        if let Some(earlier) = read(ended) {
            *verdict = earlier;
        }
    } else if !acted || verdict.status == Status::Succeeded && !verdict.changed {
        return Some(LinkCheck::Passed);
    } else if verdict.status == Status::Interrupted {
        return None;
    } else if attempt.step.capture.is_none() {
        // What it has captured would not outlast this process.
        verdict.message = executor.output.masked(&verdict.message);
        write(attempt, ended, verdict);
    }

    executor.go_on_regardless(Span(MAX_MS));
    let cause = match await_connection(attempt, executor, undo.after) {
        Ok(None) => return Some(LinkCheck::Passed),
        Ok(Some(cause)) => cause,
        Err(interrupted) => {
            *verdict = interrupted;
            return None;
        }
    };
    let say = |end: &str| Verdict {
        changed: true,
        ..failed(format!(
            "{} {} of this step, so it ran the on_unreachable command, which {end}. The last attempt: {cause}",
            OnUnreachable::HAS_RUN,
            undo.after
        ))
    };
    executor.cause = Some(Cause::LinkCut);
    write(attempt, undone.clone(), &say("was cut short"));
    *verdict = say(&run_undo(attempt, executor, undo));
    write(attempt, undone, verdict);
    Some(LinkCheck::Undone)
}

/// `None` once the agent has connected; else why it has not.
fn await_connection(
    attempt: &AttemptSpec,
    executor: &mut Executor,
    within: Span,
) -> Result<Option<String>, Verdict> {
    let request = link_request::file(&attempt.folder());
    executor.pause(TIME_TO_TAKE_HOLD)?;
    let began = Instant::now();
    let ask = || fs::write(&request, "");
    if let Err(error) = disk_reserve::for_records(&attempt.state, ask) {
        return Ok(Some(format!(
            "the agent could not be asked to dial: {error}"
        )));
    }
    wakeup::notify_agent(&attempt.state.wakeup_fifo());
    while request.exists() && began.elapsed() < within.duration() {
        executor.pause(POLL_INTERVAL)?;
    }
    let cause = match fs::read_to_string(&request).unwrap_or_default() {
        cause if !cause.is_empty() => text::shorten(&cause, 300),
        _ if attempt.state.has_agent() => "no answer yet".to_owned(),
        _ => "not made, as the agent is not running".to_owned(),
    };
    Ok(fs::remove_file(&request).is_ok().then_some(cause))
}

/// Completes "the command, which …".
fn run_undo(attempt: &AttemptSpec, executor: &mut Executor, undo: &OnUnreachable) -> String {
    executor.go_on_regardless(UNDO_TIME);
    executor.print_note("the server is unreachable; running the on_unreachable command");
    let command = Launcher::new(attempt, executor).and_then(|launcher| launcher.command(&undo.run));
    match command.and_then(|command| executor.run(command, Sink::Spool)) {
        Ok(exit) if exit.code == 0 => "succeeded".to_owned(),
        Ok(exit) => format!("failed with exit code {}", exit.code),
        Err(stopped) => format!("did not finish ({})", text::shorten(&stopped.message, 100)),
    }
}

/// A verdict that is kept for the next supervisor, in case this one is cut short.
fn record(attempt: &AttemptSpec, what: &str) -> PathBuf {
    attempt.folder().join(format!("{what}-{}", attempt.ordinal))
}

fn read(record: PathBuf) -> Option<Verdict> {
    serde_json::from_slice(&fs::read(record).ok()?).ok()
}

/// A full disk must not keep the node from coming back.
fn write(attempt: &AttemptSpec, record: PathBuf, verdict: &Verdict) {
    let json = wire::to_json(verdict);
    let _ = disk_reserve::for_records(&attempt.state, || {
        durable::replace(&record, json.as_bytes(), 0o600)
    });
    let _ = attempt.state.sync_step_folder(&attempt.folder());
}
