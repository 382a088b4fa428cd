//! dnf.

use dialhome_shared::step::{PackageSpec, Verdict};

use super::compare::{Needs, Package, Request};
use super::manager::{Database, Manager, ask, must, run};
use super::rpm::{self, Rpm};
use super::rpm_version;
use crate::supervisor::changes::Context;
use crate::supervisor::executor::{Exit, Sink};

/// Left to wait by itself, dnf would let the step time out with no cause.
const NO_WAITING: &str = "--setopt=exit_on_lock=True";
/// Or it installs, in place of the package that is named, one that claims to succeed it.
const NO_SUCCESSORS: &str = "--setopt=obsoletes=False";

/// A hold hides every other version.
const NO_HOLDS: &str = "--disableplugin=versionlock";

pub struct Dnf;

fn search(context: &mut Context, words: &[&str]) -> Result<Vec<Package>, Verdict> {
    let format = "package %{name} %{epoch}:%{version}-%{release} %{arch}\n";
    let offline: &[&str] = if context.is_preview() {
        &["--cacheonly"]
    } else {
        &[]
    };
    let command = [
        &["dnf", "-y", NO_WAITING, NO_HOLDS],
        offline,
        &["repoquery", "--queryformat", format],
        words,
    ];
    Ok(rpm::parse(&ask(context, &command.concat(), &[0])?))
}

impl Manager for Dnf {
    fn program(&self) -> &'static str {
        "dnf"
    }

    fn database(&self) -> &dyn Database {
        &Rpm
    }

    fn refresh(&self) -> &'static [&'static str] {
        &["dnf", "-y", NO_WAITING, "--refresh", "makecache"]
    }

    fn offered(&self, context: &mut Context, spec: &PackageSpec) -> Result<Vec<Package>, Verdict> {
        search(context, &[&spec.name])
    }

    fn offered_providers(&self, context: &mut Context, name: &str) -> Result<Vec<String>, Verdict> {
        search(context, &["--whatprovides", name]).map(rpm::names)
    }

    fn newer_version(
        &self,
        context: &mut Context,
        request: &Request,
    ) -> Result<Option<String>, Verdict> {
        Ok(rpm_version::newer(
            request,
            &search(context, &["--upgrades", &request.spec.name])?,
        ))
    }

    fn check_can_hold(&self, context: &mut Context) -> Result<(), Verdict> {
        rpm::check_has_versionlock(context, "dnf", "python3-dnf-plugin-versionlock")
    }

    fn is_held(&self, context: &mut Context, request: &Request) -> Result<bool, Verdict> {
        rpm::is_versionlocked(context, "dnf", &request.spec.name)
    }

    fn set_held(
        &self,
        context: &mut Context,
        spec: &PackageSpec,
        is_held: bool,
    ) -> Result<(), Verdict> {
        let verb = if is_held { "add" } else { "delete" };
        must(
            context,
            &["dnf", "-y", NO_WAITING, "versionlock", verb, &spec.name],
        )
    }

    fn word_to_install(&self, spec: &PackageSpec, offered: &Package) -> String {
        let arch = rpm::arch_suffix(spec);
        let Some(asked) = &spec.version else {
            return format!("{}{arch}", spec.name);
        };
        // An architecture can only follow a release.
        let any_release = if arch.is_empty() || asked.contains('-') {
            ""
        } else {
            "-*"
        };
        format!(
            "{}-{}{any_release}{arch}",
            spec.name,
            rpm::with_epoch(asked, offered)
        )
    }

    fn word_to_remove(&self, installed: &Package) -> String {
        format!(
            "{}-{}.{}",
            installed.name,
            rpm::with_epoch(&installed.version, installed),
            installed.arch
        )
    }

    fn install(&self, context: &mut Context, words: &[&str], _: Needs) -> Result<Exit, Verdict> {
        run(
            context,
            &[&["dnf", "-y", NO_WAITING, NO_SUCCESSORS, "install"], words].concat(),
            Sink::Spool,
        )
    }

    fn remove(&self, context: &mut Context, words: &[&str]) -> Result<Exit, Verdict> {
        run(
            context,
            &[&["dnf", "-y", NO_WAITING, "remove"], words].concat(),
            Sink::Spool,
        )
    }
}
