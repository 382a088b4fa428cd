//! `seal --clean`: the keys, leases, logs and histories that other programs keep for one machine.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::statfs::statfs;

use super::{check_is_inside, remove, say};
use crate::commands::install::{enable, inside};
use crate::os::{bounded_command, systemd};
use crate::sorting;
use crate::state::durable;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Its program makes it again.
    File,
    Folder,
    /// It goes only if cloud-init wrote it and it holds an address, since a clone without cloud-init needs the rest.
    NetworkConfig,
    Log,
    /// Nothing would make it again.
    Kept,
}

/// A name may hold one `*`.
const PLACES: [(Kind, &str); 5] = [
    (
        Kind::File,
        "etc/ssh/ssh_host_* var/lib/systemd/credential.secret var/lib/urandom/random-seed \
         var/lib/dhcp/dhclient* var/lib/dhclient/* var/lib/dhcpcd/* var/db/dhcpcd/* var/lib/wicked/*.xml \
         var/lib/NetworkManager/*.lease var/lib/NetworkManager/secret_key \
         etc/udev/rules.d/70-persistent-net.rules root/.*_history home/*/.*_history",
    ),
    (
        Kind::NetworkConfig,
        "etc/netplan/50-cloud-init.yaml etc/network/interfaces.d/50-cloud-init* etc/systemd/network/10-cloud-init-* \
         etc/NetworkManager/system-connections/cloud-init-* etc/sysconfig/network*/ifcfg-*",
    ),
    (Kind::Log, "var/log/*"),
    (Kind::Folder, "var/log/journal/*"),
    (
        Kind::Kept,
        "etc/iscsi/initiatorname.iscsi etc/nvme/hostnqn etc/dropbear/*_key",
    ),
];
/// NFS, CIFS, SMB2, Ceph, AFS and autofs, whose files are other machines' too.
const SHARED_FILESYSTEMS: [u32; 6] = [
    0x6969,
    0xFF53_4D42,
    0xFE53_4D42,
    0x00C3_6400,
    0x6B41_4653,
    0x0187,
];
const DEBIAN_SSH_UNIT: &str = "/lib/systemd/system/ssh.service";
const KEYS_UNIT_FILE: &str = "/etc/systemd/system/dialhome-ssh-host-keys.service";
const KEYS_UNIT_LINK: &str =
    "/etc/systemd/system/multi-user.target.wants/dialhome-ssh-host-keys.service";
const KEYS_UNIT: &str = include_str!("dialhome-ssh-host-keys.service");

/// Refuses an image in which one of the places is a link to the outside.
pub fn check(root: Option<&Path>) -> Result<()> {
    check_is_inside(root, &inside(root, KEYS_UNIT_LINK))?;
    find(root).map(drop)
}

pub fn clean(root: Option<&Path>) -> Result<()> {
    if root.is_none() && systemd::is_running() {
        // Otherwise the shutdown's own lines go to the disk. Before version 243 this fails, and they do.
        let _ = bounded_command::run("journalctl", &["--relinquish-var"]);
    }
    if inside(root, DEBIAN_SSH_UNIT).exists() {
        let unit = inside(root, KEYS_UNIT_FILE);
        enable(root, KEYS_UNIT_FILE)
            .and_then(|()| durable::replace(&unit, KEYS_UNIT.as_bytes(), 0o644))
            .with_context(|| format!("cannot write {}", unit.display()))?;
        report("Wrote", &unit, ", which gives each clone its SSH host keys");
    }
    for (kind, path) in find(root)? {
        clear(root, kind, &path)?;
    }
    Ok(())
}

fn find(root: Option<&Path>) -> Result<Vec<(Kind, PathBuf)>> {
    let mut found = Vec::new();
    for (kind, patterns) in PLACES {
        for pattern in patterns.split(' ') {
            let mut add = |path| found.push((kind, path));
            each_match(root, inside(root, "/"), pattern, &mut add)?;
        }
    }
    Ok(found)
}

fn each_match(
    root: Option<&Path>,
    folder: PathBuf,
    pattern: &str,
    add: &mut dyn FnMut(PathBuf),
) -> Result<()> {
    if pattern.is_empty() {
        add(folder);
        return Ok(());
    }
    let (first, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
    check_is_inside(root, &folder.join(first))?;
    for path in paths_in(root, &folder)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let fits = match first.split_once('*') {
            Some((start, end)) => name.starts_with(start) && name.ends_with(end),
            None => name == first,
        };
        if fits {
            each_match(root, path, rest, add)?;
        }
    }
    Ok(())
}

fn paths_in(root: Option<&Path>, folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    if folder.is_dir() && !is_shared(root, folder) {
        let mut list = || {
            for entry in fs::read_dir(folder)? {
                paths.push(entry?.path());
            }
            io::Result::Ok(())
        };
        list().with_context(|| format!("cannot list {}", folder.display()))?;
    }
    sorting::sort(&mut paths);
    Ok(paths)
}

/// A machine whose root is on such a filesystem owns that one.
fn is_shared(root: Option<&Path>, folder: &Path) -> bool {
    let device = |path: &Path| path.metadata().map(|found| found.dev()).ok();
    let kind = statfs(folder).map_or(0, |found| found.filesystem_type().0 as u32);
    SHARED_FILESYSTEMS.contains(&kind) && device(folder) != device(&inside(root, "/"))
}

/// Folders of logs and current logs stay, with their owners, since some programs do not start without them.
fn clear(root: Option<&Path>, kind: Kind, path: &Path) -> Result<()> {
    let Ok(found) = path.symlink_metadata() else {
        return Ok(());
    };
    let name = path.to_string_lossy();
    match kind {
        Kind::Kept => report(
            "Kept",
            path,
            ", which nothing would regenerate; give each clone its own",
        ),
        _ if found.is_symlink() => report("Kept", path, ", which is a link"),
        Kind::Folder => remove([path.to_owned()], &name)?,
        Kind::Log if found.is_dir() && !path.ends_with("log/journal") => {
            for path in paths_in(root, path)? {
                clear(root, kind, &path)?;
            }
        }
        _ if !found.is_file() => {}
        Kind::File => remove([path.to_owned()], &name)?,
        Kind::NetworkConfig if holds_address(&name, &fs::read_to_string(path)?) => {
            let what = format!(
                "{name}, which holds this machine's addresses; each clone needs cloud-init or --ip"
            );
            remove([path.to_owned()], &what)?;
        }
        Kind::NetworkConfig => {}
        Kind::Log if is_rotated(&name) => remove([path.to_owned()], &name)?,
        Kind::Log if found.len() == 0 => {}
        Kind::Log if found.nlink() > 1 => report("Kept", path, ", which has another hard link"),
        Kind::Log => {
            empty(path).with_context(|| format!("cannot empty {}", path.display()))?;
            report("Emptied", path, "");
        }
    }
    Ok(())
}

fn report(verb: &str, path: &Path, reason: &str) {
    say(&format!("{verb} {}{reason}.", path.display()));
}

/// A service owns its folder of logs, and could have put a link there since we looked.
fn empty(path: &Path) -> io::Result<()> {
    let mut options = fs::OpenOptions::new();
    options.custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK);
    options.write(true).truncate(true).open(path).map(drop)
}

/// Every format's key for a hardware or an IP address has these letters.
fn holds_address(name: &str, text: &str) -> bool {
    (name.contains("cloud-init") || text.contains("Created by cloud-init"))
        && text.to_ascii_lowercase().contains("addr")
}

/// Such as `syslog.1`, `messages-20260101` or `dpkg.log.2.gz`.
fn is_rotated(name: &str) -> bool {
    name.rsplit_once(['.', '-']).is_some_and(|(_, end)| {
        matches!(end, "gz" | "xz" | "bz2" | "zst" | "old") || end.parse::<u32>().is_ok()
    })
}
