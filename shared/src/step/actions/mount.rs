//! `mount`: a filesystem, now and at every boot.

use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::{
    AbsolutePath, Flag, List, Name, Optional, OrDefault, TextKind, text_kind,
};
use crate::step::syntax::{Definition, Effect, Properties, Reader, Renderer, action_keys, choices};
use crate::text;

/// Those whose `mkfs` takes a label in the same way.
pub const FORMATS: [&str; 5] = ["ext4", "xfs", "btrfs", "ext3", "ext2"];

choices! {
    /// The first two mean the same.
    pub enum MountState {
        Mounted = "mounted",
        Present = "present",
        Absent = "absent",
    }
}

text_kind!(MountPoint: Path, mount_point);
text_kind!(Device: Line, device);

fn mount_point(path: &str) -> Result<String, String> {
    if path.split('/').all(|part| matches!(part, "" | ".")) {
        return Err("a plan cannot mount the root filesystem".to_owned());
    }
    AbsolutePath::parse(path)
}

fn device(device: &str) -> Result<(), String> {
    match device.starts_with(['-', '#']) {
        true => Err(format!("`{}` is not a device", text::shorten(device, 80))),
        false => Ok(()),
    }
}

action_keys! {
    pub struct Mount as "mount" {
        /// Where to mount it. The folder is made if it is missing.
        path: String = MountPoint,
        /// As in fstab: a path, UUID=…, LABEL=…, tmpfs, or HOST:/EXPORT.
        device: Option<String> = Optional<Device>,
        /// Default: what the device holds; with `format`, ext4.
        r#type: Option<String> = Optional<Name>,
        /// As in fstab, or a list. Default: defaults.
        options: Vec<String> = OrDefault<List<Name>>,
        /// Makes the filesystem if the device holds no signature of any kind.
        format: bool = OrDefault<Flag>,
        /// Default: mounted. With `absent` it is unmounted, and leaves fstab.
        state: MountState = OrDefault<MountState>,
    }
}

impl Definition for Template {
    type Action = Mount;
    const KEY: Key = optional(
        "mount",
        Shape::Map(&TABLE),
        "Mounts a filesystem, now and at every boot.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open("mount", &TABLE)?;
        let mount = Self::read_keys(reader)?;
        if mount.state == Some(MountState::Absent) {
            reader.refuse_beside(&["device", "type", "options", "format"], "`state: absent`");
        } else if !reader.has("device") {
            reader.error("device", "`mount` needs `device`");
        }
        Some(mount)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Mount, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[])
    }
}
