//! A file, folder or link that is held open, so that what was checked is what is used.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::OFlag;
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
        Self::new(path, shown, OFlag::empty())
    }

    fn new(path: &Path, shown: PathBuf, flags: OFlag) -> io::Result<Self> {
        let file = OpenOptions::new()
            .read(true)
            .custom_flags((flags | OFlag::O_PATH).bits())
            .open(path)?;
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
        match Self::new(&self.fixed_path().join(name), shown, OFlag::O_NOFOLLOW) {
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
