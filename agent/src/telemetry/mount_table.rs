//! Chooses from the kernel's table of mounts one for each filesystem that holds the machine's data.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use dialhome_shared::collect::Insert;
use dialhome_shared::metrics::IMAGE_KINDS;

use crate::os::mountinfo::{Line, unescape};
use crate::sorting;

/// They hold no data, or asking would mount something.
const NO_STORAGE: &[&str] = &[
    "autofs",
    "binfmt_misc",
    "bpf",
    "cgroup",
    "cgroup2",
    "configfs",
    "debugfs",
    "devpts",
    "devtmpfs",
    "efivarfs",
    "fusectl",
    "hugetlbfs",
    "mqueue",
    "nsfs",
    "proc",
    "pstore",
    "ramfs",
    "rpc_pipefs",
    "securityfs",
    "selinuxfs",
    "sysfs",
    "tracefs",
];
/// They give the figures of the filesystem below them.
const LAYERED: [&str; 5] = [
    "overlay",
    "aufs",
    "shiftfs",
    "fuse.fuse-overlayfs",
    "fuse.bindfs",
];
/// They stop taking writes after an error.
const READ_ONLY_AFTER_ERRORS: [&str; 9] = [
    "ext2", "ext3", "ext4", "btrfs", "f2fs", "vfat", "exfat", "jfs", "bcachefs",
];
const OF_CONTAINERS: [&str; 5] = [
    "/var/lib/docker/",
    "/var/lib/containers/",
    "/run/containerd/",
    "/run/k3s/",
    "/run/credentials/",
];
/// In the paths of what a pod or a container is given, wherever its runtime keeps them.
const OF_PODS: [&str; 4] = [
    "/volumes/kubernetes.io~",
    "/volume-subpaths/",
    "/sandboxes/",
    "/mounts/shm",
];
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Writable,
    /// As it is meant to be, so it does not matter how full it is.
    ReadOnly,
    /// Mounted for writing, but the kernel has stopped that.
    WritesRefused,
}

pub struct Mount {
    pub path: String,
    pub kind: String,
    pub access: Access,
}

/// The root first, and of the rest those that are meant to be written to.
pub fn choose(mountinfo: &str) -> Vec<Mount> {
    let lines: Vec<Line> = mountinfo.lines().filter_map(Line::parse).collect();
    let mounted_read_only: BTreeSet<&str> = lines
        .iter()
        .filter(|line| !line.is_mounted_for_writing() && line.folder == "/")
        .map(|line| line.device)
        .inserted();
    let access = |line: &Line| line.access(mounted_read_only.contains(line.device));
    let root = lines.iter().rfind(|line| line.path == "/");
    let mut others = visible(&lines);
    others.retain(|line| line.path != "/" && line.is_storage() && access(line) != Access::ReadOnly);
    // A filesystem goes by its own mount, not by a folder of it that is bound elsewhere.
    sorting::sort_by_key(&mut others, |line| (line.is_of_a_pod(), line.folder != "/"));
    let mut devices = BTreeSet::new();
    let chosen = root.into_iter().chain(others);
    chosen
        .filter(|line| access(line) == Access::ReadOnly || devices.insert(line.device))
        .map(|line| Mount {
            path: unescape(line.path),
            kind: line.kind.to_owned(),
            access: access(line),
        })
        .collect()
}

/// The path of one that lies under another mount leads to that other filesystem.
fn visible<'a>(lines: &'a [Line<'a>]) -> Vec<&'a Line<'a>> {
    let by_id: BTreeMap<&str, &Line> = lines.iter().map(|line| (line.id, line)).inserted();
    let places: BTreeSet<(&str, &str)> = lines
        .iter()
        .filter(|line| line.path != "/")
        .map(|line| (line.parent, line.path))
        .inserted();
    let is_under_a_sibling = |line: &Line| {
        let mut above = Path::new(line.path)
            .ancestors()
            .skip(1)
            .filter_map(Path::to_str);
        above.any(|path| places.contains(&(line.parent, path)))
    };
    let is_visible = |line: &&'a Line<'a>| {
        let with_parents =
            std::iter::successors(Some(*line), |line| by_id.get(line.parent).copied());
        !places.contains(&(line.id, line.path))
            && !with_parents.take(MAX_DEPTH).any(is_under_a_sibling)
    };
    lines.iter().filter(is_visible).collect()
}

impl Line<'_> {
    /// Making one mount read-only does that to the filesystem, but leaves its other mounts marked for writing.
    fn access(&self, has_read_only_mount: bool) -> Access {
        let has = |option| {
            self.filesystem_options
                .split(',')
                .any(|given| given == option)
        };
        if !self.is_mounted_for_writing() || IMAGE_KINDS.contains(&self.kind) {
            Access::ReadOnly
        } else if has("emergency_ro") || has("shutdown") {
            Access::WritesRefused
        } else if !has("ro") {
            Access::Writable
        } else if READ_ONLY_AFTER_ERRORS.contains(&self.kind) && !has_read_only_mount {
            Access::WritesRefused
        } else {
            Access::ReadOnly
        }
    }

    fn is_of_a_pod(&self) -> bool {
        OF_PODS.iter().any(|part| self.path.contains(part))
    }

    /// A pod's volume on a disk of its own is storage; its secrets, in memory, are not.
    fn is_storage(&self) -> bool {
        let is_left_out = NO_STORAGE.contains(&self.kind)
            || LAYERED.contains(&self.kind)
            || self.path.starts_with("/sys/")
            || OF_CONTAINERS
                .iter()
                .any(|inner| self.path.starts_with(inner))
            || (self.kind == "tmpfs" && self.is_of_a_pod());
        !is_left_out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(mountinfo: &str) -> Vec<String> {
        choose(mountinfo)
            .iter()
            .map(|mount| format!("{} {:?}", mount.path, mount.access))
            .collect()
    }

    #[test]
    fn an_image_based_system_has_its_one_disk() {
        let coreos =
            "1 0 0:30 / / ro,relatime - overlay composefs ro,lowerdir+=/run/ostree/.private/cfsroot-lower
2 1 8:4 /ostree/deploy/os/var /var rw - xfs /dev/sda4 rw
3 1 8:4 / /sysroot ro - xfs /dev/sda4 rw
4 1 7:0 / /media/seed rw - iso9660 /dev/sr0 ro";
        assert_eq!(chosen(coreos), ["/ ReadOnly", "/var Writable"]);
    }

    #[test]
    fn errors_are_told_from_a_remount_by_old_and_new_kernels() {
        let table = "1 0 8:1 / / rw - ext4 /dev/sda1 ro,errors=remount-ro
2 1 8:2 / /new rw - ext4 /dev/sda2 rw,errors=remount-ro,emergency_ro
3 1 8:3 / /meant ro - ext4 /dev/sda3 ro
4 1 8:3 /a /bound rw - ext4 /dev/sda3 ro
5 1 8:4 / /well rw - ext4 /dev/sda4 rw,errors=remount-ro";
        assert_eq!(
            chosen(table),
            ["/ WritesRefused", "/new WritesRefused", "/well Writable"]
        );
    }
}
