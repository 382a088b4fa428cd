//! `unpack`. The archive is read once to list and check it, and again to write what differs.
//!
//! The node keeps that list, so later comparisons need neither a download nor the time to expand the archive.

mod archive;
mod contents;
mod formats;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use dialhome_shared::files::Location;
use dialhome_shared::http_client::Request;
use dialhome_shared::id::{Blob, Sha256};
use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::unpack::{DEFAULT_MAX_SIZE, Unpack};
use dialhome_shared::text::some_names;
use dialhome_shared::units::Size;
use dialhome_shared::url::without_query;
use dialhome_shared::wire;

use crate::state::origins;
use crate::supervisor::changes::tree::{Faults, Staging, Tree};
use crate::supervisor::changes::{Comparison, Context, Ownership, files};
use crate::supervisor::verdict::{cannot, failed};
use contents::{Content, Member};

pub struct Task<'a> {
    unpack: &'a Unpack,
    listed: RefCell<Option<Rc<Listed>>>,
}

struct Listed {
    unpack: Unpack,
    tree: Arc<Tree>,
    /// One for each entry of the tree.
    contents: Arc<Vec<Content>>,
    stripped_away: Vec<String>,
    /// Unless the list was known.
    archive: Option<File>,
}

impl<'a> Task<'a> {
    pub fn new(unpack: &'a Unpack) -> Self {
        Self {
            unpack,
            listed: RefCell::new(None),
        }
    }
}

pub fn compare(context: &mut Context, task: &Task, found: &mut Comparison) -> Result<(), Verdict> {
    let known = task.listed.borrow().clone();
    let listed = match known {
        Some(listed) => Some(listed),
        None => list(context, task.unpack)?.map(Rc::new),
    };
    let Some(listed) = listed else {
        let task = format!(
            "download {} and unpack it into {}",
            name(task.unpack),
            task.unpack.to
        );
        // Only a preview gets here.
        found.differs(task, |_| Ok(()));
        return Ok(());
    };
    task.listed.replace(Some(Rc::clone(&listed)));
    if !listed.stripped_away.is_empty() {
        found.note(format!(
            "`strip` leaves out {}",
            some_names(&listed.stripped_away)
        ));
    }
    let tree = Arc::clone(&listed.tree);
    let faults = context.on_path("unpack into", &listed.tree.root, move |_| tree.compare())?;
    if !faults.is_empty() {
        let task = listed.tree.task(&faults, ["unpack", "into"]);
        found.differs(task, move |context| write(context, &listed, faults));
    }
    Ok(())
}

fn name(unpack: &Unpack) -> &str {
    let url = unpack.url.as_deref().map(without_query);
    url.or(unpack.path.as_deref()).unwrap_or("the archive")
}

/// `None` if that takes a download, and this is a preview.
fn list(context: &mut Context, unpack: &Unpack) -> Result<Option<Listed>, Verdict> {
    let Unpack {
        to,
        path,
        source,
        url: _,
        sha256,
        headers: _,
        via,
        strip,
        owner,
        group,
        max_size,
    } = unpack;
    let refuse = |cause: String| failed(format!("cannot unpack {}: {cause}", name(unpack)));
    let root = context.path(to);
    let ownership = Ownership::find(context, &root, None, owner, group)?;
    let max_size = max_size.unwrap_or(DEFAULT_MAX_SIZE);

    let mut archive = None;
    let own = match (path, source.or(*via)) {
        (Some(path), _) => {
            let file = archive.insert(open(context, unpack)?).try_clone();
            Some(
                context
                    .on_path("read", Path::new(path), |_| Blob::read(file?))?
                    .sha256,
            )
        }
        (_, blob) => blob.map(|blob| blob.sha256),
    };
    let hash: Sha256 = match (own, *sha256) {
        (Some(own), Some(wanted)) if own != wanted => {
            return Err(refuse(format!("its SHA-256 is {own}, not {wanted}")));
        }
        (own, wanted) => own
            .or(wanted)
            .ok_or_else(|| refuse("`url` needs `sha256`".to_owned()))?,
    };
    let state = &context.attempt.state;
    let known =
        origins::read(state, &hash.0).and_then(|record| serde_json::from_slice(&record).ok());
    let members: Vec<Member> = match known {
        Some(members) => members,
        None if own.is_none() && context.is_preview() => return Ok(None),
        None => {
            let file = match archive.take() {
                Some(file) => file,
                None => open(context, unpack)?,
            };
            let members = archive::read(
                context,
                archive.insert(file),
                name(unpack),
                contents::Lister::new(max_size),
            )?
            .members;
            if !context.is_preview() {
                let noted = origins::write(state, &hash.0, wire::to_json(&members).as_bytes());
                noted.map_err(|error| refuse(format!("cannot record its contents: {error}")))?;
            }
            members
        }
    };
    let stripped_away = contents::stripped_away(&members, *strip);
    let (entries, contents) = contents::plan(members, *strip, &root, max_size).map_err(refuse)?;
    Ok(Some(Listed {
        unpack: unpack.clone(),
        tree: Arc::new(Tree {
            root,
            entries,
            ownership,
            is_confined: true,
        }),
        contents: Arc::new(contents),
        stripped_away,
        archive,
    }))
}

fn open(context: &mut Context, unpack: &Unpack) -> Result<File, Verdict> {
    match (&unpack.path, unpack.source.or(unpack.via), &unpack.url) {
        (Some(path), ..) => context.on_path("read", &context.path(path), |path| {
            match Location::find(path)?.existing()? {
                found if found.metadata.is_file() => found.open(),
                _ => Err(io::Error::other("it is not a regular file")),
            }
        }),
        (_, Some(blob), _) => context.open_blob(blob),
        (.., url) => {
            let folder = context.attempt.folder();
            let file = tempfile::tempfile_in(&folder)
                .map_err(|error| cannot("write in", &folder, &error))?;
            let request = Request::get(url.as_deref().unwrap_or_default(), &unpack.headers);
            let limit: Size = unpack
                .max_size
                .unwrap_or(DEFAULT_MAX_SIZE)
                .max(DEFAULT_MAX_SIZE);
            files::download(context, &request, unpack.sha256, &file, limit).map(|_| file)
        }
    }
}

fn write(context: &mut Context, listed: &Listed, faults: Faults) -> Result<(), Verdict> {
    let root = &listed.tree.root;
    let tree = Arc::clone(&listed.tree);
    let mut staging = context.on_path("unpack into", root, |_| Staging::begin(tree, faults))?;
    let contents = Arc::clone(&listed.contents);
    let lacking = contents
        .iter()
        .enumerate()
        .filter(|(index, _)| staging.lacks(*index));
    let wanted = lacking.filter_map(|(index, content)| match content {
        Content::Member(number) => Some((*number, index)),
        _ => None,
    });
    let wanted: HashMap<usize, usize> = wanted.collect();
    if !wanted.is_empty() {
        let opened;
        let file = match &listed.archive {
            Some(file) => file,
            None => {
                opened = open(context, &listed.unpack)?;
                &opened
            }
        };
        staging = archive::read(
            context,
            file,
            name(&listed.unpack),
            contents::Writer::new(staging, wanted),
        )?
        .staging;
    }
    context.on_path("unpack into", root, move |_| {
        for (index, content) in contents.iter().enumerate() {
            if let Content::SameAs(first) = content
                && staging.lacks(index)
            {
                staging.write_hard_link(index, *first)?;
            }
        }
        staging.commit()
    })
}
