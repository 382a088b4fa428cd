//! What an init system must answer about one service.

use std::fmt;

use dialhome_shared::step::{ServiceState, Verdict};

use super::status::ServiceStatus;
use crate::supervisor::changes::Context;
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{tool_failed, unmet};

pub trait Init {
    fn status(&mut self, context: &mut Context) -> Result<ServiceStatus, Verdict>;

    /// What takes the service from `status`, the latest, to `state`. Fails if nothing can.
    fn changes(
        &self,
        context: &mut Context,
        state: ServiceState,
        status: &ServiceStatus,
    ) -> Result<Changes, Verdict>;

    fn boot_changes(&self, context: &mut Context, enabled: bool) -> Result<Changes, Verdict>;

    fn mask_changes(&self, masked: bool) -> Result<Changes, Verdict>;

    /// Why the last start did nothing, though it reported success.
    fn why_skipped(&self, context: &mut Context) -> Result<Option<String>, Verdict>;

    fn log_commands(&self) -> Vec<Command>;
}

/// With no commands, the service is as asked.
#[derive(Clone, Default)]
pub struct Changes {
    pub commands: Vec<Command>,
    /// For the step's message.
    pub notes: Vec<String>,
}

impl Changes {
    pub fn task(&self) -> String {
        let commands: Vec<String> = self.commands.iter().map(Command::to_string).collect();
        format!("run {}", commands.join(" and "))
    }

    pub fn make(&self, context: &mut Context) -> Result<(), Verdict> {
        for command in &self.commands {
            context.executor.waiting_for = Some(format!("waiting for {command}"));
            let exit = context
                .executor
                .run(context.launcher.argv(&command.words)?, Sink::Spool)?;
            if exit.code != 0 && !command.may_fail {
                return Err(tool_failed(&command.to_string(), &exit));
            }
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Command {
    pub words: Vec<String>,
    pub may_fail: bool,
}

impl Command {
    pub fn new(words: &[&str]) -> Self {
        Self {
            words: words.iter().map(|word| (*word).to_owned()).collect(),
            may_fail: false,
        }
    }

    /// One that only clears the way for the next.
    pub fn optional(words: &[&str]) -> Self {
        Self {
            may_fail: true,
            ..Self::new(words)
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.words.join(" "))
    }
}

pub fn no_such_service(name: &str) -> Verdict {
    unmet(format!("there is no service `{name}` on this node"))
}
