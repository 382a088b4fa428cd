//! `script`.

use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::script::Script;
use dialhome_shared::text;

use super::run::run_command;
use crate::state::disk_reserve;
use crate::supervisor::changes::Context;
use crate::supervisor::verdict::failed;

pub fn run(context: &mut Context, script: &Script) -> Result<Verdict, Verdict> {
    let cannot = |error: io::Error| failed(format!("cannot put the script on the node: {error}"));
    let saved = context.read(&script.content)?;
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
    run_command(context, context.launcher.authors(&words)?)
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
