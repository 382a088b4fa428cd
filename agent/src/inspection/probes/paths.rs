//! What is, or is not, at a path that a step complains of.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use dialhome_shared::causes::Problem::*;
use dialhome_shared::causes::subjects;
use dialhome_shared::units::Size;

use super::case::{Case, Probed, confirmed, suspected};
use super::programs;
use crate::inspection::files::{describe, entries, existing_part, expand, mount_of, what_is_there};
use crate::inspection::processes;
use crate::os::mountinfo;

/// Programs remove what they had half written, so a filesystem that has refused a write need not be full afterwards.
const LITTLE_ROOM: u64 = 256 << 20;

/// The path that exists, if the step complains of its part before a space.
fn split_path(case: &Case) -> Option<PathBuf> {
    let lines = [&*case.suspect.line]
        .into_iter()
        .chain(case.neighbours().into_iter().take(1));
    let complaints = lines.filter(|line| line.contains("No such file"));
    let mut written = complaints
        .flat_map(subjects::paths)
        .filter(|path| path.starts_with('/'));
    written.find_map(|start| {
        expand(Path::new(&format!("{start} *")))
            .pop()
            .filter(|_| !Path::new(start).exists())
    })
}

pub fn missing(case: &Case) -> Probed {
    if let Some(whole) = split_path(case) {
        return suspected(Unquoted, &whole.to_string_lossy(), describe(&whole));
    }
    let paths = case.paths();
    let written = case.written_paths();
    let is_started = case.scene.request.transcript.exit_code == Some(127)
        || case.says("exec")
        || case.says("spawning")
        || case
            .neighbours()
            .iter()
            .any(|line| line.contains("_execute_child"));
    if let Some((path, written)) = paths.iter().zip(&written).find(|(path, _)| !path.exists()) {
        if !case.scene.sees_as_the_step(written) {
            return suspected(FileMissing, written, String::new());
        }
        if let Some((link, target)) = path
            .ancestors()
            .find_map(|part| Some((part, part.read_link().ok().filter(|_| !part.exists())?)))
        {
            return confirmed(
                BrokenLink,
                &link.to_string_lossy(),
                format!("it points to {}, where there is nothing", target.display()),
            );
        }
        return match is_started {
            true if !written.contains('/') => programs::by_name(case, written),
            true => confirmed(ProgramMissing, written, what_is_there(path)),
            // A word that only may be a path, or one from a folder that only the program knows.
            false
                if !written.contains(['/', '.'])
                    && case.subject().is_empty()
                    && !subjects::words(case.scene.command()).contains(written) =>
            {
                suspected(FileMissing, written, String::new())
            }
            false => confirmed(FileMissing, written, what_is_there(path)),
        };
    }
    // The kernel says the same of a program whose interpreter is missing.
    if let Some(fault) = paths
        .iter()
        .find_map(|path| programs::header_fault(case, path))
    {
        return fault;
    }
    match paths.first() {
        Some(path)
            if written.iter().all(|written| written.starts_with('/'))
                && case.says("no such file") =>
        {
            Err(describe(path))
        }
        _ => case.unconfirmed(""),
    }
}

pub fn exists(case: &Case) -> Probed {
    let database = if case.says("group") || case.says("gid ") {
        "group"
    } else {
        "passwd"
    };
    if case.says("user") || case.says("group") {
        let is_it =
            |fields: &Vec<String>| fields[0] == case.subject() || fields[2] == case.subject();
        if let Some(fields) = entries(database).into_iter().find(is_it) {
            return case.confirmed(format!(
                "/etc/{database} has {} with the ID {}",
                fields[0], fields[2]
            ));
        }
    }
    match case
        .paths()
        .iter()
        .find(|path| path.symlink_metadata().is_ok())
    {
        Some(path) => confirmed(AlreadyExists, &path.to_string_lossy(), describe(path)),
        None => case.unconfirmed(""),
    }
}

pub fn wrong_type(case: &Case) -> Probed {
    let wants_folder = case.says("not a directory");
    for path in case.paths() {
        let there = existing_part(&path);
        if wants_folder && !there.is_dir() || !wants_folder && path.is_dir() {
            return confirmed(WrongFileType, &there.to_string_lossy(), describe(there));
        }
        // `cp a b/` says this of a folder that is not there.
        if !path.exists() && path.to_string_lossy().ends_with('/')
            || !path.exists() && case.says("target")
        {
            return confirmed(FileMissing, &path.to_string_lossy(), what_is_there(&path));
        }
    }
    case.unconfirmed("")
}

pub fn read_only(case: &Case) -> Probed {
    for path in case.paths() {
        if let Some(mount) =
            mount_of(&path).filter(|mount| mount.options.iter().any(|option| option == "ro"))
        {
            return confirmed(
                MountedReadOnly,
                &mount.path,
                format!(
                    "{} is on {} ({}), which has the option ro",
                    path.display(),
                    mount.path,
                    mount.kind
                ),
            );
        }
    }
    let subject = case.written_paths().first().copied().unwrap_or_default();
    suspected(MountedReadOnly, subject, String::new())
}

pub fn no_room(case: &Case) -> Probed {
    let mut paths = case.paths();
    paths.retain(|path| path.parent().is_some_and(Path::exists) || path.is_absolute());
    let in_line = paths.len();
    paths.extend(case.scene.named_paths());
    let absolute = subjects::words(case.scene.command())
        .into_iter()
        .filter(|word| word.starts_with('/'));
    paths.extend(absolute.take(20).map(PathBuf::from));
    if let Some(device) = paths.iter().find(|path| {
        path.metadata()
            .is_ok_and(|file| file.file_type().is_char_device())
            && path.ends_with("full")
    }) {
        return Err(format!("{} refuses every write", device.display()));
    }
    paths.extend(
        [
            case.scene.variable("TMPDIR").unwrap_or("/tmp"),
            "/var/tmp",
            "/var/cache",
            "/boot",
            ".",
        ]
        .map(|folder| case.scene.path(folder)),
    );
    let named = paths.len();
    // An installer that came down a pipe names its folder nowhere. Only local disks are sure to answer.
    let mut others = mountinfo::read().unwrap_or_default();
    others.retain(|mount| {
        ["ext4", "xfs", "btrfs", "tmpfs"].contains(&&*mount.kind)
            && !mount.options.iter().any(|option| option == "ro")
    });
    paths.extend(
        others
            .into_iter()
            .take(50)
            .map(|mount| PathBuf::from(mount.path)),
    );
    for (place, path) in paths.iter().enumerate() {
        let (Some(mount), Ok(disk)) = (
            mount_of(path),
            nix::sys::statvfs::statvfs(existing_part(path)),
        ) else {
            continue;
        };
        let free = disk.blocks_available().saturating_mul(disk.fragment_size());
        let size = disk.blocks().saturating_mul(disk.fragment_size());
        if place < named && disk.files() > 0 && disk.files_free() == 0 {
            return confirmed(
                NoInodes,
                &mount.path,
                format!(
                    "0 of {} inodes are free, and {} of space",
                    disk.files(),
                    Size(free)
                ),
            );
        }
        let is_candidate =
            place < named || free < (size / 10).max(2 << 20) && !mount.path.starts_with("/sys");
        if size > 0 && free < LITTLE_ROOM && mount.kind != "devtmpfs" && is_candidate {
            let mut evidence = format!(
                "{} of {} is free in {} ({})",
                Size(free),
                Size(size),
                mount.path,
                mount.kind
            );
            let holders = case.scene.open_files().holders(&|file| {
                file.target.starts_with(&mount.path)
                    && file.target.ends_with(" (deleted)")
                    && !file.target.starts_with("/memfd:")
            });
            if !holders.is_empty() {
                evidence += &format!(
                    "\ndeleted files there are still held open by {}",
                    processes::describe(&holders)
                );
            }
            return if place < in_line || place < named && free < size / 10 {
                confirmed(DiskFull, &mount.path, evidence)
            } else {
                suspected(DiskFull, &mount.path, evidence)
            };
        }
    }
    match case.says("inotify") || case.says("watch") {
        true => suspected(LimitReached, "", "the kernel says this too when fs.inotify.max_user_watches is used up".to_owned()),
        false => case.unconfirmed("each filesystem that the step names has room now; a quota, or a file that was removed again, would explain that"),
    }
}
