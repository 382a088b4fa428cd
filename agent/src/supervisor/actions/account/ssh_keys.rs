//! An account's SSH keys. They are one block of `authorized_keys`, so keys from elsewhere stay.

use std::os::unix::fs::MetadataExt;

use dialhome_shared::step::Verdict;

use crate::supervisor::changes::text_file::{Edit, Place, markers};
use crate::supervisor::changes::{Comparison, Context, folders};
use crate::supervisor::users::User;
use crate::supervisor::verdict::unmet;

pub fn compare(
    context: &mut Context,
    user: &User,
    keys: &[String],
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let name = &user.name;
    // System accounts share homes such as `/` and `/nonexistent`, so a key there would be for them all.
    let owner = user.home.metadata().map(|home| home.uid());
    if owner
        .as_ref()
        .map_or(found.is_same(), |owner| *owner != user.uid.as_raw())
    {
        let home = user.home.display();
        return match keys.is_empty() {
            true => Ok(()),
            false => Err(unmet(format!(
                "the home of `{name}`, {home}, does not exist or is not theirs; give `home`"
            ))),
        };
    }
    let folder = user.home.join(".ssh");
    let file = folder.join("authorized_keys");
    if !keys.is_empty() {
        let ownership = super::own(context, user, &folder, 0o700)?;
        folders::compare(context, &folder, &ownership, found)?;
        // The file's place is known once its folder is.
        if !folder.exists() && !context.is_preview() {
            return Ok(());
        }
    }
    let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
    let edit = Edit {
        ownership: super::own(context, user, &file, 0o600)?,
        ..Edit::new(file, format!("set the SSH keys of {name}"))
    };
    edit.compare(context, found, &mut |lines| {
        let content = Some(&keys[..]).filter(|keys| !keys.is_empty());
        lines.set_block(&markers("#", "keys"), content, Place::default())
    })
}
