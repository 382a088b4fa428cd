//! `creates` and `unless`, which skip a step.

use dialhome_shared::step::{Drift, Status, Verdict};

use crate::supervisor::changes::{Context, Mode};
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{failed, succeeded};

pub fn check(context: &mut Context) -> Result<(), Verdict> {
    let process = &context.attempt.step.process;
    if let Some(creates) = &process.creates {
        let path = context.path(creates);
        let exists = context.executor.in_thread(move || path.try_exists())?;
        if exists
            .map_err(|error| failed(format!("cannot tell whether {creates} exists: {error}")))?
        {
            return Err(Verdict::new(Status::Skipped, format!("{creates} exists")));
        }
    }
    if let Some(unless) = &process.unless {
        context.executor.waiting_for = Some("in the `unless` command".to_owned());
        let command = context.launcher.command(unless)?;
        match context.executor.run(command, Sink::Quiet) {
            Ok(exit) if exit.code == 0 => {
                return Err(Verdict::new(Status::Skipped, "`unless` succeeded"));
            }
            // A program that is not installed yet means "no", as it does in a shell.
            Err(stopped) if stopped.exit_code != Some(127) => return Err(stopped),
            _ => context.executor.waiting_for = None,
        }
    }
    Ok(())
}

/// For a preview of what cannot be compared, once its guards have let it pass.
pub fn foretell(context: &Context) -> Verdict {
    if context.mode == Mode::DryRun {
        return succeeded(true, "");
    }
    let process = &context.attempt.step.process;
    let (drift, message) = match (&process.creates, &process.unless) {
        (Some(path), _) => (
            Drift::Differs,
            format!("would run, since {path} does not exist"),
        ),
        (_, Some(_)) => (Drift::Differs, "would run, since `unless` fails".to_owned()),
        (None, None) => (Drift::NoWayToTell, "no way to tell".to_owned()),
    };
    Verdict {
        drift: Some(drift),
        ..succeeded(drift == Drift::Differs, message)
    }
}
