//! `dialhome-agent seal`: removes what would make the clones of a template one machine.

mod clean;

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::install::{self, UNIT_NAME, inside};
use crate::os::cloud_init::KEEP_HOSTNAME_FILE;
use crate::os::folder::file_names;
use crate::os::systemd;
use crate::settings::{CONFIG_FILE, SYSTEM_STATE_DIR, Settings};
use crate::state::identity::Identity;
use crate::state::{self, StateDir};
use crate::static_address::resolver;

const MACHINE_ID: &str = "/etc/machine-id";
const DBUS_MACHINE_ID: &str = "/var/lib/dbus/machine-id";
const RANDOM_SEED: &str = "/var/lib/systemd/random-seed";
/// Its seed and its scripts belong to the image, and stay.
const CLOUD_INIT_STATE: [&str; 4] = [
    "/var/lib/cloud/instance",
    "/var/lib/cloud/instances",
    "/var/lib/cloud/data",
    "/var/lib/cloud/sem",
];
/// How long a sealing that a step began waits for the server to have the steps' results.
const REPORT_TIME: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Options {
    /// Seal the image mounted here, and stop nothing
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Also remove SSH host keys, DHCP leases, logs and shell histories, and list each
    #[arg(long)]
    clean: bool,
    /// Keep the token that this machine joined with, if it has uses left for the clones
    #[arg(long)]
    keep_token: bool,
    /// Power the machine off once it is sealed
    #[arg(long, conflicts_with = "root")]
    poweroff: bool,
    /// The state folder's path inside the machine or image [default: as in the systemd unit]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[arg(long, hide = true)]
    after_steps: bool,
}

pub fn seal(options: &Options) -> Result<()> {
    let root = options.root.as_deref();
    match root {
        Some(root) => ensure!(
            root.join("etc").is_dir(),
            "--root {} has no etc folder; is the image mounted there?",
            root.display()
        ),
        None => ensure!(
            nix::unistd::geteuid().is_root(),
            "seal changes /etc and /var; run it as root"
        ),
    }
    let state_dir = options
        .state_dir
        .clone()
        .or_else(|| install::chosen_state_dir(root));
    let state_dir = inside(root, state_dir.unwrap_or_else(|| SYSTEM_STATE_DIR.into()));
    let state = StateDir::at(&state_dir);
    let config = install::config_file(root);
    let others = [
        MACHINE_ID,
        DBUS_MACHINE_ID,
        RANDOM_SEED,
        KEEP_HOSTNAME_FILE,
        resolver::RESOLV_CONF,
    ]
    .into_iter()
    .chain(CLOUD_INIT_STATE);
    for path in others
        .map(|path| inside(root, path))
        .chain([state.identity(), config.clone()])
    {
        check_is_inside(root, &path)?;
    }
    if options.clean {
        clean::check(root)?;
    }
    let settings = Settings::read(&config)
        .context("nothing was sealed")?
        .unwrap_or_default();

    if root.is_none() && std::env::var_os("DIALHOME_ATTEMPT").is_some() {
        return seal_after_this_step();
    }
    let give_up = Instant::now() + REPORT_TIME;
    while options.after_steps && !state.list_steps().is_empty() && Instant::now() < give_up {
        std::thread::sleep(Duration::from_millis(200));
    }
    check_no_step_runs(&state)?;
    if root.is_none() && systemd::is_running() && unit_is_known() {
        systemd::systemctl(&["stop", UNIT_NAME])?;
        say("Stopped the agent; it starts again at the next boot.");
    }
    let _no_agent =
        (state_dir.is_dir().then(|| state.lock()).transpose().ok()).with_context(|| {
            format!(
                "an agent is running on {}; stop it, and seal again",
                state_dir.display()
            )
        })?;

    // The token goes before the key, which is the only sign that it was used.
    let has_joined = Identity::load(&state).map_or(true, |found| {
        found.is_some_and(|key| key.enrolment.is_some())
    });
    seal_settings(settings, &config, has_joined && !options.keep_token)?;
    remove(
        state.machine_specific_files(),
        "the agent's key and journal",
    )?;
    seal_machine(root)?;
    if options.clean {
        clean::clean(root)?;
    }
    nix::unistd::sync();
    if has_joined {
        say("The server still lists this node; `dialhome node remove NAME` forgets it.");
    }
    say("Sealed. Clone it before it boots again.");
    if options.poweroff {
        systemd::systemctl(&["poweroff", "--no-block"])
    } else {
        Ok(())
    }
}

fn seal_settings(mut settings: Settings, config: &Path, drop_token: bool) -> Result<()> {
    let before = settings.clone();
    if let Some(token) = settings.token.take_if(|_| drop_token) {
        say(&format!(
            "Removed the token {}, which this machine joined with. Give each clone a token, or bake one with \
             uses to spare (--keep-token).",
            token.id()
        ));
    } else if let Some(token) = &settings.token {
        say(&format!(
            "Kept the token {}. Every clone joins with it, so it needs a use for each.",
            token.id()
        ));
    }
    if let Some(name) = settings.name.take() {
        say(&format!("Removed the name {}.", name.0));
    }
    if !std::mem::take(&mut settings.ip).is_empty() {
        settings.gateway = Vec::new();
        settings.interface = None;
        say("Removed the static address.");
    }
    if !settings.server.is_empty() {
        say(&format!(
            "Kept `server` in {CONFIG_FILE}, where it overrides credentials, SMBIOS and guestinfo."
        ));
    }
    if settings == before {
        Ok(())
    } else {
        settings.save(config)
    }
}

fn seal_machine(root: Option<&Path>) -> Result<()> {
    // Empty, not missing: systemd takes a missing one for a first boot, and may then disable units.
    let machine_id = inside(root, MACHINE_ID);
    if let Ok(found) = machine_id.symlink_metadata() {
        let unlinked = if found.is_symlink() {
            fs::remove_file(&machine_id)
        } else {
            Ok(())
        };
        (unlinked.and_then(|()| fs::write(&machine_id, "")))
            .with_context(|| format!("cannot empty {}", machine_id.display()))?;
        say(&format!("Emptied {MACHINE_ID}."));
    }
    remove(
        Some(inside(root, DBUS_MACHINE_ID)).filter(|copy| !copy.is_symlink()),
        "D-Bus's copy of the machine ID",
    )?;
    remove([inside(root, RANDOM_SEED)], "systemd's random seed")?;
    remove(
        CLOUD_INIT_STATE.map(|path| inside(root, path)),
        "cloud-init's instance state",
    )?;
    remove(
        [inside(root, KEEP_HOSTNAME_FILE)],
        "the setting that keeps cloud-init from naming the machine",
    )?;

    let resolv_conf = inside(root, resolver::RESOLV_CONF);
    let text = fs::read_to_string(&resolv_conf).unwrap_or_default();
    let others = resolver::with_servers(&text, &[]);
    if !resolv_conf.is_symlink() && others != text {
        fs::write(&resolv_conf, others)
            .with_context(|| format!("cannot write {}", resolv_conf.display()))?;
        say("Removed the agent's name servers from resolv.conf.");
    }
    Ok(())
}

/// Follows no link.
fn remove(paths: impl IntoIterator<Item = PathBuf>, what: &str) -> Result<()> {
    let mut found_any = false;
    for path in paths {
        let removal = |found: fs::Metadata| {
            if found.is_dir() {
                fs::remove_dir_all(&path)
            } else {
                fs::remove_file(&path)
            }
        };
        match path.symlink_metadata().and_then(removal) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            removed => removed.with_context(|| format!("cannot remove {}", path.display()))?,
        }
        found_any = true;
    }
    if found_any {
        say(&format!("Removed {what}."));
    }
    Ok(())
}

/// An absolute link in a mounted image leads to the files of the machine that mounted it.
fn check_is_inside(root: Option<&Path>, path: &Path) -> Result<()> {
    let Some(root) = root else { return Ok(()) };
    let real_root = root.canonicalize()?;
    for folder in path.ancestors().skip(1) {
        let Ok(target) = fs::read_link(folder) else {
            continue;
        };
        let leads_out = match folder.canonicalize() {
            Ok(real) => !real.starts_with(&real_root),
            // The image may well have what this machine lacks.
            Err(_) => target.is_absolute() && real_root != Path::new("/"),
        };
        ensure!(
            !leads_out || root.starts_with(folder),
            "{} leads out of the image, to {}; nothing was sealed. Run `seal --root /` in a chroot instead",
            folder.display(),
            target.display()
        );
    }
    Ok(())
}

fn check_no_step_runs(state: &StateDir) -> Result<()> {
    let steps: Vec<String> = state
        .list_steps()
        .into_iter()
        .map(|(job, step)| state::step_name(job, step))
        .collect();
    let supervises_one = |process: &String| {
        let words = fs::read_to_string(format!("/proc/{process}/cmdline")).unwrap_or_default();
        let words: Vec<&str> = words.split('\0').collect();
        matches!(words[..], [_, "supervise", step, ..] if steps.iter().any(|ours| ours == step))
    };
    ensure!(
        steps.is_empty() || !file_names(Path::new("/proc"))?.iter().any(supervises_one),
        "a step is still running here; wait for it or use `dialhome cancel`, and seal again"
    );
    Ok(())
}

fn unit_is_known() -> bool {
    Command::new("systemctl")
        .args(["cat", UNIT_NAME])
        .output()
        .is_ok_and(|output| output.status.success())
}

/// Sealing ends the link that the step's result needs, so a unit of its own does it afterwards.
fn seal_after_this_step() -> Result<()> {
    ensure!(
        systemd::is_running(),
        "sealing from a step needs systemd; stop the agent and seal from a shell"
    );
    let mut later = Command::new("systemd-run");
    later.args(["--quiet", "--collect", "--unit=dialhome-seal"]);
    later.args([
        "--property=StandardOutput=journal+console",
        "--property=StandardError=journal+console",
    ]);
    later
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .arg("--after-steps");
    let status = later.status().context("cannot run systemd-run")?;
    ensure!(
        status.success(),
        "systemd-run failed ({status}); nothing was sealed"
    );
    say(
        "This node seals itself once its steps have reported, and goes offline. Its console shows the result.",
    );
    Ok(())
}

fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{}", dialhome_shared::text::harmless(line));
}
