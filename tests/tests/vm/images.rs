//! What the guests are made from: Debian systems, the static agent and its deb.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use dialhome_tests::binaries::without_package_variables;
use dialhome_tests::{Background, Finished, Folder, repository, run};

/// `scripts/vm-image` fills this folder.
pub const SOURCE: &str = "deb [trusted=yes] file:/srv/debian ./";

#[derive(Clone, Copy, PartialEq)]
pub enum System {
    Debian12,
    Debian13,
    Arm64,
}

impl System {
    /// Holds `kernel`, perhaps `initrd`, the system's files in `root`, and the same as the disk `stock.raw`.
    pub fn folder(self) -> &'static Path {
        static FOLDERS: [OnceLock<PathBuf>; 3] = [const { OnceLock::new() }; 3];
        let name = match self {
            Self::Debian12 => "debian-12",
            Self::Debian13 => "debian-13",
            Self::Arm64 => "debian-12-arm64",
        };
        FOLDERS[self as usize].get_or_init(|| script("scripts/vm-image", &[name]).line().into())
    }
}

/// Holds what `scripts/package --agent-only` writes.
fn dist() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| package(&["--agent-only"]))
}

/// Holds all that `scripts/package` writes.
pub fn whole_dist() -> PathBuf {
    package(&[])
}

fn package(flags: &[&str]) -> PathBuf {
    let given = std::env::var_os("DIALHOME_DIST");
    if given.is_none() {
        script("scripts/package", flags);
    }
    repository().join(given.unwrap_or_else(|| "dist".into()))
}

pub fn agent_deb(arch: &str) -> String {
    let version = env!("CARGO_PKG_VERSION").replace('-', "~");
    format!("dialhome-agent_{version}_{arch}.deb")
}

pub fn agent() -> PathBuf {
    dist().join("dialhome-agent-linux-x86_64")
}

/// Makes a disk in `folder` with the agent's deb and sshd installed, as an image builder's chroot would.
pub fn bake(folder: &Folder) -> PathBuf {
    let root = folder.join("root");
    let disk = folder.join("baked.raw");
    run(Command::new("cp")
        .arg("-a")
        .arg(System::Debian12.folder().join("root"))
        .arg(&root))
    .ok();
    let deb = dist().join(agent_deb("amd64"));
    std::fs::copy(deb, root.join("tmp/agent.deb")).unwrap();
    run(Command::new("chroot")
        .arg(&root)
        .args(["dpkg", "--install", "/tmp/agent.deb"]))
    .ok();
    let sshd = format!(
        "echo '{SOURCE}' >/etc/apt/sources.list; apt-get update; apt-get install -y openssh-server; : >/etc/apt/sources.list"
    );
    let mut chroot = Command::new("chroot");
    chroot.arg(&root).args(["sh", "-ec", &sshd]);
    Background::start(chroot.env("DEBIAN_FRONTEND", "noninteractive"))
        .finish_within(Duration::from_secs(300))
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
        .finish_within(Duration::from_secs(3600))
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
