//! Users and groups, from `/etc` and then `getent`. A static program cannot safely ask libc.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use dialhome_shared::step::Verdict;
use nix::unistd::{Gid, Uid};

use super::executor::{Executor, Sink};
use super::verdict::unmet;
use crate::os::syscalls;

pub struct User {
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    pub home: PathBuf,
    pub shell: String,
}

/// The fields of the entry with this name or number.
fn find(text: &str, key: &str) -> Option<Vec<String>> {
    let by = |field: usize| {
        text.lines()
            .find(|line| line.split(':').nth(field) == Some(key))
    };
    Some(
        by(0)
            .or_else(|| by(2))?
            .split(':')
            .map(str::to_owned)
            .collect(),
    )
}

/// Runs a program for its stdout, which is empty if there is no such program.
pub trait QueryRunner {
    fn ask(&mut self, command: Command) -> Result<String, Verdict>;
}

impl QueryRunner for Executor {
    fn ask(&mut self, command: Command) -> Result<String, Verdict> {
        match self.run(command, Sink::Quiet) {
            Ok(exit) => Ok(exit.unmasked),
            Err(not_started) if not_started.exit_code.is_some() => Ok(String::new()),
            Err(stopped) => Err(stopped),
        }
    }
}

fn ask(
    query_runner: &mut dyn QueryRunner,
    program: &str,
    arguments: &[&str],
) -> Result<String, Verdict> {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null());
    syscalls::reset_in_child(&mut command, None);
    query_runner.ask(command)
}

/// The fields of its line in `passwd` or `group`.
pub fn entry(
    query_runner: &mut dyn QueryRunner,
    database: &str,
    key: &str,
) -> Result<Option<Vec<String>>, Verdict> {
    let local = std::fs::read(format!("/etc/{database}")).unwrap_or_default();
    match find(&String::from_utf8_lossy(&local), key) {
        None => Ok(find(
            &ask(query_runner, "getent", &["--", database, key])?,
            key,
        )),
        found => Ok(found),
    }
}

/// A number with no entry is a user too, as in a container.
pub fn user(query_runner: &mut dyn QueryRunner, key: &str) -> Result<User, Verdict> {
    let user = match entry(query_runner, "passwd", key)?.as_deref() {
        Some([name, _, uid, gid, _, home, rest @ ..]) => uid
            .parse()
            .ok()
            .zip(gid.parse().ok())
            .map(|ids| (name.clone(), ids, home.into(), rest.concat())),
        _ => key
            .parse()
            .ok()
            .map(|uid| (key.to_owned(), (uid, uid), "/".into(), String::new())),
    };
    let (name, (uid, gid), home, shell) = user.ok_or_else(|| {
        unmet(format!(
            "there is no user `{key}` on this node; create it in an earlier step"
        ))
    })?;
    Ok(User {
        name,
        uid: Uid::from_raw(uid),
        gid: Gid::from_raw(gid),
        home,
        shell,
    })
}

pub fn group(query_runner: &mut dyn QueryRunner, key: &str) -> Result<Gid, Verdict> {
    let number = entry(query_runner, "group", key)?.and_then(|fields| fields.get(2).cloned());
    let gid = number.as_deref().unwrap_or(key).parse().map(Gid::from_raw);
    gid.map_err(|_| {
        unmet(format!(
            "there is no group `{key}` on this node; create it in an earlier step"
        ))
    })
}

pub fn groups_of(query_runner: &mut dyn QueryRunner, user: &User) -> Result<Vec<Gid>, Verdict> {
    let listed = ask(query_runner, "id", &["-G", "--", &user.name])?;
    let groups: Result<Vec<_>, _> = listed
        .split_whitespace()
        .map(|gid| gid.parse().map(Gid::from_raw))
        .collect();
    Ok(groups
        .ok()
        .filter(|groups| !groups.is_empty())
        .unwrap_or_else(|| vec![user.gid]))
}

pub fn group_names(
    query_runner: &mut dyn QueryRunner,
    user: &User,
) -> Result<Vec<String>, Verdict> {
    let listed = ask(query_runner, "id", &["-Gn", "--", &user.name])?;
    Ok(listed.split_whitespace().map(str::to_owned).collect())
}
