//! Takes agent binaries into the store, where they stay so that old user-data keeps working.

use std::path::PathBuf;

use anyhow::{Context, Result};
use dialhome_shared::id::Sha256;

use crate::domain::elf;
use crate::service::Files;

/// As `scripts/package` and cargo name them.
const BESIDE: [&str; 3] = [
    "dialhome-agent-linux-x86_64",
    "dialhome-agent-linux-aarch64",
    "dialhome-agent",
];

pub async fn import(files: &Files, given: &[PathBuf]) -> Result<()> {
    let program = std::env::current_exe()?;
    let mut beside = BESIDE.map(|name| program.with_file_name(name)).to_vec();
    beside.retain(|path| path.exists());
    if given.is_empty() && beside.is_empty() {
        tracing::warn!(
            "there is no dialhome-agent beside {}; pass --agent FILE to serve an agent to new machines",
            program.display()
        );
    }
    for path in if given.is_empty() { &beside } else { given } {
        let bytes = std::fs::read(path)
            .with_context(|| format!("cannot read the agent {}", path.display()))?;
        let agent = elf::describe(&bytes, Sha256::of(&bytes))
            .with_context(|| format!("{} is not a 64-bit Linux program", path.display()))?;
        // A full disk must not keep the server from answering.
        if let Err(error) = files.offer_agent(&agent, &bytes).await {
            tracing::error!("cannot store the agent {}: {error}", path.display());
        }
    }
    Ok(())
}
