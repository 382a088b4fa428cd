//! `file`.

use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::file::File;

use crate::supervisor::changes::files::{self, WantedFile};
use crate::supervisor::changes::{Comparison, Context, Ownership};

pub fn compare(context: &mut Context, file: &File, found: &mut Comparison) -> Result<(), Verdict> {
    let path = context.path(&file.path);
    let wanted = WantedFile {
        ownership: Ownership::find(context, &path, file.mode, &file.owner, &file.group)?,
        source: (&file.content).into(),
        validate: file.validate.clone(),
        path,
    };
    files::compare(context, wanted, found)
}
