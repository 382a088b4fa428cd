//! Wakes the agent's threads. A wake-up means only "look again".

use std::fs::OpenOptions;
use std::io::{Read, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use nix::sys::stat::Mode;

use crate::os::mutex::lock;

#[derive(Default)]
pub struct Wake {
    generation: Mutex<u64>,
    changed: Condvar,
}

impl Wake {
    pub fn all(&self) {
        *lock(&self.generation) += 1;
        self.changed.notify_all();
    }

    /// Returns at once if there has been a wake-up since the call that last set `seen`.
    pub fn wait(&self, seen: &mut u64, at_most: Duration) {
        let waited = self.changed.wait_timeout_while(lock(&self.generation), at_most, |now| now == seen);
        *seen = *waited.unwrap_or_else(PoisonError::into_inner).0;
    }

    /// Turns each ring of the bell, a FIFO that outlives the agent, into a wake-up.
    pub fn listen(self: &Arc<Self>, bell: &Path) -> std::io::Result<()> {
        if !bell.metadata().is_ok_and(|found| found.file_type().is_fifo()) {
            let _ = std::fs::remove_file(bell);
            nix::unistd::mkfifo(bell, Mode::S_IRUSR | Mode::S_IWUSR)?;
        }
        // Opened for writing too, so that it never reads as closed.
        let mut bell = OpenOptions::new().read(true).write(true).open(bell)?;
        let wake = Arc::clone(self);
        std::thread::Builder::new().name("bell".into()).spawn(move || {
            while matches!(bell.read(&mut [0; 512]), Ok(1..)) {
                wake.all();
            }
        })?;
        Ok(())
    }
}

/// Tells the agent, if there is one, to look at its steps. A missed ring only delays it a second.
pub fn ring(bell: &Path) {
    let opened = OpenOptions::new().write(true).custom_flags(nix::libc::O_NONBLOCK).open(bell);
    let _ = opened.and_then(|mut bell| bell.write(&[1]));
}
