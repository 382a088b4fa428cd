//! `block`.

use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::Presence;
use dialhome_shared::step::actions::block::Block;

use crate::supervisor::changes::text_file::{Edit, Place, markers};
use crate::supervisor::changes::{Comparison, Context};
use crate::supervisor::verdict::failed;

pub fn compare(
    context: &mut Context,
    block: &Block,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let Block {
        path,
        name,
        text,
        comment,
        after,
        before,
        state,
        validate,
    } = block;
    let path = context.path(path);
    let text = text.as_deref().filter(|_| *state == Presence::Present);
    if text.is_some_and(|text| text.contains('\0')) {
        return Err(failed("`text` cannot hold a NUL byte"));
    }
    let content: Option<Vec<&str>> = text.map(|text| text.lines().collect());
    let task = match content {
        Some(_) => format!("set the block `{name}` in {}", path.display()),
        None => format!("remove the block `{name}` from {}", path.display()),
    };
    let markers = markers(comment.as_deref().unwrap_or("#"), name);
    let place = Place {
        after: after.as_deref(),
        before: before.as_deref(),
    };
    let edit = Edit {
        validate: validate.clone(),
        needs_its_folder: true,
        ..Edit::new(path, task)
    };
    edit.compare(context, found, &mut |lines| {
        lines.set_block(&markers, content.as_deref(), place)
    })
}
