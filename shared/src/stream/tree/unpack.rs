//! Makes a copy from the stream.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path};

use super::{Entry, MAX_DEPTH, Progress, at, pass};
use crate::files::{Draft, Handle, InPlace, Location, Rights};

/// Where a copy named `name` goes, as with `cp`.
pub fn destination(path: &Path, name: &str) -> io::Result<Location> {
    let named = Location::find(path).map_err(at(path))?;
    match named.found.as_ref().filter(|found| found.metadata.is_dir()) {
        Some(folder) if is_name(name) => Location::inside(folder, name.as_ref()).map_err(at(path)),
        None if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            Err(at(path)(io::Error::other("there is no such folder")))
        }
        _ => Ok(named),
    }
}

fn is_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\0'])
}

/// Makes `root` a copy. From a sender that is not trusted, it takes no set-ID bit and no link that leads out.
pub fn unpack(
    root: &Location,
    from: &mut impl Read,
    is_trusted: bool,
    progress: &mut dyn FnMut(Progress),
) -> io::Result<()> {
    let allowed_bits = if is_trusted { 0o7777 } else { 0o777 };
    let mut open: Vec<(Handle, u32)> = Vec::new();
    loop {
        let place = |name: &str| match open.last() {
            None => Ok(root.clone()),
            Some((folder, _)) if is_name(name) && open.len() <= MAX_DEPTH => {
                Location::inside(folder, name.as_ref()).map_err(at(&folder.path.join(name)))
            }
            Some(_) => Err(io::Error::other(format!(
                "refused the name {name:?}, which could lead out of {}",
                root.path().display()
            ))),
        };
        match Entry::read(from)? {
            Entry::Total(bytes) => {
                progress(Progress::Total(bytes));
                continue;
            }
            Entry::Skipped(why) => progress(Progress::Skipped(&why)),
            Entry::File { name, mode, size } => {
                let place = place(&name)?;
                write_file(
                    &place,
                    from,
                    size,
                    mode & allowed_bits,
                    is_trusted,
                    progress,
                )
                .map_err(at(&place.path()))?;
            }
            Entry::Folder { name, mode } => {
                let place = place(&name)?;
                let (folder, is_new) = place.make_folder(0o700).map_err(at(&place.path()))?;
                // A folder that is there, such as /tmp, keeps its mode.
                let mode = if is_new {
                    mode & allowed_bits
                } else {
                    folder.metadata.mode()
                };
                // That mode may forbid writing, so it comes last.
                if mode & 0o700 != 0o700 {
                    set_mode(&folder, mode | 0o700).map_err(at(&folder.path))?;
                }
                open.push((folder, mode));
            }
            Entry::Up => {
                let (folder, mode) = open.pop().ok_or(io::ErrorKind::InvalidData)?;
                let opened = folder.open().map_err(at(&folder.path))?;
                set_mode(&folder, mode)
                    .and_then(|()| opened.sync_all())
                    .map_err(at(&folder.path))?;
            }
            Entry::Link { name, target } => {
                let place = place(&name)?;
                if !open.is_empty() && (is_trusted || stays_inside(&target, open.len() - 1)) {
                    Draft::replace_with_link(&place, &target).map_err(at(&place.path()))?;
                } else {
                    progress(Progress::Skipped(&format!(
                        "{}: a link to {target}, outside the copy",
                        place.path().display()
                    )));
                }
            }
        }
        if open.is_empty() {
            return root.folder.sync();
        }
    }
}

/// Only a folder's owner may do that, so one that is right is left alone.
fn set_mode(folder: &Handle, mode: u32) -> io::Result<()> {
    let path = folder.fixed_path();
    let is_right = (path.metadata()?.mode() ^ mode) & 0o7777 == 0;
    if is_right {
        Ok(())
    } else {
        fs::set_permissions(path, Permissions::from_mode(mode & 0o7777))
    }
}

/// A `..` after a name could go up from wherever another link leads.
fn stays_inside(target: &str, depth: usize) -> bool {
    let parts: Vec<Component> = Path::new(target)
        .components()
        .filter(|part| *part != Component::CurDir)
        .collect();
    let ups = parts
        .iter()
        .take_while(|part| **part == Component::ParentDir)
        .count();
    ups <= depth
        && parts[ups..]
            .iter()
            .all(|part| matches!(part, Component::Normal(_)))
}

/// Has the kernel write a large file as it comes, so that the sync at its end has little left to do.
struct EarlyWriteback<'a> {
    file: &'a File,
    written: i64,
}

impl Write for EarlyWriteback<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const STRETCH: i64 = 16 << 20;
        let length = self.file.write(bytes)?;
        let before = self.written;
        self.written += length as i64;
        if self.written / STRETCH > before / STRETCH {
            let _ = nix::fcntl::posix_fadvise(
                self.file,
                0,
                self.written,
                nix::fcntl::PosixFadviseAdvice::POSIX_FADV_DONTNEED,
            );
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whole and checked, or not at all.
fn write_file(
    place: &Location,
    from: &mut impl Read,
    size: u64,
    mode: u32,
    is_trusted: bool,
    progress: &mut dyn FnMut(Progress),
) -> io::Result<()> {
    let old = place
        .found
        .as_ref()
        .map(|old| &old.metadata)
        .filter(|old| !old.is_symlink());
    if old.is_some_and(|old| !old.is_file()) {
        return Err(io::Error::other("it exists and is not a file"));
    }
    let mut receive = |file: &File| {
        let hash = pass(
            from,
            &mut EarlyWriteback { file, written: 0 },
            size,
            progress,
        )?;
        let mut announced = [0; 32];
        from.read_exact(&mut announced)?;
        if hash == announced {
            Ok(())
        } else {
            Err(io::Error::other("it arrived damaged; copy it again"))
        }
    };
    let rights = Rights {
        mode: Some(mode),
        ..Rights::default()
    };
    if let Some(target) = InPlace::find(place)? {
        let mut received = tempfile::tempfile()?;
        receive(&received)?;
        received.rewind()?;
        let rights = if matches!(target, InPlace::Setting(_)) {
            Rights::default()
        } else {
            rights
        };
        return target.write(received, size, rights, is_trusted);
    }
    let draft = Draft::beside(place.clone())?;
    receive(&draft.file)?;
    // Only root can keep the owner.
    let _ = std::os::unix::fs::fchown(
        &draft.file,
        old.map(MetadataExt::uid),
        old.map(MetadataExt::gid),
    );
    draft.finish(rights, is_trusted)?;
    draft.replace()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::id::Sha256;
    use crate::stream::tree::pack;

    #[test]
    fn nothing_that_a_node_sends_lands_or_leads_outside() {
        let names = ["a", "b", "theirs", "..", ".", "", "../x", "a/../../x", "/x"];
        let targets = ["a", "..", "../..", "a/..", "b/../..", "/"];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let outside = tempfile::tempdir().unwrap();
            let root = outside.path().join("root");
            let mut bytes = Vec::new();
            fs::create_dir(&root).unwrap();
            std::os::unix::fs::symlink("..", root.join("theirs")).unwrap();
            Entry::Folder {
                name: "/".into(),
                mode: 0o755,
            }
            .write(&mut bytes)
            .unwrap();
            for _ in 0..8 {
                let choices = if random.u8(..4) == 0 { names.len() } else { 3 };
                let name = names[random.usize(..choices)].to_owned();
                let entry = match random.u8(..7) {
                    0..2 => Entry::Folder { name, mode: 0o755 },
                    2..4 => Entry::Link {
                        name,
                        target: targets[random.usize(..targets.len())].into(),
                    },
                    4 => Entry::Up,
                    _ => Entry::File {
                        name,
                        mode: 0o4755,
                        size: 0,
                    },
                };
                entry.write(&mut bytes).unwrap();
                bytes.extend(
                    matches!(entry, Entry::File { .. })
                        .then_some(Sha256::of(b"").0)
                        .into_iter()
                        .flatten(),
                );
            }
            let _ = unpack(
                &Location::find(&root).unwrap(),
                &mut &bytes[..],
                false,
                &mut |_| {},
            );
            assert_eq!(outside.path().read_dir().unwrap().count(), 1);
            for path in ["a", "b", "a/a", "a/b", "b/a", "a/a/b"]
                .iter()
                .filter_map(|name| root.join(name).canonicalize().ok())
            {
                assert!(
                    path.starts_with(&root) && path.metadata().unwrap().mode() & 0o6000 == 0,
                    "{path:?}"
                );
            }
        }
    }

    #[test]
    fn a_damaged_or_short_file_leaves_the_old_one() {
        let folder = tempfile::tempdir().unwrap();
        let new = folder.path().join("new");
        let old = folder.path().join("old");
        let mut bytes = Vec::new();
        fs::write(&new, "new").and(fs::write(&old, "old")).unwrap();
        pack(&new, &mut bytes, &mut |_| {}).unwrap();
        let mut damaged = bytes.clone();
        damaged[bytes.len() - 33] ^= 1;
        for mut wrong in [&damaged[..], &bytes[..bytes.len() - 33]] {
            unpack(
                &Location::find(&old).unwrap(),
                &mut wrong,
                true,
                &mut |_| {},
            )
            .unwrap_err();
            assert_eq!(
                (
                    fs::read(&old).unwrap(),
                    folder.path().read_dir().unwrap().count()
                ),
                (b"old".to_vec(), 2)
            );
        }
    }
}
