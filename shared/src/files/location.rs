//! Follows a path one name at a time. A link that another user controls leads only to what that user owns.

use std::ffi::{OsStr, OsString};
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use nix::errno::Errno;
use nix::sys::statfs::PROC_SUPER_MAGIC;
use nix::unistd::geteuid;

use super::Handle;
use super::links::{OpenFolder, UsersLink};

/// As many as the kernel follows.
const MAX_LINKS: u32 = 40;

/// Where a path leads.
#[derive(Clone)]
pub struct Location {
    /// The last folder on the way that exists.
    pub folder: Handle,
    /// The folders below it that do not.
    missing: Vec<OsString>,
    pub name: OsString,
    pub found: Option<Handle>,
}

impl Location {
    pub const NEW_FOLDER_MODE: u32 = 0o755;

    pub fn find(path: &Path) -> io::Result<Self> {
        let start = match path.is_absolute() {
            true => root()?,
            false => Handle::following(Path::new("."), std::env::current_dir()?)?,
        };
        let mut walk = Walk {
            links_left: MAX_LINKS,
            open_folders: Vec::new(),
        };
        Ok(walk.along(start, path)?.0)
    }

    /// The same, but a link that the last name stands for is itself what is found.
    pub fn find_unfollowed(path: &Path) -> io::Result<Self> {
        let (Some(above), Some(name)) = (path.parent(), path.file_name()) else {
            return Self::find(path);
        };
        let mut above = Self::find(above)?;
        match &above.found {
            Some(folder) => Self::inside(folder, name),
            None => {
                above
                    .missing
                    .push(std::mem::replace(&mut above.name, name.to_owned()));
                Ok(above)
            }
        }
    }

    /// A link by that name is not followed.
    pub fn inside(folder: &Handle, name: &OsStr) -> io::Result<Self> {
        Ok(Self {
            found: folder.child(name)?,
            folder: folder.clone(),
            missing: Vec::new(),
            name: name.into(),
        })
    }

    pub fn path(&self) -> PathBuf {
        match &self.found {
            Some(found) => found.path.clone(),
            None => self
                .folder
                .path
                .join(PathBuf::from_iter(&self.missing))
                .join(&self.name),
        }
    }

    pub fn existing(self) -> io::Result<Handle> {
        self.found.ok_or_else(|| Errno::ENOENT.into())
    }

    /// The folder that `name` is in.
    pub fn parent(&self) -> io::Result<&Handle> {
        if self.missing.is_empty() {
            Ok(&self.folder)
        } else {
            Err(Errno::ENOENT.into())
        }
    }

    /// A path to its name in its very folder. It lasts as long as the location.
    pub fn fixed_path(&self) -> io::Result<PathBuf> {
        Ok(self.parent()?.fixed_path().join(&self.name))
    }

    /// Makes the missing folders, and shows each new one to `made`.
    pub fn make_parents(
        &mut self,
        mut made: impl FnMut(&Handle) -> io::Result<()>,
    ) -> io::Result<()> {
        for name in std::mem::take(&mut self.missing) {
            let (folder, is_new) =
                Self::inside(&self.folder, &name)?.make_folder(Self::NEW_FOLDER_MODE)?;
            if is_new {
                made(&folder)?;
                self.folder.sync()?;
            }
            self.folder = folder;
        }
        Ok(())
    }

    /// Gives the folder that is here, and says whether it had to be made.
    pub fn make_folder(&self, mode: u32) -> io::Result<(Handle, bool)> {
        let not_a_folder = || io::Error::other("it exists and is not a folder");
        if let Some(found) = &self.found {
            return if found.metadata.is_dir() {
                Ok((found.clone(), false))
            } else {
                Err(not_a_folder())
            };
        }
        let parent = self.parent()?;
        let is_made = match DirBuilder::new()
            .mode(mode)
            .create(parent.fixed_path().join(&self.name))
        {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => false,
            made => made.map(|()| true)?,
        };
        let folder = parent
            .child(&self.name)?
            .filter(|found| found.metadata.is_dir())
            .ok_or_else(not_a_folder)?;
        // The parent's owner may have put another folder in its place, to be given that one.
        let is_new = is_made && folder.names()?.next().is_none();
        Ok((folder, is_new))
    }

    /// What does not exist yet counts as belonging to the owner of the folder that it would be made in. It goes on
    /// counting so in this process, which has to read back what it makes there.
    fn check_links(&self, links: &[UsersLink]) -> io::Result<()> {
        static VACANT: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
        if links.is_empty() {
            return Ok(());
        }
        let mut vacant = VACANT.lock().unwrap_or_else(PoisonError::into_inner);
        if self.found.is_none() && !vacant.contains(&self.path()) {
            vacant.push(self.path());
        }
        let is_own = |found: &&Handle| {
            found.metadata.uid() == geteuid().as_raw() && vacant.contains(&found.path)
        };
        let found = self.found.as_ref().filter(|found| !is_own(found));
        let owner = found.unwrap_or(&self.folder).metadata.uid();
        links
            .iter()
            .try_for_each(|link| link.check(&self.path(), owner))
    }

    fn at(folder: Handle) -> Self {
        Self {
            found: Some(folder.clone()),
            folder,
            missing: Vec::new(),
            name: ".".into(),
        }
    }
}

fn root() -> io::Result<Handle> {
    Handle::following(Path::new("/"), "/".into())
}

struct Walk {
    links_left: u32,
    /// Those on the way so far.
    open_folders: Vec<OpenFolder>,
}

impl Walk {
    /// Also gives the users' links that it followed.
    fn along(&mut self, start: Handle, path: &Path) -> io::Result<(Location, Vec<UsersLink>)> {
        let mut at = Location::at(start);
        let mut followed: Vec<UsersLink> = Vec::new();
        for part in path.components() {
            at = match (part, &at.found) {
                (Component::RootDir, _) => Location::at(root()?),
                (Component::CurDir, _) => at,
                (Component::Normal(name), None) => {
                    at.missing
                        .push(std::mem::replace(&mut at.name, name.to_owned()));
                    at
                }
                (_, None) => return Err(Errno::ENOENT.into()),
                (_, Some(folder)) => {
                    self.open_folders.extend(OpenFolder::of(folder));
                    Location::inside(folder, part.as_os_str())?
                }
            };
            // Above a link's end is wherever its user chose.
            if part == Component::ParentDir {
                at.check_links(&followed)?;
            }
            if let Some(link) = at.found.clone().filter(|found| found.metadata.is_symlink()) {
                let users = UsersLink::all_of(&link, &at.folder, &self.open_folders);
                let (end, further) = self.follow(at, &link)?;
                at = end;
                at.check_links(&users)?;
                followed.extend(users.into_iter().chain(further));
            }
        }
        Ok((at, followed))
    }

    fn follow(&mut self, at: Location, link: &Handle) -> io::Result<(Location, Vec<UsersLink>)> {
        self.links_left = self.links_left.checked_sub(1).ok_or(Errno::ELOOP)?;
        // The text of `/proc/PID/root` and its like does not say where they lead.
        if link.filesystem()? == PROC_SUPER_MAGIC {
            let found =
                Handle::following(&at.folder.fixed_path().join(&at.name), link.path.clone())?;
            return Ok((
                Location {
                    found: Some(found),
                    ..at
                },
                Vec::new(),
            ));
        }
        self.along(at.folder, &link.link_target()?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_path_leads_where_the_kernel_takes_it() {
        let mut random = fastrand::Rng::with_seed(12);
        let mut reached = 0;
        for _ in 0..100 {
            let temporary = tempfile::tempdir().unwrap();
            let root = temporary.path().canonicalize().unwrap().join("1/2/3");
            fs::create_dir_all(root.join("a/b"))
                .and(fs::write(root.join("a/f"), ""))
                .unwrap();
            let mut path = || {
                let names = ["a", "a", "b", "f", "x", "y", "..", "."];
                let start = if random.bool() {
                    root.clone()
                } else {
                    PathBuf::new()
                };
                (0..random.usize(1..4)).fold(start, |path, _| {
                    path.join(names[random.usize(..names.len())])
                })
            };
            for link in ["x", "y", "a/x", "a/b/y"] {
                std::os::unix::fs::symlink(path(), root.join(link)).unwrap();
            }
            for _ in 0..30 {
                let path = root.join(path());
                if let Ok(expected) = path.canonicalize() {
                    let found = Location::find(&path).unwrap().existing().unwrap();
                    assert_eq!(
                        found.metadata.ino(),
                        expected.metadata().unwrap().ino(),
                        "{path:?}"
                    );
                    assert_eq!(found.path, expected);
                    reached += 1;
                } else if !path.to_str().unwrap().ends_with("/.") {
                    let found = Location::find(&path).and_then(Location::existing);
                    assert!(
                        !found.is_ok_and(|found| found.metadata.is_dir()),
                        "{path:?}"
                    );
                }
            }
        }
        assert!(reached > 500, "{reached}");
    }
}
