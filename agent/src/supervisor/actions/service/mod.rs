//! `service`. A service that is to run is watched until it has stayed up.

mod init;
mod openrc;
mod status;
mod systemd;

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use dialhome_shared::metrics::Cause;
use dialhome_shared::step::{self, ServiceState, Verdict, actions};
use dialhome_shared::units::Span;

use crate::supervisor::changes::{Comparison, Context};
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{failed, unmet};
use init::{Changes, Init};
use openrc::OpenRc;
use status::{Judgement, Phase, ServiceStatus, Watch};
use systemd::Systemd;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The log also follows a step whose own time is up.
const LOG_TIME: Span = Span::seconds(10);

pub struct Task<'a> {
    service: &'a actions::service::Service,
    /// Its state has been set, and watched. A restart, or a unit that runs and ends, must not come again.
    has_its_state: Rc<Cell<bool>>,
}

impl<'a> Task<'a> {
    pub fn new(service: &'a actions::service::Service) -> Self {
        Self {
            service,
            has_its_state: Rc::default(),
        }
    }
}

pub fn compare(context: &mut Context, task: &Task, found: &mut Comparison) -> Result<(), Verdict> {
    let actions::service::Service {
        name,
        state,
        enabled,
        masked,
    } = task.service;
    step::check_service_name(name).map_err(failed)?;
    let mut init = find_init(context, name, *masked == Some(true))?;
    let before = init.status(context)?;
    let masking = masked
        .map(|masked| init.mask_changes(masked))
        .transpose()?
        .unwrap_or_default();
    // Nothing else can be known of a unit until its mask is off.
    if *masked == Some(false) && !masking.commands.is_empty() {
        compare_commands(masking, found);
        return Ok(());
    }
    let at_boot = enabled
        .map(|enabled| init.boot_changes(context, enabled))
        .transpose()?;
    compare_commands(at_boot.unwrap_or_default(), found);

    if let Some(state) = state.filter(|_| !task.has_its_state.get()) {
        let now = init.changes(context, state, &before)?;
        now.notes.iter().for_each(|note| found.note(note));
        let mut service = Service {
            init,
            name: name.clone(),
        };
        if !now.commands.is_empty() {
            let has_its_state = Rc::clone(&task.has_its_state);
            found.differs(now.task(), move |context| {
                has_its_state.set(true);
                service.set_state(context, state, &before, &now)
            });
        } else if !(context.is_preview() && before.phase == Phase::Starting) {
            service.set_state(context, state, &before, &now)?;
        }
    }
    compare_commands(masking, found);
    Ok(())
}

fn compare_commands(changes: Changes, found: &mut Comparison) {
    changes.notes.iter().for_each(|note| found.note(note));
    if !changes.commands.is_empty() {
        found.differs(changes.task(), move |context| changes.make(context));
    }
}

/// The tools of both may be installed, so the one that booted the node comes first.
fn find_init(
    context: &mut Context,
    name: &str,
    may_be_missing: bool,
) -> Result<Box<dyn Init>, Verdict> {
    let has = |program| context.has_tool(program);
    let booted_with_openrc =
        Path::new("/run/openrc").is_dir() && !Path::new("/run/systemd/system").is_dir();
    match (has("systemctl"), has("rc-service")) {
        (true, has_openrc) if !(has_openrc && booted_with_openrc) => {
            Ok(Box::new(Systemd::load(context, name, may_be_missing)?))
        }
        (_, true) => Ok(Box::new(OpenRc::load(context, name)?)),
        _ => Err(failed(
            "this node has neither systemd nor OpenRC; use a `run` step",
        )),
    }
}

struct Service {
    init: Box<dyn Init>,
    name: String,
}

impl Service {
    /// With no changes, it only watches.
    fn set_state(
        &mut self,
        context: &mut Context,
        state: ServiceState,
        before: &ServiceStatus,
        changes: &Changes,
    ) -> Result<(), Verdict> {
        let acts = !changes.commands.is_empty();
        let result = changes.make(context).and_then(|()| {
            let held = match state {
                ServiceState::Stopped if acts => self.check_stays_down(context),
                ServiceState::Stopped => Ok(()),
                _ => self.check_stays_up(
                    context,
                    Watch::new(before, status::verb(state, before.phase)),
                ),
            };
            held.map_err(|verdict| Verdict {
                changed: acts,
                ..verdict
            })
        });
        if let Err(verdict) = &result
            && matches!(
                verdict.status,
                step::Status::Failed | step::Status::TimedOut
            )
        {
            self.show_log(context);
            if state != ServiceState::Stopped {
                context.executor.cause = Some(Cause::ServiceFailed);
            }
        }
        result
    }

    fn check_stays_up(&mut self, context: &mut Context, mut watch: Watch) -> Result<(), Verdict> {
        let name = &self.name;
        let began = Instant::now();
        loop {
            let status = self.init.status(context)?;
            let it_is = &status.description;
            match watch.judge(&status, began.elapsed()) {
                Judgement::Up => return Ok(()),
                Judgement::Wait => {
                    context.executor.waiting_for = Some(format!(
                        "waiting for `{name}` to come up and stay up; it is {it_is}"
                    ));
                    context.executor.pause(POLL_INTERVAL)?;
                }
                Judgement::Restarted => {
                    return Err(unmet(format!(
                        "`{name}` does not stay up: it ends and is started again, and is now {it_is}"
                    )));
                }
                down @ (Judgement::Finished | Judgement::Down) => {
                    return match self.init.why_skipped(context)? {
                        Some(cause) => Err(unmet(format!("`{name}` was not started: {cause}"))),
                        None if down == Judgement::Finished => Ok(()),
                        None => Err(unmet(format!("`{name}` did not stay up: it is {it_is}"))),
                    };
                }
            }
        }
    }

    fn check_stays_down(&mut self, context: &mut Context) -> Result<(), Verdict> {
        context.executor.pause(POLL_INTERVAL)?;
        let status = self.init.status(context)?;
        if self
            .init
            .changes(context, ServiceState::Stopped, &status)?
            .commands
            .is_empty()
        {
            return Ok(());
        }
        Err(unmet(format!(
            "`{}` did not stay stopped: it is {}; first stop whatever starts it",
            self.name, status.description
        )))
    }

    fn show_log(&mut self, context: &mut Context) {
        let Context {
            executor, launcher, ..
        } = context;
        for command in self.init.log_commands() {
            // The step has its cause already, and a log that cannot be had must not replace it.
            let _ = executor.within(LOG_TIME, |executor| {
                executor.run(launcher.argv(&command.words)?, Sink::Spool)
            });
        }
    }
}
