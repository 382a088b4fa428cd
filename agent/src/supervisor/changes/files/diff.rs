//! Shows in a preview how a file's content would change.

use std::io::Read;
use std::time::Duration;

use dialhome_shared::step::Verdict;
use dialhome_shared::units::Size;
use similar::TextDiff;

use super::{FoundFile, Source, WantedFile};
use crate::supervisor::changes::context::Context;

const MAX_DIFFED_BYTES: u64 = 256 << 10;
const DIFF_TIME: Duration = Duration::from_secs(2);

/// An edit shows only its own lines, since the others are not the plan's and may hold a secret.
pub fn print(
    context: &mut Context,
    wanted: &WantedFile,
    file: &FoundFile,
    is_edit: bool,
) -> Result<(), Verdict> {
    let path = file.location.path().display().to_string();
    let size = match &wanted.source {
        Source::Bytes(bytes) => bytes.len() as u64,
        Source::Server(blob) => blob.size,
        Source::Url(..) => return Ok(()),
    };
    let old_size = file.size().unwrap_or(0);
    let shown = if context.attempt.step.has_secret {
        format!(
            "the content of {path} would change; it holds a secret, so no difference is shown\n"
        )
    } else if size.max(old_size) > MAX_DIFFED_BYTES {
        format!(
            "the content of {path} would change, from {} to {}\n",
            Size(old_size),
            Size(size)
        )
    } else {
        let new = text(super::open(context, wanted)?.0);
        let old = match file.location.found.clone() {
            Some(old) => context.executor.in_thread(move || text(old.open().ok()?))?,
            None => Some(String::new()),
        };
        match old.zip(new) {
            Some((old, new)) => TextDiff::configure()
                .timeout(DIFF_TIME)
                .diff_lines(&old, &new)
                .unified_diff()
                .context_radius(if is_edit { 0 } else { 3 })
                .header(&path, &path)
                .to_string(),
            None => format!("the content of {path} would change; it is not text\n"),
        }
    };
    context.executor.print(shown.as_bytes());
    Ok(())
}

fn text(source: impl Read) -> Option<String> {
    let mut bytes = Vec::new();
    source.take(MAX_DIFFED_BYTES).read_to_end(&mut bytes).ok()?;
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}
