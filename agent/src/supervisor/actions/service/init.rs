//! What an init system must answer about one service.

use std::fmt;

use dialhome_shared::step::{ServiceState, Verdict};

use super::status::ServiceStatus;
use crate::supervisor::actions::Context;
use crate::supervisor::verdict::failed;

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
    failed(format!("there is no service `{name}` on this node"))
}
