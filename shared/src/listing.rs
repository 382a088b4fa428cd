//! What a folder holds. Small files travel end to end in bundles, and large ones by themselves.

use serde::{Deserialize, Serialize};

use crate::id::Blob;
use crate::{text, wire};

pub const MAX_ENTRIES: usize = 100_000;
/// A larger file is in no bundle. This is a stored format.
pub const MAX_BUNDLED_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing(pub Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// From the folder, with `/`.
    pub path: String,
    /// Absent for a folder.
    pub file: Option<Blob>,
    #[serde(default)]
    pub executable: bool,
    /// It starts with this file, and goes on with the small files that follow until it is full.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Blob>,
}

/// Where the server has a file's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub blob: Blob,
    pub offset: u64,
}

impl Listing {
    pub fn check(&self) -> Result<(), String> {
        if self.0.len() > MAX_ENTRIES {
            return Err(format!(
                "a folder may hold at most {MAX_ENTRIES} files; send an archive instead"
            ));
        }
        let leaves = |entry: &&Entry| {
            entry.path.contains('\0')
                || entry
                    .path
                    .split('/')
                    .any(|part| matches!(part, "" | "." | ".."))
        };
        let is_outside = |(entry, place): (&Entry, Option<Place>)| {
            let end = entry
                .file
                .zip(place)
                .map(|(file, place)| (place.offset.saturating_add(file.size), place.blob.size));
            end.is_some_and(|(end, size)| end > size)
        };
        if self.0.iter().zip(self.places()).any(is_outside) {
            return Err("a file goes past the end of its bundle".to_owned());
        }
        match self.0.iter().find(leaves) {
            Some(entry) => Err(format!(
                "`{}` is not a path inside the folder",
                text::shorten(&entry.path, 80)
            )),
            None => Ok(()),
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        wire::to_json(self).into_bytes()
    }

    /// One for each entry; `None` for a folder and for an empty file.
    pub fn places(&self) -> impl Iterator<Item = Option<Place>> {
        let mut next: Option<Place> = None;
        self.0.iter().map(move |entry| {
            let file = entry.file.filter(|file| file.size > 0)?;
            let new = entry.bundle.map(|blob| Place { blob, offset: 0 });
            let open = new.or(next).filter(|place| place.offset < place.blob.size);
            let Some(place) = open.filter(|_| file.size <= MAX_BUNDLED_BYTES) else {
                return Some(Place {
                    blob: file,
                    offset: 0,
                });
            };
            next = Some(Place {
                offset: place.offset + file.size,
                ..place
            });
            Some(place)
        })
    }

    /// All that the server must hold for it.
    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        let starts = self.places().flatten().filter(|place| place.offset == 0);
        starts.map(|place| place.blob)
    }
}
