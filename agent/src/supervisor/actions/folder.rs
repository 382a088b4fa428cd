//! The `file` action with a folder as its source. Only the files that differ travel.

use std::io;
use std::path::Path;

use dialhome_shared::files::{Location, Rights};
use dialhome_shared::id::Blob;
use dialhome_shared::listing::Listing;
use dialhome_shared::step::{Content, Verdict};
use dialhome_shared::text;

use super::Context;
use super::file::{self, Comparison};
use super::ownership::Ownership;
use crate::supervisor::verdict::{failed, succeeded};

/// Files that are asked for, and held twice on the disk, at one time.
const FILES_AT_ONCE: usize = 32;

pub fn write(
    context: &mut Context,
    root: &Path,
    listing: Blob,
    ownership: &Ownership,
) -> Result<Verdict, Verdict> {
    let read = context.open(&Content::Blob(listing)).and_then(|json| {
        Ok(serde_json::from_slice::<Listing>(
            io::read_to_string(json)?.as_bytes(),
        )?)
    });
    let listing =
        read.map_err(|error| failed(format!("cannot read the folder's listing: {error}")))?;
    listing.check().map_err(failed)?;
    let rights = ownership.rights;
    let mut folder_changed = make_folder(context, root, ownership)?;
    let mut files_changed = 0;
    for entries in listing.0.chunks(FILES_AT_ONCE) {
        let mut wrong = Vec::new();
        for entry in entries {
            let Some(blob) = entry.file else {
                folder_changed |= make_folder(context, &root.join(&entry.path), ownership)?;
                continue;
            };
            let mode = if entry.executable {
                Some(rights.mode.map_or(0o755, |mode| mode | (mode & 0o444) >> 2))
            } else {
                rights.mode
            };
            let found = Comparison::make(
                context,
                root.join(&entry.path),
                &Content::Blob(blob),
                Rights { mode, ..rights },
            )?;
            wrong.extend(Some(found).filter(|found| !found.is_right()));
        }
        let lacking: Vec<Blob> = wrong
            .iter()
            .filter(|found| !found.has_content())
            .map(|found| found.wanted)
            .collect();
        if !lacking.is_empty() && !context.is_preview {
            context.obtain(&lacking)?;
        }
        files_changed += wrong.len();
        for found in wrong {
            let content = Content::Blob(found.wanted);
            found.apply(context, &content, ownership)?;
        }
    }
    let message = if files_changed == 0 {
        String::new()
    } else {
        format!(
            "{} of {}",
            files_changed,
            text::count(listing.files().count(), "file")
        )
    };
    Ok(succeeded(folder_changed || files_changed > 0, message))
}

/// Says whether it changed. `mode` is for files, so a folder takes only the owner and the group.
fn make_folder(context: &mut Context, path: &Path, ownership: &Ownership) -> Result<bool, Verdict> {
    let folder = path.to_owned();
    let ownership = ownership.clone();
    let is_preview = context.is_preview;
    let make = move || {
        let mut location = Location::find(&folder)?;
        if location
            .found
            .as_ref()
            .is_some_and(|found| !found.metadata.is_dir())
        {
            return Err(io::Error::other("it exists and is not a folder"));
        }
        let wanted = Rights {
            mode: None,
            ..ownership.rights
        };
        let own = location
            .found
            .as_ref()
            .map(|found| Rights::of(&found.metadata));
        let is_wrong = own.is_none_or(|own| !wanted.keeps_owner_of(own));
        if is_wrong && !is_preview {
            ownership.make_parents(&mut location)?;
            let (folder, is_new) = location.make_folder(Location::NEW_FOLDER_MODE)?;
            if is_new {
                ownership.give_new_folder(&folder)?;
            }
            wanted.give_to(&folder.open()?)?;
            folder.sync().and_then(|()| location.folder.sync())?;
        }
        Ok(is_wrong)
    };
    context
        .executor
        .in_thread(make)?
        .map_err(|error| file::cannot_write(path, error))
}
