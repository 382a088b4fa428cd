//! `file` with a folder as its source. Only the bundles and large files that hold a difference travel.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use dialhome_shared::id::Blob;
use dialhome_shared::listing::{Listing, Place};
use dialhome_shared::parallel;
use dialhome_shared::step::actions::file::Folder;
use dialhome_shared::step::{Content, Verdict};

use crate::state::blobs;
use crate::supervisor::changes::files::{self, Source, WantedFile};
use crate::supervisor::changes::tree::{Entry, Fault, Faults, Kind, Staging, Tree};
use crate::supervisor::changes::{Comparison, Context, Ownership};
use crate::supervisor::verdict::failed;

/// What is asked for, and held twice on the disk, at one time.
const BLOBS_AT_ONCE: usize = 32;
const MIN_FILES_FOR_A_THREAD: usize = 32;
const MAX_FILES_SHOWN: usize = 100;

pub struct Task<'a> {
    folder: &'a Folder,
    contents: OnceCell<Rc<Contents>>,
}

struct Contents {
    tree: Arc<Tree>,
    /// One for each entry.
    places: Vec<Option<Place>>,
}

impl<'a> Task<'a> {
    pub fn new(folder: &'a Folder) -> Self {
        Self {
            folder,
            contents: OnceCell::new(),
        }
    }
}

pub fn compare(context: &mut Context, task: &Task, found: &mut Comparison) -> Result<(), Verdict> {
    let contents = match task.contents.get() {
        Some(contents) => contents,
        None => {
            let contents = Rc::new(read_listing(context, task.folder)?);
            task.contents.get_or_init(|| contents)
        }
    };
    let tree = Arc::clone(&contents.tree);
    let root = &contents.tree.root;
    let faults = context.on_path("write", root, move |_| tree.compare())?;
    let (elsewhere, faults): (Faults, Faults) = faults
        .into_iter()
        .partition(|(_, fault)| *fault == Fault::Elsewhere);
    for (index, _) in elsewhere {
        if let Some(file) = contents.file(context, index)? {
            files::compare(context, file, found)?;
        }
    }
    if faults.is_empty() {
        return Ok(());
    }
    let is_file = |(index, _): &&(usize, Fault)| {
        contents
            .tree
            .entries
            .get(*index)
            .is_some_and(|it| it.kind != Kind::Folder)
    };
    if context.is_preview() {
        let rewritten = faults
            .iter()
            .filter(is_file)
            .filter(|(_, fault)| *fault != Fault::Rights);
        for (index, _) in rewritten.take(MAX_FILES_SHOWN) {
            if let Some(file) = contents.file(context, *index)? {
                files::show_difference(context, &file)?;
            }
        }
    } else if let files @ 1.. = faults.iter().filter(is_file).count() {
        found.note(contents.tree.part_of_all(files));
    }
    let contents = Rc::clone(contents);
    let task = contents.tree.task(&faults, ["write", "in"]);
    found.differs(task, move |context| write(context, &contents, faults));
    Ok(())
}

fn read_listing(context: &mut Context, folder: &Folder) -> Result<Contents, Verdict> {
    let Folder {
        path,
        listing,
        mode,
        owner,
        group,
    } = folder;
    let root = context.path(path);
    let ownership = Ownership::find(context, &root, None, owner, group)?;
    let listing: Listing = serde_json::from_slice(&context.read(&Content::Blob(*listing))?)
        .map_err(|error| failed(format!("cannot read the folder's listing: {error}")))?;
    listing.check().map_err(failed)?;
    let mut entries = vec![Entry::root()];
    let mut places = vec![None];
    let mut folders = BTreeSet::from([PathBuf::new()]);
    for (entry, place) in listing.0.iter().zip(listing.places()) {
        let path = Path::new(&entry.path);
        // A listing need not name the folders on the way.
        let above = path.ancestors().skip(usize::from(entry.file.is_some()));
        let above: Vec<&Path> = above
            .take_while(|above| !folders.contains(*above))
            .collect();
        for path in above.into_iter().rev() {
            folders.insert(path.to_owned());
            entries.push(Entry {
                path: path.to_owned(),
                ..Entry::root()
            });
            places.push(None);
        }
        let Some(blob) = entry.file else { continue };
        entries.push(Entry {
            path: path.to_owned(),
            kind: Kind::File(blob),
            mode: match entry.executable {
                true => Some(mode.map_or(0o755, |mode| mode | (mode & 0o444) >> 2)),
                false => *mode,
            },
        });
        places.push(place);
    }
    let tree = Tree {
        root,
        entries,
        ownership,
        is_confined: false,
    };
    Ok(Contents {
        tree: Arc::new(tree),
        places,
    })
}

impl Contents {
    /// One entry by itself, if it is a file.
    fn file(&self, context: &mut Context, index: usize) -> Result<Option<WantedFile>, Verdict> {
        let Some(Entry {
            path,
            kind: Kind::File(blob),
            mode,
        }) = self.tree.entries.get(index)
        else {
            return Ok(None);
        };
        let source = match self.places.get(index).copied().flatten() {
            None => Source::Bytes(Arc::default()),
            Some(place) if place.blob == *blob => Source::Server(*blob),
            Some(place) => {
                let mut bytes = vec![0; blob.size as usize];
                let read = context
                    .open_blob(place.blob)?
                    .read_exact_at(&mut bytes, place.offset);
                read.map_err(|error| failed(format!("cannot read the step's file: {error}")))?;
                Source::Bytes(bytes.into())
            }
        };
        Ok(Some(WantedFile {
            path: self.tree.root.join(path),
            source,
            ownership: self.tree.ownership.with_mode(*mode),
            validate: None,
        }))
    }
}

fn write(context: &mut Context, contents: &Contents, faults: Faults) -> Result<(), Verdict> {
    let root = &contents.tree.root;
    let tree = Arc::clone(&contents.tree);
    let mut staging = context.on_path("write", root, |_| Staging::begin(tree, faults))?;
    let lacking = contents
        .places
        .iter()
        .copied()
        .enumerate()
        .filter(|(index, _)| staging.lacks(*index));
    let (empty, lacking): (Vec<_>, Vec<_>) = lacking.partition(|(_, place)| place.is_none());
    let lacking: Vec<(usize, Place)> = lacking
        .into_iter()
        .filter_map(|(index, place)| Some((index, place?)))
        .collect();
    let by_blob: Vec<&[(usize, Place)]> = lacking
        .chunk_by(|one, next| one.1.blob == next.1.blob)
        .collect();
    for batch in by_blob.chunks(BLOBS_AT_ONCE) {
        let blobs: Vec<Blob> = batch
            .iter()
            .filter_map(|files| Some(files.first()?.1.blob))
            .collect();
        context.ask_for(&blobs)?;
        for (blob, files) in blobs.into_iter().zip(batch) {
            context.wait_for(blob)?;
            let source = blobs::file(&context.attempt.state, blob.sha256);
            let files = files.to_vec();
            staging = context.on_path("write", root, move |_| {
                parallel::in_parts(&files, MIN_FILES_FOR_A_THREAD, |_, files| {
                    write_from(&source, files, staging.clone())
                })?;
                Ok(staging)
            })?;
        }
    }
    context.on_path("write", root, move |_| {
        for (index, _) in empty {
            staging.write(index, &mut io::empty(), None)?;
        }
        staging.commit()
    })
}

fn write_from(blob: &Path, files: &[(usize, Place)], mut staging: Staging) -> io::Result<()> {
    let mut source = BufReader::with_capacity(128 << 10, File::open(blob)?);
    let mut position = 0;
    for (index, place) in files {
        if position != place.offset {
            source.seek(SeekFrom::Start(place.offset))?;
        }
        let mut rest = source.by_ref().take(u64::MAX);
        staging.write(*index, &mut rest, None)?;
        position = place.offset + (u64::MAX - rest.limit());
    }
    Ok(())
}
