//! apk.

use dialhome_shared::step::{PackageSpec, Verdict};

use super::compare::{Needs, Package, Request};
use super::manager::{Database, Manager, ask, must, run};
use crate::supervisor::changes::Context;
use crate::supervisor::executor::{Exit, Sink};

const WORLD: &str = "/etc/apk/world";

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

impl Database for Apk {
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
}

impl Manager for Apk {
    fn program(&self) -> &'static str {
        "apk"
    }

    fn database(&self) -> &dyn Database {
        self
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

    /// `apk version` prints `NAME-VERSION < NEWER`.
    fn newer_version(
        &self,
        context: &mut Context,
        request: &Request,
    ) -> Result<Option<String>, Verdict> {
        let answer = ask(context, &["apk", "version", &request.spec.name], &[0])?;
        let newer = answer
            .lines()
            .find_map(|line| line.split_once(" < ")?.1.split_whitespace().next());
        Ok(newer.map(str::to_owned))
    }

    /// A package that was asked for with a version stays at it.
    fn is_held(&self, _: &mut Context, request: &Request) -> Result<bool, Verdict> {
        let world = std::fs::read_to_string(WORLD).unwrap_or_default();
        Ok(world.split_whitespace().any(|word| {
            word.split_once('=')
                .is_some_and(|(name, _)| name == request.spec.name)
        }))
    }

    fn set_held(
        &self,
        context: &mut Context,
        spec: &PackageSpec,
        is_held: bool,
    ) -> Result<(), Verdict> {
        let own = self
            .installed(context, &spec.name)?
            .pop()
            .filter(|_| is_held);
        must(
            context,
            &[
                "apk",
                "add",
                &own.map_or(spec.name.clone(), |own| own.to_string()),
            ],
        )
    }

    fn refuses_to_move_held(&self) -> bool {
        false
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

    fn install(
        &self,
        context: &mut Context,
        words: &[&str],
        needs: Needs,
    ) -> Result<Exit, Verdict> {
        if needs.is_upgrade {
            let names = words.iter().filter_map(|word| word.split('=').next());
            let words: Vec<&str> = ["apk", "add", "--upgrade"]
                .into_iter()
                .chain(names)
                .collect();
            return run(context, &words, Sink::Spool);
        }
        run(context, &[&["apk", "add"], words].concat(), Sink::Spool)
    }

    fn remove(&self, context: &mut Context, words: &[&str]) -> Result<Exit, Verdict> {
        run(context, &[&["apk", "del"], words].concat(), Sink::Spool)
    }
}
