//! A dry run's stand-in for an action.

use dialhome_shared::step::{Action, Status, Verdict};

use super::Context;
use crate::supervisor::verdict::succeeded;

pub fn act(context: &mut Context, action: Option<&Action>) -> Result<Verdict, Verdict> {
    match action {
        // Only these know how to change nothing.
        Some(
            action @ (Action::File { .. }
            | Action::Folder { .. }
            | Action::Package { .. }
            | Action::Service { .. }),
        ) => {
            match context.act(action) {
                // An earlier step may make the user, the unit or the folder.
                Err(Verdict {
                    status: Status::Failed,
                    message,
                    ..
                }) => Ok(succeeded(true, format!("cannot tell yet: {message}"))),
                other => other,
            }
        }
        Some(Action::Wait { .. } | Action::Fetch { .. }) => Ok(succeeded(false, "")),
        _ => Ok(succeeded(true, "")),
    }
}
