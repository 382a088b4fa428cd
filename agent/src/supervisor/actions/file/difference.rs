//! Shows in a dry run how a file would change.

use std::io::Read;

use dialhome_shared::step::{Content, Verdict};
use dialhome_shared::units::Size;
use similar::TextDiff;

use super::Comparison;
use crate::supervisor::actions::Context;

const MAX_DIFFED_BYTES: u64 = 256 << 10;
const DIFF_TIME: std::time::Duration = std::time::Duration::from_secs(2);

pub fn print(context: &mut Context, found: &Comparison, content: &Content) -> Result<(), Verdict> {
    let path = found.location.path().display().to_string();
    let size = found.wanted.size;
    let mut lines = match &found.existing {
        None => format!("{path} would be created, with {}\n", Size(size)),
        Some(old) if old.rights == found.rights => String::new(),
        Some(old) => format!(
            "{path} has {}, and would have {}\n",
            old.rights, found.rights
        ),
    };
    let old_size = found.existing.as_ref().map_or(0, |old| old.size);
    let difference = if found.has_content() {
        None
    } else if context.attempt.step.has_secret {
        Some(format!(
            "the content of {path} would change; it holds a secret, so no difference is shown\n"
        ))
    } else if size.max(old_size) > MAX_DIFFED_BYTES {
        Some(format!(
            "the content of {path} would change, from {} to {}\n",
            Size(old_size),
            Size(size)
        ))
    } else {
        context.obtain_content(content)?;
        let text = |source: Box<dyn Read>| {
            std::io::read_to_string(source.take(MAX_DIFFED_BYTES))
                .ok()
                .filter(|text| !text.contains('\0'))
        };
        let old = found
            .location
            .found
            .as_ref()
            .map_or(Some(String::new()), |old| text(Box::new(old.open().ok()?)));
        Some(
            match old.zip(context.open(content).ok().and_then(|new| text(new))) {
                Some((old, new)) => TextDiff::configure()
                    .timeout(DIFF_TIME)
                    .diff_lines(&old, &new)
                    .unified_diff()
                    .header(&path, &path)
                    .to_string(),
                None => format!("the content of {path} would change; it is not text\n"),
            },
        )
    };
    lines.extend(difference);
    context.executor.print(lines.as_bytes());
    Ok(())
}
