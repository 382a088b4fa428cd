//! Runs a command to its end or in the background, and keeps what it printed.

use std::fmt;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::Duration;

use serde_json::Value;

use crate::folder::Folder;
use crate::process::{self, Signal};
use crate::wait::{PATIENCE, wait_for_within, wait_until};

/// Runs any command to its end, which must come within two minutes.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    Background::start(command).finish()
}

/// A running command, killed if it is dropped. Its output goes to files, so it never blocks on it.
pub struct Background {
    description: String,
    child: Child,
    output: Folder,
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let output = Folder::new();
        let words = [command.get_program()]
            .into_iter()
            .chain(command.get_args());
        let description = words
            .map(|word| word.to_string_lossy())
            .collect::<Vec<_>>()
            .join(" ");
        let file = |name| File::create(output.join(name)).unwrap();
        let child = command
            .stdout(file("stdout"))
            .stderr(file("stderr"))
            .spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        Self {
            description,
            child,
            output,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        process::signal(self.pid(), signal);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.output.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.output.read("stderr")
    }

    /// Waits for `text` on either stream.
    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        wait_until(&format!("the command prints {text:?}"), || {
            self.stdout().contains(text) || self.stderr().contains(text)
        });
    }

    #[track_caller]
    pub fn finish(self) -> Finished {
        self.finish_within(2 * PATIENCE)
    }

    #[track_caller]
    pub fn finish_within(mut self, limit: Duration) -> Finished {
        let status = wait_for_within(limit, "the command ends", || self.child.try_wait().unwrap());
        Finished {
            description: self.description.clone(),
            code: status
                .code()
                .unwrap_or_else(|| 128 + status.signal().unwrap_or_default()),
            stdout: fs::read(self.output.join("stdout")).unwrap(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if self.is_running() {
            for pid in process::with_descendants(&[self.pid()]) {
                process::signal(pid, Signal::SIGKILL);
            }
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            let stdout = self.stdout();
            let stderr = self.stderr();
            eprintln!(
                "--- {}\nstdout: {}\nstderr: {}",
                self.description,
                end_of(&stdout),
                end_of(&stderr)
            );
        }
    }
}

/// A command that has ended. The checks return it, so they can be chained.
pub struct Finished {
    description: String,
    /// 128 + N after signal N.
    pub code: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit code {code} from {self}");
        self
    }

    /// Checks that `text` is on stderr.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "expected {text:?} on the stderr of {self}"
        );
        self
    }

    /// Checks that `text` is on stdout.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(
            self.text().contains(text),
            "expected {text:?} on the stdout of {self}"
        );
        self
    }

    /// Stdout.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// Stdout, which must be one line, without its newline.
    #[track_caller]
    pub fn line(&self) -> String {
        assert!(
            self.text().lines().count() == 1,
            "expected one line from {self}"
        );
        self.text().trim_end().to_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_slice(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("expected JSON ({error}) from {self}"),
        }
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            description,
            code,
            stderr,
            ..
        } = self;
        let description = end_of(description);
        let stdout = self.text();
        write!(
            f,
            "{description}\nexit code: {code}\nstdout: {}\nstderr: {}",
            end_of(&stdout),
            end_of(stderr)
        )
    }
}

fn end_of(text: &str) -> &str {
    &text[text.floor_char_boundary(text.len().saturating_sub(6000))..]
}

/// Six for each CPU, named `hog`. Each has its own session, since the kernel may share CPUs out by session.
pub fn busy_loops(folder: &crate::Folder) -> Vec<Background> {
    std::os::unix::fs::symlink("/bin/sh", folder.join("hog")).unwrap();
    let start = |_| {
        Background::start(Command::new("setsid").arg(folder.join("hog")).args([
            "-c",
            "while :; do :; done",
            "a-secret-argument",
        ]))
    };
    (0..6 * std::thread::available_parallelism().unwrap().get())
        .map(start)
        .collect()
}
