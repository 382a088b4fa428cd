//! Saves the files that a run has brought back.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use dialhome_shared::api::Fetched;
use dialhome_shared::id::{Blob, Hasher};
use dialhome_shared::units::Size;

use crate::client::{Client, Outage, escape, run_path};
use crate::failure::{Failure, Result, WORK_FAILED};
use crate::output;

const OUTAGE_PATIENCE: Duration = Duration::from_secs(300);

/// Where a plan's `to` may lead.
pub enum Destination {
    /// The plan is the operator's own file.
    Anywhere,
    /// It may be anyone's, so only below the working folder.
    Here,
    Under(PathBuf),
}

/// Gives their number.
pub fn save_all(client: &mut Client, run: &str, destination: &Destination) -> Result<usize> {
    let files: Vec<Fetched> =
        Outage::at_most(OUTAGE_PATIENCE).retry(|| client.list(&run_path(run, "/files")))?;
    for file in &files {
        let mut path = place(&file.to, destination).ok_or_else(|| {
            let advice = format!("`dialhome fetch {run} --into DIR` puts it under DIR");
            Failure::new(
                WORK_FAILED,
                format!(
                    "the plan wants a file at {}, outside this folder; {advice}",
                    file.to
                ),
            )
        })?;
        if files
            .iter()
            .any(|other| other.to == file.to && other.node_id != file.node_id)
        {
            output::note(format!(
                "warning: several nodes have a file for {}, so each gets its node's name; use ${{{{ node.name }}}} in `to`",
                file.to
            ));
            path.add_extension(file.node.replace('/', "-"));
        }
        save(client, run, file, &path)?;
        output::note(format!(
            "Fetched {} from {} ({})",
            path.display(),
            file.node,
            Size(file.size)
        ));
    }
    Ok(files.len())
}

fn place(to: &str, destination: &Destination) -> Option<PathBuf> {
    let parts = Path::new(to).components();
    match destination {
        Destination::Anywhere => Some(to.into()),
        Destination::Here => parts
            .clone()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            .then(|| to.into()),
        Destination::Under(folder) => Some(
            folder.join(
                parts
                    .filter(|part| matches!(part, Component::Normal(_)))
                    .collect::<PathBuf>(),
            ),
        ),
    }
}

/// Whole and checked, with mode 0600, or not at all.
fn save(client: &mut Client, run: &str, file: &Fetched, path: &Path) -> Result {
    let again = format!("the server keeps it for `dialhome fetch {run}`");
    let cannot = |error: io::Error| {
        Failure::new(
            WORK_FAILED,
            format!("cannot write {}: {error}; {again}", path.display()),
        )
    };
    let folder = path
        .parent()
        .filter(|folder| *folder != Path::new(""))
        .unwrap_or(Path::new("."));
    let mut draft = std::fs::create_dir_all(folder)
        .and_then(|()| {
            tempfile::Builder::new()
                .prefix(".dialhome-")
                .tempfile_in(folder)
        })
        .map_err(cannot)?;
    let route = run_path(
        run,
        &format!("/files/{}/{}", escape(&file.node_id), file.number),
    );
    let mut hasher = Hasher::default();
    let mut size = 0;
    while size < file.size {
        let piece = Outage::at_most(OUTAGE_PATIENCE)
            .retry(|| client.get_bytes(&format!("{route}?offset={size}")))?;
        if piece.is_empty() {
            break;
        }
        hasher.update(&piece);
        draft.write_all(&piece).map_err(cannot)?;
        size += piece.len() as u64;
    }
    if (Blob {
        sha256: hasher.finish(),
        size,
    }) != (Blob {
        sha256: file.sha256,
        size: file.size,
    }) {
        return Err(Failure::new(
            WORK_FAILED,
            format!(
                "what {} sent for {} does not match its hash; fetch it again",
                file.node, file.to
            ),
        ));
    }
    draft.as_file().sync_all().map_err(cannot)?;
    draft
        .persist(path)
        .map_err(|failure| cannot(failure.error))?;
    File::open(folder)
        .and_then(|folder| folder.sync_all())
        .map_err(cannot)
}
