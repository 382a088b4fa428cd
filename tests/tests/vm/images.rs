//! What the guests are made from: a Debian system, the static agent and its deb.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use dialhome_tests::binaries::without_package_variables;
use dialhome_tests::{Background, Finished, Folder, repository, run};

/// Holds `kernel`, the system's files in `root`, and the same as the disk `stock.raw`.
pub fn debian() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| script("scripts/vm-image", &[]).line().into())
}

/// Holds what `scripts/package --agent-only` writes.
fn dist() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let given = std::env::var_os("DIALHOME_DIST");
        if given.is_none() {
            script("scripts/package", &["--agent-only"]);
        }
        repository().join(given.unwrap_or_else(|| "dist".into()))
    })
}

pub fn agent() -> PathBuf {
    dist().join("dialhome-agent-linux-x86_64")
}

/// Makes a disk in `folder` with the agent's deb installed, as an image builder's chroot would.
pub fn bake(folder: &Folder) -> PathBuf {
    let root = folder.join("root");
    let disk = folder.join("baked.raw");
    run(Command::new("cp")
        .arg("-a")
        .arg(debian().join("root"))
        .arg(&root))
    .ok();
    let deb = dist().join(format!(
        "dialhome-agent_{}_amd64.deb",
        env!("CARGO_PKG_VERSION")
    ));
    std::fs::copy(deb, root.join("tmp/agent.deb")).unwrap();
    run(Command::new("chroot")
        .arg(&root)
        .args(["dpkg", "--install", "/tmp/agent.deb"]))
    .ok();
    run(Command::new("mke2fs")
        .args(["-q", "-t", "ext4", "-d"])
        .arg(&root)
        .arg(&disk)
        .arg("1G"))
    .ok();
    disk
}

fn script(name: &str, args: &[&str]) -> Finished {
    let mut command = Command::new(repository().join(name));
    Background::start(without_package_variables(command.args(args)))
        .finish_within(Duration::from_secs(1200))
        .ok()
}

#[test]
fn the_static_agent_reports_an_error_under_rust_backtrace_though_it_has_no_unwind_tables() {
    let mut agent = Command::new(agent());
    run(agent
        .args(["run", "--config", "/nonexistent"])
        .env("RUST_BACKTRACE", "1"))
    .exits(2)
    .says("no config file");
}
