//! Replaces a file in one step, with its owner and mode already right. Until then the old one stays whole.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use dialhome_shared::files::{Draft, InPlace, Location, Rights};
use dialhome_shared::http_client::{self, Progress, Request};
use dialhome_shared::id::{Blob, Sha256};
use dialhome_shared::step::{Command, Status, Verdict};
use dialhome_shared::units::Size;
use dialhome_shared::url::without_query;

use super::{FoundFile, Source, WantedFile};
use crate::state::origins;
use crate::supervisor::changes::context::Context;
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{cannot, failed, last_line};

pub fn replace(
    context: &mut Context,
    wanted: WantedFile,
    file: FoundFile,
    rights: Rights,
    has_content: bool,
) -> Result<(), Verdict> {
    let path = &wanted.path;
    let cannot_write = |error| cannot("write", path, &error);
    let FoundFile { location, in_place } = file;
    let validate = wanted.validate.as_ref().filter(|_| !has_content);
    let is_download = matches!(wanted.source, Source::Url(..));
    match in_place.clone() {
        Some(InPlace::Setting(_)) if validate.is_some() => {
            return Err(cannot_write(io::Error::other(
                "it is a kernel setting, which takes no `validate`",
            )));
        }
        Some(setting @ InPlace::Setting(_)) => {
            let (content, size) = super::open(context, &wanted)?;
            return context.on_path("write", path, move |_| {
                setting.write(content, size, rights, true)
            });
        }
        // Its folder may be read-only. On this thread, so that a cancel cannot leave half of it.
        Some(mounted) if validate.is_none() && !is_download => {
            let (content, size) = super::open(context, &wanted)?;
            return mounted
                .write(content, size, rights, true)
                .map_err(cannot_write);
        }
        _ => {}
    }

    let (mut draft, location) = write_draft(context, &wanted, location, rights, has_content)?;
    if let Some(command) = validate {
        let candidate = draft.give_name().map_err(cannot_write)?;
        check_with(context, command, &candidate, path)?;
    }
    // Only the rename happens here, so a step that was cancelled meanwhile changes no file.
    let commit = || match in_place {
        Some(mounted) => {
            draft.file.rewind()?;
            mounted.write(&draft.file, draft.file.metadata()?.len(), rights, true)
        }
        None => {
            check_is_as_found(&location)?;
            draft.replace()?;
            location.folder.sync()
        }
    };
    commit().map_err(cannot_write)
}

fn write_draft(
    context: &mut Context,
    wanted: &WantedFile,
    mut location: Location,
    rights: Rights,
    has_content: bool,
) -> Result<(Draft, Location), Verdict> {
    let path = &wanted.path;
    let ownership = wanted.ownership.clone();
    let content: Box<dyn Read + Send> = match (&wanted.source, &location.found) {
        (_, Some(own)) if has_content => {
            Box::new(own.open().map_err(|error| cannot("read", path, &error))?)
        }
        (Source::Url(request, sha256), _) => {
            // In the last folder that exists, so that a download that fails leaves no new folders.
            let nearest = location.clone();
            let draft = context.on_path("write", path, move |_| Draft::on_the_way_to(nearest))?;
            let blob = download(context, request, *sha256, &draft.file, Size(u64::MAX))?;
            if sha256.is_none() {
                let noted =
                    origins::note_download(&context.attempt.state, path, &request.url, blob.sha256);
                noted.map_err(|error| {
                    failed(format!("cannot record where the file came from: {error}"))
                })?;
            }
            return context.on_path("write", path, move |_| {
                ownership.make_parents(&mut location)?;
                let draft = draft.moved_to(location.clone())?;
                draft.finish(rights, true).map(|()| (draft, location))
            });
        }
        _ => super::open(context, wanted)?.0,
    };
    context.on_path("write", path, move |_| {
        ownership.make_parents(&mut location)?;
        let mut draft = Draft::beside(location.clone())?;
        io::copy(&mut { content }, &mut draft.file)?;
        draft.finish(rights, true).map(|()| (draft, location))
    })
}

/// A time-out says how far it had come.
pub fn download(
    context: &mut Context,
    request: &Request,
    sha256: Option<Sha256>,
    file: &File,
    limit: Size,
) -> Result<Blob, Verdict> {
    let url = without_query(&request.url).to_owned();
    let cannot_download = |cause| failed(format!("cannot download {url}: {cause}"));
    let file = file
        .try_clone()
        .map_err(|error| cannot_download(error.to_string()))?;
    let request = request.clone();
    let progress = Arc::new(Progress::default());
    let counted = Arc::clone(&progress);
    context.executor.waiting_for = Some(format!("downloading {url}"));
    let work = move || http_client::download(&request, sha256, &file, limit, &counted);
    match context.executor.in_thread(work) {
        Ok(downloaded) => downloaded.map_err(cannot_download),
        Err(mut stopped) => {
            if stopped.status == Status::TimedOut {
                stopped.message += &format!(
                    ", of which {} had come",
                    Size(progress.load(Ordering::Relaxed))
                );
            }
            Err(stopped)
        }
    }
}

fn check_with(
    context: &mut Context,
    validate: &Command,
    candidate: &Path,
    path: &Path,
) -> Result<(), Verdict> {
    let mut words = context.launcher.words(validate);
    // The word after shell text is its `$0`.
    words.extend(matches!(validate, Command::Shell(_)).then(|| "validate".to_owned()));
    let mut command = context.launcher.argv(&words)?;
    command.arg(candidate);
    context.executor.waiting_for = Some("in the `validate` command".to_owned());
    let exit = context.executor.run(command, Sink::Spool)?;
    if exit.code == 0 {
        return Ok(());
    }
    Err(Verdict {
        exit_code: Some(exit.code),
        ..failed(format!(
            "`validate` refused the new content of {}, which stays as it was; exit code {}: {}",
            path.display(),
            exit.code,
            last_line(&exit.output)
        ))
    })
}

/// What another program has written since the comparison must not be lost.
fn check_is_as_found(location: &Location) -> io::Result<()> {
    let version = |found: &Option<dialhome_shared::files::Handle>| {
        let old = &found.as_ref()?.metadata;
        Some((old.ino(), old.len(), old.modified().ok()))
    };
    if version(&location.parent()?.child(&location.name)?) == version(&location.found) {
        return Ok(());
    }
    Err(io::Error::other(
        "another program changed it while the step ran; run the step again",
    ))
}
