//! What every package manager must answer, and how its commands are run: unattended, and patient with locks.

use std::time::Duration;

use dialhome_shared::step::{PackageSpec, Verdict};

use super::compare::{self, Needs, Package, Request, VersionRule};
use crate::supervisor::changes::Context;
use crate::supervisor::executor::{Exit, Sink};
use crate::supervisor::verdict::{failed, last_line, tool_failed};

const MAX_LOCK_PAUSE: Duration = Duration::from_secs(10);
const UNATTENDED: [(&str, &str); 4] = [
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("NEEDRESTART_SUSPEND", "1"),
    ("LC_ALL", "C"),
    ("APT_LISTCHANGES_FRONTEND", "none"),
];
/// Parts of the lines that tell of a lock; the first that is found names the holder best.
const LOCK_PATTERNS: [&str; 8] = [
    "Could not get lock",
    "was locked by another process",
    "already locked by",
    "Failed to obtain rpm transaction lock",
    "can't create transaction lock",
    "System management is locked",
    "Unable to lock database: temporary error",
    "Unable to lock database: Resource temporarily",
];
/// How the line with the cause starts, where the last line is only a summary or a hint.
const CAUSE_PATTERNS: [&str; 4] = ["Problem", "dpkg: error", "E: ", "ERROR: "];
const REFRESH_PATTERNS: [&str; 5] = [
    "Failed to fetch",
    "Failed to download",
    "Skipping repository",
    "WARNING: updating",
    "GPG error",
];

/// What is installed. Several managers share rpm's.
pub trait Database {
    /// Puts an architecture into the form that the manager's answers have.
    fn interpret(&self, spec: PackageSpec) -> Result<PackageSpec, String>;

    fn installed(&self, context: &mut Context, name: &str) -> Result<Vec<Package>, Verdict>;

    fn installed_providers(
        &self,
        context: &mut Context,
        name: &str,
    ) -> Result<Vec<String>, Verdict>;

    /// An installed package that stands in for the one of this name, and that the manager would not swap for it.
    fn installed_substitute(
        &self,
        _context: &mut Context,
        _name: &str,
    ) -> Result<Option<String>, Verdict> {
        Ok(None)
    }
}

pub trait Manager {
    fn program(&self) -> &'static str;

    fn database(&self) -> &dyn Database;

    fn version_rule(&self) -> VersionRule {
        compare::is_short_version
    }

    fn refresh(&self) -> &'static [&'static str];

    /// The packages of exactly that name in the indexes as they are.
    fn offered(&self, context: &mut Context, spec: &PackageSpec) -> Result<Vec<Package>, Verdict>;

    fn offered_providers(&self, context: &mut Context, name: &str) -> Result<Vec<String>, Verdict>;

    /// What the manager would upgrade an installed package to, were it not held.
    fn newer_version(
        &self,
        context: &mut Context,
        request: &Request,
    ) -> Result<Option<String>, Verdict>;

    /// Fails if the manager cannot hold a package.
    fn check_can_hold(&self, _context: &mut Context) -> Result<(), Verdict> {
        Ok(())
    }

    fn is_held(&self, context: &mut Context, request: &Request) -> Result<bool, Verdict>;

    /// False where asking for a version is all that a hold is.
    fn refuses_to_move_held(&self) -> bool {
        true
    }

    /// A hold is at the version that is installed.
    fn set_held(
        &self,
        context: &mut Context,
        spec: &PackageSpec,
        is_held: bool,
    ) -> Result<(), Verdict>;

    fn word_to_install(&self, spec: &PackageSpec, offered: &Package) -> String;

    fn word_to_remove(&self, installed: &Package) -> String;

    fn install(&self, context: &mut Context, words: &[&str], needs: Needs)
    -> Result<Exit, Verdict>;

    fn remove(&self, context: &mut Context, words: &[&str]) -> Result<Exit, Verdict>;

    fn is_success(&self, code: i32) -> bool {
        code == 0
    }
}

/// Runs a command again for as long as it meets a lock.
pub fn run(context: &mut Context, words: &[&str], sink: Sink) -> Result<Exit, Verdict> {
    let mut pause = Duration::from_secs(1);
    loop {
        let mut command = context.launcher.argv(words)?;
        command.envs(UNATTENDED);
        let exit = context.executor.run(command, sink)?;
        let lock = LOCK_PATTERNS
            .iter()
            .find_map(|sign| exit.output.lines().find(|line| line.contains(sign)));
        // rpm's lock is also out of reach for one who is not root.
        let Some(lock) = lock.filter(|line| exit.code != 0 && !line.contains("Permission denied"))
        else {
            context.executor.waiting_for = None;
            return Ok(exit);
        };
        let waiting = format!(
            "waiting for the package lock: {}",
            lock.trim().trim_start_matches("E: ")
        );
        context.executor.print_note(&waiting);
        context.executor.waiting_for = Some(waiting);
        context.executor.pause(pause)?;
        pause = (pause * 2).min(MAX_LOCK_PAUSE);
    }
}

/// What a query prints. One that fails must not pass for an empty answer.
pub fn ask(context: &mut Context, words: &[&str], good_codes: &[i32]) -> Result<String, Verdict> {
    let exit = run(context, words, Sink::Quiet)?;
    if good_codes.contains(&exit.code) {
        return Ok(exit.unmasked);
    }
    context.executor.print(exit.output.as_bytes());
    Err(failure(
        &format!("a query with `{}`", words.first().unwrap_or(&"")),
        &exit,
    ))
}

pub fn must(context: &mut Context, words: &[&str]) -> Result<(), Verdict> {
    match run(context, words, Sink::Spool)? {
        exit if exit.code == 0 => Ok(()),
        exit => Err(failure(&format!("`{}`", words.join(" ")), &exit)),
    }
}

pub fn failure(what: &str, exit: &Exit) -> Verdict {
    match cause(&exit.output) {
        Some(cause) => Verdict {
            exit_code: Some(exit.code),
            ..failed(format!(
                "{what} failed with exit code {}: {cause}",
                exit.code
            ))
        },
        None => tool_failed(what, exit),
    }
}

fn cause(output: &str) -> Option<String> {
    CAUSE_PATTERNS.iter().find_map(|sign| {
        let mut lines = output
            .lines()
            .map(str::trim)
            .skip_while(|line| !line.starts_with(sign));
        let first = lines.next()?;
        Some(match lines.next().filter(|_| first.ends_with(':')) {
            Some(rest) => format!("{first} {rest}"),
            None => first.to_owned(),
        })
    })
}

/// apt and dnf exit with 0 when they skip a repository.
pub fn refresh_error(exit: &Exit) -> Option<&str> {
    let named = exit
        .output
        .lines()
        .find(|line| REFRESH_PATTERNS.iter().any(|sign| line.contains(sign)));
    named.or((exit.code != 0).then(|| last_line(&exit.output)))
}
