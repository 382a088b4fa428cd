//! Who gets what a step makes: its files, and the folders on the way to them.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use dialhome_shared::files::{Handle, Location, Rights};
use dialhome_shared::step::Verdict;

use super::context::Context;
use crate::supervisor::users;

#[derive(Clone, Default)]
pub struct Ownership {
    pub rights: Rights,
    home: Option<Home>,
}

/// The home of the step's `owner`.
#[derive(Clone)]
struct Home {
    path: PathBuf,
    rights: Rights,
    /// The step's path goes through it, wherever the owner's links then lead.
    is_on_the_way: bool,
}

impl Ownership {
    pub fn find(
        context: &mut Context,
        path: &Path,
        mode: Option<u32>,
        owner: &Option<String>,
        group: &Option<String>,
    ) -> Result<Self, Verdict> {
        let user = owner
            .as_ref()
            .map(|owner| users::user(context.executor, owner))
            .transpose()?;
        let gid = group
            .as_ref()
            .map(|group| users::group(context.executor, group))
            .transpose()?;
        let uid = user.as_ref().map(|user| user.uid.as_raw());
        let rights = Rights {
            mode,
            uid,
            gid: gid.map(|gid| gid.as_raw()),
        };
        let home = user
            .filter(|user| user.home.is_absolute() && !user.uid.is_root())
            .map(|user| Home {
                is_on_the_way: path.starts_with(&user.home)
                    && path.components().all(|part| part != Component::ParentDir),
                rights: Rights {
                    mode: None,
                    uid,
                    gid: rights.gid.or(Some(user.gid.as_raw())),
                },
                path: user.home,
            });
        Ok(Self { rights, home })
    }

    pub fn with_mode(&self, mode: Option<u32>) -> Self {
        Self {
            rights: Rights {
                mode,
                ..self.rights
            },
            home: self.home.clone(),
        }
    }

    pub fn make_parents(&self, location: &mut Location) -> io::Result<()> {
        location.make_parents(|folder| self.give_new_folder(folder))
    }

    /// New folders under the owner's home are the owner's, and so is the home if it is new.
    pub fn give_new_folder(&self, folder: &Handle) -> io::Result<()> {
        let Some(home) = &self.home else {
            return Ok(());
        };
        let Ok(found) = Location::find(&home.path).and_then(Location::existing) else {
            return Ok(());
        };
        // Many system users have `/` or the like as their home.
        let is_theirs = Some(found.metadata.uid()) == home.rights.uid;
        let is_below = is_theirs && (home.is_on_the_way || folder.path.starts_with(&found.path));
        if is_below || folder.path == found.path {
            home.rights.give_to(&folder.open()?)
        } else {
            Ok(())
        }
    }
}
