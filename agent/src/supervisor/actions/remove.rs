//! `remove`. It never follows the link that it is given or one inside a folder, and never enters another mount.

use std::io;
use std::path::Path;

use dialhome_shared::files::Location;
use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::remove::{Remove, check_path};

use crate::os::mountinfo;
use crate::supervisor::changes::folders::remove_inside;
use crate::supervisor::changes::{Comparison, Context};
use crate::supervisor::verdict::{failed, wrong_kind};

pub fn compare(
    context: &mut Context,
    remove: &Remove,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let Remove { path, recursive } = remove;
    let recursive = *recursive;
    for written in path {
        check_path(written).map_err(failed)?;
        let path = context.path(written);
        let Some(has_content) =
            context.on_path("remove", &path, move |path| inspect(path, recursive))?
        else {
            continue;
        };
        let rest = if has_content {
            " and all that is in it"
        } else {
            ""
        };
        found.differs(format!("remove {}{rest}", path.display()), move |context| {
            // Found anew, since an earlier path of the same step may have held it.
            let removed = context.on_path("remove", &path, move |path| {
                let location = Location::find_unfollowed(path)?;
                if location.found.is_some() {
                    remove_inside(&location.folder, &location.name, recursive)?;
                }
                location.folder.sync()
            });
            removed.map_err(|verdict| Verdict {
                changed: has_content,
                ..verdict
            })
        });
    }
    Ok(())
}

/// Whether it is a folder with content. `None` if nothing is there.
fn inspect(path: &Path, recursive: bool) -> io::Result<Option<bool>> {
    let found = match Location::find_unfollowed(path) {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => None,
        location => location?.found,
    };
    let Some(found) = found else {
        return Ok(None);
    };
    if let Some(mount) = mountinfo::read()?
        .iter()
        .find(|mount| Path::new(&mount.path).starts_with(&found.path))
    {
        return Err(wrong_kind(&format!(
            "{} is a mount; unmount it in an earlier step",
            mount.path
        )));
    }
    let has_content = found.metadata.is_dir() && found.names()?.next().is_some();
    if has_content && !recursive {
        return Err(wrong_kind(
            "it is a folder with content; add `recursive: true` to remove that too",
        ));
    }
    Ok(Some(has_content))
}
