//! `run`.

use std::process::Command;

use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::run::Run;
use nix::sys::signal::Signal;

use crate::supervisor::changes::Context;
use crate::supervisor::executor::{Exit, Sink};
use crate::supervisor::verdict::{failed, succeeded};
use crate::telemetry;

pub fn run(context: &mut Context, run: &Run) -> Result<Verdict, Verdict> {
    run_command(context, context.launcher.command(&run.command)?)
}

pub fn run_command(context: &mut Context, command: Command) -> Result<Verdict, Verdict> {
    let oom_kills = telemetry::oom_kills();
    let exit = context.executor.run(command, Sink::Spool)?;
    let verdict = match exit.code {
        0 => succeeded(true, ""),
        _ => failed(explain(&exit, telemetry::oom_kills() > oom_kills)),
    };
    Ok(Verdict {
        exit_code: Some(exit.code),
        ..verdict
    })
}

pub fn explain(exit: &Exit, oom_killer_acted: bool) -> String {
    let name = |number| {
        Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string())
    };
    match (exit.signal, exit.code) {
        (_, 137) if oom_killer_acted => {
            "killed by SIGKILL: the node ran out of memory, and the kernel's OOM killer acted while the step ran".into()
        }
        (Some(signal), _) => format!("killed by {}", name(signal)),
        (None, 127) => "exit code 127, which a shell gives for a command not found, and the loader for a missing library".into(),
        (None, code @ 129..=159) => format!("exit code {code}, which a shell gives for a command killed by {}", name(code - 128)),
        (None, code) => format!("exit code {code}"),
    }
}
