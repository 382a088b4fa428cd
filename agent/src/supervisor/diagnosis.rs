//! Has an inspector look at an attempt that has failed for good. Whatever becomes of that, the result stays as it is.

use std::time::{Duration, Instant};

use dialhome_shared::causes::{Inspection, Problem, Transcript};
use dialhome_shared::metrics::Cause;
use dialhome_shared::step::{Action, Content, Probe, Status, Verdict};
use dialhome_shared::text;

use super::attempt_spec::AttemptSpec;
use super::executor::Executor;
use super::launch::Launcher;
use super::measurements;
use crate::inspection::{self, Request, Task};
use crate::state::blobs;

/// For the look before the kill and the probes together. A failure is reported at most 3 s later for them.
const TIME: Duration = Duration::from_millis(2600);
const MAX_COMMAND: usize = 64 << 10;

pub fn inspect(
    attempt: &AttemptSpec,
    executor: &mut Executor,
    launcher: Option<&Launcher>,
    verdict: &Verdict,
    duration_ms: u64,
) -> Inspection {
    let has_timed_out = verdict.status == Status::TimedOut;
    let (mut found, spent) = executor
        .last_look
        .take()
        .filter(|_| has_timed_out)
        .unwrap_or_default();
    // Before the inspector adds its own work to the figures.
    found.delays = Some(measurements::delays(found.delays.unwrap_or_default()));
    let began = Instant::now();
    let service = match attempt.step.action.real() {
        Action::Service(service) if executor.cause == Some(Cause::ServiceFailed) => &*service.name,
        _ => "",
    };
    let connection = found
        .observations
        .iter()
        .find(|seen| seen.problem.code() == Problem::NoAnswer.code());
    let output = &mut executor.output;
    let mut request = Request {
        task: Task::Probes,
        duration_ms,
        transcript: Transcript {
            lines: output.last_lines(),
            message: verdict.message.clone(),
            exit_code: verdict.exit_code,
            has_timed_out,
            command: text::shorten(&output.masked(&command_of(attempt)), MAX_COMMAND),
            ..Transcript::default()
        },
        awaited_address: connection
            .map(|seen| seen.subject.clone())
            .unwrap_or_default(),
        masks: output.masks(),
        service: output.masked(service),
        cwd: "/".to_owned(),
        ..Request::default()
    };
    if let Some(launcher) = launcher {
        request.user.clone_from(&launcher.user.name);
        request.cwd = launcher.cwd.to_string_lossy().into_owned();
        request.env = launcher
            .variables()
            .iter()
            .map(|one| output.masked(one))
            .collect();
    }
    let probed = inspection::ask(request, TIME.saturating_sub(spent + began.elapsed()));
    found.add_probes(probed.unwrap_or_default());
    for text in found.texts() {
        *text = output.masked(text);
    }
    found.bound();
    found
}

fn command_of(attempt: &AttemptSpec) -> String {
    match attempt.step.action.real() {
        Action::Run(run) => run.command.to_string(),
        Action::Script(script) => match &script.content {
            Content::Text(text) => text.clone(),
            Content::Blob(blob) if blob.size <= MAX_COMMAND as u64 => {
                std::fs::read_to_string(blobs::file(&attempt.state, blob.sha256))
                    .unwrap_or_default()
            }
            Content::Blob(_) => String::new(),
        },
        Action::Wait(wait) => match &wait.until {
            Probe::Command(command) => command.to_string(),
            _ => String::new(),
        },
        Action::Repository(repository) => repository.url.clone().unwrap_or_default(),
        Action::Unpack(unpack) => unpack.to.clone(),
        Action::Download(download) => download.path.clone(),
        _ => String::new(),
    }
}
