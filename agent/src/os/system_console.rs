//! The machine's console, which an operator can read from the hypervisor.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::libc::{O_NOCTTY, O_NONBLOCK};

/// Never blocks; a console that is missing or stalled loses the line.
pub fn write_line(terminal: &Path, line: &str) {
    let opened = OpenOptions::new()
        .append(true)
        .custom_flags(O_NOCTTY | O_NONBLOCK)
        .open(terminal);
    let _ = opened
        .and_then(|mut console| console.write_all(format!("dialhome-agent: {line}\n").as_bytes()));
}
