//! Reads the members of a tar or a zip, and finds one that is cut short.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tar::EntryType;

use crate::supervisor::threads;

/// Of what comes between two members' contents. The tar crate holds all of that in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// Of the padding after a tar's end.
const MAX_TRAILING_BYTES: u64 = 64 << 20;
const BLOCK_BYTES: u64 = 512;
const MAX_TARGET_BYTES: u64 = 4096;
const CUT: &str = "it is cut short";

pub struct Header {
    pub name: PathBuf,
    pub kind: HeaderKind,
    pub mode: Option<u32>,
    pub modified: Option<SystemTime>,
}

pub enum HeaderKind {
    Folder,
    File,
    Link(PathBuf),
    HardLink(PathBuf),
}

pub trait Visitor {
    fn visit(&mut self, header: Header, content: &mut dyn Read) -> io::Result<()>;
}

/// Counts down what may still be read.
struct Rationed<'a> {
    source: &'a mut dyn Read,
    left: &'a Cell<u64>,
}

impl Read for Rationed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        threads::check_is_wanted()?;
        let length = self.source.read(buffer).map_err(plainly)?;
        let left = self.left.get().checked_sub(length as u64);
        self.left
            .set(left.ok_or_else(|| io::Error::other("it is damaged: a header has no end"))?);
        Ok(length)
    }
}

pub fn plainly(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other(CUT),
        _ => error,
    }
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

fn refuse<T>(name: &std::path::Path, cause: &str) -> io::Result<T> {
    Err(io::Error::other(format!("`{}` {cause}", name.display())))
}

pub fn tar(source: &mut dyn Read, visitor: &mut dyn Visitor) -> io::Result<()> {
    let left = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(Rationed {
        source,
        left: &left,
    });
    for entry in archive.entries()? {
        let mut entry = entry.map_err(|error| match error.to_string() {
            cause if cause.starts_with("it is") => error,
            cause if cause.contains("entire block") || cause.contains("EOF") => {
                io::Error::other(CUT)
            }
            cause => io::Error::other(format!("it is damaged, or holds no tar: {cause}")),
        })?;
        let name = path(&entry.path_bytes());
        let target = || path(&entry.link_name_bytes().unwrap_or_default());
        let kind = match entry.header().entry_type() {
            EntryType::XGlobalHeader => continue,
            EntryType::Directory => HeaderKind::Folder,
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => HeaderKind::Folder,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => HeaderKind::File,
            EntryType::Symlink => HeaderKind::Link(target()),
            EntryType::Link => HeaderKind::HardLink(target()),
            _ => {
                return refuse(
                    &name,
                    "is a device, a pipe or the like, which is never unpacked",
                );
            }
        };
        let is_sparse = |key: &tar::PaxExtension| key.key_bytes().starts_with(b"GNU.sparse.");
        if entry
            .pax_extensions()?
            .into_iter()
            .flatten()
            .flatten()
            .any(|key| is_sparse(&key))
        {
            return refuse(
                &name,
                "is a sparse file in the pax format; pack it without --sparse",
            );
        }
        let seconds = entry.header().mtime().ok().map(Duration::from_secs);
        let header = Header {
            name,
            kind,
            mode: entry.header().mode().ok(),
            modified: seconds.and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(seconds)),
        };
        let size = entry.size();
        let is_file = matches!(header.kind, HeaderKind::File);
        left.set(if is_file { u64::MAX } else { MAX_HEADER_BYTES });
        let mut content = entry.take(size);
        visitor.visit(header, &mut content)?;
        io::copy(&mut content, &mut io::sink())?;
        if content.limit() > 0 {
            return Err(io::Error::other(CUT));
        }
        left.set(MAX_HEADER_BYTES);
    }
    // A whole tar ends in a block of zeros, and gzip has its checksum after that.
    if MAX_HEADER_BYTES - left.get() < BLOCK_BYTES {
        return Err(io::Error::other(CUT));
    }
    left.set(MAX_TRAILING_BYTES);
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

pub fn zip(source: BufReader<File>, visitor: &mut dyn Visitor) -> io::Result<()> {
    let damaged = |error| {
        io::Error::other(format!(
            "it is damaged, cut short, or of a kind of zip that cannot be read: {error}"
        ))
    };
    let mut archive = zip::ZipArchive::new(source).map_err(damaged)?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(damaged)?;
        // Some tools on Windows write its own separator.
        let name: Vec<u8> = entry
            .name_raw()
            .iter()
            .map(|byte| if *byte == b'\\' { b'/' } else { *byte })
            .collect();
        let kind = if name.ends_with(b"/") {
            HeaderKind::Folder
        } else if entry.is_symlink() {
            let mut target = Vec::new();
            entry
                .by_ref()
                .take(MAX_TARGET_BYTES)
                .read_to_end(&mut target)?;
            HeaderKind::Link(path(&target))
        } else {
            HeaderKind::File
        };
        let header = Header {
            name: path(&name),
            kind,
            // A zip from elsewhere has only made-up modes, which let all write.
            mode: entry
                .unix_mode()
                .filter(|mode| mode & 0o777 != 0)
                .map(|mode| mode & !0o022),
            modified: None,
        };
        let left = Cell::new(u64::MAX);
        visitor.visit(
            header,
            &mut Rationed {
                source: &mut entry,
                left: &left,
            },
        )?;
    }
    Ok(())
}
