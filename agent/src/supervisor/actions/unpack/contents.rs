//! What an archive holds, and what of that goes where. Nothing may land outside the folder, or lead out of it.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use dialhome_shared::id::Blob;
use dialhome_shared::text::shorten;
use dialhome_shared::units::Size;
use serde::{Deserialize, Serialize};

use super::formats::{Header, HeaderKind, Visitor};
use crate::supervisor::changes::tree::{Entry, Kind, Staging};

const MAX_ENTRIES: usize = 200_000;
/// Of all names together, which are held in memory.
const MAX_NAME_BYTES: usize = 32 << 20;
const MAX_DEPTH: usize = 128;

/// As the archive has it. The node keeps these, by the archive's hash.
#[derive(Clone, Serialize, Deserialize)]
pub struct Member(String, Option<u32>, MemberKind);

#[derive(Clone, Serialize, Deserialize)]
enum MemberKind {
    Folder,
    File(Blob),
    Link(String),
    HardLink(String),
}

/// Where an entry of the tree gets its content.
#[derive(Clone, Copy)]
pub enum Content {
    None,
    /// By its number in the archive.
    Member(usize),
    /// It is another name of this entry.
    SameAs(usize),
}

fn too_large(max_size: Size) -> String {
    format!("it expands to more than {max_size}; raise `max_size` if that is intended")
}

fn too_many() -> String {
    format!(
        "it has more than {MAX_ENTRIES} entries, or names of more than {}",
        Size(MAX_NAME_BYTES as u64)
    )
}

pub struct Lister {
    pub members: Vec<Member>,
    max_size: Size,
    size: u64,
    name_bytes: usize,
}

impl Lister {
    pub fn new(max_size: Size) -> Self {
        Self {
            members: Vec::new(),
            max_size,
            size: 0,
            name_bytes: 0,
        }
    }

    fn text(&mut self, name: PathBuf) -> io::Result<String> {
        self.name_bytes += name.as_os_str().len();
        if self.members.len() >= MAX_ENTRIES || self.name_bytes > MAX_NAME_BYTES {
            return Err(io::Error::other(too_many()));
        }
        let name = name.into_os_string().into_string();
        name.map_err(|name| io::Error::other(format!("the name {name:?} is not UTF-8")))
    }
}

impl Visitor for Lister {
    fn visit(&mut self, header: Header, content: &mut dyn Read) -> io::Result<()> {
        let name = self.text(header.name)?;
        parts(&name).map_err(io::Error::other)?;
        let kind = match header.kind {
            HeaderKind::Folder => MemberKind::Folder,
            HeaderKind::Link(target) => MemberKind::Link(self.text(target)?),
            HeaderKind::HardLink(target) => MemberKind::HardLink(self.text(target)?),
            HeaderKind::File => {
                let blob = Blob::read(content.take(self.max_size.0 - self.size + 1))?;
                self.size += blob.size;
                if self.size > self.max_size.0 {
                    return Err(io::Error::other(too_large(self.max_size)));
                }
                MemberKind::File(blob)
            }
        };
        self.members.push(Member(name, header.mode, kind));
        Ok(())
    }
}

pub struct Writer {
    pub staging: Staging,
    /// The entries that lack content, by their members' numbers.
    wanted: HashMap<usize, usize>,
    numbers: std::ops::RangeFrom<usize>,
}

impl Writer {
    pub fn new(staging: Staging, wanted: HashMap<usize, usize>) -> Self {
        Self {
            staging,
            wanted,
            numbers: 0..,
        }
    }
}

impl Visitor for Writer {
    fn visit(&mut self, header: Header, content: &mut dyn Read) -> io::Result<()> {
        match self
            .numbers
            .next()
            .and_then(|number| self.wanted.get(&number))
        {
            Some(index) => self.staging.write(*index, content, header.modified),
            None => Ok(()),
        }
    }
}

fn parts(name: &str) -> Result<Vec<&str>, String> {
    let parts: Vec<&str> = name
        .split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    let fault = if name.starts_with('/') {
        "is an absolute path"
    } else if parts.contains(&"..") {
        "has `..` in it, which may lead out of the folder"
    } else if name.contains('\0') || parts.len() > MAX_DEPTH {
        "is not a valid file name"
    } else {
        return Ok(parts);
    };
    Err(format!("the entry `{}` {fault}", shorten(name, 200)))
}

/// As with tar, a leading `./` counts as a folder.
fn stripped(name: &str, strip: u8) -> PathBuf {
    let parts = name.split('/').filter(|part| !part.is_empty());
    parts
        .skip(strip.into())
        .filter(|part| *part != ".")
        .collect()
}

/// The files and links that lie too high up to have a name after `strip`.
pub fn stripped_away(members: &[Member], strip: u8) -> Vec<String> {
    let is_lost = |Member(name, _, kind): &&Member| {
        !matches!(kind, MemberKind::Folder) && stripped(name, strip).as_os_str().is_empty()
    };
    members
        .iter()
        .filter(is_lost)
        .map(|member| member.0.clone())
        .collect()
}

struct Planned {
    kind: Kind,
    mode: Option<u32>,
    /// Of the member with its content.
    number: Option<usize>,
}

/// Of two members with one name the later counts, as with tar.
pub fn plan(
    members: Vec<Member>,
    strip: u8,
    root: &Path,
    max_size: Size,
) -> Result<(Vec<Entry>, Vec<Content>), String> {
    let folder = |mode| Planned {
        kind: Kind::Folder,
        mode,
        number: None,
    };
    let mut files: HashMap<String, (Blob, Option<u32>, usize)> = HashMap::new();
    let mut planned: BTreeMap<PathBuf, Planned> = BTreeMap::new();
    let has_hard_links = members
        .iter()
        .any(|member| matches!(member.2, MemberKind::HardLink(_)));
    let mut size = 0_u64;
    let had_members = !members.is_empty();
    for (number, Member(name, mode, kind)) in members.into_iter().enumerate() {
        let parts = parts(&name)?;
        // No owner comes along, so a set-ID bit would give root's rights.
        let file = |(blob, mode, number): (Blob, Option<u32>, usize)| Planned {
            kind: Kind::File(blob),
            mode: mode.map(|mode| mode & 0o777),
            number: Some(number),
        };
        let entry = match kind {
            MemberKind::Folder => folder(mode.map(|mode| mode & 0o3777 | 0o700)),
            MemberKind::Link(target) => Planned {
                kind: Kind::Link(target.into()),
                mode: None,
                number: None,
            },
            MemberKind::File(blob) => {
                size = size.saturating_add(blob.size);
                files.extend(has_hard_links.then(|| (parts.join("/"), (blob, mode, number))));
                file((blob, mode, number))
            }
            MemberKind::HardLink(target) => {
                let first = self::parts(&target)
                    .ok()
                    .and_then(|target| files.get(&target.join("/")));
                file(*first.ok_or_else(|| format!("the entry `{name}` is a hard link to `{target}`, which is not an earlier file in the archive"))?)
            }
        };
        let path = stripped(&name, strip);
        for above in path
            .ancestors()
            .skip(1)
            .filter(|above| !above.as_os_str().is_empty())
        {
            if !planned.contains_key(above) {
                planned.insert(above.to_owned(), folder(None));
            }
        }
        planned.extend((!path.as_os_str().is_empty()).then_some((path, entry)));
        if planned.len() > MAX_ENTRIES {
            return Err(too_many());
        }
    }
    if size > max_size.0 {
        return Err(too_large(max_size));
    }
    if planned.is_empty() && had_members && strip > 0 {
        return Err(format!("`strip: {strip}` leaves nothing of it"));
    }
    check_links(&planned, root)?;

    let mut entries = vec![Entry::root()];
    let mut contents = vec![Content::None];
    let mut firsts = HashMap::new();
    for (path, Planned { kind, mode, number }) in planned {
        let index = entries.len();
        contents.push(
            match number.map(|number| (number, *firsts.entry(number).or_insert(index))) {
                None => Content::None,
                Some((number, first)) if first == index => Content::Member(number),
                Some((_, first)) => Content::SameAs(first),
            },
        );
        entries.push(Entry { path, kind, mode });
    }
    Ok((entries, contents))
}

fn check_links(planned: &BTreeMap<PathBuf, Planned>, root: &Path) -> Result<(), String> {
    let kind = |path: &Path| planned.get(path).map(|entry| &entry.kind);
    for (path, entry) in planned {
        let folder = path.parent().unwrap_or(path);
        if kind(folder).is_some_and(|kind| *kind != Kind::Folder) {
            return Err(format!(
                "the entry `{}` is inside `{}`, which is a link or a file",
                path.display(),
                folder.display()
            ));
        }
        let Kind::Link(target) = &entry.kind else {
            continue;
        };
        let (mut at, rest) = match target.strip_prefix(root) {
            Ok(rest) => (PathBuf::new(), rest),
            Err(_) => (folder.to_owned(), target.as_path()),
        };
        let mut is_past_a_link = false;
        let stays_inside = rest.components().all(|part| match part {
            Component::Normal(name) => {
                at.push(name);
                is_past_a_link |= matches!(kind(&at), Some(Kind::Link(_)));
                true
            }
            Component::CurDir => true,
            // Above another link's end is not above that link.
            Component::ParentDir => !is_past_a_link && at.pop(),
            _ => false,
        });
        if !stays_inside || target.as_os_str().is_empty() {
            return Err(format!(
                "the link `{}` leads out of the folder, to {}",
                path.display(),
                target.display()
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_link_of_an_accepted_archive_leads_out() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut accepted = 0;
        for _ in 0..3000 {
            let mut path = |names: &[&'static str]| {
                let parts = (0..random.usize(1..4)).map(|_| names[random.usize(..names.len())]);
                parts.collect::<Vec<_>>().join("/")
            };
            let link = |_| {
                Member(
                    path(&["a", "b", "c"]),
                    None,
                    MemberKind::Link(path(&["a", "b", "..", ".", ""])),
                )
            };
            let members = (0..3).map(link).collect();
            let Ok((entries, _)) = plan(members, 0, Path::new("/nowhere"), Size(1)) else {
                continue;
            };
            accepted += 1;
            let temporary = tempfile::tempdir().unwrap();
            let root = temporary.path().canonicalize().unwrap().join("root");
            for Entry { path, kind, .. } in &entries {
                match kind {
                    Kind::Link(target) => {
                        std::os::unix::fs::symlink(target, root.join(path)).unwrap()
                    }
                    _ => std::fs::create_dir(root.join(path)).unwrap(),
                }
            }
            for end in entries
                .iter()
                .flat_map(|entry| root.join(&entry.path).canonicalize())
            {
                assert!(end.starts_with(&root), "{end:?}");
            }
        }
        assert!(accepted > 200, "{accepted}");
    }
}
