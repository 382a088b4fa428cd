//! Who holds a lock, or keeps a file busy.

use std::path::{Path, PathBuf};

use dialhome_shared::causes::Problem;
use dialhome_shared::units::Span;

use super::case::{Case, Probed, confirmed};
use crate::inspection::files::{mount_of, read_text};
use crate::inspection::processes;

/// For programs that do not say which file it is.
const PACKAGE_LOCKS: &str = "/var/lib/dpkg/lock-frontend /var/lib/dpkg/lock /var/lib/apt/lists/lock /var/cache/apt/archives/lock \
    /var/lib/rpm/.rpm.lock /run/zypp.pid /lib/apk/db/lock";

fn real(path: &Path) -> String {
    path.canonicalize()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

pub fn held(case: &Case) -> Probed {
    let mut paths = case.paths();
    let own = match case.suspect.problem {
        Problem::PackageLock => PACKAGE_LOCKS,
        _ if case.says("lock /etc/") => "/etc/.pwd.lock",
        _ if case.says("xtables") => "/run/xtables.lock",
        _ => "",
    };
    paths.extend(own.split_whitespace().map(PathBuf::from));
    paths.extend(case.scene.named_paths());
    for path in &paths {
        let holders = case.scene.open_files().lock_holders(&real(path));
        if !holders.is_empty() {
            let evidence = format!(
                "the lock on {} is held by {}",
                path.display(),
                processes::describe(&holders)
            );
            let is_packages = PACKAGE_LOCKS
                .split(' ')
                .any(|known| path == Path::new(known));
            let problem = if is_packages {
                Problem::PackageLock
            } else {
                case.suspect.problem
            };
            return confirmed(problem, &path.to_string_lossy(), evidence);
        }
    }
    // dnf and zypper name the holder, and have no lock of the kernel's.
    let words = case
        .suspect
        .line
        .split(|letter: char| !letter.is_ascii_alphanumeric())
        .collect::<Vec<_>>();
    let named = words
        .windows(2)
        .find(|pair| pair[0].eq_ignore_ascii_case("pid"))
        .and_then(|pair| pair[1].parse().ok());
    match named.filter(|pid| !processes::program(*pid).is_empty()) {
        Some(pid) => case.confirmed(format!("the holder is {}", processes::describe(&[pid]))),
        None if !case.subject().is_empty()
            && lock_file(case).is_some()
            && case.suspect.problem == Problem::LockHeld =>
        {
            left_behind(case)
        }
        None => case.unconfirmed("no process holds that lock now"),
    }
}

fn lock_file(case: &Case) -> Option<PathBuf> {
    let written = case.paths().into_iter().next()?;
    let beside = PathBuf::from(format!("{}.lock", written.display()));
    [beside, written].into_iter().find(|path| {
        path.exists() && (path.to_string_lossy().contains("lock") || case.says("lock file"))
    })
}

pub fn left_behind(case: &Case) -> Probed {
    let Some(path) = lock_file(case) else {
        return case.unconfirmed("");
    };
    let shown = path.to_string_lossy();
    let target = real(&path);
    let mut holders = case
        .scene
        .open_files()
        .holders(&|file| file.target == target);
    let text = read_text(&path);
    let named = text
        .split(['\n', '\0'])
        .next()
        .and_then(|pid| pid.trim().parse().ok());
    holders.extend(named.filter(|pid| !processes::program(*pid).is_empty()));
    if !holders.is_empty() {
        return confirmed(
            Problem::LockHeld,
            &shown,
            format!("it is held by {}", processes::describe(&holders)),
        );
    }
    let age = path
        .metadata()
        .and_then(|file| file.modified())
        .ok()
        .and_then(|time| time.elapsed().ok());
    let age = Span(age.unwrap_or_default().as_millis() as u64).rounded();
    confirmed(
        Problem::StaleLock,
        &shown,
        format!("it was written {age} ago"),
    )
}

pub fn busy(case: &Case) -> Probed {
    for path in case.paths() {
        let target = real(&path);
        let is_below = |open: &str| {
            path.is_dir()
                && open
                    .strip_prefix(&target)
                    .is_some_and(|rest| rest.starts_with('/'))
        };
        let open_files = case.scene.open_files();
        let mut holders =
            open_files.holders(&|file| file.target == target || is_below(&file.target));
        if holders.is_empty() {
            holders = open_files.bound_to(&is_below);
        }
        let mount = mount_of(&path).filter(|mount| mount.path == target);
        let evidence = match mount {
            _ if !holders.is_empty() => {
                format!("it is in use by {}", processes::describe(&holders))
            }
            Some(mount) => format!("{} ({}) is mounted there", mount.source, mount.kind),
            None => continue,
        };
        return confirmed(Problem::Busy, &target, evidence);
    }
    case.unconfirmed("")
}
