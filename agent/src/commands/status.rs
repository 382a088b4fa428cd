//! `dialhome-agent status`: what the state folder says of the agent and its link.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use dialhome_shared::text;

use crate::state::{Note, StateDir, identity};

pub fn print(path: &Path) -> Result<()> {
    let folder = File::open(path)
        .with_context(|| format!("no agent has used {}, or it needs root", path.display()))?;
    let running = folder.try_lock_shared().is_err();
    drop(folder);
    let state = StateDir::at(path);
    let node = match identity::Identity::load(&state)?.and_then(|identity| identity.enrolment) {
        Some(enrolment) => format!("{} ({})", enrolment.name, enrolment.node),
        None => "not enrolled".to_owned(),
    };
    let link = state
        .read_note(Note::Link)
        .unwrap_or_else(|| "unknown".to_owned());
    let disk = state.problem().unwrap_or_else(|| "fine".to_owned());
    for (label, value) in [
        ("node", node),
        (if running { "link" } else { "last link" }, link),
        ("disk", disk),
    ] {
        writeln!(std::io::stdout(), "{label}: {}", text::harmless(&value))?;
    }
    for line in state.read_note(Note::Settings).unwrap_or_default().lines() {
        writeln!(std::io::stdout(), "setting: {}", text::harmless(line))?;
    }
    ensure!(running, "the agent is not running");
    Ok(())
}
