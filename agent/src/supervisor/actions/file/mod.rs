//! The `file` action: the file is replaced in one step, with its owner and mode already right.

mod difference;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use dialhome_shared::files::{Draft, InPlace, Location, Rights};
use dialhome_shared::id::Blob;
use dialhome_shared::step::{Content, Verdict};

use super::Context;
use super::ownership::Ownership;
use crate::supervisor::verdict::{failed, succeeded};

/// A file as it is, and as it is to be.
pub struct Comparison {
    pub location: Location,
    pub existing: Option<Existing>,
    pub wanted: Blob,
    pub rights: Rights,
    in_place: Option<InPlace>,
}

pub struct Existing {
    pub rights: Rights,
    pub size: u64,
    has_content: bool,
}

impl Comparison {
    pub fn make(
        context: &mut Context,
        path: PathBuf,
        content: &Content,
        rights: Rights,
    ) -> Result<Self, Verdict> {
        let wanted = match content {
            Content::Text(text) => Blob::of(text.as_bytes()),
            Content::Blob(blob) => *blob,
        };
        let shown = path.clone();
        let cannot = |error| cannot_write(&shown, error);
        context.executor.waiting_for = Some(format!("writing {}", path.display()));
        let mut found = context
            .executor
            .in_thread(move || Self::inspect(&path, wanted, rights))?
            .map_err(cannot)?;
        // A setting reads differently from how it is written, so its hash says nothing.
        if let Some(InPlace::Setting(setting)) = found.in_place.clone()
            && let Some(old) = &mut found.existing
        {
            context.obtain_content(content)?;
            let source = context.open(content).map_err(cannot)?;
            let value = InPlace::read_setting(source, wanted.size).map_err(cannot)?;
            let now = context
                .executor
                .in_thread(move || InPlace::current_setting(&setting))?;
            old.has_content = now.is_some_and(|now| InPlace::is_same_setting(&now, &value));
        }
        Ok(found)
    }

    fn inspect(path: &Path, wanted: Blob, rights: Rights) -> io::Result<Self> {
        let location = Location::find(path)?;
        if location
            .found
            .as_ref()
            .is_some_and(|old| !old.metadata.is_file())
        {
            return Err(io::Error::other("it exists and is not a regular file"));
        }
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::Error::other(
                "a path that ends in `/` names a folder; add the file's name",
            ));
        }
        let in_place = InPlace::find(&location)?;
        let mut existing = None;
        if let Some(old) = &location.found {
            let size = old.metadata.len();
            let may_be_same = size == wanted.size && !matches!(in_place, Some(InPlace::Setting(_)));
            let has_content = may_be_same && Blob::read(old.open()?)? == wanted;
            existing = Some(Existing {
                rights: Rights::of(&old.metadata),
                size,
                has_content,
            });
        }
        let rights = existing
            .as_ref()
            .map_or(rights.or_new_file(), |old| rights.over(old.rights));
        Ok(Self {
            location,
            existing,
            wanted,
            rights,
            in_place,
        })
    }

    pub fn has_content(&self) -> bool {
        self.existing.as_ref().is_some_and(|old| old.has_content)
    }

    pub fn is_right(&self) -> bool {
        self.existing
            .as_ref()
            .is_some_and(|old| old.has_content && old.rights == self.rights)
    }

    /// The content must be at hand, unless the file has it.
    pub fn apply(
        self,
        context: &mut Context,
        content: &Content,
        ownership: &Ownership,
    ) -> Result<(), Verdict> {
        if context.is_preview {
            return difference::print(context, &self, content);
        }
        let path = self.location.path();
        let cannot = |error| cannot_write(&path, error);
        let is_setting = matches!(self.in_place, Some(InPlace::Setting(_)));
        let source = match &self.location.found {
            Some(own) if self.has_content() && !is_setting => {
                own.open().map(|own| Box::new(own) as _)
            }
            _ => context.open(content),
        };
        let source = source.map_err(cannot)?;
        let Self {
            location,
            wanted,
            rights,
            in_place,
            ..
        } = self;
        match in_place {
            Some(setting @ InPlace::Setting(_)) => context
                .executor
                .in_thread(move || setting.write(source, wanted.size, rights, true))?,
            // On this thread, so that a cancel cannot leave half of it.
            Some(mounted) => mounted.write(source, wanted.size, rights, true),
            None => {
                let ownership = ownership.clone();
                // Only the rename happens here, so a step that was cancelled meanwhile changes no file.
                let staged = context
                    .executor
                    .in_thread(move || stage(location, source, rights, &ownership))?;
                staged.and_then(|(draft, location)| {
                    draft.replace().and_then(|()| location.folder.sync())
                })
            }
        }
        .map_err(cannot)
    }
}

pub fn cannot_write(path: &Path, error: io::Error) -> Verdict {
    failed(format!("cannot write {}: {error}", path.display()))
}

pub fn write(
    context: &mut Context,
    path: PathBuf,
    content: &Content,
    ownership: &Ownership,
) -> Result<Verdict, Verdict> {
    let found = Comparison::make(context, path, content, ownership.rights)?;
    if found.is_right() {
        return Ok(succeeded(false, ""));
    }
    if !found.has_content() && !context.is_preview {
        context.obtain_content(content)?;
    }
    found
        .apply(context, content, ownership)
        .map(|()| succeeded(true, ""))
}

/// Writes the replacement beside its target.
fn stage(
    mut location: Location,
    mut source: impl Read,
    rights: Rights,
    ownership: &Ownership,
) -> io::Result<(Draft, Location)> {
    ownership.make_parents(&mut location)?;
    let mut draft = Draft::beside(location.clone())?;
    io::copy(&mut source, &mut draft.file)?;
    draft.finish(rights, true)?;
    Ok((draft, location))
}
