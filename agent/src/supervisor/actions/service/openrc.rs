//! A service of OpenRC: its state, and how to change that.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use dialhome_shared::step::{ServiceState, Verdict};

use super::init::{Changes, Command, Init, no_such_service};
use super::status::{self, Phase, ServiceStatus, Verb};
use crate::supervisor::changes::Context;
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{failed, tool_failed};

const STATE_FOLDER: &str = "/run/openrc";
const BOOT_RUNLEVELS: [&str; 3] = ["sysinit", "boot", "default"];
const MAX_VALUE_BYTES: u64 = 4096;

pub struct OpenRc {
    name: String,
}

impl OpenRc {
    pub fn load(context: &mut Context, name: &str) -> Result<Self, Verdict> {
        if context
            .tool(&["rc-service", "--exists", name], Sink::Quiet)?
            .code
            != 0
        {
            return Err(no_such_service(name));
        }
        Ok(Self {
            name: name.to_owned(),
        })
    }

    fn state_path(&self, kind: &str) -> PathBuf {
        Path::new(STATE_FOLDER).join(kind).join(&self.name)
    }

    /// What OpenRC noted as it started the service.
    fn value(&self, key: &str) -> Option<String> {
        first_line(&self.state_path("options").join(key))
    }

    /// `status` says "started" while supervise-daemon starts a process over and over. With Debian's
    /// start-stop-daemon it also does when the process has gone.
    fn phase_when_started(&self) -> (Phase, &'static str) {
        let has_gone = |pid: Option<String>| {
            let pid = pid.and_then(|pid| pid.parse::<u32>().ok());
            pid.is_some_and(|pid| {
                let stat = first_line(Path::new(&format!("/proc/{pid}/stat")));
                stat.is_none_or(|stat| stat.contains(") Z "))
            })
        };
        if has_gone(
            self.value("pidfile")
                .and_then(|file| first_line(Path::new(&file))),
        ) {
            (Phase::Crashed, "crashed")
        } else if has_gone(self.value("child_pid")) {
            (Phase::BetweenTries, "waiting for its next try")
        } else {
            (Phase::Up, "started")
        }
    }
}

fn first_line(path: &Path) -> Option<String> {
    // A daemon's own user may control its PID file, and a FIFO there would block.
    let file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
    let text = std::io::read_to_string(file.take(MAX_VALUE_BYTES)).ok()?;
    Some(text.lines().next()?.trim().to_owned())
}

impl Init for OpenRc {
    fn status(&mut self, context: &mut Context) -> Result<ServiceStatus, Verdict> {
        let exit = context.tool(&["rc-service", &self.name, "status"], Sink::Quiet)?;
        let is_marked_started = fs::symlink_metadata(self.state_path("started")).is_ok();
        let (phase, description) = match exit.code {
            0 => self.phase_when_started(),
            4 => (Phase::Stopping, "stopping"),
            8 => (Phase::Starting, "starting"),
            16 => (Phase::Starting, "inactive"),
            32 => (Phase::Crashed, "crashed"),
            64 => (Phase::Crashed, "unsupervised"),
            // A script with a `status` of its own may give any code.
            _ if is_marked_started => (Phase::Crashed, "crashed"),
            _ => (Phase::Down, "stopped"),
        };
        let start = fs::symlink_metadata(self.state_path("options").join("child_pid"))
            .or_else(|_| fs::symlink_metadata(self.state_path("started")));
        Ok(ServiceStatus {
            phase,
            description: description.to_owned(),
            has_process: true,
            may_finish: false,
            run: self.value("start_count").unwrap_or_else(|| "0".to_owned()),
            age: start
                .and_then(|start| start.modified())
                .ok()
                .map(|time| time.elapsed().unwrap_or_default()),
            restarts: self
                .value("start_count")
                .and_then(|count| count.parse().ok())
                .unwrap_or_default(),
        })
    }

    fn changes(
        &self,
        _: &mut Context,
        state: ServiceState,
        status: &ServiceStatus,
    ) -> Result<Changes, Verdict> {
        let verb = status::verb(state, status.phase);
        let command = |verb| Command::new(&["rc-service", &self.name, verb]);
        let mut commands = Vec::new();
        if status.phase == Phase::Crashed {
            // A start would do nothing, and a stop fails if it finds no process. `zap` marks it as stopped.
            commands.extend([
                Command::optional(&["rc-service", &self.name, "stop"]),
                command("zap"),
            ]);
        }
        let is_done = status.phase == Phase::Crashed && verb == Some(Verb::Stop);
        commands.extend(verb.filter(|_| !is_done).map(|verb| command(verb.word())));
        Ok(Changes {
            commands,
            notes: Vec::new(),
        })
    }

    fn boot_changes(&self, context: &mut Context, enabled: bool) -> Result<Changes, Verdict> {
        let exit = context.tool(&["rc-update", "show"], Sink::Quiet)?;
        if exit.code != 0 {
            return Err(tool_failed("`rc-update show`", &exit));
        }
        let rows = exit
            .unmasked
            .lines()
            .filter_map(|line| line.split_once('|'));
        let levels = rows
            .filter(|(name, _)| name.trim() == self.name)
            .flat_map(|(_, levels)| levels.split(' '));
        let levels: Vec<&str> = levels
            .filter(|level| BOOT_RUNLEVELS.contains(level))
            .collect();
        let command = match (enabled, levels.is_empty()) {
            (true, true) => Some(Command::new(&["rc-update", "add", &self.name, "default"])),
            (false, false) => Some(Command::new(
                &[&["rc-update", "del", &self.name], &levels[..]].concat(),
            )),
            _ => None,
        };
        Ok(Changes {
            commands: command.into_iter().collect(),
            notes: Vec::new(),
        })
    }

    fn mask_changes(&self, masked: bool) -> Result<Changes, Verdict> {
        match masked {
            true => Err(failed(
                "OpenRC cannot mask a service; use `state: stopped` and `enabled: false`",
            )),
            false => Ok(Changes::default()),
        }
    }

    fn why_skipped(&self, _: &mut Context) -> Result<Option<String>, Verdict> {
        Ok(None)
    }

    /// OpenRC keeps no log of a service.
    fn log_commands(&self) -> Vec<Command> {
        vec![Command::new(&["rc-service", &self.name, "status"])]
    }
}
