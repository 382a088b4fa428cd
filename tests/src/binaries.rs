//! Finds the programs under test, and starts them free of the caller's own settings.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// `$DIALHOME_BIN`, or else the debug folder after one `cargo build`.
pub fn folder() -> &'static Path {
    static FOLDER: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let found = FOLDER.get_or_init(|| match env::var_os("DIALHOME_BIN") {
        Some(folder) => Ok(repository().join(folder)),
        None => build(),
    });
    found.as_ref().unwrap_or_else(|error| panic!("{error}"))
}

fn build() -> Result<PathBuf, String> {
    let built = cargo().args(["build", "--workspace", "--bins"]).output();
    let built = built.map_err(|error| format!("cannot start cargo: {error}"))?;
    if !built.status.success() {
        return Err(format!(
            "the build failed:\n{}",
            String::from_utf8_lossy(&built.stderr)
        ));
    }
    let target = env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into());
    Ok(repository().join(target).join("debug"))
}

/// Cargo, at the repository's root.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository());
    without_package_variables(&mut cargo);
    cargo
}

/// `cargo test` sets variables that build scripts watch, so an inner build would start over.
pub fn without_package_variables(command: &mut Command) -> &mut Command {
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// `name` is `dialhome`, `dialhome-server` or `dialhome-agent`.
pub fn binary(name: &str) -> PathBuf {
    binary_in(folder(), name)
}

pub fn binary_in(folder: &Path, name: &str) -> PathBuf {
    let path = folder.join(name);
    assert!(
        path.is_file(),
        "{} is missing; build it, or unset DIALHOME_BIN",
        path.display()
    );
    path
}

/// One of the three programs, with an empty stdin.
pub fn command(name: &str) -> Command {
    command_under(&[], &binary(name))
}

/// `program` behind a prefix such as `faketime 2099-01-01`.
pub fn command_under(prefix: &[String], program: &Path) -> Command {
    let mut command = Command::new(prefix.first().map_or(program, Path::new));
    if let Some((_, arguments)) = prefix.split_first() {
        command.args(arguments).arg(program);
    }
    // A developer's own server or proxy must never see a test's traffic.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy().to_uppercase();
        if text.starts_with("DIALHOME_") || text.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null());
    command
}
