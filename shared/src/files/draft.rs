//! A file's next content. It is written beside the file, and takes its place in one step.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use tempfile::{NamedTempFile, TempPath};

use super::attributes::{self, Extended};
use super::{Handle, Location, Rights};

pub struct Draft {
    pub file: File,
    /// Where the filesystem allows, it has no name, so that even a killed process leaves nothing behind.
    /// A name leads through `location`, and so is dropped before it.
    name: Option<TempPath>,
    location: Location,
}

impl Draft {
    pub fn beside(location: Location) -> io::Result<Self> {
        let folder = location.parent()?;
        let mut options = OpenOptions::new();
        options.read(true).write(true).mode(0o600);
        let (file, name) = match options
            .clone()
            .custom_flags(OFlag::O_TMPFILE.bits())
            .open(folder.fixed_path())
        {
            Ok(file) => (file, None),
            Err(_) => {
                let (file, name) =
                    temporary(folder, |path| options.create_new(true).open(path))?.into_parts();
                (file, Some(name))
            }
        };
        let draft = Self {
            file,
            name,
            location,
        };
        draft
            .old()
            .map_or(Ok(()), |old| attributes::copy_flags(old, &draft.file))?;
        Ok(draft)
    }

    fn old(&self) -> Option<&Handle> {
        self.location
            .found
            .as_ref()
            .filter(|old| old.metadata.is_file())
    }

    /// After the content: gives it the rights and the old file's extended attributes, and syncs it.
    pub fn finish(&self, rights: Rights, is_trusted: bool) -> io::Result<()> {
        match self.old() {
            Some(old) => Extended::of(old, is_trusted)?.give_with(rights, &self.file)?,
            None => rights.give_to(&self.file)?,
        }
        self.file.sync_all()
    }

    /// The caller syncs the folder.
    pub fn replace(mut self) -> io::Result<()> {
        let Some(name) = self.name.take() else {
            let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            let follow = AtFlags::AT_SYMLINK_FOLLOW;
            return replace_with(&self.location, |path| {
                Ok(nix::unistd::linkat(
                    AT_FDCWD,
                    own.as_str(),
                    AT_FDCWD,
                    path,
                    follow,
                )?)
            });
        };
        rename(name, &self.location)
    }

    pub fn replace_with_link(location: &Location, target: &str) -> io::Result<()> {
        replace_with(location, |path| std::os::unix::fs::symlink(target, path))
    }
}

fn temporary<T>(
    folder: &Handle,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new()
        .prefix(".dialhome-")
        .make_in(folder.fixed_path(), make)
}

fn replace_with(location: &Location, make: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    rename(
        temporary(location.parent()?, make)?.into_temp_path(),
        location,
    )
}

fn rename(mut draft: TempPath, location: &Location) -> io::Result<()> {
    fs::rename(&draft, location.parent()?.fixed_path().join(&location.name))?;
    draft.disable_cleanup(true);
    Ok(())
}
