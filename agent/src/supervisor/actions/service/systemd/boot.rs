//! Whether systemd starts a unit at boot. The exit code of `is-enabled` does not say: it is 0 for most answers.

use std::path::Path;

use dialhome_shared::step::Verdict;

use super::Systemd;
use crate::supervisor::actions::service::init::{Changes, Command};
use crate::supervisor::changes::Context;
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{failed, tool_failed, unmet};

const ANSWERS: &str = "enabled enabled-runtime disabled linked linked-runtime masked masked-runtime alias \
    indirect static generated transient";
const UNIT_FOLDERS: [&str; 5] = [
    "/etc/systemd",
    "/run/systemd",
    "/lib/systemd",
    "/usr/lib/systemd",
    "/usr/local/lib/systemd",
];

pub fn changes(context: &mut Context, unit: &Systemd, enabled: bool) -> Result<Changes, Verdict> {
    let answer = is_enabled(context, unit)?;
    let others = if answer == "indirect" {
        enabled_with(context, unit)?
    } else {
        Vec::new()
    };
    if others.is_empty() {
        return own_changes(context, unit, answer, enabled);
    }
    // Such a unit has no links of its own, and stands for the others.
    let mut all = Changes::default();
    for name in others {
        let other = Systemd::show(context, &name)?;
        let answer = is_enabled(context, &other)?;
        let changes = own_changes(context, &other, answer, enabled)?;
        all.commands.extend(changes.commands);
        all.notes.push(format!("`enabled` stands for `{name}`"));
    }
    Ok(all)
}

fn own_changes(
    context: &mut Context,
    unit: &Systemd,
    answer: &str,
    enabled: bool,
) -> Result<Changes, Verdict> {
    let id = unit.id();
    if enabled {
        unit.check_loaded()?;
    }
    let commands = match (answer, enabled) {
        ("static" | "generated" | "transient", _) => {
            return without_install_section(context, id, answer, enabled);
        }
        ("alias", _) => {
            return Err(failed(format!(
                "`{id}` is an alias; give the unit's own name"
            )));
        }
        ("enabled", true) => Vec::new(),
        (_, true) => vec![Command::new(&["systemctl", "enable", id])],
        // Another name for it is enough for that answer, and `disable` would remove the name.
        ("indirect", false) if !is_pulled_in_at_boot(context, id)? => Vec::new(),
        ("enabled" | "indirect", false) => disable(unit, &[]),
        ("enabled-runtime", false) => disable(unit, &["--runtime"]),
        (_, false) => Vec::new(),
    };
    Ok(Changes {
        commands,
        notes: Vec::new(),
    })
}

/// Disabling a unit whose file is kept elsewhere also removes the link that makes it known.
fn disable(unit: &Systemd, options: &[&str]) -> Vec<Command> {
    let command =
        |verb, subject| Command::new(&[&["systemctl", verb], options, &[subject]].concat());
    let file = Path::new(unit.get("FragmentPath")).canonicalize().ok();
    let elsewhere = file.filter(|file| !UNIT_FOLDERS.iter().any(|folder| file.starts_with(folder)));
    let link = elsewhere
        .as_deref()
        .and_then(Path::to_str)
        .map(|file| command("link", file));
    [command("disable", unit.id())]
        .into_iter()
        .chain(link)
        .collect()
}

/// `enable` and `disable` do nothing to such a unit, so it is as asked or cannot be made so.
fn without_install_section(
    context: &mut Context,
    id: &str,
    answer: &str,
    enabled: bool,
) -> Result<Changes, Verdict> {
    let starts = is_pulled_in_at_boot(context, id)?;
    let fact = format!(
        "`{id}` is {answer}, and {} starts it at boot",
        if starts { "another unit" } else { "no unit" }
    );
    match (enabled, starts) {
        (true, false) => Err(unmet(format!(
            "{fact}; to enable it, give it an [Install] section with `WantedBy=`, or else drop `enabled`"
        ))),
        (false, true) => Err(unmet(format!(
            "{fact}; it cannot be disabled, only masked, with `masked: true`"
        ))),
        _ => Ok(Changes {
            commands: Vec::new(),
            notes: vec![fact],
        }),
    }
}

fn is_pulled_in_at_boot(context: &mut Context, id: &str) -> Result<bool, Verdict> {
    let target = ask(context, &["systemctl", "get-default"])?;
    let needed_by = ask(
        context,
        &[
            "systemctl",
            "list-dependencies",
            "--reverse",
            "--all",
            "--plain",
            "--full",
            id,
        ],
    )?;
    Ok(needed_by
        .split_whitespace()
        .any(|unit| unit == target.trim()))
}

fn is_enabled(context: &mut Context, unit: &Systemd) -> Result<&'static str, Verdict> {
    if unit.get("LoadState") == "not-found" {
        return Ok("disabled");
    }
    let exit = context.tool(&["systemctl", "is-enabled", unit.id()], Sink::Quiet)?;
    // For a SysV script, remarks come with the answer.
    let answer = ANSWERS
        .split(' ')
        .find(|answer| exit.unmasked.lines().any(|line| line == *answer));
    answer.ok_or_else(|| tool_failed("`systemctl is-enabled`", &exit))
}

/// The units in its `Also=` lines, which no property gives.
fn enabled_with(context: &mut Context, unit: &Systemd) -> Result<Vec<String>, Verdict> {
    let id = unit.id();
    let stem = id.rsplit_once('.').map_or(id, |(stem, _)| stem);
    let (prefix, instance) = stem.split_once('@').unwrap_or((stem, ""));
    let text = ask(context, &["systemctl", "cat", id])?;
    let settings = text.lines().filter_map(|line| line.split_once('='));
    let names = settings
        .filter(|(key, _)| key.trim() == "Also")
        .flat_map(|(_, names)| names.split_whitespace());
    Ok(names
        .map(|name| {
            name.replace("%N", stem)
                .replace("%p", prefix)
                .replace("%i", instance)
        })
        .collect())
}

fn ask(context: &mut Context, words: &[&str]) -> Result<String, Verdict> {
    let exit = context.tool(words, Sink::Quiet)?;
    if exit.code == 0 {
        Ok(exit.unmasked)
    } else {
        Err(tool_failed(&Command::new(words).to_string(), &exit))
    }
}
