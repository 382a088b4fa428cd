//! A stage's `require`, checked where free space can be known exactly.

use std::path::Path;

use dialhome_shared::metrics::Cause;
use dialhome_shared::step::{Requirement, Verdict};
use dialhome_shared::units::Size;
use nix::sys::statvfs::statvfs;

use crate::supervisor::changes::Context;
use crate::supervisor::verdict::{failed, succeeded};
use crate::telemetry;

pub fn check(context: &mut Context, requirement: &Requirement) -> Result<Verdict, Verdict> {
    let mut unmet = requirement.unmet(&telemetry::facts(None));
    for (path, wanted) in &requirement.disk {
        context.executor.waiting_for = Some(format!("waiting for the free space in {path}"));
        let place = path.clone();
        // A folder that a later step makes will be on its parent's filesystem.
        let found = context.executor.in_thread(move || {
            Path::new(&place)
                .ancestors()
                .find_map(|path| statvfs(path).ok())
        })?;
        let free = Size(found.map_or(0, |found| {
            found
                .blocks_available()
                .saturating_mul(found.fragment_size())
        }));
        unmet.extend(
            (free < *wanted).then(|| format!("wanted {wanted} free in {path}, found {free}")),
        );
    }
    if unmet.is_empty() {
        return Ok(succeeded(false, ""));
    }
    context.executor.cause = Some(Cause::RequirementUnmet);
    Err(failed(unmet.join("; ")))
}
