//! Writes what a tree lacks under temporary names, and gives it all its real names at the end.
//!
//! So a full disk, a cancel or a bad archive leaves the tree as it was. A new folder has one temporary name for all
//! that is in it. The names follow from the entries, so the next attempt clears what a killed one has left.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use dialhome_shared::files::{Handle, Location, Rights, copy_flags, give_all};
use dialhome_shared::id::Sha256;
use nix::errno::Errno;

use super::{Entry, Fault, Faults, Folders, Kind, Tree};
use crate::supervisor::changes::folders::remove_inside;
use crate::supervisor::threads;

/// Up to this many are each synced. For more, one sync of the whole filesystem is quicker.
const MAX_SYNCED_SINGLY: usize = 32;
const PIECE_BYTES: u64 = 4 << 20;

/// Clones may write different files at the same time. The last to go clears away what has no real name.
#[derive(Clone)]
pub struct Staging {
    tree: Arc<Tree>,
    /// With its links followed.
    root: PathBuf,
    /// In the order of the entries.
    faults: Arc<Faults>,
    written: Arc<Mutex<Written>>,
    folders: Folders,
}

#[derive(Default)]
struct Written {
    /// By the entry's path.
    temporary: HashMap<PathBuf, OsString>,
    /// A folder on each that has been written to.
    filesystems: HashMap<u64, Handle>,
}

impl Staging {
    /// Makes the folders and the links. Each of [`Self::lacks`] must then be written.
    pub fn begin(tree: Arc<Tree>, faults: Faults) -> io::Result<Self> {
        let mut location = Location::find(&tree.root)?;
        tree.ownership.make_parents(&mut location)?;
        let mut staging = Self {
            root: location.path(),
            tree: Arc::clone(&tree),
            faults: Arc::new(faults.clone()),
            written: Arc::default(),
            folders: Folders::default(),
        };
        staging.confine();
        for (index, fault) in faults {
            threads::check_is_wanted()?;
            let entry = tree.entries.get(index).ok_or(Errno::EINVAL)?;
            let made = match (&entry.kind, fault) {
                (Kind::File(_), _) | (_, Fault::Rights | Fault::Elsewhere) => Ok(()),
                (Kind::Folder, _) => staging.make_folder(index, entry),
                (Kind::Link(target), _) => staging
                    .make(index, |folder, name| {
                        symlink(target, folder.fixed_path().join(name))
                    })
                    .map(drop),
            };
            made.map_err(|error| entry.named(error))?;
        }
        Ok(staging)
    }

    pub fn lacks(&self, index: usize) -> bool {
        let is_file = self
            .tree
            .entries
            .get(index)
            .is_some_and(|entry| matches!(entry.kind, Kind::File(_)));
        is_file
            && self
                .fault(index)
                .is_some_and(|fault| !matches!(fault, Fault::Rights | Fault::Elsewhere))
    }

    pub fn write(
        &mut self,
        index: usize,
        content: &mut dyn Read,
        modified: Option<SystemTime>,
    ) -> io::Result<()> {
        let tree = Arc::clone(&self.tree);
        let entry = tree.entries.get(index).ok_or(Errno::EINVAL)?;
        let Kind::File(blob) = entry.kind else {
            return Err(Errno::EINVAL.into());
        };
        let mut write = || {
            let old = match self.fault(index) {
                Some(Fault::Content) => self.folder_of(entry)?.child(entry.name())?,
                _ => None,
            };
            let old = old.filter(|old| old.metadata.is_file());
            let rights = tree.rights(entry, old.as_ref().map(|old| Rights::of(&old.metadata)));
            let mode = rights.mode.filter(|_| rights.uid.or(rights.gid).is_none());
            let mode = mode.map_or(0o600, |mode| mode & 0o777);
            let mut file = self
                .make(index, |folder, name| folder.create(name, mode))?
                .0;
            old.iter().try_for_each(|old| copy_flags(old, &file))?;
            let mut left = blob.size;
            while left > 0 {
                threads::check_is_wanted()?;
                match io::copy(&mut content.take(left.min(PIECE_BYTES)), &mut file)? {
                    0 => return Err(io::Error::other("its content ends too soon")),
                    written => left -= written,
                }
            }
            give_all(old.as_ref(), rights, true, &file)?;
            modified.map_or(Ok(()), |time| file.set_modified(time))?;
            if self.syncs_singly() {
                file.sync_all()
            } else {
                Ok(())
            }
        };
        write().map_err(|error| entry.named(error))
    }

    /// Writes an entry as another name of the one at `first`, which is right or has been written.
    pub fn write_hard_link(&mut self, index: usize, first: usize) -> io::Result<()> {
        let first = self.tree.entries.get(first).ok_or(Errno::EINVAL)?;
        let first = Location::find_unfollowed(&self.staged(&first.path))?;
        let source = first.fixed_path()?;
        self.make(index, |folder, name| {
            fs::hard_link(&source, folder.fixed_path().join(name))
        })
        .map(drop)
    }

    pub fn commit(mut self) -> io::Result<()> {
        let tree = Arc::clone(&self.tree);
        self.sync()?;
        threads::check_is_wanted()?;
        for (index, fault) in Arc::clone(&self.faults).iter().copied() {
            let entry = tree.entries.get(index).ok_or(Errno::EINVAL)?;
            let done = match fault {
                Fault::Missing | Fault::Content => self.rename(entry),
                Fault::Rights => self.give_rights(entry),
                Fault::MissingWithFolder | Fault::Elsewhere => Ok(()),
            };
            done.map_err(|error| entry.named(error))?;
        }
        self.sync()
    }

    fn written(&self) -> MutexGuard<'_, Written> {
        self.written.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fault(&self, index: usize) -> Option<Fault> {
        let place = self.faults.binary_search_by_key(&index, |(own, _)| *own);
        Some(self.faults.get(place.ok()?)?.1)
    }

    fn syncs_singly(&self) -> bool {
        self.faults.len() <= MAX_SYNCED_SINGLY
    }

    fn sync(&self) -> io::Result<()> {
        let written = self.written();
        let mut filesystems = written
            .filesystems
            .values()
            .filter(|_| !self.syncs_singly());
        filesystems.try_for_each(|folder| Ok(nix::unistd::syncfs(folder.open()?)?))
    }

    fn note_change(&mut self, folder: &Handle) -> io::Result<()> {
        self.written()
            .filesystems
            .entry(folder.metadata.dev())
            .or_insert_with(|| folder.clone());
        if self.syncs_singly() {
            folder.sync()
        } else {
            Ok(())
        }
    }

    fn confine(&mut self) {
        self.folders.within = self.tree.is_confined.then(|| self.staged(Path::new("")));
    }

    /// Where an entry is for now.
    fn staged(&self, path: &Path) -> PathBuf {
        let written = self.written();
        let moved = |above: &Path| {
            let name = written.temporary.get(above)?;
            Some(
                self.root
                    .join(above)
                    .with_file_name(name)
                    .join(path.strip_prefix(above).ok()?),
            )
        };
        path.ancestors()
            .find_map(moved)
            .unwrap_or_else(|| self.root.join(path))
    }

    /// With its own name there.
    fn place_of(&mut self, path: &Path) -> io::Result<(Handle, OsString)> {
        let (folder, name) = match path.parent() {
            Some(folder) => (self.folders.find(&self.staged(folder))?, path.file_name()),
            None => (
                Location::find(self.root.parent().unwrap_or(&self.root))?.found,
                self.root.file_name(),
            ),
        };
        Ok((
            folder.ok_or(Errno::ENOENT)?,
            name.unwrap_or_default().to_owned(),
        ))
    }

    fn folder_of(&mut self, entry: &Entry) -> io::Result<Handle> {
        Ok(self.place_of(&entry.path)?.0)
    }

    /// Also gives the folder that it is in, and its name for now.
    fn make<T>(
        &mut self,
        index: usize,
        make: impl Fn(&Handle, &OsStr) -> io::Result<T>,
    ) -> io::Result<(T, Handle, OsString)> {
        let tree = Arc::clone(&self.tree);
        let entry = tree.entries.get(index).ok_or(Errno::EINVAL)?;
        let (folder, mut name) = self.place_of(&entry.path)?;
        if self.fault(index) != Some(Fault::MissingWithFolder) {
            name = format!(
                ".dialhome-{:.16}",
                Sha256::of(name.as_encoded_bytes()).to_string()
            )
            .into();
            remove_inside(&folder, &name, true)?;
            self.written()
                .temporary
                .insert(entry.path.clone(), name.clone());
        }
        let made = make(&folder, &name)?;
        self.note_change(&folder)?;
        Ok((made, folder, name))
    }

    fn make_folder(&mut self, index: usize, entry: &Entry) -> io::Result<()> {
        let mode = entry.mode.map_or(Location::NEW_FOLDER_MODE, |_| 0o700);
        let ((), above, name) = self.make(index, |folder, name| {
            DirBuilder::new()
                .mode(mode)
                .create(folder.fixed_path().join(name))
        })?;
        self.confine();
        let mut folder = Location::inside(&above, &name)?.existing()?;
        // The owner of the folder above may have put another in its place, to be given that one.
        if folder.metadata.is_symlink() || folder.names()?.next().is_some() {
            return Err(io::Error::other(
                "another program changed it while the step ran",
            ));
        }
        folder.path = self.root.join(&entry.path);
        self.tree.ownership.give_new_folder(&folder)?;
        self.tree.rights(entry, None).give_to(&folder.open()?)
    }

    fn rename(&mut self, entry: &Entry) -> io::Result<()> {
        let (folder, name) = self.place_of(&entry.path)?;
        let temporary = self
            .written()
            .temporary
            .get(&entry.path)
            .cloned()
            .ok_or_else(|| io::Error::other("its content never came"))?;
        let inside = folder.fixed_path();
        fs::rename(inside.join(temporary), inside.join(name))?;
        self.written().temporary.remove(&entry.path);
        self.note_change(&folder)
    }

    fn give_rights(&mut self, entry: &Entry) -> io::Result<()> {
        let own = match entry.kind {
            Kind::Folder => self.folders.find(&self.root.join(&entry.path))?,
            _ => self.folder_of(entry)?.child(entry.name())?,
        };
        let own = own
            .filter(|own| !own.metadata.is_symlink())
            .ok_or(Errno::ENOENT)?;
        let rights = self.tree.rights(entry, Some(Rights::of(&own.metadata)));
        give_all(Some(&own), rights, true, &own.open()?)?;
        self.note_change(&own)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if Arc::strong_count(&self.written) > 1 {
            return;
        }
        let temporary = std::mem::take(&mut self.written().temporary);
        for (path, name) in temporary {
            if let Ok((folder, _)) = self.place_of(&path) {
                let _ = remove_inside(&folder, &name, true);
            }
        }
    }
}
