//! The files and folders beside a plan, as its check asks for them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use dialhome_shared::id::{Blob, Sha256};
use dialhome_shared::limits::Limits;
use dialhome_shared::listing::Listing;
use dialhome_shared::plan::{self, Download};
use dialhome_shared::units::Size;

use crate::client::{self, UploadSource};
use crate::config::Config;
use crate::failure::file_cause;
use crate::source_folder::{self, Fault};

pub type Uploads = BTreeMap<Sha256, (UploadSource, Blob)>;

/// The files that a plan names, which are relative to its folder.
pub struct PlanFolder<'a> {
    folder: &'a Path,
    limits: &'a Limits,
    /// Both by the path as written in the plan.
    pub seen: BTreeMap<String, Blob>,
    /// Each counts as empty until [`Self::list_folders`].
    pub folders: BTreeMap<String, Result<Listing, String>>,
    pub uploads: Uploads,
    pub downloads: Vec<Download>,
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
        }
    }

    fn open(&self, written: &str) -> Result<(PathBuf, File, u64), String> {
        let path = self.folder.join(written);
        let failed = |error| format!("{} (looked for {})", file_cause(&error), path.display());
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
        let blob = Blob::read(file.take(self.limits.file.0)).map_err(|error| file_cause(&error))?;
        self.uploads
            .insert(blob.sha256, (UploadSource::File(path), blob));
        Ok(blob)
    }

    /// Reads the folders that a check has asked for, and sends their small files to `server`.
    pub fn list_folders(&mut self, server: Option<&Config>) -> Result<(), client::Error> {
        for written in std::mem::take(&mut self.folders).into_keys() {
            let folder = self.folder.join(&written);
            let max_file = self.limits.file;
            let hash = |path: &str| self.hash(&format!("{written}/{path}"));
            let listed = match source_folder::list(&folder, max_file, server, hash) {
                Ok(listing) => Ok(listing),
                Err(Fault::Unreadable(cause)) => Err(cause),
                Err(Fault::NotSent(error)) => return Err(error),
            };
            self.folders.insert(written, listed);
        }
        Ok(())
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
        self.folder.join(written).is_dir().then(|| {
            let known = self.folders.entry(written.to_owned());
            known.or_insert_with(|| Ok(Listing::default())).clone()
        })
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
            .map_err(|error| file_cause(&error))?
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
