//! One attempt's means.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use dialhome_shared::id::Blob;
use dialhome_shared::step::actions::DriftCheck;
use dialhome_shared::step::{Content, Verdict};
use dialhome_shared::units::{MAX_MS, Span};

use crate::state::{blobs, disk_reserve};
use crate::supervisor::attempt_spec::AttemptSpec;
use crate::supervisor::executor::{Executor, Exit, Sink};
use crate::supervisor::launch::Launcher;
use crate::supervisor::verdict::{cannot, failed, tool_failed, unmet};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Run,
    DryRun,
    Drift(DriftCheck),
}

pub struct Context<'a> {
    pub attempt: &'a AttemptSpec,
    pub executor: &'a mut Executor,
    pub launcher: Launcher,
    pub mode: Mode,
}

impl Context<'_> {
    /// Then not even a cache may change.
    pub fn is_preview(&self) -> bool {
        self.mode != Mode::Run
    }

    /// A path as the plan has it.
    pub fn path(&self, written: &str) -> PathBuf {
        self.launcher.cwd.join(written)
    }

    pub fn has_tool(&self, program: &str) -> bool {
        self.launcher
            .first_of(&[program], |program| program)
            .is_some()
    }

    pub fn need_tool(&self, program: &str, package: &str) -> Result<(), Verdict> {
        match self.has_tool(program) {
            true => Ok(()),
            false => Err(unmet(format!(
                "this node has no `{program}`; install {package} in an earlier step"
            ))),
        }
    }

    pub fn tool(&mut self, words: &[impl AsRef<str>], sink: Sink) -> Result<Exit, Verdict> {
        let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
        let mut command = self.launcher.argv(&words)?;
        command.env("LC_ALL", "C");
        let before = self
            .executor
            .waiting_for
            .replace(format!("waiting for `{}`", words.join(" ")));
        let exit = self.executor.run(command, sink)?;
        self.executor.waiting_for = before;
        Ok(exit)
    }

    /// Fails unless the tool succeeds. Gives what it printed, which is to be parsed and never shown.
    pub fn run_tool(&mut self, words: &[impl AsRef<str>], sink: Sink) -> Result<String, Verdict> {
        let exit = self.tool(words, sink)?;
        if exit.code == 0 {
            return Ok(exit.unmasked);
        }
        let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
        Err(tool_failed(&format!("`{}`", words.join(" ")), &exit))
    }

    /// Works on a path, which may hang. An error reads "cannot VERB PATH: …".
    pub fn on_path<T: Send + 'static>(
        &mut self,
        verb: &str,
        path: &Path,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Verdict> {
        self.executor.waiting_for = Some(format!("trying to {verb} {}", path.display()));
        let own = path.to_owned();
        let done = self.executor.in_thread(move || work(&own))?;
        self.executor.waiting_for = None;
        done.map_err(|error| cannot(verb, path, &error))
    }

    /// Takes back a half-made change, under a time limit of its own, and also after a cancel.
    pub fn whatever_happened<T>(&mut self, limit: Span, work: impl FnOnce(&mut Self) -> T) -> T {
        let usual = self.executor.lift_limits(limit);
        let stop_signal = self.executor.stop_signal.take();
        let done = work(self);
        self.executor.stop_signal = stop_signal.or(self.executor.stop_signal);
        self.executor.restore_limits(usual);
        done
    }

    /// In place of the files that it has asked the server for before.
    pub fn ask_for(&mut self, blobs: &[Blob]) -> Result<(), Verdict> {
        let state = &self.attempt.state;
        let asked = disk_reserve::for_records(state, || {
            blobs::request(state, &self.attempt.folder(), blobs)
        });
        asked.map_err(|error| failed(format!("cannot ask for the step's file: {error}")))
    }

    /// That takes as long as the link does, and not of the step's time.
    pub fn wait_for(&mut self, blob: Blob) -> Result<(), Verdict> {
        let state = &self.attempt.state;
        self.executor.within(Span(MAX_MS), |executor| {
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
            Ok(())
        })
    }

    /// Waits for it, unless it is here.
    pub fn open_blob(&mut self, blob: Blob) -> Result<File, Verdict> {
        let path = blobs::file(&self.attempt.state, blob.sha256);
        if let Ok(file) = File::open(&path) {
            return Ok(file);
        }
        self.ask_for(&[blob])?;
        self.wait_for(blob)?;
        File::open(&path).map_err(|error| cannot("read", &path, &error))
    }

    /// For content that is small enough to hold.
    pub fn read(&mut self, content: &Content) -> Result<Vec<u8>, Verdict> {
        let mut bytes = Vec::new();
        match content {
            Content::Text(text) => bytes.extend(text.as_bytes()),
            Content::Blob(blob) => drop(
                self.open_blob(*blob)?
                    .read_to_end(&mut bytes)
                    .map_err(|error| failed(format!("cannot read the step's file: {error}")))?,
            ),
        }
        Ok(bytes)
    }
}
