//! Compares many files, folders and links below one folder with what they are to be. What else is there stays.

mod staging;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use dialhome_shared::files::{Handle, InPlace, Location, Rights};
use dialhome_shared::id::Blob;
use dialhome_shared::parallel;
use dialhome_shared::text::{count, some_names};

use super::ownership::Ownership;
use crate::supervisor::threads;
use crate::supervisor::verdict::wrong_kind;
pub use staging::Staging;

const MIN_ENTRIES_FOR_A_THREAD: usize = 250;

pub struct Tree {
    pub root: PathBuf,
    /// The root is the first, with an empty path. A folder comes before what is in it.
    pub entries: Vec<Entry>,
    pub ownership: Ownership,
    /// For an archive: links on the node lead nowhere outside the root, and one in a file's place is replaced.
    /// The root keeps the owner that it has.
    pub is_confined: bool,
}

pub struct Entry {
    pub path: PathBuf,
    pub kind: Kind,
    /// A folder gets it only if it is new.
    pub mode: Option<u32>,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    Folder,
    File(Blob),
    Link(PathBuf),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Missing,
    /// So is its folder.
    MissingWithFolder,
    Content,
    Rights,
    /// A link or a mount is in the file's place, so it must be compared by itself.
    Elsewhere,
}

/// By the index of the entry.
pub type Faults = Vec<(usize, Fault)>;

/// Finds folders, and remembers the last, since entries come folder by folder.
#[derive(Clone, Default)]
struct Folders {
    last: Option<(PathBuf, Option<Handle>)>,
    /// Where the root leads, if nothing may be outside it.
    within: Option<PathBuf>,
}

impl Folders {
    fn find(&mut self, path: &Path) -> io::Result<Option<Handle>> {
        if let Some((_, found)) = self
            .last
            .as_ref()
            .filter(|(last, _)| last.as_os_str() == path.as_os_str())
        {
            return Ok(found.clone());
        }
        let location = Location::find(path)?;
        if self
            .within
            .as_ref()
            .is_some_and(|root| !location.path().starts_with(root))
        {
            let end = location.path();
            return Err(wrong_kind(&format!(
                "a link on the node leads out of the folder, to {}",
                end.display()
            )));
        }
        if location
            .found
            .as_ref()
            .is_some_and(|found| !found.metadata.is_dir())
        {
            return Err(wrong_kind("it exists and is not a folder"));
        }
        Ok(self
            .last
            .insert((path.to_owned(), location.found))
            .1
            .clone())
    }
}

impl Entry {
    pub fn root() -> Self {
        Self {
            path: PathBuf::new(),
            kind: Kind::Folder,
            mode: None,
        }
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn name(&self) -> &std::ffi::OsStr {
        self.path.file_name().unwrap_or_default()
    }

    fn named(&self, error: io::Error) -> io::Error {
        match self.path.as_os_str().is_empty() {
            true => error,
            false => io::Error::new(error.kind(), format!("{}: {error}", self.path.display())),
        }
    }
}

impl Tree {
    pub fn compare(&self) -> io::Result<Faults> {
        let within = self
            .is_confined
            .then_some(Location::find(&self.root)?.path());
        parallel::in_parts(&self.entries, MIN_ENTRIES_FOR_A_THREAD, |start, entries| {
            let mut folders = Folders {
                within: within.clone(),
                last: None,
            };
            let mut faults = Vec::new();
            for (index, entry) in (start..).zip(entries) {
                threads::check_is_wanted()?;
                let fault = self
                    .fault(entry, &mut folders)
                    .map_err(|error| entry.named(error))?;
                faults.extend(fault.map(|fault| (index, fault)));
            }
            Ok(faults)
        })
        .map(|parts| parts.concat())
    }

    fn fault(&self, entry: &Entry, folders: &mut Folders) -> io::Result<Option<Fault>> {
        let is_root = entry.path.as_os_str().is_empty();
        let Some(folder) = folders.find(&self.root.join(entry.folder()))? else {
            return Ok(Some(if is_root {
                Fault::Missing
            } else {
                Fault::MissingWithFolder
            }));
        };
        let own = if is_root {
            Some(folder.clone())
        } else {
            folder.child(entry.name())?
        };
        let Some(mut own) = own else {
            return Ok(Some(Fault::Missing));
        };
        let kind = own.metadata.file_type();
        match &entry.kind {
            Kind::Folder if is_root && self.is_confined => return Ok(None),
            Kind::Folder => {
                let found = folders.find(&self.root.join(&entry.path))?;
                own = found.ok_or_else(|| wrong_kind("it is a link that leads to nothing"))?;
            }
            _ if kind.is_dir() => return Err(wrong_kind("it is a folder on the node")),
            Kind::Link(target) => {
                let is_same = kind.is_symlink() && own.link_target()? == *target;
                return Ok((!is_same).then_some(Fault::Content));
            }
            Kind::File(_) if !kind.is_file() && self.is_confined => {
                return Ok(Some(Fault::Content));
            }
            Kind::File(_) if !kind.is_file() => return Ok(Some(Fault::Elsewhere)),
            Kind::File(blob)
                if own.metadata.len() != blob.size
                    || Blob::read(own.open_in(&folder, entry.name())?.take(blob.size))?
                        != *blob =>
            {
                let is_fixed = InPlace::find(&Location::inside(&folder, entry.name())?)?.is_some();
                return match (is_fixed, self.is_confined) {
                    (true, true) => Err(wrong_kind("it is a mount on the node")),
                    (true, false) => Ok(Some(Fault::Elsewhere)),
                    (false, _) => Ok(Some(Fault::Content)),
                };
            }
            Kind::File(_) => {}
        }
        let old = Rights::of(&own.metadata);
        Ok((self.rights(entry, Some(old)) != old).then_some(Fault::Rights))
    }

    fn rights(&self, entry: &Entry, old: Option<Rights>) -> Rights {
        let asked = Rights {
            mode: entry.mode,
            ..self.ownership.rights
        };
        match (&entry.kind, old) {
            (Kind::Folder, Some(old)) => Rights {
                mode: None,
                ..asked
            }
            .or(old),
            (Kind::Folder, None) => asked,
            (_, Some(old)) => asked.over(old),
            (_, None) => asked.or_new_file(),
        }
    }

    /// To follow "would". The two words are for new content, such as "write" and "in".
    pub fn task(&self, faults: &Faults, [verb, preposition]: [&str; 2]) -> String {
        let what = self.describe(faults);
        let root = self.root.display();
        match faults.iter().all(|(_, fault)| *fault == Fault::Rights) {
            true => format!("set the mode or the owner of {what} in {root}"),
            false => format!("{verb} {what} {preposition} {root}"),
        }
    }

    /// Such as "3 of 20 files (a, b, c)". Folders are named only if no file differs.
    fn describe(&self, faults: &Faults) -> String {
        let entries = faults
            .iter()
            .filter_map(|(index, _)| self.entries.get(*index));
        let (folders, files): (Vec<_>, Vec<_>) =
            entries.partition(|entry| entry.kind == Kind::Folder);
        let names = |entries: &[&Entry]| {
            let paths = entries.iter().map(|entry| Path::new(".").join(&entry.path));
            some_names(
                &paths
                    .map(|path| path.display().to_string())
                    .collect::<Vec<_>>(),
            )
        };
        match files.len() {
            0 => format!("{} ({})", count(folders.len(), "folder"), names(&folders)),
            differing => format!("{} ({})", self.part_of_all(differing), names(&files)),
        }
    }

    pub fn part_of_all(&self, files: usize) -> String {
        let all = self
            .entries
            .iter()
            .filter(|entry| entry.kind != Kind::Folder);
        format!("{files} of {}", count(all.count(), "file"))
    }
}
