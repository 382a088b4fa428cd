//! apk.

use dialhome_shared::step::{PackageSpec, Verdict};

use super::compare::{Needs, Package};
use super::manager::{Manager, ask, run};
use crate::supervisor::actions::Context;
use crate::supervisor::executor::{Exit, Sink};

pub struct Apk;

/// Reads the lines that start with `NAME-VERSION-rRELEASE`.
fn list(
    context: &mut Context,
    words: &[&str],
    good_codes: &[i32],
) -> Result<Vec<Package>, Verdict> {
    let package = |line: &str| {
        let word = line.split([' ', ':']).next()?;
        let (name, version) = word.split_at(word.rmatch_indices('-').nth(1)?.0);
        Some(Package::new(name, version.strip_prefix('-')?, ""))
    };
    Ok(ask(context, words, good_codes)?
        .lines()
        .filter_map(package)
        .collect())
}

/// Also finds the packages that provide the name.
fn search(context: &mut Context, name: &str) -> Result<Vec<Package>, Verdict> {
    list(context, &["apk", "search", "--exact", "--all", name], &[0])
}

fn named(name: &str, packages: Vec<Package>) -> Vec<Package> {
    packages
        .into_iter()
        .filter(|package| package.name == name)
        .collect()
}

impl Manager for Apk {
    fn program(&self) -> &'static str {
        "apk"
    }

    fn interpret(&self, spec: PackageSpec) -> Result<PackageSpec, String> {
        match spec.arch {
            Some(_) => Err(format!(
                "`{spec}` is not a package's name, and apk takes no architecture"
            )),
            None => Ok(spec),
        }
    }

    fn installed(&self, context: &mut Context, name: &str) -> Result<Vec<Package>, Verdict> {
        Ok(named(name, list(context, &["apk", "info", "-v"], &[0])?))
    }

    fn installed_providers(
        &self,
        context: &mut Context,
        name: &str,
    ) -> Result<Vec<String>, Verdict> {
        let providers = list(context, &["apk", "info", "-v", "-e", name], &[0, 1])?;
        Ok(providers.into_iter().map(|package| package.name).collect())
    }

    fn refresh(&self) -> &'static [&'static str] {
        &["apk", "update"]
    }

    fn offered(&self, context: &mut Context, spec: &PackageSpec) -> Result<Vec<Package>, Verdict> {
        Ok(named(&spec.name, search(context, &spec.name)?))
    }

    fn offered_providers(&self, context: &mut Context, name: &str) -> Result<Vec<String>, Verdict> {
        Ok(search(context, name)?
            .into_iter()
            .map(|package| package.name)
            .collect())
    }

    fn word_to_install(&self, spec: &PackageSpec, offered: &Package) -> String {
        if spec.version.is_some() {
            offered.to_string()
        } else {
            spec.name.clone()
        }
    }

    fn word_to_remove(&self, installed: &Package) -> String {
        installed.name.clone()
    }

    fn install(&self, context: &mut Context, words: &[&str], _: Needs) -> Result<Exit, Verdict> {
        run(context, &[&["apk", "add"], words].concat(), Sink::Spool)
    }

    fn remove(&self, context: &mut Context, words: &[&str]) -> Result<Exit, Verdict> {
        run(context, &[&["apk", "del"], words].concat(), Sink::Spool)
    }
}
