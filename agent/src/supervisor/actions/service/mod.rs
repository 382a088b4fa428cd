//! The `service` action. It reads the service's state, changes what differs, and sees that the change holds.

mod init;
mod openrc;
mod status;
mod systemd;

use std::path::Path;
use std::time::{Duration, Instant};

use dialhome_shared::metrics::Cause;
use dialhome_shared::step::{self, ServiceState, Verdict};
use dialhome_shared::units::Span;

use super::Context;
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{failed, succeeded, tool_failed};
use init::{Changes, Init};
use openrc::OpenRc;
use status::{Judgement, Phase, ServiceStatus, Watch};
use systemd::Systemd;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The log also follows a step whose own time is up.
const LOG_TIME: Span = Span::seconds(10);
/// A unit can be enabled both for good and until the next boot, and only the first shows.
const BOOT_ROUNDS: usize = 2;

pub fn ensure(
    context: &mut Context,
    name: &str,
    state: Option<ServiceState>,
    enabled: Option<bool>,
) -> Result<Verdict, Verdict> {
    step::check_service_name(name).map_err(failed)?;
    let mut init = find_init(context, name)?;
    let before = init.status(context)?;
    // Both are worked out first, so that a refusal changes nothing, and a dry run meets it too.
    let at_boot = enabled
        .map(|enabled| init.boot_changes(context, enabled))
        .transpose()?
        .unwrap_or_default();
    let now = state
        .map(|state| init.changes(context, state, &before))
        .transpose()?
        .unwrap_or_default();

    let mut service = Service {
        context,
        init,
        name,
        changed: false,
    };
    let mut reach = || {
        if let Some(enabled) = enabled {
            service.set_at_boot(enabled, &at_boot)?;
        }
        state.map_or(Ok(()), |state| service.set_state(state, &before, &now))
    };
    match reach() {
        Ok(()) => Ok(succeeded(
            service.changed,
            [at_boot.notes, now.notes].concat().join("; "),
        )),
        Err(verdict) => Err(Verdict {
            changed: service.changed,
            ..verdict
        }),
    }
}

/// The tools of both may be installed, so the one that booted the node comes first.
fn find_init(context: &mut Context, name: &str) -> Result<Box<dyn Init>, Verdict> {
    let has = |program: &str| {
        context
            .launcher
            .first_of(&[program], |program| program)
            .is_some()
    };
    let booted_with_openrc =
        Path::new("/run/openrc").is_dir() && !Path::new("/run/systemd/system").is_dir();
    match (has("systemctl"), has("rc-service")) {
        (true, has_openrc) if !(has_openrc && booted_with_openrc) => {
            Ok(Box::new(Systemd::load(context, name)?))
        }
        (_, true) => Ok(Box::new(OpenRc::load(context, name)?)),
        _ => Err(failed(
            "this node has neither systemd nor OpenRC; use a `run` step",
        )),
    }
}

struct Service<'a, 'b> {
    context: &'a mut Context<'b>,
    init: Box<dyn Init>,
    name: &'a str,
    changed: bool,
}

impl Service<'_, '_> {
    fn set_at_boot(&mut self, enabled: bool, changes: &Changes) -> Result<(), Verdict> {
        let mut changes = changes.clone();
        for _ in 0..BOOT_ROUNDS {
            self.apply(&changes)?;
            if self.context.is_preview || changes.commands.is_empty() {
                return Ok(());
            }
            changes = self.init.boot_changes(self.context, enabled)?;
        }
        let Some(command) = changes.commands.first() else {
            return Ok(());
        };
        let wrong = if enabled { "not" } else { "still" };
        Err(failed(format!(
            "{command} reported success, but `{}` is {wrong} enabled",
            self.name
        )))
    }

    fn set_state(
        &mut self,
        state: ServiceState,
        before: &ServiceStatus,
        changes: &Changes,
    ) -> Result<(), Verdict> {
        let acts = !changes.commands.is_empty();
        let result = self.apply(changes).and_then(|()| match state {
            _ if self.context.is_preview && (acts || before.phase == Phase::Starting) => Ok(()),
            ServiceState::Stopped if acts => self.check_stays_down(),
            ServiceState::Stopped => Ok(()),
            _ => self.check_stays_up(Watch::new(before, status::verb(state, before.phase))),
        });
        if let Err(verdict) = &result
            && matches!(
                verdict.status,
                step::Status::Failed | step::Status::TimedOut
            )
        {
            self.show_log();
            if state != ServiceState::Stopped {
                self.context.executor.cause = Some(Cause::ServiceFailed);
            }
        }
        result
    }

    fn apply(&mut self, changes: &Changes) -> Result<(), Verdict> {
        for command in &changes.commands {
            if self.context.is_preview {
                self.context
                    .executor
                    .print(format!("would run {command}\n").as_bytes());
                continue;
            }
            self.context.executor.waiting_for = Some(format!("waiting for {command}"));
            let exit = self
                .context
                .executor
                .run(self.context.launcher.argv(&command.words)?, Sink::Spool)?;
            if exit.code != 0 && !command.may_fail {
                return Err(tool_failed(&command.to_string(), &exit));
            }
        }
        self.changed |= !changes.commands.is_empty();
        Ok(())
    }

    fn check_stays_up(&mut self, mut watch: Watch) -> Result<(), Verdict> {
        let name = self.name;
        let began = Instant::now();
        loop {
            let status = self.init.status(self.context)?;
            let it_is = &status.description;
            match watch.judge(&status, began.elapsed()) {
                Judgement::Up => return Ok(()),
                Judgement::Wait => {
                    self.context.executor.waiting_for = Some(format!(
                        "waiting for `{name}` to come up and stay up; it is {it_is}"
                    ));
                    self.context.executor.pause(POLL_INTERVAL)?;
                }
                Judgement::Restarted => {
                    return Err(failed(format!(
                        "`{name}` does not stay up: it ends and is started again, and is now {it_is}"
                    )));
                }
                down @ (Judgement::Finished | Judgement::Down) => {
                    return match self.init.why_skipped(self.context)? {
                        Some(cause) => Err(failed(format!("`{name}` was not started: {cause}"))),
                        None if down == Judgement::Finished => Ok(()),
                        None => Err(failed(format!("`{name}` did not stay up: it is {it_is}"))),
                    };
                }
            }
        }
    }

    fn check_stays_down(&mut self) -> Result<(), Verdict> {
        self.context.executor.pause(POLL_INTERVAL)?;
        let status = self.init.status(self.context)?;
        if self
            .init
            .changes(self.context, ServiceState::Stopped, &status)?
            .commands
            .is_empty()
        {
            return Ok(());
        }
        Err(failed(format!(
            "`{}` did not stay stopped: it is {}; first stop whatever starts it",
            self.name, status.description
        )))
    }

    fn show_log(&mut self) {
        let Context {
            executor, launcher, ..
        } = self.context;
        for command in self.init.log_commands() {
            // The step has its cause already, and a log that cannot be had must not replace it.
            let _ = executor.within(LOG_TIME, |executor| {
                executor.run(launcher.argv(&command.words)?, Sink::Spool)
            });
        }
    }
}
