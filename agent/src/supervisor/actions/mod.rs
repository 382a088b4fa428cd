//! What each action does. An `Err` is a verdict too: the early end of the step.

mod fetch;
mod file;
mod folder;
mod ownership;
mod package;
mod preview;
mod process;
mod require;
mod service;
mod upgrade;
mod wait;

use std::fs::{self, File};
use std::io::{self, Read};
use std::time::{Duration, Instant};

use dialhome_shared::id::Blob;
use dialhome_shared::step::{Action, Content, Status, Verdict};
use dialhome_shared::units::{MAX_MS, Span};

use super::attempt_spec::AttemptSpec;
use super::executor::{Executor, Exit, Sink};
use super::launch::Launcher;
use super::verdict::failed;
use crate::state::{blobs, disk_reserve};
use ownership::Ownership;

/// One attempt's means.
struct Context<'a> {
    attempt: &'a AttemptSpec,
    executor: &'a mut Executor,
    launcher: Launcher,
    /// Actions say what they would change, and change nothing.
    is_preview: bool,
}

/// Also says whether the step got past its guards.
pub fn perform(attempt: &AttemptSpec, executor: &mut Executor) -> (Verdict, bool) {
    let ready = Launcher::new(attempt, executor).and_then(|launcher| {
        let mut context = Context {
            attempt,
            executor,
            launcher,
            is_preview: false,
        };
        if let Action::Preview { shown, .. } = &attempt.step.action {
            context.is_preview = true;
            context.executor.print(shown.as_bytes());
        }
        if !attempt.past_guards {
            context.check_guards()?;
        }
        Ok(context)
    });
    match ready {
        Ok(mut context) => (
            context
                .act(&attempt.step.action)
                .unwrap_or_else(|early| early),
            true,
        ),
        Err(verdict) => (verdict, false),
    }
}

impl Context<'_> {
    fn act(&mut self, action: &Action) -> Result<Verdict, Verdict> {
        match action {
            Action::Preview { action, .. } => preview::act(self, action.as_deref()),
            Action::Fetch { path, limit } => fetch::send(self, path, *limit),
            Action::Folder {
                path,
                listing,
                mode,
                owner,
                group,
            } => {
                let path = self.launcher.cwd.join(path);
                let ownership =
                    Ownership::find(self, &path, *mode, owner.as_deref(), group.as_deref())?;
                folder::write(self, &path, *listing, &ownership)
            }
            Action::Run { command } => process::run(self, self.launcher.command(command)?),
            Action::Script { content } => process::script(self, content),
            Action::Reboot { command } => process::reboot(self, command.as_ref()),
            Action::File {
                path,
                content,
                mode,
                owner,
                group,
            } => {
                let path = self.launcher.cwd.join(path);
                let ownership =
                    Ownership::find(self, &path, *mode, owner.as_deref(), group.as_deref())?;
                file::write(self, path, content, &ownership)
            }
            Action::Package { names, present } => package::ensure(self, names, *present),
            Action::Service {
                name,
                state,
                enabled,
            } => service::ensure(self, name, *state, *enabled),
            Action::Require { requirement } => require::check(self, requirement),
            Action::Wait { until } => wait::until(self, until),
            Action::Upgrade { agent, within } => upgrade::upgrade(self, *agent, *within),
            Action::Decided { .. } | Action::Unknown => Err(failed("this action needs no process")),
        }
    }

    fn check_guards(&mut self) -> Result<(), Verdict> {
        let process = &self.attempt.step.process;
        if let Some(creates) = &process.creates {
            let path = self.launcher.cwd.join(creates);
            let exists = self.executor.in_thread(move || path.try_exists())?;
            if exists
                .map_err(|error| failed(format!("cannot tell whether {creates} exists: {error}")))?
            {
                return Err(Verdict::new(Status::Skipped, format!("{creates} exists")));
            }
        }
        if let Some(unless) = &process.unless {
            self.executor.waiting_for = Some("in the `unless` command".to_owned());
            match self
                .executor
                .run(self.launcher.command(unless)?, Sink::Quiet)
            {
                Ok(exit) if exit.code == 0 => {
                    return Err(Verdict::new(Status::Skipped, "`unless` succeeded"));
                }
                // A program that is not installed yet means "no", as it does in a shell.
                Err(stopped) if stopped.exit_code != Some(127) => return Err(stopped),
                _ => self.executor.waiting_for = None,
            }
        }
        Ok(())
    }

    fn tool(&mut self, words: &[&str], sink: Sink) -> Result<Exit, Verdict> {
        self.executor.run(self.launcher.argv(words)?, sink)
    }

    /// Waits for files from the server. That takes as long as the link does, and not of the step's time.
    fn obtain(&mut self, blobs: &[Blob]) -> Result<(), Verdict> {
        let state = &self.attempt.state;
        let asked = disk_reserve::for_records(state, || {
            blobs::request(state, &self.attempt.folder(), blobs)
        });
        asked.map_err(|error| failed(format!("cannot ask for the step's file: {error}")))?;
        self.executor.within(Span(MAX_MS), |executor| {
            for blob in blobs {
                let began = Instant::now();
                while !blobs::file(state, blob.sha256).exists() {
                    if let Some(cause) = fs::read_to_string(blobs::failure(state, blob.sha256))
                        .ok()
                        .filter(|cause| !cause.is_empty())
                    {
                        return Err(failed(cause));
                    }
                    executor.pause(
                        (began.elapsed() / 10)
                            .clamp(Duration::from_millis(1), Duration::from_millis(200)),
                    )?;
                }
            }
            Ok(())
        })
    }

    fn obtain_content(&mut self, content: &Content) -> Result<(), Verdict> {
        match content {
            Content::Text(_) => Ok(()),
            Content::Blob(blob) => self.obtain(&[*blob]),
        }
    }

    fn open(&self, content: &Content) -> io::Result<Box<dyn Read + Send>> {
        Ok(match content {
            Content::Text(text) => Box::new(io::Cursor::new(text.clone())),
            Content::Blob(blob) => {
                Box::new(File::open(blobs::file(&self.attempt.state, blob.sha256))?)
            }
        })
    }
}
