//! A file's next content. It is written beside the file, and takes its place in one step.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
use tempfile::{NamedTempFile, TempPath};

use super::attributes;
use super::{Handle, Location, Rights};

pub struct Draft {
    pub file: File,
    /// Where the filesystem allows, it has no name, so that even a killed process leaves nothing behind.
    /// A name leads through `folder`, and so is dropped before it.
    name: Option<TempPath>,
    folder: Handle,
    location: Location,
}

impl Draft {
    pub fn beside(location: Location) -> io::Result<Self> {
        location.parent()?;
        Self::on_the_way_to(location)
    }

    /// In the last folder that exists. If that is not the file's own, it must be [moved](Self::moved_to) later.
    pub fn on_the_way_to(location: Location) -> io::Result<Self> {
        let folder = &location.folder;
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
            folder: folder.clone(),
            location,
        };
        draft
            .old()
            .map_or(Ok(()), |old| attributes::copy_flags(old, &draft.file))?;
        Ok(draft)
    }

    /// Once the folders on the way have been made.
    pub fn moved_to(self, location: Location) -> io::Result<Self> {
        location.parent()?;
        Ok(Self { location, ..self })
    }

    /// btrfs takes a swap file only so. Other filesystems have no such flag. It must still be empty.
    pub fn forbid_copy_on_write(&self) {
        let _ = ioctl_getflags(&self.file)
            .and_then(|flags| ioctl_setflags(&self.file, flags | IFlags::NOCOW));
    }

    /// So that another program can read it. The name goes when the draft does.
    pub fn give_name(&mut self) -> io::Result<PathBuf> {
        let name = self.take_name()?;
        let path = self.folder.path.join(name.file_name().unwrap_or_default());
        self.name = Some(name);
        Ok(path)
    }

    fn take_name(&mut self) -> io::Result<TempPath> {
        let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link = |path: &Path| {
            let follow = AtFlags::AT_SYMLINK_FOLLOW;
            Ok(nix::unistd::linkat(
                AT_FDCWD,
                own.as_str(),
                AT_FDCWD,
                path,
                follow,
            )?)
        };
        match self.name.take() {
            Some(name) => Ok(name),
            None => Ok(temporary(&self.folder, link)?.into_temp_path()),
        }
    }

    fn old(&self) -> Option<&Handle> {
        self.location
            .found
            .as_ref()
            .filter(|old| old.metadata.is_file())
    }

    /// After the content: gives it the rights and the old file's extended attributes, and syncs it.
    pub fn finish(&self, rights: Rights, is_trusted: bool) -> io::Result<()> {
        attributes::give_all(self.old(), rights, is_trusted, &self.file)?;
        self.file.sync_all()
    }

    /// The caller syncs the folder.
    pub fn replace(mut self) -> io::Result<()> {
        rename(self.take_name()?, &self.location)
    }

    pub fn replace_with_link(location: &Location, target: impl AsRef<Path>) -> io::Result<()> {
        let link = |path: &Path| std::os::unix::fs::symlink(&target, path);
        rename(
            temporary(location.parent()?, link)?.into_temp_path(),
            location,
        )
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

fn rename(mut draft: TempPath, location: &Location) -> io::Result<()> {
    fs::rename(&draft, location.fixed_path()?)?;
    draft.disable_cleanup(true);
    Ok(())
}
