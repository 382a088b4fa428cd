//! A file, folder or link that is held open, so that what was checked is what is used.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::{AT_FDCWD, OFlag, openat};
use nix::sys::stat::Mode;
use nix::sys::statfs::{FsType, fstatfs};

#[derive(Clone)]
pub struct Handle {
    /// Opened with `O_PATH`, which neither waits for a pipe nor wakes a device.
    descriptor: Arc<File>,
    /// For messages. It may lead elsewhere by now.
    pub path: PathBuf,
    pub metadata: Metadata,
}

impl Handle {
    /// Leaves every link to the kernel.
    pub(super) fn following(path: &Path, shown: PathBuf) -> io::Result<Self> {
        Self::new(AT_FDCWD, path, shown, OFlag::empty())
    }

    fn new(folder: BorrowedFd, path: &Path, shown: PathBuf, flags: OFlag) -> io::Result<Self> {
        let flags = flags | OFlag::O_PATH | OFlag::O_CLOEXEC;
        let file = File::from(openat(folder, path, flags, Mode::empty())?);
        Ok(Self {
            metadata: file.metadata()?,
            descriptor: Arc::new(file),
            path: shown,
        })
    }

    /// A path to this very file, whatever has been renamed since. It lasts as long as the handle.
    pub fn fixed_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.descriptor.as_raw_fd()).into()
    }

    /// What has this name in the folder. A link is not followed.
    pub fn child(&self, name: &OsStr) -> io::Result<Option<Self>> {
        let shown = match self.path.parent() {
            Some(parent) if name == ".." && self.path.file_name().is_some() => parent.to_owned(),
            _ => self.path.join(name),
        };
        match Self::new(
            self.descriptor.as_fd(),
            name.as_ref(),
            shown,
            OFlag::O_NOFOLLOW,
        ) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }

    pub fn names(&self) -> io::Result<impl Iterator<Item = io::Result<OsString>> + use<>> {
        Ok(fs::read_dir(self.fixed_path())?.map(|entry| Ok(entry?.file_name())))
    }

    pub fn open(&self) -> io::Result<File> {
        File::open(self.fixed_path())
    }

    /// The same for a regular file in `folder`, and quicker than the way through `/proc`.
    pub fn open_in(&self, folder: &Self, name: &OsStr) -> io::Result<File> {
        // Something else may have the name by now.
        let file = folder.open_child(name, OFlag::O_NONBLOCK | OFlag::O_NOCTTY, 0)?;
        let opened = file.metadata()?;
        match (opened.dev(), opened.ino()) == (self.metadata.dev(), self.metadata.ino()) {
            true => Ok(file),
            false => self.open(),
        }
    }

    /// Makes a file in the folder, to be written. The name must be free.
    pub fn create(&self, name: &OsStr, mode: u32) -> io::Result<File> {
        self.open_child(name, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL, mode)
    }

    fn open_child(&self, name: &OsStr, flags: OFlag, mode: u32) -> io::Result<File> {
        let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        Ok(openat(
            &*self.descriptor,
            name,
            flags,
            Mode::from_bits_truncate(mode),
        )?
        .into())
    }

    /// The kernel's own filesystems have nothing to sync, and say so with an error.
    pub fn sync(&self) -> io::Result<()> {
        match self.open()?.sync_all() {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            synced => synced,
        }
    }

    pub fn link_target(&self) -> io::Result<PathBuf> {
        Ok(nix::fcntl::readlinkat(&*self.descriptor, "")?.into())
    }

    pub(super) fn filesystem(&self) -> io::Result<FsType> {
        Ok(fstatfs(&*self.descriptor)?.filesystem_type())
    }

    /// A bind mount has the device number of its source, so only this tells the two apart.
    pub fn mount_id(&self) -> Option<String> {
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", self.descriptor.as_raw_fd()))
            .ok()?;
        info.lines()
            .find_map(|line| line.strip_prefix("mnt_id:"))
            .map(str::to_owned)
    }
}
