//! zypper.

use dialhome_shared::step::{PackageSpec, Verdict};

use super::compare::{Needs, Package, Request};
use super::manager::{Database, Manager, ask, must, run};
use super::rpm::{self, Rpm};
use super::rpm_version;
use crate::supervisor::changes::Context;
use crate::supervisor::executor::{Exit, Sink};

const ZYPPER: [&str; 2] = ["zypper", "--non-interactive"];
const NOTHING_FOUND: i32 = 104;
const REPOSITORY_SKIPPED: i32 = 106;

pub struct Zypper;

fn search(context: &mut Context, words: &[&str]) -> Result<Vec<Package>, Verdict> {
    let search = [
        "--no-refresh",
        "--xmlout",
        "search",
        "--details",
        "--match-exact",
        "--type",
        "package",
    ];
    let answer = ask(
        context,
        &[&ZYPPER[..], &search, words].concat(),
        &[0, NOTHING_FOUND, REPOSITORY_SKIPPED],
    )?;
    // By the line, because stderr is mixed in.
    Ok(answer.lines().filter_map(package).collect())
}

fn package(element: &str) -> Option<Package> {
    let document = roxmltree::Document::parse(element).ok()?;
    let element = document.root_element();
    Some(Package::new(
        element.attribute("name")?,
        element.attribute("edition")?,
        element.attribute("arch")?,
    ))
}

impl Manager for Zypper {
    fn program(&self) -> &'static str {
        "zypper"
    }

    fn database(&self) -> &dyn Database {
        &Rpm
    }

    fn refresh(&self) -> &'static [&'static str] {
        &["zypper", "--non-interactive", "refresh"]
    }

    fn offered(&self, context: &mut Context, spec: &PackageSpec) -> Result<Vec<Package>, Verdict> {
        search(context, &[&spec.name])
    }

    fn offered_providers(&self, context: &mut Context, name: &str) -> Result<Vec<String>, Verdict> {
        search(context, &["--provides", "--case-sensitive", name]).map(rpm::names)
    }

    /// zypper's own list keeps to the vendor and to priorities, but leaves out what is held.
    fn newer_version(
        &self,
        context: &mut Context,
        request: &Request,
    ) -> Result<Option<String>, Verdict> {
        if self.is_held(context, request)? {
            return Ok(rpm_version::newer(
                request,
                &self.offered(context, &request.spec)?,
            ));
        }
        let words = [&ZYPPER[..], &["--no-refresh", "--xmlout", "list-updates"]].concat();
        let answer = ask(context, &words, &[0, REPOSITORY_SKIPPED])?;
        let updates = answer.split("<update ").skip(1).filter_map(|rest| {
            package(&format!(
                "<update {}/>",
                rest.split_once('>')?.0.trim_end_matches('/')
            ))
        });
        Ok(rpm_version::newer(request, &updates.collect::<Vec<_>>()))
    }

    fn is_held(&self, context: &mut Context, request: &Request) -> Result<bool, Verdict> {
        let table = ask(
            context,
            &[&ZYPPER[..], &["--no-abbrev", "locks"]].concat(),
            &[0],
        )?;
        Ok(table
            .lines()
            .any(|row| row.split('|').nth(1).map(str::trim) == Some(&request.spec.name)))
    }

    fn set_held(
        &self,
        context: &mut Context,
        spec: &PackageSpec,
        is_held: bool,
    ) -> Result<(), Verdict> {
        must(
            context,
            &[
                &ZYPPER[..],
                &[if is_held { "addlock" } else { "removelock" }, &spec.name],
            ]
            .concat(),
        )
    }

    fn word_to_install(&self, spec: &PackageSpec, offered: &Package) -> String {
        let version = spec
            .version
            .as_ref()
            .map(|asked| format!("={}", rpm::with_epoch(asked, offered)));
        format!(
            "{}{}{}",
            spec.name,
            rpm::arch_suffix(spec),
            version.unwrap_or_default()
        )
    }

    fn word_to_remove(&self, installed: &Package) -> String {
        format!(
            "{}.{}={}",
            installed.name, installed.arch, installed.version
        )
    }

    fn install(
        &self,
        context: &mut Context,
        words: &[&str],
        needs: Needs,
    ) -> Result<Exit, Verdict> {
        let down: &[&str] = if needs.downgrade {
            &["--oldpackage"]
        } else {
            &[]
        };
        run(
            context,
            &[&ZYPPER, &["install", "--name"], down, words].concat(),
            Sink::Spool,
        )
    }

    fn remove(&self, context: &mut Context, words: &[&str]) -> Result<Exit, Verdict> {
        run(
            context,
            &[&ZYPPER, &["remove", "--name"], words].concat(),
            Sink::Spool,
        )
    }

    /// 100 to 103 tell of patches, and of a reboot or a restart that is due.
    fn is_success(&self, code: i32) -> bool {
        matches!(code, 0 | 100..=103 | REPOSITORY_SKIPPED)
    }
}
