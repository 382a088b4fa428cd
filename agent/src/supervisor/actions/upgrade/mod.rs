//! The upgrade action. The new agent runs on trial from a folder beside the old one, and takes its
//! place only once it has reached the server. Until then a crash or a power cut brings the old one back by itself.

mod running;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use dialhome_shared::id::Blob;
use dialhome_shared::step::Verdict;
use dialhome_shared::units::Span;

use crate::state::exec_request::ExecRequest;
use crate::state::{Note, blobs, durable};
use crate::supervisor::changes::Context;
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{failed, last_line, succeeded};
use running::RunningAgent;

const TRIAL_FOLDER: &str = ".dialhome-trial";
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const VERSION_TIMEOUT: Span = Span::seconds(30);

pub fn upgrade(context: &mut Context, agent: Blob, within: Span) -> Result<Verdict, Verdict> {
    let untouched = |cause: String| failed(format!("{cause}; the agent is unchanged"));
    let running = RunningAgent::parent()
        .map_err(|error| untouched(format!("cannot find the running agent: {error}")))?;
    let (folder, installed) =
        place_of(&running.program).ok_or_else(|| untouched("its file has no name".to_owned()))?;
    let holds_it = |path: &Path| {
        File::open(path)
            .and_then(Blob::read)
            .is_ok_and(|found| found == agent)
    };
    if holds_it(&installed) && holds_it(&running.image()) {
        return Ok(succeeded(false, "it runs this agent already"));
    }

    let cannot =
        |error: io::Error| untouched(format!("cannot write to {}: {error}", folder.display()));
    let only_upgrade = File::open(context.attempt.state.steps()).map_err(cannot)?;
    only_upgrade
        .try_lock()
        .map_err(|_| untouched("another upgrade is under way on this node".to_owned()))?;
    let trial = Trial(folder.join(TRIAL_FOLDER));
    let candidate = trial.0.join(installed.file_name().unwrap_or_default());
    let bytes = fs::read(blobs::file(&context.attempt.state, agent.sha256)).map_err(cannot)?;
    fs::create_dir_all(&trial.0)
        .and_then(|()| durable::replace(&candidate, &bytes, 0o755))
        .map_err(cannot)?;

    let version = version_of(context, &candidate)?;
    if let Err(mut verdict) = run_trial(context, &running, &candidate, within).and_then(|()| {
        let put = fs::rename(&candidate, &installed).and_then(|()| durable::sync_folder(&folder));
        put.map_err(|error| failed(format!("cannot replace {}: {error}", installed.display())))
    }) {
        let back = running.roll_back(&context.attempt.state, &installed);
        let outcome = back.map_or_else(
            |error| format!("could not be rolled back ({error})"),
            |()| "rolled back".to_owned(),
        );
        verdict.message =
            Verdict::new(verdict.status, format!("{outcome}: {}", verdict.message)).message;
        return Err(verdict);
    }
    Ok(succeeded(true, format!("now runs {version}")))
}

/// The folder and the file of the installed agent, also when an interrupted trial is what runs.
fn place_of(program: &Path) -> Option<(PathBuf, PathBuf)> {
    let folder = program.parent()?;
    let folder = if folder.ends_with(TRIAL_FOLDER) {
        folder.parent()?
    } else {
        folder
    };
    Some((folder.to_owned(), folder.join(program.file_name()?)))
}

struct Trial(PathBuf);

impl Drop for Trial {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Finds most bad files before the link is at stake.
fn version_of(context: &mut Context, candidate: &Path) -> Result<String, Verdict> {
    let command = context
        .launcher
        .argv(&[candidate.as_os_str(), "--version".as_ref()])?;
    context.executor.waiting_for =
        Some("waiting for the new agent to print its version".to_owned());
    let cause = match context.executor.within(VERSION_TIMEOUT, |executor| {
        executor.run(command, Sink::Quiet)
    }) {
        Ok(exit) if exit.code == 0 && exit.output.starts_with("dialhome-agent ") => {
            return Ok(last_line(&exit.output).to_owned());
        }
        Ok(exit) if exit.code == 0 => "it is not dialhome-agent".to_owned(),
        Ok(exit) => format!(
            "{}: {}",
            super::run::explain(&exit, false),
            last_line(&exit.output)
        ),
        Err(stopped) if stopped.exit_code == Some(127) => {
            "this machine lacks its loader; use a static agent".to_owned()
        }
        Err(stopped) if stopped.exit_code.is_some() => stopped.message,
        Err(stopped) => {
            return Err(Verdict {
                message: format!("rolled back: {}", stopped.message),
                ..stopped
            });
        }
    };
    Err(failed(format!(
        "rolled back: the new agent cannot start: {cause}"
    )))
}

fn run_trial(
    context: &mut Context,
    running: &RunningAgent,
    candidate: &Path,
    within: Span,
) -> Result<(), Verdict> {
    let state = &context.attempt.state;
    let proof = context
        .attempt
        .folder()
        .join(format!("home-{}", context.attempt.number));
    context.executor.print_note(&format!(
        "trying the new agent, which has {within} to connect"
    ));
    state.write_note(Note::Link, "");
    let request = ExecRequest {
        program: candidate.to_owned(),
        proof: Some(proof.clone()),
    };
    let _request = request
        .submit(state)
        .map_err(|error| failed(format!("cannot ask the agent to hand over: {error}")))?;
    let began = Instant::now();
    context.executor.waiting_for = Some("waiting for the new agent to connect".to_owned());
    while !proof.exists() {
        if !running.is_alive() {
            return Err(failed(
                "the new agent exited at startup; the node's log may say why",
            ));
        }
        if began.elapsed() > within.duration() {
            let said = state.read_note(Note::Link).filter(|said| !said.is_empty());
            return Err(failed(format!(
                "the new agent did not connect in {within}: {}",
                said.as_deref().unwrap_or("it said nothing")
            )));
        }
        context.executor.pause(POLL_INTERVAL)?;
    }
    Ok(())
}
