//! Lists a folder that a plan sends. Its small files are packed into bundles, which go to the server at once.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use dialhome_shared::id::{Blob, Sha256};
use dialhome_shared::listing::{Entry, Listing, MAX_BUNDLED_BYTES, MAX_ENTRIES};
use dialhome_shared::parallel;
use dialhome_shared::units::Size;

use crate::client::{self, Client, PART_BYTES, UploadSource};
use crate::config::Config;
use crate::failure::file_cause;

/// A bundle that has this much ends at a file that its name marks, so that one edit changes one bundle.
const MIN_BUNDLE_BYTES: u64 = 256 << 10;
const MIN_BUNDLES_FOR_A_CONNECTION: usize = 2;

pub enum Fault {
    Unreadable(String),
    NotSent(client::Error),
}

struct Found {
    /// Inside the folder.
    path: String,
    metadata: Metadata,
}

/// `hash_large` is given the path of each file that travels by itself. With no `server`, nothing is sent.
pub fn list(
    folder: &Path,
    max_file: Size,
    server: Option<&Config>,
    mut hash_large: impl FnMut(&str) -> Result<Blob, String>,
) -> Result<Listing, Fault> {
    let found = walk(folder).map_err(Fault::Unreadable)?;
    let mut entries: Vec<Entry> = found.iter().map(Found::entry).collect();
    if found.len() > MAX_ENTRIES {
        // The plan's check refuses it.
        return Ok(Listing(entries));
    }
    let mut bundles = Vec::new();
    let mut open = Bundle::default();
    for (index, file) in found.iter().enumerate() {
        let size = file.metadata.len();
        if file.metadata.is_file() && size <= MAX_BUNDLED_BYTES && max_file.0 >= PART_BYTES {
            if open.is_full_before(&file.path, size) {
                bundles.push(std::mem::take(&mut open));
            }
            open.files.push((index, file));
            open.size += size;
        } else if !file.metadata.is_dir() {
            entries[index].file = Some(file.checked(hash_large(&file.path))?);
        }
    }
    bundles.push(open);
    let send = |_, bundles: &[Bundle]| {
        let client = server.cloned().map(Client::new).transpose();
        let mut client = client.map_err(Fault::NotSent)?;
        let mut packed = Vec::new();
        for bundle in bundles {
            packed.append(&mut bundle.send(folder, client.as_mut())?);
        }
        Ok(packed)
    };
    let packed = parallel::in_parts(&bundles, MIN_BUNDLES_FOR_A_CONNECTION, send)?;
    for (index, entry) in packed.into_iter().flatten() {
        entries[index] = entry;
    }
    Ok(Listing(entries))
}

/// In order. Links are followed, so a circle of them ends at the system's own limit.
fn walk(top: &Path) -> Result<Vec<Found>, String> {
    let mut found = Vec::new();
    let mut pending = vec![String::new()];
    while let Some(inner) = pending.pop().filter(|_| found.len() <= MAX_ENTRIES) {
        let folder = top.join(&inner);
        let failed = |error: io::Error| format!("{}: {}", folder.display(), file_cause(&error));
        for entry in folder.read_dir().map_err(failed)?.take(MAX_ENTRIES + 1) {
            let entry = entry.map_err(failed)?;
            let name = entry.file_name();
            let path = inner.clone()
                + name
                    .to_str()
                    .ok_or_else(|| format!("the name {name:?} is not UTF-8"))?;
            let metadata = match entry.metadata() {
                Ok(link) if link.is_symlink() => {
                    entry.path().metadata().map_err(|error| match error.kind() {
                        io::ErrorKind::NotFound => {
                            io::Error::other("it is a link that leads to nothing")
                        }
                        _ => error,
                    })
                }
                other => other,
            };
            let metadata = metadata.map_err(|error| format!("{path}: {}", file_cause(&error)))?;
            pending.extend(metadata.is_dir().then(|| format!("{path}/")));
            found.push(Found { path, metadata });
        }
    }
    found.sort_by(|one, other| one.path.split('/').cmp(other.path.split('/')));
    Ok(found)
}

impl Found {
    fn entry(&self) -> Entry {
        Entry {
            path: self.path.clone(),
            file: None,
            executable: !self.metadata.is_dir() && self.metadata.mode() & 0o100 != 0,
            bundle: None,
        }
    }

    /// The size that it was found with has decided how it travels.
    fn checked(&self, read: Result<Blob, String>) -> Result<Blob, Fault> {
        let cause = match read {
            Ok(blob) if blob.size == self.metadata.len() => return Ok(blob),
            Ok(_) => "it changed while it was read".to_owned(),
            Err(cause) => cause,
        };
        Err(Fault::Unreadable(format!("{}: {cause}", self.path)))
    }
}

#[derive(Default)]
struct Bundle<'a> {
    /// Each with its index in the listing.
    files: Vec<(usize, &'a Found)>,
    size: u64,
}

impl Bundle<'_> {
    fn is_full_before(&self, path: &str, size: u64) -> bool {
        let [a, b, c, ..] = Sha256::of(path.as_bytes()).0;
        let is_marked = u64::from(u32::from_be_bytes([0, a, b, c])) % MIN_BUNDLE_BYTES < size;
        self.size + size > PART_BYTES || self.size >= MIN_BUNDLE_BYTES && is_marked
    }

    /// Gives its files' entries, by their indexes.
    fn send(
        &self,
        folder: &Path,
        client: Option<&mut Client>,
    ) -> Result<Vec<(usize, Entry)>, Fault> {
        let mut bytes = Vec::with_capacity(self.size as usize + 1);
        let mut entries = Vec::new();
        for (index, found) in &self.files {
            let start = bytes.len();
            let read = File::open(folder.join(&found.path))
                .and_then(|file| file.take(found.metadata.len() + 1).read_to_end(&mut bytes))
                .map(|_| Blob::of(&bytes[start..]));
            let file = Some(found.checked(read.map_err(|error| file_cause(&error)))?);
            entries.push((
                *index,
                Entry {
                    file,
                    ..found.entry()
                },
            ));
        }
        let has_content = |entry: &Entry| entry.file.is_some_and(|file| file.size > 0);
        if let Some((_, first)) = entries.iter_mut().find(|(_, entry)| has_content(entry)) {
            let blob = *first.bundle.insert(Blob::of(&bytes));
            let source = UploadSource::Bundle(bytes.into());
            let sent = client.map_or(Ok(()), |client| client.upload(&source, blob));
            sent.map_err(Fault::NotSent)?;
        }
        Ok(entries)
    }
}
