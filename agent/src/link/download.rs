//! Fetches the files that steps need, a window at a time, and goes on where an earlier link stopped.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use dialhome_shared::id::{Blob, Sha256};

use dialhome_shared::wire::{Piece, ToServer, WINDOW};

use crate::journal::Journal;
use crate::state::{blobs, durable};

/// Files are fetched for this many steps ahead, so that a plan goes on while the server is away.
const STEPS_AHEAD: usize = 64;
const READ_BYTES: usize = 64 << 10;

pub struct Downloads {
    journal: Arc<Journal>,
    current: Option<Download>,
    /// It is whole, and is checked and synced while the server answers the next request.
    arrived: Option<Download>,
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
            arrived: None,
        }
    }

    /// The next request, once the last has been answered. [`Self::store_arrived`] must follow.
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
                Ok(whole) if whole.received >= blob.size => {
                    self.store_arrived();
                    self.arrived = Some(whole);
                }
                Ok(download) => {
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

    pub fn store_arrived(&mut self) {
        let Some(Download { blob, file, .. }) = self.arrived.take() else {
            return;
        };
        match self.store(blob, &file) {
            Ok(()) => self.journal.wakeup.wake_all(),
            Err(error) => self.fail(blob.sha256, &error.to_string()),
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
        self.current.take_if(|it| it.blob.sha256 == sha256);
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
        let arrived = self.arrived.as_ref().map(|it| it.blob.sha256);
        needed.find(|blob| {
            arrived != Some(blob.sha256)
                && !locked.failed_blobs.contains_key(&blob.sha256)
                && !self.path(blob.sha256).exists()
        })
    }

    fn resume(&self, blob: Blob) -> io::Result<Download> {
        let partial = self.path(blob.sha256).with_extension("part");
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&partial)?;
        let received = file.metadata()?.len();
        Ok(Download {
            blob,
            file,
            received,
            asked: blob.size.min(received + WINDOW),
        })
    }

    fn store(&self, blob: Blob, file: &File) -> io::Result<()> {
        if Blob::read(BufReader::with_capacity(READ_BYTES, file))? != blob {
            return Err(io::Error::other("it arrived damaged; retry the run"));
        }
        file.sync_data()?;
        let path = self.path(blob.sha256);
        fs::rename(path.with_extension("part"), path)?;
        // Once for files that follow each other. A name that a crash takes back is given again.
        match self.current {
            Some(_) => Ok(()),
            None => durable::sync_folder(&self.journal.state.blobs()),
        }
    }
}
