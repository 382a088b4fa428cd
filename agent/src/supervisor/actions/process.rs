//! The `run`, `script` and `reboot` actions.

use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use dialhome_shared::step::{self, Content, Verdict};
use dialhome_shared::text;
use nix::sys::signal::Signal;

use super::Context;
use crate::state::disk_reserve;
use crate::supervisor::executor::{Exit, Sink};
use crate::supervisor::verdict::{failed, succeeded, tool_failed};
use crate::telemetry;

pub fn run(context: &mut Context, command: Command) -> Result<Verdict, Verdict> {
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
        (None, 127) => "exit code 127, which a shell gives for a command not found".into(),
        (None, code @ 129..=159) => format!("exit code {code}, which a shell gives for a command killed by {}", name(code - 128)),
        (None, code) => format!("exit code {code}"),
    }
}

pub fn script(context: &mut Context, content: &Content) -> Result<Verdict, Verdict> {
    let cannot = |error: io::Error| failed(format!("cannot put the script on the node: {error}"));
    let mut saved = Vec::new();
    context
        .open(content)
        .and_then(|mut source| source.read_to_end(&mut saved))
        .map_err(cannot)?;
    let script = text::unix_script(&saved);

    // Other users cannot enter the state folder.
    let shared = context
        .launcher
        .is_another_user()
        .then(|| {
            tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(0o700))
                .tempdir()
        })
        .transpose()
        .map_err(cannot)?;
    let path = shared
        .as_ref()
        .map_or(context.attempt.folder(), |folder| folder.path().to_owned())
        .join("script");
    disk_reserve::for_records(&context.attempt.state, || std::fs::write(&path, &script))
        .map_err(cannot)?;
    if let Some(folder) = &shared {
        give_to_user(folder.path(), &path, context.launcher.user.uid.as_raw()).map_err(cannot)?;
    }

    // Starting the interpreter, rather than the file, also works on a `noexec` mount.
    let mut words = match shebang(&script) {
        Some(words) if context.attempt.step.process.shell.is_none() => words,
        _ => context.launcher.shell(),
    };
    words.push(path.to_string_lossy().into_owned());
    run(context, context.launcher.argv(&words)?)
}

/// The folder stays the agent's, so that the user cannot swap anything in it.
fn give_to_user(folder: &Path, script: &Path, uid: u32) -> io::Result<()> {
    std::fs::set_permissions(script, PermissionsExt::from_mode(0o500))?;
    chown(script, Some(uid), None)?;
    std::fs::set_permissions(folder, PermissionsExt::from_mode(0o711))
}

/// As the kernel reads it: an interpreter, and all the rest as one argument.
fn shebang(script: &[u8]) -> Option<Vec<String>> {
    let line = String::from_utf8_lossy(
        script
            .strip_prefix(b"#!")?
            .split(|byte| *byte == b'\n')
            .next()?,
    );
    Some(
        line.trim()
            .splitn(2, [' ', '\t'])
            .map(|word| word.trim().to_owned())
            .collect(),
    )
}

/// Asks for a reboot and waits to be killed by it. The next boot's agent concludes the step.
pub fn reboot(context: &mut Context, command: Option<&step::Command>) -> Result<Verdict, Verdict> {
    let command = match command {
        Some(command) => context.launcher.command(command)?,
        None => context.launcher.argv(&["reboot"])?,
    };
    let exit = context.executor.run(command, Sink::Spool)?;
    // The shutdown may kill the very command that asked for it.
    if exit.code != 0 && exit.code < 128 {
        return Err(tool_failed("the reboot command", &exit));
    }
    context.executor.waiting_for =
        Some("waiting for the machine to reboot: its boot ID has not changed".to_owned());
    loop {
        context.executor.pause(Duration::from_secs(3600))?;
    }
}
