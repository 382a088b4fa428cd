//! What the package indexes on the node offer. They are read as they are, and never refreshed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use dialhome_shared::causes::{Observation, Problem, subjects};
use dialhome_shared::text;

use super::case::{Case, Probed, confirmed};
use crate::inspection::files::{
    describe, did_you_mean, expand, names_in, read_system, read_text, start_of,
};
use crate::inspection::scene::Scene;

const ONE_SLIP: &str = "one letter from";

/// Whether a package's name is one slip away from the one that is unknown.
pub fn is_mistyped(found: &Observation) -> bool {
    found.evidence.contains(ONE_SLIP)
}

pub fn unknown(case: &Case) -> Probed {
    let name = case
        .subject()
        .split(['=', '<', '>', ':'])
        .next()
        .unwrap_or_default();
    let has = |program: &str| Path::new("/usr/bin").join(program).exists();
    let is_own_action = case.says("offer no package");
    let is_apt = case.says("e: ") && !case.says("error: ") || is_own_action && has("apt-get");
    let is_python = case.says("distribution") || case.says("requirement");
    if name.is_empty() || name.starts_with('-') || is_python {
        return case.unconfirmed("");
    }
    let listed = match is_apt {
        true => apt(case, &["pkgnames"]),
        false if has("dnf") => dnf(case),
        false if has("zypper") => Some(
            Vec::from_iter(
                expand(Path::new("/var/cache/zypp/solv/*/solv.idx"))
                    .iter()
                    .map(|index| read_system(&index.to_string_lossy())),
            )
            .concat(),
        ),
        false => None,
    };
    let Some(listed) = listed else {
        return case.unconfirmed("");
    };
    let names: Vec<String> = listed
        .lines()
        .filter_map(|line| line.split('\t').next())
        .map(str::to_owned)
        .collect();
    let has_lists = names_in(Path::new("/var/lib/apt/lists"))
        .iter()
        .any(|file| file.contains("Packages"));
    if names.iter().any(|known| known == name) {
        let offers = apt(case, &["madison", name])
            .filter(|_| is_apt)
            .unwrap_or_default();
        let versions: Vec<&str> = offers
            .lines()
            .filter_map(|line| line.split('|').nth(1))
            .map(str::trim)
            .collect();
        return match case.suspect.problem {
            _ if versions.is_empty() => case.unconfirmed(""),
            Problem::VersionUnknown => case.confirmed(format!(
                "the available versions are {}",
                text::some_names(&versions)
            )),
            _ if case.says("no installation candidate") => case.unconfirmed(
                "a repository has it, so a pin in /etc/apt/preferences.d may forbid it",
            ),
            _ => Err(format!("the indexes have the package {name} now")),
        };
    }
    if is_apt && !has_lists && !is_own_action {
        return confirmed(
            Problem::PackageListsEmpty,
            name,
            "/var/lib/apt/lists holds no index".to_owned(),
        );
    }
    // dnf takes NAME-VERSION as one word.
    let versioned = names.iter().find(|known| {
        name.strip_prefix(&**known).is_some_and(|rest| {
            rest.starts_with('-') && rest[1..].starts_with(|letter: char| letter.is_ascii_digit())
        })
    });
    if let Some(known) = versioned.filter(|_| !is_apt) {
        return confirmed(
            Problem::VersionUnknown,
            name,
            format!("the indexes have {known}, in other versions"),
        );
    }
    let evidence = format!(
        "the indexes list {}, and none has that name",
        text::count(names.len(), "package")
    );
    let evidence = if is_apt {
        evidence
    } else {
        evidence + &disabled_repositories()
    };
    let slip = names.iter().find(|known| {
        known.len().abs_diff(name.len()) <= 1 && strsim::osa_distance(known, name) == 1
    });
    confirmed(
        Problem::PackageUnknown,
        name,
        match slip.filter(|_| name.len() > 3) {
            Some(slip) => format!(
                "{evidence}; it is {ONE_SLIP} {slip}{}",
                did_you_mean(name, &names)
            ),
            None => evidence + &did_you_mean(name, &names),
        },
    )
}

/// Such as `; these repositories are disabled: crb`, or nothing.
fn disabled_repositories() -> String {
    let mut names = Vec::new();
    for file in expand(Path::new("/etc/yum.repos.d/*")) {
        let text = format!("\n{}", read_text(&file).replace(' ', ""));
        let disabled = text
            .split("\n[")
            .filter(|section| section.contains("\nenabled=0"));
        names.extend(disabled.filter_map(|section| Some(section.split_once(']')?.0.to_owned())));
    }
    names.retain(|name| !name.contains("debug") && !name.contains("source"));
    match names.is_empty() {
        true => String::new(),
        false => format!(
            "; these repositories are disabled: {}",
            text::some_names(&names)
        ),
    }
}

/// From apt's cache if it has one, and else in memory, so that nothing is written.
fn apt(case: &Case, words: &[&str]) -> Option<String> {
    let in_memory = [
        "apt-cache",
        "-oDir::Cache::pkgcache=",
        "-oDir::Cache::srcpkgcache=",
    ];
    let cached = case
        .scene
        .ask(&[&["apt-cache", "--no-generate"], words].concat());
    cached.or_else(|| case.scene.ask(&[&in_memory, words].concat()))
}

fn dnf(case: &Case) -> Option<String> {
    let logs = tempfile::tempdir().ok()?;
    let logs = format!("--setopt=logdir={}", logs.path().display());
    case.scene
        .ask(&[
            "dnf",
            "--cacheonly",
            "--quiet",
            "--noplugins",
            &logs,
            "repoquery",
            "--queryformat=%{name}\n",
        ])
        .map(|names| names.replace("\n\n", "\n"))
}

/// The key file that the definition of apt's repository names.
pub fn signing_key(case: &Case) -> Probed {
    let texts = [&*case.suspect.line].into_iter().chain(case.neighbours());
    let words: Vec<&str> = texts.flat_map(subjects::words).collect();
    let Some(url) = words.iter().find(|word| word.contains(":/")) else {
        return case.unconfirmed("");
    };
    let mut files = expand(Path::new("/etc/apt/sources.list.d/*"));
    files.push("/etc/apt/sources.list".into());
    for file in files {
        let text = read_text(&file);
        let gap = if text.contains("URIs:") { "\n\n" } else { "\n" };
        let entry = text
            .split(gap)
            .find(|entry| entry.contains(*url) && !entry.starts_with('#'));
        let key = entry.and_then(|entry| {
            let rest = &entry[entry.to_ascii_lowercase().find("signed-by")? + "signed-by=".len()..];
            rest.trim_start()
                .split([' ', ']', '\n'])
                .next()
                .filter(|key| key.starts_with('/'))
        });
        let Some(key) = key.map(Path::new) else {
            continue;
        };
        let is_armored = start_of(key, 5) == b"-----";
        let fault = match key.metadata() {
            Err(_) => "",
            Ok(key) if key.mode() & 0o004 == 0 => ", so apt's own user cannot read it",
            Ok(key) if key.len() == 0 => ", and it is empty",
            Ok(_) if is_armored && key.extension().is_some_and(|end| end == "gpg") => {
                ", and it is armored text, which needs the extension .asc"
            }
            Ok(_) => {
                return case.unconfirmed(&format!(
                    "{} verifies it with {}",
                    file.display(),
                    key.display()
                ));
            }
        };
        return confirmed(
            Problem::RepositoryKey,
            url,
            format!(
                "{} names the key for it: {}{fault}",
                file.display(),
                describe(key)
            ),
        );
    }
    case.unconfirmed("")
}

pub fn database(case: &Case) -> Probed {
    match names_in(Path::new("/var/lib/dpkg/updates")).is_empty() {
        true => case.unconfirmed(""),
        false => case
            .confirmed("/var/lib/dpkg/updates holds changes that dpkg has not finished".to_owned()),
    }
}

/// pip names the package only long before the error of its build.
pub fn being_built(scene: &Scene) -> Option<&str> {
    let lines = &scene.request.transcript.lines;
    let failure = lines
        .iter()
        .position(|line| line.text.contains("subprocess-exited-with-error"))?;
    let mut before = lines[..failure].iter().rev();
    before.find_map(|line| {
        let starts = [
            "Building wheel for ",
            "Running setup.py install for ",
            "Collecting ",
            "Processing ",
        ];
        let rest = starts
            .iter()
            .find_map(|start| line.text.trim_start().strip_prefix(start))?;
        rest.split([' ', ':']).next()?.rsplit('/').next()
    })
}
