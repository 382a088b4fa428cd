//! Which files the node's steps need. Small ones are known from the step; a supervisor asks for
//! the others once it has found that they differ from the node's own.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use dialhome_shared::id::{Blob, Sha256};
use dialhome_shared::step::Step;

use super::{StateDir, wakeup};
use crate::work::{BlobStatus, Work};

const WANTS: &str = "wants";

/// For up to `steps_ahead` steps of each job; those of running steps first.
pub fn needed(state: &StateDir, work: &Work, steps_ahead: usize) -> Vec<Blob> {
    let may_ask = |step: &Step| step.action.blob().is_some();
    let running = work
        .jobs()
        .iter()
        .filter(|(_, job)| job.attempt.is_some() && job.steps.front().is_some_and(may_ask));
    let asked =
        running.filter_map(|(id, job)| fs::read(state.step(*id, job.position()).join(WANTS)).ok());
    let asked =
        asked.flat_map(|json| serde_json::from_slice::<Vec<Blob>>(&json).unwrap_or_default());
    asked
        .chain(
            work.jobs()
                .values()
                .flat_map(|job| job.steps.iter().take(steps_ahead))
                .filter_map(Step::blob),
        )
        .collect()
}

/// Whether the file that a step needs is here. `failures` are the files that could not be fetched.
pub fn status(state: &StateDir, failures: &BTreeMap<Sha256, String>, step: &Step) -> BlobStatus {
    match step.blob() {
        Some(blob) if !file(state, blob.sha256).exists() => failures
            .get(&blob.sha256)
            .cloned()
            .map_or(BlobStatus::Downloading, BlobStatus::Failed),
        _ => BlobStatus::Ready,
    }
}

/// In place of what the step has asked for before.
pub fn request(state: &StateDir, step: &Path, blobs: &[Blob]) -> io::Result<()> {
    let draft = step.join(WANTS).with_extension("new");
    fs::write(&draft, serde_json::to_vec(blobs)?)?;
    fs::rename(draft, step.join(WANTS))?;
    wakeup::notify_agent(&state.wakeup_fifo());
    Ok(())
}

pub fn file(state: &StateDir, sha256: Sha256) -> PathBuf {
    state.blobs().join(sha256.to_string())
}

/// Holds the cause, if the file cannot be had.
pub fn failure(state: &StateDir, sha256: Sha256) -> PathBuf {
    file(state, sha256).with_extension("failed")
}
