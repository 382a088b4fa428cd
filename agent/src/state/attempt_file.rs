//! The file through which the agent and a supervisor share one attempt.
//!
//! A supervisor locks the file and writes its process ID before it does anything, and writes the
//! result behind that. So an attempt runs at most once however many supervisors are started, and
//! a free lock with no result means that the supervisor died. The result is synced here only if the
//! agent does not take it into the journal at once.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::frame::{frame, unframe};
use super::spool;
use crate::os::folder::file_names;
use crate::work::{AttemptResult, AttemptState};

/// Allocated before the step starts, so that a full disk cannot lose the result.
const FILE_BYTES: i64 = 16 << 10;
const RESULT_AT: usize = 4;
const PREFIX: &str = "attempt-";
pub const CANCEL_SIGNAL: Signal = Signal::SIGUSR1;

pub struct AttemptFile {
    folder: PathBuf,
    path: PathBuf,
}

/// The right to run an attempt, held until its result is published or it is dropped.
pub struct Claim(File);

impl AttemptFile {
    pub fn new(folder: &Path, number: u32) -> Self {
        Self {
            folder: folder.to_owned(),
            path: folder.join(format!("{PREFIX}{number}")),
        }
    }

    pub fn all_in(folder: &Path) -> impl Iterator<Item = Self> {
        let names = file_names(folder).unwrap_or_default();
        names
            .into_iter()
            .filter_map(|name| Some(Self::new(folder, name.strip_prefix(PREFIX)?.parse().ok()?)))
    }

    pub fn prepare(&self) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&self.path)?;
        Ok(nix::fcntl::posix_fallocate(&file, 0, FILE_BYTES)?)
    }

    /// `None` if the attempt has been claimed before. Only a supervisor may `wait` for the lock.
    pub fn claim(&self, wait: bool) -> io::Result<Option<Claim>> {
        let file = OpenOptions::new().read(true).write(true).open(&self.path)?;
        if wait {
            file.lock()?;
        } else if file.try_lock().is_err() {
            return Ok(None);
        }
        if claimant(&file)?.is_some() {
            return Ok(None);
        }
        file.write_all_at(&std::process::id().to_be_bytes(), 0)?;
        Ok(Some(Claim(file)))
    }

    pub fn state(&self) -> io::Result<AttemptState> {
        let unclaimed = || {
            Ok(AttemptState::Unclaimed {
                output_end: spool::end(&self.folder)?,
            })
        };
        let file = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return unclaimed(),
            opened => opened?,
        };
        if is_locked(&file)? {
            return Ok(AttemptState::Running);
        }
        let bytes = fs::read(&self.path)?;
        let framed = bytes.get(RESULT_AT..).and_then(unframe);
        match framed.and_then(|(json, _)| serde_json::from_slice(json).ok()) {
            Some(result) => Ok(AttemptState::Ended(result)),
            None if claimant(&file)?.is_some() => Ok(AttemptState::Lost {
                output_end: spool::end(&self.folder)?,
            }),
            None => unclaimed(),
        }
    }

    /// The live supervisor. The lock proves that the process ID is still its own.
    pub fn supervisor(&self) -> io::Result<Option<Pid>> {
        let file = File::open(&self.path)?;
        let claimant = claimant(&file)?;
        Ok(if is_locked(&file)? { claimant } else { None })
    }

    /// Asks a live supervisor to end its step.
    pub fn cancel(&self) -> io::Result<()> {
        if let Some(supervisor) = self.supervisor()? {
            kill(supervisor, CANCEL_SIGNAL)?;
            kill(supervisor, Signal::SIGCONT)?;
        }
        Ok(())
    }
}

impl Claim {
    /// Lets the agent read the result, which a power cut can still take.
    pub fn publish(&self, result: &AttemptResult) -> io::Result<()> {
        self.write(result)?;
        self.0.unlock()
    }

    /// Writes the result, and syncs it.
    pub fn record(&self, result: &AttemptResult) -> io::Result<()> {
        self.write(result)?;
        self.0.sync_data()
    }

    fn write(&self, result: &AttemptResult) -> io::Result<()> {
        self.0.write_all_at(&frame(result), RESULT_AT as u64)
    }
}

fn is_locked(file: &File) -> io::Result<bool> {
    match file.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(fs::TryLockError::WouldBlock) => Ok(true),
        Err(fs::TryLockError::Error(error)) => Err(error),
    }
}

fn claimant(file: &File) -> io::Result<Option<Pid>> {
    let mut pid = [0; RESULT_AT];
    file.read_at(&mut pid, 0)?;
    Ok(Some(i32::from_be_bytes(pid))
        .filter(|pid| *pid > 0)
        .map(Pid::from_raw))
}
