//! `link`.

use std::path::PathBuf;

use dialhome_shared::files::Location;
use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::link::Link;

use crate::supervisor::changes::{Comparison, Context, folders};
use crate::supervisor::verdict::wrong_kind;

pub fn compare(context: &mut Context, link: &Link, found: &mut Comparison) -> Result<(), Verdict> {
    let Link { path, to } = link;
    let path = context.path(path);
    let (target, leads_somewhere) =
        context.on_path(
            "make the link",
            &path,
            |path| match Location::find_unfollowed(path)?.found {
                Some(own) if own.metadata.is_symlink() => {
                    Ok((Some(own.link_target()?), path.exists()))
                }
                Some(_) => Err(wrong_kind(
                    "it exists and is not a link; `remove` it in an earlier step",
                )),
                None => Ok((None, false)),
            },
        )?;
    let task = match target {
        Some(target) if target.as_os_str() == to.as_str() => {
            if !leads_somewhere {
                found.note(format!("{to} does not exist"));
            }
            return Ok(());
        }
        Some(other) => format!(
            "link {} to {to}, in place of {}",
            path.display(),
            other.display()
        ),
        None => format!("link {} to {to}", path.display()),
    };
    let to = PathBuf::from(to);
    found.differs(task, move |context| {
        folders::replace_with_link(context, &path, to)
    });
    Ok(())
}
