//! The server's allocator: mimalloc for small blocks, and the system's for large ones.
//!
//! glibc's alone keeps the memory of a burst for good, in the gaps between connections. mimalloc alone keeps
//! large blocks of each size for each thread, which doubles the peak while a step prints.

#![allow(
    unsafe_code,
    reason = "a block's size alone says which allocator has it"
)]

use std::alloc::{GlobalAlloc, Layout, System};

use mimalloc::MiMalloc;

const MAX_SMALL_BYTES: usize = 16 << 10;

pub struct BySize;

/// Its `realloc` is the default one, which copies, since a block may change sides.
unsafe impl GlobalAlloc for BySize {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match layout.size() {
            ..=MAX_SMALL_BYTES => unsafe { MiMalloc.alloc(layout) },
            _ => unsafe { System.alloc(layout) },
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match layout.size() {
            ..=MAX_SMALL_BYTES => unsafe { MiMalloc.dealloc(block, layout) },
            _ => unsafe { System.dealloc(block, layout) },
        }
    }
}

/// Large blocks and SQLite's cache move between threads, and each thread's arena would grow to hold much of them.
/// To be called before any other thread runs.
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

/// glibc gives back only the end of its heap by itself, and so would keep what a burst of large messages has used.
pub fn keep_trimming() {
    #[cfg(target_env = "gnu")]
    // Without the thread, the server only keeps more memory.
    let _ = std::thread::Builder::new().spawn(|| {
        loop {
            std::thread::sleep(std::time::Duration::from_secs(10));
            unsafe { nix::libc::malloc_trim(0) };
        }
    });
}
