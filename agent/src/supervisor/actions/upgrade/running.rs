//! The agent's process as an upgrade found it, and the means to bring it back.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid};

use crate::os::{process_tree, syscalls, systemd};
use crate::state::StateDir;
use crate::state::exec_request::ExecRequest;

/// For the agent on trial to step down, and again for an init system to start the old one.
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct RunningAgent {
    pid: Pid,
    pub program: PathBuf,
    arguments: Vec<u8>,
    environment: Vec<u8>,
    folder: PathBuf,
    log: Option<File>,
    is_a_unit: bool,
}

impl RunningAgent {
    /// The agent that started this supervisor.
    pub fn parent() -> io::Result<Self> {
        let pid = getppid();
        let own = |name: &str| format!("/proc/{pid}/{name}");
        let program = fs::read_link(own("exe"))?;
        if program != fs::read_link("/proc/self/exe")? {
            return Err(io::Error::other("it has just restarted"));
        }
        let program = program.as_os_str().as_bytes();
        let is_a_unit = systemd::is_running()
            && process_tree::parent_of(pid.as_raw()) == Some(1)
            && std::env::var_os("INVOCATION_ID").is_some();
        Ok(Self {
            pid,
            program: OsStr::from_bytes(program.strip_suffix(b" (deleted)").unwrap_or(program))
                .into(),
            arguments: fs::read(own("cmdline"))?,
            environment: fs::read(own("environ"))?,
            folder: fs::read_link(own("cwd"))?,
            log: OpenOptions::new().append(true).open(own("fd/2")).ok(),
            is_a_unit,
        })
    }

    /// The program that it runs now, whatever has become of its file.
    pub fn image(&self) -> PathBuf {
        format!("/proc/{}/exe", self.pid).into()
    }

    pub fn is_alive(&self) -> bool {
        getppid() == self.pid
    }

    pub fn roll_back(self, state: &StateDir, installed: &Path) -> io::Result<()> {
        let is_back = || {
            self.is_alive() && fs::read_link(self.image()).is_ok_and(|program| program == installed)
        };
        let request = ExecRequest {
            program: installed.to_owned(),
            proof: None,
        }
        .submit(state);
        let has_stepped_down =
            || request.as_ref().is_ok_and(|request| request.is_taken()) && is_back();
        if holds_in_time(|| !self.is_alive() || has_stepped_down()) && self.is_alive() {
            return Ok(());
        }
        drop(request);
        if self.is_alive() {
            kill(self.pid, Signal::SIGKILL)?;
        }
        if self.is_a_unit || holds_in_time(|| !self.is_alive() && state.has_agent()) {
            return Ok(());
        }
        self.start_again(installed)
    }

    /// For an agent that no init system watches.
    fn start_again(self, installed: &Path) -> io::Result<()> {
        let mut words = self
            .arguments
            .strip_suffix(&[0])
            .unwrap_or_default()
            .split(|byte| *byte == 0)
            .map(OsStr::from_bytes);
        let variables = self
            .environment
            .split(|byte| *byte == 0)
            .filter_map(|entry| {
                let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
                Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
            });
        let mut agent = Command::new(installed);
        agent
            .arg0(words.next().unwrap_or_default())
            .args(words)
            .env_clear()
            .envs(variables)
            .current_dir(&self.folder);
        agent
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(self.log.map_or_else(Stdio::null, Stdio::from));
        syscalls::reset_in_child(&mut agent, None);
        agent.process_group(0).spawn().map(drop)
    }
}

/// It ignores a cancel, since a roll-back must finish.
fn holds_in_time(holds: impl Fn() -> bool) -> bool {
    let give_up = Instant::now() + TIMEOUT;
    while !holds() {
        if Instant::now() > give_up {
            return false;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    true
}
