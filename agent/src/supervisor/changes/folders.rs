//! Makes and removes folders and links.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use dialhome_shared::files::{Draft, Handle, Location, Rights};
use dialhome_shared::step::Verdict;

use super::context::Context;
use super::ensure::Comparison;
use super::ownership::Ownership;
use crate::supervisor::verdict::wrong_kind;

/// Of a tree that is removed. Each level holds a folder open.
const MAX_DEPTH: usize = 400;

pub fn compare(
    context: &mut Context,
    path: &Path,
    ownership: &Ownership,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let own = context.on_path("make the folder", path, |path| {
        match Location::find(path)?.found {
            Some(other) if !other.metadata.is_dir() => {
                Err(wrong_kind("it exists and is not a folder"))
            }
            folder => Ok(folder.map(|folder| Rights::of(&folder.metadata))),
        }
    })?;
    let rights = ownership.rights;
    let task = match own {
        None => format!("create the folder {}", path.display()),
        Some(own) if rights.or(own) == own => return Ok(()),
        Some(own) => format!(
            "give {} {}",
            path.display(),
            rights.or(own).in_place_of(own)
        ),
    };
    let path = path.to_owned();
    let ownership = ownership.clone();
    found.differs(task, move |context| {
        context.on_path("make the folder", &path, move |path| make(path, &ownership))
    });
    Ok(())
}

/// Finds it anew, since an earlier path of the same step may have made a part of it.
fn make(path: &Path, ownership: &Ownership) -> io::Result<()> {
    let mut location = Location::find(path)?;
    ownership.make_parents(&mut location)?;
    let mode = ownership
        .rights
        .mode
        .map_or(Location::NEW_FOLDER_MODE, |_| 0o700);
    let (folder, is_new) = location.make_folder(mode)?;
    if is_new {
        ownership.give_new_folder(&folder)?;
    }
    ownership.rights.give_to(&folder.open()?)?;
    folder.sync()?;
    location.folder.sync()
}

/// Puts a link in the place of whatever file or link is there.
pub fn replace_with_link(
    context: &mut Context,
    path: &Path,
    target: PathBuf,
) -> Result<(), Verdict> {
    context.on_path("make the link", path, move |path| {
        let mut location = Location::find_unfollowed(path)?;
        location.make_parents(|_| Ok(()))?;
        Draft::replace_with_link(&location, target)?;
        location.folder.sync()
    })
}

/// Follows no link, and enters no other mount.
pub fn remove_inside(folder: &Handle, name: &OsStr, is_recursive: bool) -> io::Result<()> {
    remove_levels(folder, name, if is_recursive { MAX_DEPTH } else { 0 })
}

fn remove_levels(folder: &Handle, name: &OsStr, levels: usize) -> io::Result<()> {
    let Some(found) = folder.child(name)? else {
        return Ok(());
    };
    let named = |error: io::Error| {
        io::Error::new(error.kind(), format!("{}: {error}", found.path.display()))
    };
    let path = folder.fixed_path().join(name);
    if !found.metadata.is_dir() {
        return fs::remove_file(path).map_err(named);
    }
    if found.mount_id() != folder.mount_id() {
        return Err(named(io::Error::other("it is a mount")));
    }
    for inner in found.names().map_err(named)?.take_while(|_| levels > 0) {
        remove_levels(&found, &inner?, levels - 1)?;
    }
    fs::remove_dir(path).map_err(named)
}
