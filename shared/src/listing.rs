//! What a folder holds, for sending it file by file.

use serde::{Deserialize, Serialize};

use crate::id::Blob;
use crate::{text, wire};

pub const MAX_ENTRIES: usize = 20_000;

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

    pub fn files(&self) -> impl Iterator<Item = Blob> {
        self.0.iter().filter_map(|entry| entry.file)
    }
}
