//! Disk that is set aside, so that a full disk still runs the command that frees it.
//!
//! It is given back a piece at a time: whatever filled the disk would take all of it at once.
//! Each piece also holds an inode.

use std::fs::{self, File};
use std::io;

use dialhome_shared::units::Size;
use nix::sys::statvfs::statvfs;

use super::StateDir;
use crate::os::folder::file_names;

const PIECES: usize = 32;

/// Takes the reserve back, if the disk has room to spare.
pub fn refill(state: &StateDir, size: Size) {
    let held = file_names(&state.reserve()).map_or(0, |names| names.len());
    let piece = size.0 / PIECES as u64;
    let missing = PIECES.saturating_sub(held) as u64 * piece;
    let room = || {
        statvfs(&state.reserve()).map_or(0, |disk| disk.blocks_available() * disk.fragment_size())
    };
    if missing == 0 || room() < missing + (1 << 20) {
        return;
    }
    for path in (0..PIECES).map(|number| state.reserve().join(number.to_string())) {
        if let Ok(file) = File::create_new(&path)
            && nix::fcntl::posix_fallocate(&file, 0, piece as i64).is_err()
        {
            let _ = fs::remove_file(path);
        }
    }
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}

/// Repeats a write that finds the disk full, giving it more of the reserve each time.
pub fn for_records<T>(state: &StateDir, write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    spend(state, 0, write)
}

/// The same for output, which must leave half of the reserve to records.
pub fn for_output<T>(state: &StateDir, write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    spend(state, PIECES / 2, write)
}

fn spend<T>(
    state: &StateDir,
    leave: usize,
    mut write: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    loop {
        match write() {
            Err(error) if is_full(&error) => {
                let pieces = file_names(&state.reserve()).unwrap_or_default();
                if !pieces
                    .iter()
                    .skip(leave)
                    .any(|piece| fs::remove_file(state.reserve().join(piece)).is_ok())
                {
                    return Err(error);
                }
            }
            result => return result,
        }
    }
}
