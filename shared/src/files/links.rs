//! Which links other users control, and where those may lead.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::Handle;
use super::attributes::ACL;

/// Lower groups are the system's own, such as the one that may write to `/var/log`.
const FIRST_USERS_GROUP: u32 = 1000;

fn other_user(found: &Handle) -> Option<u32> {
    Some(found.metadata.uid()).filter(|uid| *uid != 0 && *uid != geteuid().as_raw())
}

/// A folder in which other users can rename things, and so choose which link a path goes through.
pub(super) struct OpenFolder {
    path: PathBuf,
    /// `None` if it is open to several.
    owner: Option<u32>,
}

impl OpenFolder {
    pub fn of(folder: &Handle) -> Option<Self> {
        let mode = folder.metadata.mode();
        let has_acl = || xattr::get_deref(folder.fixed_path(), ACL).is_ok_and(|acl| acl.is_some());
        let is_for_a_group =
            mode & 0o020 != 0 && (folder.metadata.gid() >= FIRST_USERS_GROUP || has_acl());
        // Many users' own folders are open to a group that has only them.
        let is_shared = folder.metadata.uid() == 0
            && mode & 0o1000 == 0
            && (mode & 0o002 != 0 || is_for_a_group);
        let owner = other_user(folder);
        (is_shared || owner.is_some()).then(|| Self {
            path: folder.path.clone(),
            owner,
        })
    }
}

/// A link that someone other than root and this process's user controls.
pub(super) struct UsersLink {
    path: PathBuf,
    /// It may lead to what this user owns.
    user: Option<u32>,
    /// It may also lead to below this folder, where its user can rename things anyway.
    within: Option<PathBuf>,
}

impl UsersLink {
    /// One for each who controls `link`, which is in `folder`.
    pub fn all_of(link: &Handle, folder: &Handle, on_the_way: &[OpenFolder]) -> Vec<Self> {
        let path = &link.path;
        let mut owners = Vec::from_iter([link, folder].into_iter().filter_map(other_user));
        owners.dedup();
        if !owners.is_empty() {
            return owners
                .into_iter()
                .map(|uid| Self {
                    path: path.clone(),
                    user: Some(uid),
                    within: None,
                })
                .collect();
        }
        let above = on_the_way
            .iter()
            .rfind(|open| folder.path.starts_with(&open.path));
        Vec::from_iter(above.map(|open| Self {
            path: path.clone(),
            user: open.owner,
            within: Some(open.path.clone()),
        }))
    }

    /// Whether it may lead to `end`, which belongs to `owner`.
    pub fn check(&self, end: &Path, owner: u32) -> io::Result<()> {
        if self.user == Some(owner)
            || self
                .within
                .as_ref()
                .is_some_and(|within| end.starts_with(within))
        {
            return Ok(());
        }
        let who = self.user.map_or("other users control".to_owned(), |uid| {
            format!("user {uid} controls")
        });
        let message = format!(
            "{} is a link that {who}, and it leads to {}, which is not theirs; remove the link, or name that path itself",
            self.path.display(),
            end.display()
        );
        Err(io::Error::new(io::ErrorKind::PermissionDenied, message))
    }
}
