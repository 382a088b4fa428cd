//! A long-running program whose output goes to files in a folder of its own.

use std::fs::{File, OpenOptions};
use std::path::PathBuf;
use std::process::{Child, ExitStatus};

use crate::binaries::command_under;
use crate::folder::Folder;
use crate::process::{self, Signal};
use crate::wait::{wait_for, wait_until};

const LOG_LINES_SHOWN: usize = 60;

/// What [`crate::Server`] and [`crate::Agent`] share. Changes to its fields hold from the next start.
pub struct Daemon {
    /// Holds `log` and `stdout`, and has room for a test's own files.
    pub folder: Folder,
    pub program: PathBuf,
    /// Words before the program, such as `faketime 2099-01-01`.
    pub prefix: Vec<String>,
    /// Arguments after the usual ones.
    pub extra_args: Vec<String>,
    pub extra_env: Vec<(String, String)>,
    child: Option<Child>,
}

impl Daemon {
    pub fn new(program: PathBuf) -> Self {
        let (prefix, extra_args, extra_env) = Default::default();
        Self {
            folder: Folder::new(),
            program,
            prefix,
            extra_args,
            extra_env,
            child: None,
        }
    }

    /// The log grows over restarts; stdout starts anew.
    pub fn spawn(&mut self, args: &[String]) {
        assert!(
            !self.is_running(),
            "{} is already running",
            self.program.display()
        );
        let log = OpenOptions::new()
            .create(true)
            .append(true)
            .open(self.folder.join("log"))
            .unwrap();
        let mut command = command_under(&self.prefix, &self.program);
        command
            .args(args)
            .args(&self.extra_args)
            .envs(self.extra_env.iter().cloned());
        command.current_dir(self.folder.root());
        command
            .stdout(File::create(self.folder.join("stdout")).unwrap())
            .stderr(log);
        self.child = Some(
            command
                .spawn()
                .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")),
        );
    }

    /// The program's own process, even under a prefix that forks.
    pub fn pid(&self) -> u32 {
        let first = self
            .child
            .as_ref()
            .expect("the program is not running")
            .id();
        if self.prefix.is_empty() {
            return first;
        }
        let is_program = |pid: &u32| {
            process::strings(*pid, "cmdline")
                .first()
                .is_some_and(|word| self.program.as_os_str() == &**word)
        };
        wait_for(
            "the prefix starts the program",
            || match process::is_alive(first) {
                true => process::with_descendants(&[first])
                    .into_iter()
                    .find(is_program),
                false => Some(first),
            },
        )
    }

    pub fn is_running(&mut self) -> bool {
        if self
            .child
            .as_mut()
            .is_some_and(|child| child.try_wait().unwrap().is_some())
        {
            self.child = None;
        }
        self.child.is_some()
    }

    pub fn signal(&self, signal: Signal) {
        process::signal(self.pid(), signal);
    }

    /// `kill -9` of the program alone, if it is running.
    pub fn kill(&mut self) {
        if self.is_running() {
            self.signal(Signal::SIGKILL);
            self.wait_for_exit();
        }
    }

    /// Sends SIGTERM, and waits for the exit.
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait_for_exit()
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let child = self.child.as_mut().expect("the program is not running");
        let status = wait_for("the program exits", || child.try_wait().unwrap());
        self.child = None;
        status
    }

    /// Its stderr, over all its starts.
    pub fn log(&self) -> String {
        self.folder.read("log")
    }

    pub fn stdout(&self) -> String {
        self.folder.read("stdout")
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log says {text:?}"), || {
            self.log().contains(text)
        });
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            for pid in process::with_descendants(&[child.id()]) {
                process::signal(pid, Signal::SIGKILL);
            }
            let _ = child.wait();
        }
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let end = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!(
                "--- log of {} in {}\n{end}",
                self.program.display(),
                self.folder.root().display()
            );
        }
    }
}

/// Gives a type with a `daemon` field that daemon's methods, and chainable setters.
macro_rules! is_a_daemon {
    ($type:ty) => {
        impl $type {
            pub fn args(mut self, args: &[&str]) -> Self {
                self.extra_args
                    .extend(args.iter().map(|&word| word.to_owned()));
                self
            }

            pub fn env(mut self, name: &str, value: &str) -> Self {
                self.extra_env.push((name.to_owned(), value.to_owned()));
                self
            }

            /// Runs the program behind these words, such as `faketime 2099-01-01`.
            pub fn under(mut self, prefix: &[&str]) -> Self {
                self.prefix = prefix.iter().map(|&word| word.to_owned()).collect();
                self
            }

            /// Starts it for the first time.
            pub fn launch(mut self) -> Self {
                self.restart();
                self
            }
        }

        impl std::ops::Deref for $type {
            type Target = $crate::daemon::Daemon;

            fn deref(&self) -> &Self::Target {
                &self.daemon
            }
        }

        impl std::ops::DerefMut for $type {
            fn deref_mut(&mut self) -> &mut Self::Target {
                &mut self.daemon
            }
        }
    };
}
pub(crate) use is_a_daemon;
