//! Reports the tests that cannot run on this machine.

use std::env;
use std::fs::OpenOptions;
use std::io::Write;

/// Returns `met`. If it is false, names the test as skipped, or fails it under `CI=true`.
///
/// ```no_run
/// # use dialhome_tests::{is_root, require};
/// if !require("root", is_root()) {
///     return;
/// }
/// ```
#[must_use]
#[track_caller]
pub fn require(need: &str, met: bool) -> bool {
    if met {
        return true;
    }
    let thread = std::thread::current();
    let line = format!("{} needs {need}\n", thread.name().unwrap_or("a test"));
    assert!(
        !env::var("CI").is_ok_and(|ci| ci == "true"),
        "nothing may be skipped under CI=true: {line}"
    );
    // Not `eprint!`, which the test runner hides for a test that passes.
    std::io::stderr()
        .write_all(format!("SKIPPED: {line}").as_bytes())
        .unwrap();
    if let Some(list) = env::var_os("DIALHOME_SKIP_LIST") {
        OpenOptions::new()
            .create(true)
            .append(true)
            .open(list)
            .unwrap()
            .write_all(line.as_bytes())
            .unwrap();
    }
    false
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

pub fn has_program(name: &str) -> bool {
    env::var_os("PATH")
        .is_some_and(|path| env::split_paths(&path).any(|folder| folder.join(name).is_file()))
}
