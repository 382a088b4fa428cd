//! The files beside a plan: hashes them, and packs a folder's small ones into bundles.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dialhome_shared::id::{Blob, Sha256};
use dialhome_shared::limits::Limits;
use dialhome_shared::listing::{self, Entry, Listing, MAX_BUNDLED_BYTES};
use dialhome_shared::plan::{self, Download};
use dialhome_shared::units::Size;

use crate::client::{PART_BYTES, UploadSource};

/// Bundles wait in memory for their upload. Past this, files go by themselves.
const MAX_HELD_BYTES: u64 = 1 << 30;
/// A bundle that has this much ends at a file that its name marks, so that one edit changes one bundle.
const MIN_BUNDLE_BYTES: u64 = 256 << 10;

pub type Uploads = BTreeMap<Sha256, (UploadSource, Blob)>;

/// The files that a plan names, which are relative to its folder.
pub struct PlanFolder<'a> {
    folder: &'a Path,
    limits: &'a Limits,
    /// Both by the path as written in the plan.
    pub seen: BTreeMap<String, Blob>,
    pub folders: BTreeMap<String, Listing>,
    pub uploads: Uploads,
    pub downloads: Vec<Download>,
    held_bytes: u64,
}

impl<'a> PlanFolder<'a> {
    pub fn new(folder: &'a Path, limits: &'a Limits) -> Self {
        Self {
            folder,
            limits,
            seen: BTreeMap::new(),
            folders: BTreeMap::new(),
            uploads: Uploads::new(),
            downloads: Vec::new(),
            held_bytes: 0,
        }
    }

    fn open(&self, written: &str) -> Result<(PathBuf, File, u64), String> {
        let path = self.folder.join(written);
        let failed = |error| format!("{} (looked for {})", cause(&error), path.display());
        // Asked first, as opening a FIFO would wait for a writer.
        let metadata = path.metadata().map_err(failed)?;
        if !metadata.is_file() {
            return Err(if metadata.is_dir() {
                "it is a folder"
            } else {
                "it is not a regular file"
            }
            .into());
        }
        let file = File::open(&path).map_err(failed)?;
        Ok((path, file, metadata.len()))
    }

    fn hash(&mut self, written: &str) -> Result<Blob, String> {
        let (path, file, size) = self.open(written)?;
        if size > self.limits.file.0 {
            return Err(format!(
                "at {} it is {}",
                Size(size),
                over(self.limits.file, "file")
            ));
        }
        let blob = Blob::read(file.take(self.limits.file.0)).map_err(|error| cause(&error))?;
        self.uploads
            .insert(blob.sha256, (UploadSource::File(path), blob));
        Ok(blob)
    }

    /// Each with its path inside, in order. Links are followed, so a circle of them ends at the system's own limit.
    fn walk(&self, written: &str) -> Result<Vec<(String, std::fs::Metadata)>, String> {
        let mut found = Vec::new();
        let mut pending = vec![String::new()];
        while let Some(inner) = pending
            .pop()
            .filter(|_| found.len() <= listing::MAX_ENTRIES)
        {
            let folder = self.folder.join(written).join(&inner);
            let failed = |error: io::Error| format!("{}: {}", folder.display(), cause(&error));
            for entry in folder
                .read_dir()
                .map_err(failed)?
                .take(listing::MAX_ENTRIES + 1)
            {
                let entry = entry.map_err(failed)?;
                let name = entry.file_name();
                let path = inner.clone()
                    + name
                        .to_str()
                        .ok_or_else(|| format!("the name {name:?} is not UTF-8"))?;
                let metadata = match entry.metadata() {
                    Ok(link) if link.is_symlink() => entry.path().metadata(),
                    other => other,
                };
                let metadata = metadata.map_err(|error| format!("{path}: {}", cause(&error)))?;
                pending.extend(metadata.is_dir().then(|| format!("{path}/")));
                found.push((path, metadata));
            }
        }
        found.sort_by(|one, other| one.0.split('/').cmp(other.0.split('/')));
        Ok(found)
    }

    fn list(&mut self, written: &str) -> Result<Listing, String> {
        let found = self.walk(written)?;
        let is_too_many = found.len() > listing::MAX_ENTRIES;
        let mut listing = Listing::default();
        let mut bundle = Bundle::default();
        for (path, metadata) in found {
            let whole = format!("{written}/{path}");
            let size = metadata.len();
            let is_small = metadata.is_file() && size <= MAX_BUNDLED_BYTES.min(self.limits.file.0);
            let has_room = self.held_bytes < MAX_HELD_BYTES && self.limits.file.0 >= PART_BYTES;
            if is_small && (!has_room || bundle.is_full_before(&path, size)) {
                self.close(&mut bundle, &mut listing);
            }
            let file = match metadata.is_dir() || is_too_many {
                true => Ok(None),
                false if is_small && has_room => bundle
                    .add(&self.folder.join(&whole), size, listing.0.len())
                    .map(Some),
                false => self
                    .hash(&whole)
                    .and_then(|blob| as_found(blob, size))
                    .map(Some),
            };
            let file = file.map_err(|cause| format!("{path}: {cause}"))?;
            listing.0.push(Entry {
                executable: file.is_some() && metadata.mode() & 0o100 != 0,
                path,
                file,
                bundle: None,
            });
        }
        self.close(&mut bundle, &mut listing);
        Ok(listing)
    }

    fn close(&mut self, bundle: &mut Bundle, listing: &mut Listing) {
        let Bundle { first, bytes } = std::mem::take(bundle);
        if let Some(entry) = first.and_then(|index| listing.0.get_mut(index)) {
            let blob = *entry.bundle.insert(Blob::of(&bytes));
            self.held_bytes += blob.size;
            self.uploads
                .insert(blob.sha256, (UploadSource::Bundle(bytes.into()), blob));
        }
    }
}

#[derive(Default)]
struct Bundle {
    /// The index of the entry that it starts with.
    first: Option<usize>,
    bytes: Vec<u8>,
}

impl Bundle {
    fn is_full_before(&self, path: &str, size: u64) -> bool {
        let held = self.bytes.len() as u64;
        let [a, b, c, ..] = Sha256::of(path.as_bytes()).0;
        let is_marked = u64::from(u32::from_be_bytes([0, a, b, c])) % MIN_BUNDLE_BYTES < size;
        held + size > PART_BYTES || held >= MIN_BUNDLE_BYTES && is_marked
    }

    fn add(&mut self, path: &Path, size: u64, index: usize) -> Result<Blob, String> {
        let start = self.bytes.len();
        self.bytes.reserve(size as usize + 1);
        let read =
            File::open(path).and_then(|file| file.take(size + 1).read_to_end(&mut self.bytes));
        read.map_err(|error| cause(&error))?;
        self.first = self.first.or((size > 0).then_some(index));
        as_found(Blob::of(&self.bytes[start..]), size)
    }
}

/// Its size has decided how it travels.
fn as_found(blob: Blob, size: u64) -> Result<Blob, String> {
    match blob.size == size {
        true => Ok(blob),
        false => Err("it changed while it was read".to_owned()),
    }
}

impl plan::Files for PlanFolder<'_> {
    fn blob(&mut self, written: &str) -> Result<Blob, String> {
        let blob = self
            .seen
            .get(written)
            .copied()
            .map_or_else(|| self.hash(written), Ok)?;
        self.seen.insert(written.to_owned(), blob);
        Ok(blob)
    }

    fn folder(&mut self, written: &str) -> Option<Result<Listing, String>> {
        let listed = self
            .folder
            .join(written)
            .is_dir()
            .then(|| self.list(written))?;
        Some(
            listed
                .inspect(|listing| drop(self.folders.insert(written.to_owned(), listing.clone()))),
        )
    }

    /// Only noted here: a check fetches nothing.
    fn download(&mut self, download: &Download) -> Result<Option<Blob>, String> {
        self.downloads.push(download.clone());
        Ok(None)
    }

    fn bytes(&mut self, written: &str) -> Result<Vec<u8>, String> {
        let (path, file, _) = self.open(written)?;
        let limit = self.limits.plan_text;
        let bytes = read_at_most(file, limit)
            .map_err(|error| cause(&error))?
            .ok_or_else(|| format!("it is {}", over(limit, "plan_text")))?;
        let blob = Blob::of(&bytes);
        self.seen.insert(written.to_owned(), blob);
        self.uploads
            .insert(blob.sha256, (UploadSource::File(path), blob));
        Ok(bytes)
    }
}

/// `None` when there is more than `limit`.
pub fn read_at_most(file: File, limit: Size) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    file.take(limit.0.saturating_add(1))
        .read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= limit.0).then_some(bytes))
}

pub fn over(limit: Size, key: &str) -> String {
    format!("larger than the limit of {limit} (limits.{key})")
}

pub fn cause(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::NotFound => "no such file".to_owned(),
        ErrorKind::IsADirectory => "it is a folder".to_owned(),
        _ => error.to_string(),
    }
}
