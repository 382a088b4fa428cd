//! Opens a link in the person's browser.

use std::process::{Command, Stdio};

fn is_set(name: &str) -> bool {
    std::env::var_os(name).is_some_and(|value| !value.is_empty())
}

/// Whether this machine can show a page, which one that is reached over SSH usually cannot.
pub fn is_at_hand() -> bool {
    ["DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(is_set)
}

/// Says whether a browser was asked.
pub fn open(link: &str) -> bool {
    is_at_hand()
        && Command::new("xdg-open")
            .arg(link)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .is_ok()
}
