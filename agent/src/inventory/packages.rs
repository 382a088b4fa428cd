//! The installed packages of dpkg, rpm and apk: name, version and architecture.

use std::path::Path;
use std::time::SystemTime;

use super::{Items, ask};

const DPKG: &str = "/var/lib/dpkg/status";
const APK: &str = "/lib/apk/db/installed";
const RPM: [&str; 5] = [
    "/var/lib/rpm/rpmdb.sqlite",
    "/var/lib/rpm/Packages",
    "/var/lib/rpm/Packages.db",
    "/usr/lib/sysimage/rpm/rpmdb.sqlite",
    "/usr/lib/sysimage/rpm/Packages.db",
];

/// When a package database was last written.
pub fn changed_at() -> Option<SystemTime> {
    let time = |file: &&str| Path::new(file).metadata().ok()?.modified().ok();
    [DPKG, APK].iter().chain(&RPM).filter_map(time).max()
}

pub fn list() -> Result<Items, String> {
    let has = |file: &str| Path::new(file).exists();
    let mut listed = String::new();
    if has(DPKG) {
        listed += &ask(&[
            "dpkg-query",
            "--show",
            "--showformat=${db:Status-Status}\t${Package}\t${Version}\t${Architecture}\n",
        ])?;
    }
    // Without a database, rpm would make one.
    if RPM.into_iter().any(has) {
        listed += &ask(&[
            "rpm",
            "--query",
            "--all",
            "--queryformat=installed\t%{NAME}\t%|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE}\t%{ARCH}\n",
        ])?;
    }
    let mut items = installed(&listed);
    if has(APK) {
        items.extend(of_apk(
            &std::fs::read_to_string(APK).map_err(|error| format!("cannot read {APK}: {error}"))?,
        ));
    }
    Ok(items)
}

/// dpkg also lists what has been removed but for its settings, and rpm the keys that it has imported.
fn installed(listed: &str) -> Items {
    let item = |line: &str| {
        let (status, fields) = line.split_once('\t')?;
        let is_there = !["not-installed", "config-files"].contains(&status)
            && !fields.starts_with("gpg-pubkey\t");
        is_there.then(|| fields.split('\t').map(str::to_owned).collect())
    };
    listed.lines().filter_map(item).collect()
}

fn of_apk(database: &str) -> Items {
    let item = |entry: &str| {
        let field = |letter: &str| {
            entry
                .lines()
                .find_map(|line| line.strip_prefix(letter))
                .map(str::to_owned)
        };
        Some(vec![
            field("P:")?,
            field("V:")?,
            field("A:").unwrap_or_default(),
        ])
    };
    database.split("\n\n").filter_map(item).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apks_database_is_read() {
        let database = "C:Q1abc=\nP:musl\nV:1.2.5-r0\nA:x86_64\nF:lib\n\nC:Q1def=\nP:zlib\nV:1.3.1-r1\nA:x86_64\n\n";
        assert_eq!(
            of_apk(database),
            [
                ["musl", "1.2.5-r0", "x86_64"],
                ["zlib", "1.3.1-r1", "x86_64"]
            ]
        );
    }
}
