//! `directory`.

use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::directory::Directory;

use crate::supervisor::changes::{Comparison, Context, Ownership, folders};

pub fn compare(
    context: &mut Context,
    directory: &Directory,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let Directory {
        path,
        mode,
        owner,
        group,
    } = directory;
    for path in path {
        let path = context.path(path);
        let ownership = Ownership::find(context, &path, *mode, owner, group)?;
        folders::compare(context, &path, &ownership, found)?;
    }
    Ok(())
}
