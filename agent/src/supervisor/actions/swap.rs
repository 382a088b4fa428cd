//! `swap`.

use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use dialhome_shared::files::{Draft, Location, Rights};
use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::swap::Swap;
use dialhome_shared::units::Size;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::unistd::{SysconfVar, sysconf};

use crate::os::mountinfo::unescape;
use crate::os::systemd;
use crate::supervisor::changes::files::FoundFile;
use crate::supervisor::changes::text_file::{self, Place};
use crate::supervisor::changes::{Comparison, Context, fstab};
use crate::supervisor::executor::Sink;
use crate::supervisor::threads;
use crate::supervisor::verdict::{cannot, wrong_kind};

const SIGNATURE: &[u8; 10] = b"SWAPSPACE2";
const PRIVATE: Rights = Rights {
    mode: Some(0o600),
    uid: Some(0),
    gid: Some(0),
};

pub fn compare(context: &mut Context, swap: &Swap, found: &mut Comparison) -> Result<(), Verdict> {
    let table = text_file::read_lines(context, Path::new("/proc/swaps"))?;
    let active = table
        .iter()
        .skip(1)
        .filter_map(|line| line.split_whitespace().next().map(unescape));
    let active: Vec<String> = active.collect();
    match swap.file() {
        Some((path, size)) => compare_file(context, Path::new(path), size, &active, found),
        None => compare_none(context, &active, found),
    }
}

fn compare_none(
    context: &mut Context,
    active: &[String],
    found: &mut Comparison,
) -> Result<(), Verdict> {
    // Before systemd forgets the units of what is on now.
    if systemd::is_running() {
        for unit in units_not_from_fstab(context)? {
            found.differs_until_run(format!("mask {unit}"), &["systemctl", "mask", "--", &unit]);
        }
    }
    for path in active {
        found.differs_until_run(format!("turn off the swap {path}"), &["swapoff", path]);
    }
    fstab::compare(
        context,
        format!("comment out the swap in {}", fstab::FILE),
        found,
        &mut |lines| {
            for (index, _) in fstab::find(lines, |entry| {
                entry.kind == "swap" && !entry.has_option("noauto")
            }) {
                lines.prefix(index, "#");
            }
            Ok(())
        },
    )
}

/// Such as those that systemd makes for zram, or for a partition that it finds.
fn units_not_from_fstab(context: &mut Context) -> Result<Vec<String>, Verdict> {
    let wanted = [
        "systemctl",
        "show",
        "--property=Wants,Requires",
        "swap.target",
    ];
    let wanted = context.run_tool(&wanted, Sink::Quiet)?;
    let mut units = Vec::new();
    let wanted = wanted.replace('=', " ");
    for unit in systemd::unit_names(&wanted).filter(|unit| unit.ends_with(".swap")) {
        let shown = [
            "systemctl",
            "show",
            "--property=LoadState,SourcePath",
            "--",
            &unit,
        ];
        let shown = context.run_tool(&shown, Sink::Quiet)?;
        let has = |line: &str| shown.lines().any(|own| own == line);
        if has("LoadState=loaded") && !has(&format!("SourcePath={}", fstab::FILE)) {
            units.push(unit);
        }
    }
    Ok(units)
}

fn compare_file(
    context: &mut Context,
    path: &Path,
    size: Size,
    active: &[String],
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let location = context.on_path("make the swap file", path, inspect)?;
    let real = location.path().display().to_string();
    let is_on = active.contains(&real);
    let own = location.found.clone();
    if let Some(own) = own.filter(|own| own.metadata.len() == size.0) {
        if Rights::of(&own.metadata) != PRIVATE {
            let path = path.to_owned();
            found.differs(format!("let only root read {real}"), move |context| {
                context.on_path("change", &path, move |_| PRIVATE.give_to(&own.open()?))
            });
        }
        if !is_on {
            found.differs_until_run(format!("turn on the swap {real}"), &["swapon", &real]);
        }
    } else {
        context.need_tool("mkswap", "util-linux")?;
        let old = location
            .found
            .as_ref()
            .map(|old| format!(", in place of {}", Size(old.metadata.len())));
        let task = format!(
            "make the swap file {real} with {size}{}",
            old.unwrap_or_default()
        );
        found.differs(task, move |context| make(context, location, size, is_on));
    }
    let entry = fstab::Entry {
        device: real,
        path: "none".to_owned(),
        kind: "swap".to_owned(),
        options: "sw".to_owned(),
    };
    fstab::compare(
        context,
        format!("list the swap file in {}", fstab::FILE),
        found,
        &mut |lines| {
            let own = fstab::find(lines, |own| own.device == entry.device);
            match own.last() {
                Some((_, own)) if own.kind == "swap" && !own.has_option("noauto") => Ok(()),
                own => lines.set(
                    &Vec::from_iter(own.map(|(index, _)| *index)),
                    &entry.line(),
                    Place::default(),
                ),
            }
        },
    )
}

/// Only a swap file is ever replaced.
fn inspect(path: &Path) -> io::Result<Location> {
    let location = FoundFile::at(path)?.location;
    if let Some(own) = location.found.as_ref().filter(|own| own.metadata.len() > 0) {
        let page = sysconf(SysconfVar::PAGE_SIZE)?.unwrap_or(4096) as u64;
        let mut signature = [0; SIGNATURE.len()];
        own.open()?
            .read_at(&mut signature, page - SIGNATURE.len() as u64)?;
        if signature != *SIGNATURE {
            return Err(wrong_kind(
                "it exists and is not a swap file; `remove` it, or choose another `path`",
            ));
        }
    }
    Ok(location)
}

/// The old one stays on until the new one is whole.
fn make(
    context: &mut Context,
    mut location: Location,
    size: Size,
    is_on: bool,
) -> Result<(), Verdict> {
    let path: PathBuf = location.path();
    let real = path.display().to_string();
    let cannot_make = |error| cannot("make the swap file", &path, &error);
    let (mut draft, location) = context.on_path("make the swap file", &path, move |_| {
        location.make_parents(|_| Ok(()))?;
        let mut draft = Draft::beside(location.clone())?;
        draft.forbid_copy_on_write();
        match fallocate(&draft.file, FallocateFlags::empty(), 0, size.0 as i64) {
            Err(Errno::EOPNOTSUPP) => fill(&mut draft.file, size)?,
            allocated => allocated?,
        }
        PRIVATE.give_to(&draft.file).map(|()| (draft, location))
    })?;
    let name = draft.give_name().map_err(cannot_make)?;
    context.run_tool(&["mkswap", &name.to_string_lossy()], Sink::Quiet)?;
    if is_on {
        context.run_tool(&["swapoff", &real], Sink::Spool)?;
    }
    context.on_path("make the swap file", &path, move |_| {
        draft.file.sync_all()?;
        draft.replace()?;
        location.folder.sync()
    })?;
    let turned_on = context.run_tool(&["swapon", &real], Sink::Spool);
    turned_on.map(drop).map_err(|verdict| Verdict {
        changed: true,
        ..verdict
    })
}

fn fill(file: &mut std::fs::File, size: Size) -> io::Result<()> {
    let zeros = vec![0; 1 << 20];
    for start in (0..size.0).step_by(zeros.len()) {
        threads::check_is_wanted()?;
        file.write_all(&zeros[..zeros.len().min((size.0 - start) as usize)])?;
    }
    Ok(())
}
