//! Compares one file with what it is to be.

mod diff;
mod replace;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dialhome_shared::files::{InPlace, Location, Rights};
use dialhome_shared::http_client::Request;
use dialhome_shared::id::{Blob, Sha256};
use dialhome_shared::step::{Command, Content, Verdict};
use dialhome_shared::units::Size;
use dialhome_shared::url::without_query;

use super::context::Context;
use super::ensure::Comparison;
use super::ownership::Ownership;
use crate::state::origins;
use crate::supervisor::verdict::{cannot, wrong_kind};
pub use replace::download;

pub struct WantedFile {
    pub path: PathBuf,
    pub source: Source,
    pub ownership: Ownership,
    pub validate: Option<Command>,
}

pub enum Source {
    Bytes(Arc<[u8]>),
    Server(Blob),
    /// With no hash, a file counts if it is what this URL once gave for this path.
    Url(Box<Request>, Option<Sha256>),
}

impl From<&Content> for Source {
    fn from(content: &Content) -> Self {
        match content {
            Content::Text(text) => Self::Bytes(text.as_bytes().into()),
            Content::Blob(blob) => Self::Server(*blob),
        }
    }
}

impl WantedFile {
    /// One of the system's own, which keeps the rights that it has.
    pub fn plain(path: impl Into<PathBuf>, content: impl AsRef<[u8]>) -> Self {
        Self {
            path: path.into(),
            source: Source::Bytes(content.as_ref().into()),
            ownership: Ownership::default(),
            validate: None,
        }
    }
}

/// What is at a file's path.
pub struct FoundFile {
    pub location: Location,
    in_place: Option<InPlace>,
}

impl FoundFile {
    pub fn at(path: &Path) -> io::Result<Self> {
        let location = Location::find(path)?;
        if location
            .found
            .as_ref()
            .is_some_and(|old| !old.metadata.is_file())
        {
            return Err(wrong_kind("it exists and is not a regular file"));
        }
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::Error::other(
                "a path that ends in `/` names a folder; add the file's name",
            ));
        }
        Ok(Self {
            in_place: InPlace::find(&location)?,
            location,
        })
    }

    fn rights(&self) -> Option<Rights> {
        Some(Rights::of(&self.location.found.as_ref()?.metadata))
    }

    fn size(&self) -> Option<u64> {
        Some(self.location.found.as_ref()?.metadata.len())
    }
}

pub fn compare(
    context: &mut Context,
    wanted: WantedFile,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let file = context.on_path("write", &wanted.path, FoundFile::at)?;
    compare_found(context, wanted, file, None, found)
}

/// `task` says what new content is for.
pub fn compare_found(
    context: &mut Context,
    wanted: WantedFile,
    file: FoundFile,
    task: Option<String>,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let has_content = has_content(context, &wanted, &file)?;
    let asked = wanted.ownership.rights;
    let old_rights = file.rights();
    let rights = old_rights.map_or(asked.or_new_file(), |old| asked.over(old));
    let path = wanted.path.display();
    let new_rights = old_rights
        .filter(|old| *old != rights)
        .map(|old| format!("give {path} {}", rights.in_place_of(old)));
    let is_edit = task.is_some();
    let new_content =
        (has_content != Some(true)).then(|| match (task, &wanted.source, old_rights) {
            (Some(task), ..) => task,
            (_, Source::Url(request, _), _) => {
                format!("download {} to {path}", without_query(&request.url))
            }
            (_, Source::Bytes(bytes), None) => {
                format!("create {path}, with {}", Size(bytes.len() as u64))
            }
            (_, Source::Server(blob), None) => format!("create {path}, with {}", Size(blob.size)),
            (.., Some(_)) => format!("change the content of {path}"),
        });
    if new_content.is_some() && context.is_preview() {
        diff::print(context, &wanted, &file, is_edit)?;
    }
    let tasks: Vec<String> = new_content.into_iter().chain(new_rights).collect();
    if !tasks.is_empty() {
        found.differs(tasks.join(", and "), move |context| {
            replace::replace(context, wanted, file, rights, has_content == Some(true))
        });
        if has_content.is_none() {
            found.cannot_be_read();
        }
    }
    Ok(())
}

/// For a file that is known to differ.
pub fn show_difference(context: &mut Context, wanted: &WantedFile) -> Result<(), Verdict> {
    let file = context.on_path("write", &wanted.path, FoundFile::at)?;
    diff::print(context, wanted, &file, false)
}

/// `None` for a setting that can only be written.
fn has_content(
    context: &mut Context,
    wanted: &WantedFile,
    file: &FoundFile,
) -> Result<Option<bool>, Verdict> {
    let Some(old) = file.location.found.clone() else {
        return Ok(Some(false));
    };
    // A setting reads differently from how it is written, so its hash says nothing.
    if matches!(file.in_place, Some(InPlace::Setting(_))) {
        let (content, size) = open(context, wanted)?;
        return context.on_path("write", &wanted.path, move |_| {
            let value = InPlace::read_setting(content, size)?;
            Ok(InPlace::current_setting(&old).map(|now| InPlace::is_same_setting(&now, &value)))
        });
    }
    let (sha256, size) = match &wanted.source {
        Source::Bytes(bytes) => (Some(Sha256::of(bytes)), Some(bytes.len() as u64)),
        Source::Server(blob) => (Some(blob.sha256), Some(blob.size)),
        Source::Url(request, sha256) => {
            let state = &context.attempt.state;
            (
                sha256.or_else(|| origins::downloaded(state, &wanted.path, &request.url)),
                None,
            )
        }
    };
    let Some(sha256) = sha256.filter(|_| size.is_none() || size == file.size()) else {
        return Ok(Some(false));
    };
    context.on_path("read", &wanted.path, move |_| {
        Ok(Some(Blob::read(old.open()?)?.sha256 == sha256))
    })
}

/// With its size.
fn open(
    context: &mut Context,
    wanted: &WantedFile,
) -> Result<(Box<dyn Read + Send>, u64), Verdict> {
    match &wanted.source {
        Source::Bytes(bytes) => Ok((
            Box::new(io::Cursor::new(Arc::clone(bytes))),
            bytes.len() as u64,
        )),
        Source::Server(blob) => Ok((Box::new(context.open_blob(*blob)?), blob.size)),
        Source::Url(..) => {
            let error =
                io::Error::other("it is a kernel setting, so it cannot be a download's path");
            Err(cannot("write", &wanted.path, &error))
        }
    }
}

/// Removes one of the system's own files, or a link in its place.
pub fn compare_absent(
    context: &mut Context,
    path: &Path,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let location = context.on_path("remove", path, Location::find_unfollowed)?;
    if location.found.is_some() {
        let path = path.to_owned();
        found.differs(format!("remove {}", path.display()), move |context| {
            context.on_path("remove", &path, move |_| {
                std::fs::remove_file(location.fixed_path()?)?;
                location.folder.sync()
            })
        });
    }
    Ok(())
}
