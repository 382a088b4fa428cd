//! Which part of a path refuses which user. The kernel is asked as that user, so ACLs count.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use dialhome_shared::causes::Problem::*;
use dialhome_shared::causes::subjects;
use nix::unistd::{self, AccessFlags, Gid, Uid};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};

use super::case::{Case, Probed, confirmed, suspected};
use super::ports;
use crate::inspection::files::{describe, entries, existing_part, mount_of, read_system};

/// Words after which a command names the user that it turns into.
const BECOMES: [&str; 7] = ["-u", "--user", "su", "-", "runuser", "--reuid", "-l"];

struct User {
    name: String,
    uid: Uid,
    groups: Vec<Gid>,
}

impl User {
    fn find(name: &str) -> Option<Self> {
        let entry = entries("passwd")
            .into_iter()
            .find(|fields| fields[0] == name || fields[2] == name);
        let (name, uid, gid) = entry.as_ref().map_or((name, name, name), |fields| {
            (&fields[0], &fields[2], &fields[3])
        });
        let mut groups = vec![Gid::from_raw(gid.parse().ok()?)];
        for group in entries("group")
            .iter()
            .filter(|group| group[3].split(',').any(|member| member == name))
        {
            groups.extend(group[2].parse().map(Gid::from_raw));
        }
        Some(Self {
            name: name.to_owned(),
            uid: Uid::from_raw(uid.parse().ok()?),
            groups,
        })
    }

    /// `access` goes by the real IDs, so the inspector stays root meanwhile.
    fn may(&self, path: &Path, wanted: AccessFlags) -> bool {
        let own = unistd::geteuid();
        if own.is_root() {
            let _ = unistd::setgroups(&self.groups);
            let _ = unistd::setresgid(self.groups[0], unistd::getegid(), unistd::getegid());
            let _ = unistd::setresuid(self.uid, own, own);
        }
        let answer = unistd::access(path, wanted);
        let _ = unistd::setresuid(own, own, own);
        answer != Err(nix::errno::Errno::EACCES)
    }
}

/// Those that the step's command turns into, and then its own.
fn users(case: &Case) -> Vec<User> {
    let words: Vec<&str> = subjects::words(case.scene.command())
        .into_iter()
        .flat_map(|word| word.split('='))
        .collect();
    let changes = ["sudo", "su", "runuser", "setpriv"]
        .iter()
        .any(|program| case.scene.calls(program));
    let named = words
        .windows(2)
        .filter(|pair| changes && BECOMES.contains(&pair[0]))
        .map(|pair| pair[1]);
    // su takes the user's name anywhere among its words.
    let calls = case.scene.request.transcript.calls_of("su");
    let by_su = calls.iter().filter_map(|call| subjects::words(call).pop());
    named
        .chain(by_su)
        .chain([&*case.scene.request.user])
        .filter_map(User::find)
        .collect()
}

pub fn denied(case: &Case) -> Probed {
    // The line has no signature, and only names a path.
    if !case.says("denied")
        && !case.says("eacces")
        && case.paths().first().is_some_and(|path| {
            !path.exists()
                && path.parent().is_some_and(|folder| {
                    users(case)
                        .iter()
                        .all(|user| user.may(existing_part(folder), AccessFlags::W_OK))
                })
        })
    {
        return super::paths::missing(case);
    }
    let users = users(case);
    let unprivileged = users.iter().find(|user| !user.uid.is_root());
    let paths = case.paths();
    if let Some(found) = unprivileged.and_then(|user| low_port(case, user)) {
        return found;
    }
    let runs_it = case.scene.request.transcript.exit_code == Some(126)
        || ["exec", "cannot run", "spawning", "make: "]
            .iter()
            .any(|word| case.says(word));
    for path in &paths {
        if let Some(found) = users.iter().find_map(|user| refusal(path, user, runs_it)) {
            return found;
        }
    }
    match (paths.first(), unprivileged) {
        (Some(path), Some(user))
            if case
                .written_paths()
                .iter()
                .all(|written| written.starts_with('/')) =>
        {
            Err(format!("{} may use {} now", user.name, path.display()))
        }
        (Some(path), _) if path.parent().is_some_and(Path::exists) => {
            let closed = path
                .ancestors()
                .find(|part| part.metadata().is_ok_and(|part| part.mode() & 0o005 == 0));
            let evidence = format!(
                "{}; the program may have switched to another user",
                describe(closed.unwrap_or(existing_part(path)))
            );
            suspected(PermissionDenied, &path.to_string_lossy(), evidence)
        }
        (_, Some(user)) => suspected(NeedsPrivilege, "", format!("it runs as {}", user.name)),
        _ => case.unconfirmed(""),
    }
}

/// The error is of a socket, and not of a file.
fn low_port(case: &Case, user: &User) -> Option<Probed> {
    let mut lines = [&*case.suspect.line]
        .into_iter()
        .chain(case.neighbours().into_iter().take(3));
    let binds = lines.any(|line| {
        let mut words = line.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '/');
        words.any(|word| ["bind", "listen", "listening"].contains(&word))
    });
    if !binds
        || case
            .written_paths()
            .iter()
            .any(|path| path.contains('/') && !path.starts_with("tcp"))
            && !case.says("socket")
    {
        return None;
    }
    let lowest = read_system("/proc/sys/net/ipv4/ip_unprivileged_port_start");
    let lowest = lowest.trim().parse().unwrap_or(1024);
    let mut numbers = [&*case.suspect.line, case.scene.command()]
        .into_iter()
        .flat_map(ports::numbers);
    let evidence = format!(
        "it runs as {}, and only root may listen on a port below {lowest}",
        user.name
    );
    Some(match numbers.rfind(|port| (20..lowest).contains(port)) {
        Some(port) => confirmed(NeedsPrivilege, "", format!("{evidence}, such as {port}")),
        None => suspected(NeedsPrivilege, "", evidence),
    })
}

/// To `test` and its like, a file in a closed folder is not there.
pub fn hidden(case: &Case) -> Option<Probed> {
    let path = case
        .paths()
        .into_iter()
        .next()
        .filter(|_| !case.says("no such file"))?;
    let user = users(case).into_iter().next()?;
    (!user.may(existing_part(path.parent()?), AccessFlags::X_OK))
        .then(|| refusal(&path, &user, false))?
}

fn refusal(path: &Path, user: &User, runs_it: bool) -> Option<Probed> {
    let shown = path.to_string_lossy();
    let refuses = |part: &Path, verb: &str| {
        Some(confirmed(
            PermissionDenied,
            &shown,
            format!("{}, which {} may not {verb}", describe(part), user.name),
        ))
    };
    let there = existing_part(path);
    let real = there.canonicalize().ok()?;
    let folders: Vec<&Path> = there
        .ancestors()
        .chain(real.ancestors())
        .filter(|part| part.is_dir())
        .collect();
    if let Some(closed) = folders
        .iter()
        .rfind(|folder| !user.may(folder, AccessFlags::X_OK))
    {
        return refuses(closed, "enter");
    }
    if there != path {
        return if user.may(there, AccessFlags::W_OK) {
            None
        } else {
            refuses(there, "write to")
        };
    }
    let is_program = path.metadata().ok()?.mode() & 0o111 != 0;
    if path.is_file() && (runs_it || user.uid.is_root()) && !user.may(path, AccessFlags::X_OK) {
        return match mount_of(path)
            .filter(|mount| mount.options.iter().any(|option| option == "noexec"))
        {
            Some(mount) if is_program => Some(confirmed(
                NoExecMount,
                &shown,
                format!("{} ({}) has the option noexec", mount.path, mount.kind),
            )),
            _ if is_program => refuses(path, "run"),
            _ if runs_it => Some(confirmed(NotExecutable, &shown, describe(path))),
            _ => None,
        };
    }
    match path.parent() {
        _ if !user.may(path, AccessFlags::R_OK) => refuses(path, "read"),
        _ if !user.may(path, AccessFlags::W_OK) => refuses(path, "write to"),
        Some(folder) if !user.may(folder, AccessFlags::W_OK) && !path.is_dir() => {
            refuses(folder, "change")
        }
        _ => None,
    }
}

pub fn privilege(case: &Case) -> Probed {
    if case
        .neighbours()
        .first()
        .is_some_and(|line| line.contains("account validation"))
    {
        return Err("sudo asks for a password only because it refuses the account".to_owned());
    }
    let paths = case.paths();
    for part in paths.iter().flat_map(|path| path.ancestors().take(2)) {
        let marks = rustix::fs::statx(CWD, part, AtFlags::empty(), StatxFlags::empty())
            .map(|found| found.stx_attributes);
        if marks.is_ok_and(|marks| {
            marks.intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND)
        }) {
            return confirmed(
                Immutable,
                &part.to_string_lossy(),
                "`lsattr` shows the attribute, which applies to root too".to_owned(),
            );
        }
    }
    let file = paths
        .iter()
        .find(|path| path.exists())
        .map(|path| format!("\n{}", describe(path)));
    match users(case).iter().find(|user| !user.uid.is_root()) {
        Some(user) => case.confirmed(format!(
            "it runs as {}{}",
            user.name,
            file.unwrap_or_default()
        )),
        None => case.unconfirmed(&format!(
            "it runs as root, so the filesystem, a container or a security module may refuse it{}",
            file.unwrap_or_default()
        )),
    }
}

pub fn unsafe_rights(case: &Case) -> Probed {
    let Some((path, file)) = case
        .paths()
        .into_iter()
        .find_map(|path| path.metadata().ok().map(|file| (path, file)))
    else {
        return case.unconfirmed("");
    };
    let users = users(case);
    let evidence = format!(
        "{}, and the step runs as {}",
        describe(&path),
        users.first().map_or("", |user| &user.name)
    );
    match file.mode() & 0o077 != 0
        || users
            .first()
            .is_some_and(|user| user.uid.as_raw() != file.uid())
    {
        true => confirmed(UnsafeRights, &path.to_string_lossy(), evidence),
        false => case.unconfirmed(&evidence),
    }
}

pub fn login_shell(case: &Case) -> Probed {
    let shell_of = |user: &User| {
        entries("passwd")
            .into_iter()
            .find(|fields| fields[0] == user.name)?
            .pop()
    };
    for user in users(case) {
        if let Some(shell) =
            shell_of(&user).filter(|shell| shell.ends_with("nologin") || shell.ends_with("false"))
        {
            return confirmed(NoLoginShell, &user.name, format!("its shell is {shell}"));
        }
    }
    case.unconfirmed("")
}
