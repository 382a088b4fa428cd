//! The state folder: what is where, and the lock that keeps it to one agent.

pub mod attempt_file;
pub mod blobs;
pub mod disk_reserve;
pub mod durable;
pub mod exec_request;
pub mod frame;
pub mod identity;
pub mod link_request;
pub mod origins;
pub mod spool;
pub mod wakeup;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use dialhome_shared::id::JobId;
use nix::sys::statvfs::{FsFlags, statvfs};
use serde::{Deserialize, Serialize};

use crate::os::folder::file_names;

/// With less than this free, the disk is reported as full.
const NEARLY_FULL_BYTES: u64 = 512 << 10;

/// What the agent leaves for `status`, or for its own next start.
#[derive(Clone, Copy)]
pub enum Note {
    Link,
    /// Where each setting came from.
    Settings,
    /// The static address that it has applied.
    Address,
    /// Why it could not start, as last told to the console.
    StartFailure,
}

impl Note {
    fn file(self) -> &'static str {
        match self {
            Self::Link => "link",
            Self::Settings => "settings",
            Self::Address => "address",
            Self::StartFailure => "complaint",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateDir(PathBuf);

impl StateDir {
    /// For reading a folder that may not exist.
    pub fn at(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn create(path: &Path) -> Result<Self> {
        let state = Self(std::path::absolute(path)?);
        for folder in [state.steps(), state.blobs(), state.reserve()] {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(folder)
                .with_context(|| {
                    format!(
                        "cannot create the state folder {}; choose another with --state-dir",
                        path.display()
                    )
                })?;
        }
        Ok(state)
    }

    /// Locks the folder itself: nothing is left behind by a crash, and a read-only disk allows it.
    pub fn lock(&self) -> Result<File> {
        let folder = File::open(&self.0)?;
        // A child that a killed agent had just forked holds the lock until it execs.
        let give_up = Instant::now() + Duration::from_secs(2);
        loop {
            match folder.try_lock() {
                Ok(()) => return Ok(folder),
                Err(TryLockError::WouldBlock) if Instant::now() < give_up => {
                    std::thread::sleep(Duration::from_millis(20));
                }
                Err(TryLockError::WouldBlock) => bail!(
                    "another agent is already running on {}; stop it, or give this one its own --state-dir",
                    self.0.display()
                ),
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot lock {}", self.0.display()));
                }
            }
        }
    }

    pub fn identity(&self) -> PathBuf {
        self.0.join("identity.json")
    }

    pub fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    pub fn wakeup_fifo(&self) -> PathBuf {
        self.0.join("bell")
    }

    pub fn exec_request(&self) -> PathBuf {
        self.0.join("handover")
    }

    pub fn has_agent(&self) -> bool {
        File::open(&self.0).is_ok_and(|folder| folder.try_lock_shared().is_err())
    }

    pub fn reserve(&self) -> PathBuf {
        self.0.join("reserve")
    }

    pub fn blobs(&self) -> PathBuf {
        self.0.join("blobs")
    }

    /// Made when it is first needed. It describes the machine's files, so it stays in a sealed image.
    pub fn origins(&self) -> PathBuf {
        self.0.join("origins")
    }

    /// What `settle` remembers. Made when it is first needed.
    pub fn health(&self) -> PathBuf {
        self.0.join("health")
    }

    pub fn inventory(&self) -> PathBuf {
        self.0.join("inventory")
    }

    pub fn steps(&self) -> PathBuf {
        self.0.join("steps")
    }

    pub fn step(&self, job: JobId, step: u32) -> PathBuf {
        self.steps().join(step_name(job, step))
    }

    /// Makes a step's folder, and the names in it, survive a power cut.
    pub fn sync_step_folder(&self, folder: &Path) -> std::io::Result<()> {
        durable::sync_folder(folder)?;
        durable::sync_folder(&self.steps())
    }

    /// The steps that have a folder.
    pub fn list_steps(&self) -> Vec<(JobId, u32)> {
        let parse = |name: &str| {
            let (job, step) = name.split_once('.')?;
            Some((job.parse().ok()?, step.parse().ok()?))
        };
        file_names(&self.steps())
            .unwrap_or_default()
            .iter()
            .filter_map(|name| parse(name))
            .collect()
    }

    /// Losing a note harms nothing.
    pub fn write_note(&self, note: Note, text: &str) {
        let _ = fs::write(self.0.join(note.file()), text);
    }

    pub fn read_note(&self, note: Note) -> Option<String> {
        fs::read_to_string(self.0.join(note.file())).ok()
    }

    /// All that belongs to this one machine, the journal before the key: a new key must never meet it.
    pub fn machine_specific_files(&self) -> Vec<PathBuf> {
        let notes = [
            Note::Link,
            Note::Settings,
            Note::Address,
            Note::StartFailure,
        ];
        let journal = self.journal();
        let key = self.identity();
        let drafts = [&journal, &key].map(|file| file.with_added_extension("new"));
        let records = [
            journal,
            self.steps(),
            self.blobs(),
            self.health(),
            self.inventory(),
            key,
        ]
        .into_iter()
        .chain(drafts);
        records
            .chain(notes.map(|note| self.0.join(note.file())))
            .collect()
    }

    /// What keeps, or will soon keep, the agent from recording work.
    pub fn problem(&self) -> Option<String> {
        let path = self.0.display();
        let disk = match statvfs(&self.0) {
            Ok(disk) => disk,
            Err(error) => {
                return Some(format!(
                    "the state folder {path} cannot be reached: {error}"
                ));
            }
        };
        if disk.flags().contains(FsFlags::ST_RDONLY) {
            return Some(format!(
                "the disk that holds {path} is read-only; no step can start until it is writable"
            ));
        }
        let no_space =
            disk.blocks() > 0 && disk.blocks_available() * disk.fragment_size() < NEARLY_FULL_BYTES;
        let no_inodes = disk.files() > 0 && disk.files_available() < 4;
        let lack = if no_space { "full" } else { "out of inodes" };
        (no_space || no_inodes).then(|| {
            format!(
                "the disk that holds {path} is {lack}; free some with `dialhome run`, which has a reserve"
            )
        })
    }
}

pub fn step_name(job: JobId, step: u32) -> String {
    format!("{job}.{step}")
}
