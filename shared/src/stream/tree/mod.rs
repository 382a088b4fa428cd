//! A file or a folder as a stream of bytes, for both ends of a copy.
//!
//! Each entry is its length and its JSON; a file's is followed by its content and its SHA-256. An entry
//! has a name and never a path, so that the sender can reach nothing but the folder that it has opened.

mod unpack;

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::files::{Handle, Location};
use crate::id::Hasher;
pub use unpack::{destination, unpack};

const MAX_ENTRY_BYTES: u32 = 64 << 10;
const MAX_DEPTH: usize = 256;
const PIECE_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// Comes first: the bytes of all files, for showing progress.
    Total(u64),
    File {
        name: String,
        mode: u32,
        size: u64,
    },
    /// What follows is inside it, up to its `Up`.
    Folder {
        name: String,
        mode: u32,
    },
    Up,
    Link {
        name: String,
        target: String,
    },
    /// Why something is left out.
    Skipped(String),
}

pub enum Progress<'a> {
    Total(u64),
    Bytes(usize),
    Skipped(&'a str),
}

fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

impl Entry {
    pub fn write(&self, to: &mut impl Write) -> io::Result<()> {
        let json = serde_json::to_vec(self)?;
        to.write_all(&[&(json.len() as u32).to_be_bytes()[..], &json].concat())
    }

    fn read(from: &mut impl Read) -> io::Result<Self> {
        let mut length = [0; 4];
        from.read_exact(&mut length)?;
        Ok(serde_json::from_reader(from.take(
            u32::from_be_bytes(length).min(MAX_ENTRY_BYTES).into(),
        ))?)
    }
}

/// Links are followed only up to `path` itself.
pub fn pack(
    path: &Path,
    to: &mut impl Write,
    progress: &mut dyn FnMut(Progress),
) -> io::Result<()> {
    let found = Location::find(path)
        .and_then(Location::existing)
        .map_err(at(path))?;
    if !found.metadata.is_file() && !found.metadata.is_dir() {
        return Err(at(path)(io::Error::other(
            "it is neither a file nor a folder",
        )));
    }
    let total = size_of(&found, 0);
    progress(Progress::Total(total));
    Entry::Total(total).write(to)?;
    pack_entry(&found, 0, to, progress)?;
    to.flush()
}

fn size_of(found: &Handle, depth: usize) -> u64 {
    if !found.metadata.is_dir() || depth >= MAX_DEPTH {
        return if found.metadata.is_file() {
            found.metadata.len()
        } else {
            0
        };
    }
    let names = found.names().into_iter().flatten().flatten();
    names
        .filter_map(|name| Some(size_of(&found.child(&name).ok()??, depth + 1)))
        .sum()
}

fn pack_entry(
    found: &Handle,
    depth: usize,
    to: &mut impl Write,
    progress: &mut dyn FnMut(Progress),
) -> io::Result<()> {
    let Handle { path, metadata, .. } = found;
    let name = if depth == 0 {
        Some("")
    } else {
        path.file_name().and_then(OsStr::to_str)
    };
    let mode = metadata.mode() & 0o7777;
    match name.map(str::to_owned) {
        Some(name) if metadata.is_dir() && depth < MAX_DEPTH => {
            Entry::Folder { name, mode }.write(to)?;
            for name in found.names().map_err(at(path))? {
                let name = name.map_err(at(path))?;
                let inner = Location::inside(found, &name).and_then(Location::existing);
                pack_entry(
                    &inner.map_err(at(&path.join(name)))?,
                    depth + 1,
                    to,
                    progress,
                )?;
            }
            Entry::Up.write(to)
        }
        Some(name) if metadata.is_file() => {
            let mut file = found.open().map_err(at(path))?;
            let mut size = metadata.len();
            let mut start = Vec::new();
            // Those of /proc and /sys do not know their sizes.
            if size <= 4096 {
                size = (&mut file)
                    .take(16 << 20)
                    .read_to_end(&mut start)
                    .map_err(at(path))? as u64;
            }
            Entry::File { name, mode, size }.write(to)?;
            let hash = pass(&mut start.chain(file), to, size, progress).map_err(at(path))?;
            to.write_all(&hash)
        }
        Some(name)
            if metadata.is_symlink()
                && let Some(target) = found.link_target().map_err(at(path))?.to_str() =>
        {
            Entry::Link {
                name,
                target: target.to_owned(),
            }
            .write(to)
        }
        _ => {
            let why = format!(
                "{}: a special file, too deep, or with a name that is not UTF-8",
                path.display()
            );
            progress(Progress::Skipped(&why));
            Entry::Skipped(why).write(to)
        }
    }
}

/// Copies exactly `size` bytes, and gives their hash.
fn pass(
    from: &mut impl Read,
    to: &mut impl Write,
    mut size: u64,
    progress: &mut dyn FnMut(Progress),
) -> io::Result<[u8; 32]> {
    let mut hasher = Hasher::default();
    let mut buffer = vec![0; size.min(PIECE_BYTES as u64) as usize];
    while size > 0 {
        let length = from.read(&mut buffer[..size.min(PIECE_BYTES as u64) as usize])?;
        if length == 0 {
            return Err(io::Error::other("it got shorter while it was copied"));
        }
        hasher.update(&buffer[..length]);
        to.write_all(&buffer[..length])?;
        progress(Progress::Bytes(length));
        size -= length as u64;
    }
    Ok(hasher.finish().0)
}
