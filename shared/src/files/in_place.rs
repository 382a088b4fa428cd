//! Files that no other can replace: one that is mounted by itself, and the kernel's settings.

use std::fs::OpenOptions;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::statfs::{self, FsType};

use super::attributes::Extended;
use super::{Handle, Location, Rights};

/// The kernel takes a value in one write, and most of its files take no more than a page.
const MAX_SETTING_BYTES: u64 = 1 << 20;
const KERNEL_FILESYSTEMS: [FsType; 10] = [
    statfs::PROC_SUPER_MAGIC,
    statfs::SYSFS_MAGIC,
    statfs::CGROUP_SUPER_MAGIC,
    statfs::CGROUP2_SUPER_MAGIC,
    statfs::DEBUGFS_MAGIC,
    statfs::TRACEFS_MAGIC,
    statfs::SECURITYFS_MAGIC,
    statfs::SELINUX_MAGIC,
    // configfs and binfmt_misc
    FsType(0x6265_6570),
    FsType(0x4249_4e4d),
];

#[derive(Clone)]
pub enum InPlace {
    Mounted(Handle),
    Setting(Handle),
}

impl InPlace {
    /// `None` for a file that can be replaced.
    pub fn find(location: &Location) -> io::Result<Option<Self>> {
        let nearest = location.found.as_ref().unwrap_or(&location.folder);
        let is_kernels = KERNEL_FILESYSTEMS.contains(&nearest.filesystem()?);
        Ok(match location.found.clone() {
            None if is_kernels => {
                let message =
                    "the kernel has no such setting; check the name, and that its module is loaded";
                return Err(io::Error::new(io::ErrorKind::NotFound, message));
            }
            Some(found) if is_kernels => Some(Self::Setting(found)),
            Some(found) if found.mount_id() != location.folder.mount_id() => {
                Some(Self::Mounted(found))
            }
            _ => None,
        })
    }

    pub fn write(
        &self,
        content: impl Read,
        size: u64,
        rights: Rights,
        is_trusted: bool,
    ) -> io::Result<()> {
        match self {
            Self::Mounted(file) => overwrite(file, content, size, rights, is_trusted),
            Self::Setting(file) => set(file, &Self::read_setting(content, size)?, rights),
        }
    }

    pub fn read_setting(mut content: impl Read, size: u64) -> io::Result<Vec<u8>> {
        if size > MAX_SETTING_BYTES {
            return Err(io::Error::other(
                "it is a kernel setting, which takes 1 MiB at most",
            ));
        }
        let mut value = vec![0; size as usize];
        content.read_exact(&mut value).map(|()| value)
    }

    /// What a setting says now. `None` for one that can only be written, such as `drop_caches`.
    pub fn current_setting(file: &Handle) -> Option<String> {
        let readable = Some(file).filter(|file| file.metadata.mode() & 0o444 != 0)?;
        io::read_to_string(readable.open().ok()?.take(MAX_SETTING_BYTES)).ok()
    }

    /// The kernel shows a value in its own way: with other spacing, as `Y` for 1, or as a `[choice]` among others.
    pub fn is_same_setting(shown: &str, wanted: &[u8]) -> bool {
        let wanted = String::from_utf8_lossy(wanted);
        let values = |text: &str| text.split_whitespace().map(plain_value).collect::<Vec<_>>();
        let choice = shown
            .split_whitespace()
            .find_map(|word| word.strip_prefix('[')?.strip_suffix(']'));
        let is_flag = matches!(
            (shown.trim(), wanted.trim()),
            ("Y", "1" | "y") | ("N", "0" | "n")
        );
        values(shown) == values(&wanted) || choice == Some(wanted.trim()) || is_flag
    }
}

fn plain_value(word: &str) -> String {
    let number = word
        .strip_prefix("0x")
        .and_then(|digits| u64::from_str_radix(digits, 16).ok());
    number.map_or_else(|| word.to_owned(), |number| number.to_string())
}

fn overwrite(
    old: &Handle,
    content: impl Read,
    size: u64,
    rights: Rights,
    is_trusted: bool,
) -> io::Result<()> {
    let attributes = Extended::of(old, is_trusted)?;
    let mut file = OpenOptions::new().write(true).open(old.fixed_path())?;
    // A full disk must show before the first byte is lost. Not every filesystem can tell.
    if let Err(full @ (Errno::ENOSPC | Errno::EDQUOT)) =
        fallocate(&file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, size as i64)
    {
        return Err(full.into());
    }
    // The new content may be for fewer eyes than the old.
    rights.give_to(&file)?;
    let written = io::copy(&mut content.take(size), &mut file)?;
    file.set_len(written)?;
    attributes.give_with(rights, &file)?;
    file.sync_all()
}

fn set(setting: &Handle, value: &[u8], rights: Rights) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).open(setting.fixed_path())?;
    rights.give_to(&file).map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("the kernel does not let its mode or owner change: {error}"),
        )
    })?;
    // An empty write would not reach the setting.
    file.write_all(if value.is_empty() { b"\n" } else { value })
        .map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("the kernel refused the value: {error}"),
            )
        })?;
    match InPlace::current_setting(setting) {
        Some(now) if !InPlace::is_same_setting(&now, value) => Err(io::Error::other(format!(
            "the kernel took the value, but now shows `{}`; give the value as the kernel shows it, or use `run`",
            now.trim()
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_compared_as_the_kernel_shows_it() {
        for (shown, same, other) in [
            ("1\n", "1", "10"),
            ("32768\t60999\n", "32768 60999\r\n", "32768"),
            ("always madvise [never]\n", "never\n", "always"),
            ("Y\n", "1", "0"),
            ("y\n", "y", "1"),
            ("16\n", "0x10", "10"),
            ("\n", "", "0"),
        ] {
            assert!(InPlace::is_same_setting(shown, same.as_bytes()), "{shown}");
            assert!(
                !InPlace::is_same_setting(shown, other.as_bytes()),
                "{shown}"
            );
        }
    }
}
