//! All that a file has besides its content: owner, mode, extended attributes and `chattr` flags.

use std::ffi::OsString;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
use xattr::FileExt;

use crate::collect::Insert;

use super::Handle;

const NEW_FILE_MODE: u32 = 0o644;
const CAPABILITIES: &str = "security.capability";
/// Hashes of the old content, which the kernel makes anew.
const SIGNATURES: [&str; 2] = ["security.ima", "security.evm"];
/// A new file inherits this from its folder.
pub(super) const ACL: &str = "system.posix_acl_access";

/// What is not given stays as it is.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Rights {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

impl Rights {
    pub fn of(found: &Metadata) -> Self {
        Self {
            mode: Some(found.mode() & 0o7777),
            uid: Some(found.uid()),
            gid: Some(found.gid()),
        }
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            mode: self.mode.or(other.mode),
            uid: self.uid.or(other.uid),
            gid: self.gid.or(other.gid),
        }
    }

    /// For a file that has `old`. As with `chown`, a new owner does not get set-ID bits that the last one chose.
    pub fn over(self, old: Self) -> Self {
        let mode = old.mode.map(|mode| {
            if self.keeps_owner_of(old) {
                mode
            } else {
                mode & !0o6000
            }
        });
        self.or(Self { mode, ..old })
    }

    /// The owner and the group both.
    pub fn keeps_owner_of(self, old: Self) -> bool {
        (Self { mode: None, ..self }).or(old) == old
    }

    pub fn or_new_file(self) -> Self {
        self.or(Self {
            mode: Some(NEW_FILE_MODE),
            ..Self::default()
        })
    }

    /// What is new in it, such as "mode 0600 in place of 0644".
    pub fn in_place_of(self, old: Self) -> String {
        let mode = |rights: Self| format!("{:04o}", rights.mode.unwrap_or(NEW_FILE_MODE));
        let owner =
            |rights: Self| format!("{}:{}", rights.uid.unwrap_or(0), rights.gid.unwrap_or(0));
        let parts = [
            ("mode", mode(self), mode(old)),
            ("owner", owner(self), owner(old)),
        ];
        let parts = parts.iter().filter(|(_, new, old)| new != old);
        let parts: Vec<String> = parts
            .map(|(what, new, old)| format!("{what} {new} in place of {old}"))
            .collect();
        parts.join(", and ")
    }

    pub fn give_to(self, file: &File) -> io::Result<()> {
        // The owner comes first, since changing it clears the setuid bit.
        self.give_owner(file)?;
        self.give_mode(file)
    }

    // Both leave alone what is right, since some filesystems refuse any such call.
    pub(super) fn give_owner(self, file: &File) -> io::Result<()> {
        if self.uid.or(self.gid).is_none() || self.keeps_owner_of(Self::of(&file.metadata()?)) {
            Ok(())
        } else {
            fchown(file, self.uid, self.gid)
        }
    }

    pub(super) fn give_mode(self, file: &File) -> io::Result<()> {
        match self.mode {
            Some(mode) if self.mode != Self::of(&file.metadata()?).mode => {
                file.set_permissions(Permissions::from_mode(mode))
            }
            _ => Ok(()),
        }
    }
}

/// A file's ACL, capabilities, labels and other extended attributes.
pub(super) struct Extended(Vec<(OsString, Vec<u8>)>);

impl Extended {
    /// Capabilities go only to content that is trusted, and only root can give them.
    pub fn of(old: &Handle, is_trusted: bool) -> io::Result<Self> {
        let path = old.fixed_path();
        let mut names: Vec<OsString> = match xattr::list_deref(&path) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => Vec::new(),
            listed => listed?.inserted(),
        };
        let has_capabilities = is_trusted && nix::unistd::geteuid().is_root();
        names.retain(|name| {
            !SIGNATURES.iter().any(|signature| name == signature)
                && (has_capabilities || name != CAPABILITIES)
        });
        // An ACL may take away the right to set the others.
        names.sort_by_key(|name| name == ACL);
        let mut attributes = Vec::new();
        for name in names {
            attributes.extend(xattr::get_deref(&path, &name)?.map(|value| (name, value)));
        }
        Ok(Self(attributes))
    }

    /// A change of owner clears capabilities, and an ACL changes the mode; hence the order.
    pub fn give_with(&self, rights: Rights, file: &File) -> io::Result<()> {
        rights.give_owner(file)?;
        let had_acl = self.0.iter().any(|(name, _)| name == ACL);
        if !had_acl
            && file
                .get_xattr(ACL)
                .is_ok_and(|inherited| inherited.is_some())
        {
            file.remove_xattr(ACL)?;
        }
        for (name, value) in &self.0 {
            if file.get_xattr(name).ok().flatten().as_ref() != Some(value) {
                file.set_xattr(name, value).map_err(|error| {
                    io::Error::new(
                        error.kind(),
                        format!("cannot keep its attribute {}: {error}", name.display()),
                    )
                })?;
            }
        }
        rights.give_mode(file)
    }
}

/// Gives `new` the rights, and the extended attributes of the file that it is to replace.
pub fn give_all(
    old: Option<&Handle>,
    rights: Rights,
    is_trusted: bool,
    new: &File,
) -> io::Result<()> {
    match old {
        Some(old) => Extended::of(old, is_trusted)?.give_with(rights, new),
        None => rights.give_to(new),
    }
}

/// `new` must still be empty, since some flags can be set only then.
pub fn copy_flags(old: &Handle, new: &File) -> io::Result<()> {
    let Some(flags) = old.open().ok().and_then(|old| ioctl_getflags(old).ok()) else {
        return Ok(());
    };
    if flags.intersects(IFlags::IMMUTABLE | IFlags::APPEND) {
        let message = "it is immutable or append-only; clear that with `chattr -i -a` first";
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
    }
    // The others describe how the filesystem has stored the content.
    let chosen =
        IFlags::NODUMP | IFlags::NOATIME | IFlags::SYNC | IFlags::NOCOW | IFlags::COMPRESSED;
    let own = ioctl_getflags(new).unwrap_or(flags);
    let wanted = (own - chosen) | (flags & chosen);
    if wanted == own {
        Ok(())
    } else {
        Ok(ioctl_setflags(new, wanted)?)
    }
}
