//! `mount`. fstab gets its line only once the mount has worked, since a bad line can stop the next boot.

mod device;
mod options;

use std::path::{Path, PathBuf};

use dialhome_shared::files::Location;
use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::mount::{FORMATS, Mount, MountState};

use crate::os::mountinfo::{self, Mounted};
use crate::supervisor::changes::text_file::{self, Lines, Place};
use crate::supervisor::changes::{Comparison, Context, Ownership, folders, fstab};
use crate::supervisor::verdict::{failed, unmet};
use device::{Device, Holds, LABEL};

pub fn compare(
    context: &mut Context,
    mount: &Mount,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let Mount {
        path,
        device,
        r#type,
        options,
        format,
        state,
    } = mount;
    let path = context.on_path("mount on", Path::new(path), |path| {
        Ok(Location::find(path)?.path())
    })?;
    let shown = path.display().to_string();
    let table = mountinfo::read()
        .map_err(|error| failed(format!("cannot read the table of mounts: {error}")))?;
    let mounted = table
        .into_iter()
        .rfind(|mounted| mounted.path == shown && mounted.kind != "autofs");
    let is_for_path = |entry: &fstab::Entry| {
        [&path, &PathBuf::from(&mount.path)].contains(&&PathBuf::from(&entry.path))
    };
    let listed = |lines: &Lines| {
        fstab::find(lines, is_for_path)
            .into_iter()
            .map(|(index, _)| index)
            .collect::<Vec<_>>()
    };

    let Some(device) = device.as_ref().filter(|_| *state != MountState::Absent) else {
        if mounted.is_some() {
            found.differs_until_run(format!("unmount {shown}"), &["umount", &shown]);
        }
        return fstab::compare(
            context,
            format!("remove {shown} from {}", fstab::FILE),
            found,
            &mut |lines| {
                lines.remove(&listed(lines));
                Ok(())
            },
        );
    };

    let mut wanted = fstab::Entry {
        device: device.clone(),
        path: shown.clone(),
        kind: String::new(),
        options: if options.is_empty() {
            "defaults".to_owned()
        } else {
            options.join(",")
        },
    };
    let device = Device::find(context, &wanted, r#type.as_deref())?;
    let lines = text_file::read_lines(context, Path::new(fstab::FILE))?;
    let own = fstab::find(&lines, is_for_path)
        .pop()
        .map(|(_, entry)| entry);
    let is_listed = own
        .as_ref()
        .is_some_and(|own| device.is_named_by(&own.device));
    if let Some(other) = mounted.as_ref().filter(|mounted| !device.is(mounted)) {
        return Err(unmet(format!(
            "{} is mounted on {shown}; unmount it in an earlier step, with `state: absent`",
            other.source
        )));
    }
    let is_known = is_listed || mounted.is_some();
    let Some(kind) = kind_of(&device, r#type.as_deref(), *format, is_known)? else {
        return compare_format(
            context,
            &device,
            r#type.as_deref().unwrap_or(FORMATS[0]),
            &shown,
            found,
        );
    };
    wanted.kind = kind;
    wanted.device = device.lasting_name();
    if device.is_image && !wanted.has_option("loop") {
        wanted.options += ",loop";
    }

    let has_options = own
        .as_ref()
        .is_some_and(|own| own.options == wanted.options);
    compare_mounted(
        context,
        &wanted,
        &device,
        mounted.as_ref(),
        has_options || own.is_none(),
        found,
    )?;
    let is_right = is_listed && has_options && own.is_some_and(|own| own.kind == wanted.kind);
    fstab::compare(
        context,
        format!("list {shown} in {}", fstab::FILE),
        found,
        &mut |lines| match is_right {
            true => Ok(()),
            false => lines.set(&listed(lines), &wanted.line(), Place::default()),
        },
    )
}

/// `None` if the device is to be formatted.
fn kind_of(
    device: &Device,
    asked: Option<&str>,
    format: bool,
    is_known: bool,
) -> Result<Option<String>, Verdict> {
    let name = &device.source;
    let never = if format {
        ", and is never formatted"
    } else {
        ""
    };
    let refusal = match &device.holds {
        Holds::NoDisk(_) if format => format!("{name} is not a disk, so it cannot be formatted"),
        Holds::NoDisk(Some(kind)) => return Ok(Some(asked.unwrap_or(kind).to_owned())),
        Holds::NoDisk(None) => {
            return asked
                .map(|kind| Some(kind.to_owned()))
                .ok_or_else(|| failed(format!("give the `type` of {name}")));
        }
        Holds::Nothing if format => return Ok(None),
        Holds::Nothing => format!("{name} holds no filesystem; add `format: true` to make one"),
        Holds::Other(what) => format!("{name} holds {what}{never}"),
        Holds::Filesystem { kind, .. }
            if asked.is_some_and(|asked| asked != kind && asked != "auto") =>
        {
            format!(
                "{name} holds a filesystem of the type {kind}{never}; mount it as that, or wipe it yourself"
            )
        }
        Holds::Filesystem { kind, label, .. } if format && !is_known && label != LABEL => format!(
            "{name} holds a filesystem ({kind}) that no `mount` step has made{never}; drop `format` to mount it as it is"
        ),
        Holds::Filesystem { kind, .. } => return Ok(Some(kind.clone())),
    };
    Err(unmet(refusal))
}

fn compare_format(
    context: &Context,
    device: &Device,
    kind: &str,
    path: &str,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let package = match kind {
        "xfs" => "xfsprogs",
        "btrfs" => "btrfs-progs",
        _ if FORMATS.contains(&kind) => "e2fsprogs",
        _ => return Err(unmet(format!("`format` makes only {}", FORMATS.join(", ")))),
    };
    let program = format!("mkfs.{kind}");
    context.need_tool(&program, package)?;
    let task = format!("format {} as {kind}, and mount it on {path}", device.source);
    found.differs_until_run(task, &[&program, "-q", "-L", LABEL, &device.source]);
    Ok(())
}

/// `may_have_options`: fstab does not show that it was mounted with others.
fn compare_mounted(
    context: &mut Context,
    wanted: &fstab::Entry,
    device: &Device,
    mounted: Option<&Mounted>,
    may_have_options: bool,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let fstab::Entry {
        path,
        kind,
        options,
        ..
    } = wanted;
    let Some(mounted) = mounted else {
        if !Path::new(path).is_file() {
            folders::compare(context, Path::new(path), &Ownership::default(), found)?;
        }
        // With `nofail`, mount would report success for a device that is missing.
        let options: Vec<&str> = options
            .split(',')
            .filter(|option| *option != "nofail")
            .collect();
        let words = [
            "mount",
            "-t",
            kind,
            "-o",
            &options.join(","),
            &device.source,
            path,
        ];
        found.differs_until_run(format!("mount {} on {path}", device.source), &words);
        return Ok(());
    };
    if mounted.kind != *kind
        && matches!(device.holds, Holds::NoDisk(_))
        && kind != "none"
        && !mounted.kind.starts_with(kind.as_str())
    {
        return Err(unmet(format!(
            "{path} is mounted as {}; unmount it in an earlier step, with `state: absent`",
            mounted.kind
        )));
    }
    let wrong = options::differing(options, &mounted.options, kind == "none");
    if !wrong.is_empty() || !may_have_options {
        let new = if wrong.is_empty() {
            options.clone()
        } else {
            wrong.join(",")
        };
        let all = format!("remount,{}", options::for_remount(options, kind == "none"));
        found.differs_until_run(
            format!("remount {path} with {new}"),
            &["mount", "-o", &all, &device.source, path],
        );
    }
    Ok(())
}
