//! `repository`. A new one must answer a refresh, or else its files are put back as they were: apt and dnf
//! would fail on it in every later step.

mod definition;

use std::fs;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use dialhome_shared::http_client::Request;
use dialhome_shared::id::Sha256;
use dialhome_shared::pgp;
use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::Presence;
use dialhome_shared::step::actions::repository::{Repository, SigningKey};
use dialhome_shared::units::Size;
use dialhome_shared::url::without_query;

use super::package;
use crate::state::origins;
use crate::supervisor::changes::files::{self, WantedFile};
use crate::supervisor::changes::{Comparison, Context, Ownership, text_file};
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{cannot, failed, unmet};
use definition::Family;

const MAX_KEY_SIZE: Size = Size(1 << 20);

pub fn compare(
    context: &mut Context,
    repository: &Repository,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let program = package::program(context)?;
    let family = Family::of(program).map_err(unmet)?;
    let paths = family.paths(&repository.name);
    let [source_path, key_path] = &paths;
    // A key of that name may be another repository's.
    let names_key = |line: &str| line.contains(&*key_path.to_string_lossy());
    let has_key = !text_file::read_lines(context, source_path)?
        .find(names_key)
        .is_empty();
    if repository.state == Presence::Absent {
        if has_key {
            files::compare_absent(context, key_path, found)?;
        }
        return files::compare_absent(context, source_path, found);
    }
    let release = text_file::read_lines(context, Path::new("/etc/os-release"))?;
    let release = release.iter().find_map(|line| {
        Some(
            line.strip_prefix("VERSION_CODENAME=")?
                .trim_matches('"')
                .to_owned(),
        )
    });
    let source = family
        .source(repository, release.as_deref())
        .map_err(failed)?;

    let mut own = Comparison::default();
    match &repository.key {
        None if has_key => files::compare_absent(context, key_path, &mut own)?,
        None => {}
        Some(SigningKey::Armored(key)) => files::compare(context, public(key_path, key), &mut own)?,
        Some(SigningKey::Url(url)) => compare_key_from(context, url, key_path, &mut own)?,
    }
    files::compare(context, public(source_path, &source), &mut own)?;
    let commands = family.refresh(program, repository);
    let name = repository.name.clone();
    found.wrap(own, move |context, own| {
        let before = paths.map(|path| (fs::read(&path).ok(), path));
        let added = own
            .mend(context)
            .and_then(|()| refresh(context, &name, &commands));
        added.map_err(|verdict| {
            match before
                .iter()
                .try_for_each(|(content, path)| put_back(path, content))
            {
                Ok(()) => verdict,
                Err(error) => Verdict {
                    changed: true,
                    ..failed(format!(
                        "{}; and its files cannot be put back: {error}",
                        verdict.message
                    ))
                },
            }
        })
    });
    Ok(())
}

/// apt reads it as a user of its own.
fn public(path: &Path, content: &str) -> WantedFile {
    WantedFile {
        ownership: Ownership::default().with_mode(Some(0o644)),
        ..WantedFile::plain(path, content)
    }
}

fn compare_key_from(
    context: &mut Context,
    url: &str,
    path: &Path,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let known = origins::downloaded(&context.attempt.state, path, url);
    if let Some(key) = fs::read_to_string(path)
        .ok()
        .filter(|key| Some(Sha256::of(key.as_bytes())) == known)
    {
        return files::compare(context, public(path, &key), found);
    }
    let shown = without_query(url).to_owned();
    let request = Request::get(url, &[]);
    let path: PathBuf = path.to_owned();
    found.differs(
        format!("download {shown} to {}", path.display()),
        move |context| {
            let folder = context.attempt.folder();
            let cannot_keep = |error| cannot("write in", &folder, &error);
            let mut file = tempfile::tempfile_in(&folder).map_err(cannot_keep)?;
            files::download(context, &request, None, &file, MAX_KEY_SIZE)?;
            let mut saved = Vec::new();
            file.rewind()
                .and_then(|()| io::copy(&mut file, &mut saved))
                .map_err(cannot_keep)?;
            let key = pgp::armored_key(&saved)
                .map_err(|cause| failed(format!("what {shown} gives {cause}")))?;
            origins::note_download(
                &context.attempt.state,
                &path,
                &request.url,
                Sha256::of(key.as_bytes()),
            )
            .map_err(cannot_keep)?;
            let mut written = Comparison::default();
            files::compare(context, public(&path, &key), &mut written)?;
            written.mend(context)
        },
    );
    Ok(())
}

fn refresh(context: &mut Context, name: &str, commands: &[Vec<String>]) -> Result<(), Verdict> {
    for words in commands {
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let exit = package::run_manager(context, &words, Sink::Spool)?;
        if let Some(cause) = definition::refresh_fault(exit.code, &exit.output) {
            return Err(failed(format!(
                "the repository {name} cannot be used, so its files stay as they were: {cause}"
            )));
        }
    }
    Ok(())
}

/// Not through the executor, since it must also happen after a cancel or a time-out.
fn put_back(path: &Path, content: &Option<Vec<u8>>) -> io::Result<()> {
    match content {
        content if *content == fs::read(path).ok() => Ok(()),
        Some(content) => crate::state::durable::replace(path, content, 0o644),
        None => fs::remove_file(path),
    }
}
