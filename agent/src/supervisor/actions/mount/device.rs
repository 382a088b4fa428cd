//! What a `device` is, and what it holds.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use dialhome_shared::files::Location;
use dialhome_shared::step::Verdict;
use nix::sys::stat::{major, minor};

use crate::os::mountinfo::Mounted;
use crate::supervisor::changes::{Context, fstab};
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{tool_failed, unmet};

/// The kernel gives these out in the order in which it finds the disks.
const CHANGING_NAMES: [&str; 4] = ["/dev/sd", "/dev/vd", "/dev/xvd", "/dev/nvme"];
/// Of a filesystem that this action has made. It tells one from a stranger's, also on a disk that has moved.
pub const LABEL: &str = "dialhome";
const TAGS: [&str; 4] = ["UUID=", "LABEL=", "PARTUUID=", "PARTLABEL="];
const NOTHING_FOUND: i32 = 2;

pub struct Device {
    written: String,
    /// For `mount`: a path, with its links followed, or else as it is written.
    pub source: String,
    pub holds: Holds,
    /// A file that is mounted through a loop device.
    pub is_image: bool,
    /// `MAJOR:MINOR` of a block device.
    number: Option<String>,
    is_bind: bool,
}

pub enum Holds {
    /// With the type that its name shows.
    NoDisk(Option<&'static str>),
    Nothing,
    Filesystem {
        kind: String,
        label: String,
        uuid: String,
    },
    /// Such as a partition table.
    Other(String),
}

impl Device {
    pub fn find(
        context: &mut Context,
        wanted: &fstab::Entry,
        kind: Option<&str>,
    ) -> Result<Self, Verdict> {
        let written = &wanted.device;
        let is_bind = wanted.has_option("bind") || wanted.has_option("rbind");
        let mut device = Self {
            written: written.clone(),
            source: written.clone(),
            holds: Holds::NoDisk(None),
            is_image: false,
            number: None,
            is_bind,
        };
        if TAGS.iter().any(|tag| written.starts_with(tag)) {
            device.source = by_tag(context, written)?;
        } else if !written.starts_with('/')
            || written.starts_with("//")
            || kind.is_some_and(|kind| kind.starts_with("fuse"))
        {
            device.holds = Holds::NoDisk(match written.as_str() {
                "tmpfs" => Some("tmpfs"),
                _ if written.starts_with("//") => Some("cifs"),
                _ => written.contains(":/").then_some("nfs"),
            });
            return Ok(device);
        }
        let found = context.on_path("mount", Path::new(&device.source), |path| {
            Ok(Location::find(path)?.found)
        })?;
        let found = found.ok_or_else(|| unmet(format!("there is no {written} on this node")))?;
        device.source = found.path.display().to_string();
        let metadata = &found.metadata;
        if is_bind {
            device.holds = Holds::NoDisk(Some("none"));
            return Ok(device);
        }
        device.is_image = metadata.is_file();
        if metadata.file_type().is_block_device() {
            device.number = Some(format!(
                "{}:{}",
                major(metadata.rdev()),
                minor(metadata.rdev())
            ));
        } else if !device.is_image {
            return Err(unmet(format!(
                "{written} is neither a disk nor an image; for a folder, add `options: bind`"
            )));
        }
        device.holds = probe(context, &device.source)?;
        Ok(device)
    }

    pub fn is(&self, mounted: &Mounted) -> bool {
        let identity = |path: &str| {
            fs::metadata(path)
                .ok()
                .map(|found| (found.dev(), found.ino()))
        };
        let image = || {
            fs::read_to_string(format!(
                "/sys/dev/block/{}/loop/backing_file",
                mounted.device
            ))
        };
        if self.is_bind {
            identity(&self.source) == identity(&mounted.path)
        } else if self.is_image {
            image().is_ok_and(|image| image.trim_end() == self.source)
        } else {
            // btrfs shows a number of its own.
            self.number.as_ref() == Some(&mounted.device)
                || mounted.source.trim_end_matches('/') == self.source.trim_end_matches('/')
                || self.number.is_some() && identity(&mounted.source) == identity(&self.source)
                || self.source == "tmpfs" && mounted.kind == "tmpfs"
        }
    }

    /// For fstab.
    pub fn lasting_name(&self) -> String {
        let may_change = CHANGING_NAMES
            .iter()
            .any(|start| self.written.starts_with(start))
            // The next disk that is formatted gets that label too.
            || self.written.strip_prefix("LABEL=") == Some(LABEL);
        match &self.holds {
            Holds::Filesystem { uuid, .. } if may_change && !uuid.is_empty() => {
                format!("UUID={uuid}")
            }
            _ => self.written.clone(),
        }
    }

    pub fn is_named_by(&self, name: &str) -> bool {
        let name = name.replace('"', "");
        let is_tag = |tag: &str, value: &str| name.strip_prefix(tag) == Some(value);
        name == self.written
            || fs::canonicalize(&name).is_ok_and(|path| path == Path::new(&self.source))
            || matches!(&self.holds, Holds::Filesystem { label, uuid, .. } if is_tag("UUID=", uuid) || is_tag("LABEL=", label))
    }
}

fn by_tag(context: &mut Context, tag: &str) -> Result<String, Verdict> {
    context.need_tool("blkid", "util-linux")?;
    let exit = context.tool(
        &["blkid", "-c", "/dev/null", "-o", "device", "-t", tag],
        Sink::Quiet,
    )?;
    match (exit.code, &exit.unmasked.lines().collect::<Vec<_>>()[..]) {
        (0, [only]) => Ok((*only).to_owned()),
        (0, several) => Err(unmet(format!(
            "several devices have {tag}: {}; name one",
            several.join(", ")
        ))),
        (NOTHING_FOUND, _) => Err(unmet(format!("no device of this node has {tag}"))),
        _ => Err(tool_failed("`blkid`", &exit)),
    }
}

fn probe(context: &mut Context, path: &str) -> Result<Holds, Verdict> {
    // blkid says the same of a device that it cannot read as of an empty one, and BusyBox's says it of all.
    context.on_path("read", Path::new(path), |path| {
        File::open(path)?.read_exact(&mut [0; 4096])
    })?;
    context.need_tool("blkid", "util-linux")?;
    let exit = context.tool(&["blkid", "-p", "-o", "export", path], Sink::Quiet)?;
    let value = |key: &str| {
        exit.unmasked
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    };
    let text = |key| value(key).unwrap_or_default().to_owned();
    Ok(match (exit.code, value("TYPE"), value("PTTYPE")) {
        (0, Some(kind), _) if value("USAGE") == Some("filesystem") => Holds::Filesystem {
            kind: kind.to_owned(),
            label: text("LABEL"),
            uuid: text("UUID"),
        },
        (0, Some(kind), _) => Holds::Other(format!("the signature {kind}")),
        (0, None, Some(kind)) => Holds::Other(format!("a partition table ({kind})")),
        // An empty partition still has its entry in the table.
        (0, None, None) if value("PART_ENTRY_SCHEME").is_some() => Holds::Nothing,
        (NOTHING_FOUND, ..) if exit.unmasked.trim().is_empty() => Holds::Nothing,
        (0, ..) => {
            return Err(unmet(
                "this node's `blkid` is not util-linux's; install that in an earlier step",
            ));
        }
        _ => return Err(tool_failed("`blkid`", &exit)),
    })
}
