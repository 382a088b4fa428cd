//! `dialhome-agent install`: the program, its settings and its systemd unit.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::os::systemd;
use crate::settings::{CONFIG_FILE, Flags, Settings};
use crate::state::durable;

const PROGRAM: &str = "/usr/local/bin/dialhome-agent";
/// For systems whose /usr is read-only.
const OTHER_PROGRAM: &str = "/opt/bin/dialhome-agent";
const PACKAGED_PROGRAM: &str = "/usr/bin/dialhome-agent";
pub const UNIT_NAME: &str = "dialhome-agent.service";
const UNIT_FILE: &str = "/etc/systemd/system/dialhome-agent.service";
const PACKAGED_UNIT_FILES: [&str; 2] = [
    "/usr/lib/systemd/system/dialhome-agent.service",
    "/lib/systemd/system/dialhome-agent.service",
];
const STATE_DIR_DROP_IN: &str = "/etc/systemd/system/dialhome-agent.service.d/state-dir.conf";
const STATE_DIR_SETTING: &str = "Environment=DIALHOME_STATE_DIR=";
const UNIT: &str = include_str!("dialhome-agent.service");

pub fn install(flags: &Flags, settings: Settings, root: Option<&Path>) -> Result<()> {
    if let Some(root) = root {
        ensure!(root.is_dir(), "--root {} is not a folder", root.display());
    } else {
        ensure!(
            nix::unistd::geteuid().is_root(),
            "install writes to /usr/local/bin and /etc; run it as root"
        );
        ensure!(
            systemd::is_running(),
            "systemd is not running here; have your init system start `dialhome-agent run`, \
             or use `--root /` while building an image"
        );
    }
    let put = |path: &str, bytes: &[u8], mode: u32| {
        let path = inside(root, path);
        let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
        let written = folder.and_then(|()| durable::replace(&path, bytes, mode));
        written.with_context(|| format!("cannot write {}", path.display()))
    };
    let drop_in = flags
        .state_dir
        .as_deref()
        .map(state_dir_drop_in)
        .transpose()?;
    let config = config_file(root);
    let saved = Settings::read(&config)?.unwrap_or_default();
    let settings = settings.over(saved.clone());

    let (done, unit_file) = if let Some(unit_file) = packaged_unit(root) {
        // The unit of an earlier `install` would hide the package's.
        let is_ours = |unit: String| {
            [PROGRAM, OTHER_PROGRAM]
                .iter()
                .any(|program| unit == unit_for(program))
        };
        if fs::read_to_string(inside(root, UNIT_FILE)).is_ok_and(is_ours) {
            fs::remove_file(inside(root, UNIT_FILE))?;
        }
        (format!("Set up the packaged {PACKAGED_PROGRAM}"), unit_file)
    } else {
        let bytes = fs::read("/proc/self/exe").context("cannot read this program")?;
        let program = match put(PROGRAM, &bytes, 0o755) {
            Err(error) if is_read_only(&error) => {
                put(OTHER_PROGRAM, &bytes, 0o755).map(|()| OTHER_PROGRAM)
            }
            written => written.map(|()| PROGRAM),
        }?;
        put(UNIT_FILE, unit_for(program).as_bytes(), 0o644)?;
        (format!("Installed {program}"), UNIT_FILE)
    };
    config.parent().map_or(Ok(()), fs::create_dir_all)?;
    // With nothing to add, the file keeps its comments, and cloud-init may be writing it just now.
    if toml::to_string(&settings)? != toml::to_string(&saved)? {
        settings.save(&config)?;
    }
    if let Some(drop_in) = drop_in {
        put(STATE_DIR_DROP_IN, drop_in.as_bytes(), 0o644)?;
    }
    enable(root, unit_file).context("cannot enable the unit")?;
    if root.is_none() {
        systemd::systemctl(&["daemon-reload"])?;
        // A blocking start from inside cloud-init can hang the boot.
        systemd::systemctl(&["restart", "--no-block", UNIT_NAME])?;
    }
    let next = match (root, settings.server.is_empty()) {
        (_, true) => {
            format!("It waits for `server` and `token` in {CONFIG_FILE}, credentials or guestinfo.")
        }
        (Some(_), false) => "It starts at the next boot.".to_owned(),
        (None, false) => "`dialhome-agent status` shows whether it has joined.".to_owned(),
    };
    let _ = writeln!(io::stderr(), "{done} and {UNIT_NAME}. {next}");
    Ok(())
}

/// An absolute path of the image at `root`, or of this machine.
pub fn inside(root: Option<&Path>, path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    root.map_or(path.to_owned(), |root| {
        root.join(path.strip_prefix("/").unwrap_or(path))
    })
}

pub fn config_file(root: Option<&Path>) -> PathBuf {
    inside(root, CONFIG_FILE)
}

/// The folder that `install --state-dir` chose.
pub fn chosen_state_dir(root: Option<&Path>) -> Option<PathBuf> {
    let drop_in = fs::read_to_string(inside(root, STATE_DIR_DROP_IN)).ok()?;
    drop_in
        .lines()
        .find_map(|line| line.strip_prefix(STATE_DIR_SETTING))
        .map(PathBuf::from)
}

/// The package's unit, if this program is the package's.
fn packaged_unit(root: Option<&Path>) -> Option<&'static str> {
    let is_packaged =
        inside(root, PACKAGED_PROGRAM).canonicalize().ok()? == std::env::current_exe().ok()?;
    PACKAGED_UNIT_FILES
        .into_iter()
        .find(|unit| is_packaged && inside(root, unit).is_file())
}

fn is_read_only(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::ReadOnlyFilesystem)
}

fn unit_for(program: &str) -> String {
    UNIT.replace(PROGRAM, program)
}

fn state_dir_drop_in(state_dir: &Path) -> Result<String> {
    let path = state_dir.to_string_lossy();
    ensure!(
        state_dir.is_absolute()
            && path
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)),
        "for a unit, --state-dir must be an absolute path of letters, digits, `.`, `_` and `-`"
    );
    Ok(format!("[Service]\n{STATE_DIR_SETTING}{path}\n"))
}

pub fn enable(root: Option<&Path>, unit_file: &str) -> io::Result<()> {
    let wants = inside(root, "/etc/systemd/system/multi-user.target.wants");
    let link = wants.join(Path::new(unit_file).file_name().unwrap_or_default());
    if fs::read_link(&link).is_ok_and(|target| target == Path::new(unit_file)) {
        return Ok(());
    }
    fs::create_dir_all(&wants)?;
    let _ = fs::remove_file(&link);
    std::os::unix::fs::symlink(unit_file, link)?;
    durable::sync_folder(&wants)
}
