//! Fetches the files that steps need, a window at a time, and goes on where an earlier link stopped.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use dialhome_shared::id::{Blob, Sha256};

use dialhome_shared::wire::{Piece, ToServer, WINDOW};

use crate::journal::Journal;
use crate::state::{blobs, durable};

/// Files are fetched for this many steps ahead, so that a plan goes on while the server is away.
const STEPS_AHEAD: usize = 64;

pub struct Downloads {
    journal: Arc<Journal>,
    current: Option<Download>,
}

struct Download {
    blob: Blob,
    file: File,
    received: u64,
    asked: u64,
}

impl Downloads {
    pub fn new(journal: Arc<Journal>) -> Self {
        Self {
            journal,
            current: None,
        }
    }

    /// The next request, once the last has been answered.
    pub fn want(&mut self) -> Option<ToServer> {
        loop {
            if self
                .current
                .as_ref()
                .is_some_and(|download| download.received < download.asked)
            {
                return None;
            }
            // Chosen again for each window, so that a cancelled job's file is dropped.
            self.current = None;
            let blob = self.next_missing()?;
            match self.resume(blob) {
                Ok(None) => self.journal.wakeup.wake_all(),
                Ok(Some(download)) => {
                    let offset = download.received;
                    let length = download.asked - download.received;
                    self.current = Some(download);
                    return Some(ToServer::Want {
                        sha256: blob.sha256,
                        offset,
                        length,
                    });
                }
                Err(error) => self.fail(blob.sha256, &error.to_string()),
            }
        }
    }

    pub fn receive(&mut self, piece: &Piece) {
        let Some(download) = &mut self.current else {
            return;
        };
        if (piece.sha256, piece.offset) == (download.blob.sha256, download.received) {
            match download.file.write_all_at(&piece.data, piece.offset) {
                Ok(()) => download.received += piece.data.len() as u64,
                Err(error) => self.fail(piece.sha256, &error.to_string()),
            }
        }
    }

    pub fn fail(&mut self, sha256: Sha256, cause: &str) {
        self.current = None;
        let _ = fs::remove_file(self.path(sha256).with_extension("part"));
        let message = format!(
            "cannot fetch the step's file into {}: {cause}",
            self.journal.state.blobs().display()
        );
        self.journal
            .lock()
            .failed_blobs
            .insert(sha256, message.clone());
        let _ = fs::write(blobs::failure(&self.journal.state, sha256), message);
        self.journal.wakeup.wake_all();
    }

    fn path(&self, sha256: Sha256) -> PathBuf {
        blobs::file(&self.journal.state, sha256)
    }

    fn next_missing(&self) -> Option<Blob> {
        let locked = self.journal.lock();
        let mut needed = blobs::needed(&self.journal.state, &locked.work, STEPS_AHEAD).into_iter();
        needed.find(|blob| {
            !locked.failed_blobs.contains_key(&blob.sha256) && !self.path(blob.sha256).exists()
        })
    }

    /// `None` when the file is whole, checked and in place.
    fn resume(&self, blob: Blob) -> io::Result<Option<Download>> {
        let partial = self.path(blob.sha256).with_extension("part");
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&partial)?;
        let received = file.metadata()?.len();
        if received < blob.size {
            return Ok(Some(Download {
                blob,
                file,
                received,
                asked: blob.size.min(received + WINDOW),
            }));
        }
        if Blob::read(&file)? != blob {
            return Err(io::Error::other("it arrived damaged; retry the run"));
        }
        file.sync_data()?;
        fs::rename(partial, self.path(blob.sha256))?;
        durable::sync_folder(&self.journal.state.blobs()).map(|()| None)
    }
}
