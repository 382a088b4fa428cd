//! Lists what the node has, in a process of its own, so that the agent itself never holds a list.
//!
//! The state folder keeps each list, and its changes from the one before. None of that is synced: each is known by its hash.

mod boot;
mod packages;
mod services;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, SystemTime};

use dialhome_shared::id::Sha256;
use dialhome_shared::inventory::{self, Kind, List, Offer};
use dialhome_shared::wire::to_json;

use crate::inspection;
use crate::os::{bounded_command, clock};
use crate::sorting;
pub use packages::changed_at as packages_changed_at;

/// The hidden command that starts it.
pub const COMMAND: &str = "inventory";
const PATIENCE: Duration = Duration::from_secs(120);
const TOOL_PATIENCE: Duration = Duration::from_secs(30);

/// The fields of each item, its name first.
type Items = Vec<Vec<String>>;

/// Brings the lists in `folder` up to date. `None` if that took too long.
pub fn gather(folder: &Path) -> Option<Offer> {
    let mut command = bounded_command::own_program(COMMAND);
    command.arg(folder);
    serde_json::from_slice(&bounded_command::read_within(command, b"", PATIENCE).0).ok()
}

pub fn file(folder: &Path, kind: Kind, only_changes: bool) -> PathBuf {
    folder
        .join(kind.as_str())
        .with_extension(if only_changes { "changes" } else { "" })
}

pub fn main() -> ExitCode {
    let folder = PathBuf::from(std::env::args_os().nth(2).unwrap_or_default());
    // Steps come first.
    let _ = rustix::process::nice(19);
    let list = |kind: Kind| {
        update(&folder, kind).unwrap_or_else(|problem| List {
            kind: kind.as_str().to_owned(),
            problem: dialhome_shared::text::shorten(&problem, 300),
            ..List::default()
        })
    };
    let offer = Offer {
        lists: Kind::ALL.map(list).into(),
        boot_id: clock::boot_id().to_owned(),
        boot: boot::phases(),
    };
    writeln!(io::stdout(), "{}", to_json(&offer)).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn update(folder: &Path, kind: Kind) -> Result<List, String> {
    let path = file(folder, kind, false);
    let old = fs::read_to_string(&path)
        .ok()
        .filter(|old| inventory::is_well_formed(old));
    let listed_at = path.metadata().and_then(|file| file.modified()).ok();
    let changed_at = packages::changed_at().filter(|_| kind == Kind::Packages);
    let new = match (kind, &old) {
        // Asking rpm costs up to a second of CPU. The list's file carries the time of the database that it was read from.
        (Kind::Packages, Some(old))
            if changed_at.is_some() && changed_at == listed_at && !old.is_empty() =>
        {
            old.clone()
        }
        (Kind::Packages, _) => text_of(packages::list()?)?,
        (Kind::Services, _) => text_of(services::list()?)?,
        (Kind::Ports, _) => text_of(inspection::listening_ports())?,
    };
    let changes = inventory::changes(old.as_deref().unwrap_or_default(), &new);
    let keep = || {
        fs::create_dir_all(folder)?;
        if old.as_ref() != Some(&new) {
            let draft = path.with_extension("new");
            fs::write(file(folder, kind, true), changes)?;
            fs::write(&draft, &new)?;
            fs::rename(draft, &path)?;
        }
        fs::File::open(&path)?.set_modified(changed_at.unwrap_or_else(SystemTime::now))
    };
    keep().map_err(|error| format!("the agent cannot keep it in its state folder: {error}"))?;
    let age = changed_at
        .and_then(|time| time.elapsed().ok())
        .unwrap_or_default();
    Ok(List {
        kind: kind.as_str().to_owned(),
        digest: Some(Sha256::of(new.as_bytes())),
        previous: old
            .filter(|old| *old != new)
            .map(|old| Sha256::of(old.as_bytes())),
        changed_ms: clock::uptime_ms().saturating_sub(age.as_millis() as u64),
        problem: String::new(),
    })
}

fn text_of(items: Items) -> Result<String, String> {
    let line = |fields: Vec<String>| {
        let fields: Vec<String> = fields
            .iter()
            .map(|field| field.replace(char::is_control, " "))
            .collect();
        let line = fields.join("\t");
        line[..line.floor_char_boundary(inventory::MAX_LINE_BYTES)].to_owned()
    };
    let mut lines: Vec<String> = items
        .into_iter()
        .map(line)
        .filter(|line| line.contains('\t'))
        .collect();
    sorting::sort(&mut lines);
    lines.dedup();
    let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
    match inventory::is_well_formed(&text) {
        true => Ok(text),
        false => Err(format!(
            "it has more than {} items, or 2 MiB",
            inventory::MAX_ITEMS
        )),
    }
}

/// The stdout of one of the system's programs.
fn ask(words: &[&str]) -> Result<String, String> {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).env("LC_ALL", "C");
    match bounded_command::read_within(command, b"", TOOL_PATIENCE) {
        (printed, true) => Ok(String::from_utf8_lossy(&printed).into_owned()),
        _ => Err(format!(
            "`{} {}` fails or hangs on the node",
            words[0], words[1]
        )),
    }
}
