//! What dnf and zypper share: rpm's database, architectures and versions.

use dialhome_shared::step::{PackageSpec, Verdict};

use super::compare::Package;
use super::manager::{Database, failure, run};
use crate::supervisor::changes::Context;
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{failed, unmet};

const ARCHITECTURES: &str =
    "noarch x86_64 x86_64_v2 x86_64_v3 i386 i586 i686 aarch64 armv7hl ppc64le s390x riscv64";

pub fn is_arch(word: &str) -> bool {
    ARCHITECTURES.split(' ').any(|arch| arch == word)
}

pub struct Rpm;

impl Database for Rpm {
    /// Also takes rpm's own `NAME.ARCH`.
    fn interpret(&self, spec: PackageSpec) -> Result<PackageSpec, String> {
        match (&spec.arch, spec.name.rsplit_once('.')) {
            (Some(arch), _) if !is_arch(arch) => Err(format!(
                "`{arch}` in `{spec}` is not one of rpm's architectures, such as x86_64 or noarch; for a module or \
             a pattern, use a `run` step"
            )),
            (None, Some((name, arch))) if is_arch(arch) => Ok(PackageSpec {
                name: name.to_owned(),
                arch: Some(arch.to_owned()),
                version: spec.version,
            }),
            _ => Ok(spec),
        }
    }

    fn installed(&self, context: &mut Context, name: &str) -> Result<Vec<Package>, Verdict> {
        query(context, &[name])
    }

    fn installed_providers(
        &self,
        context: &mut Context,
        name: &str,
    ) -> Result<Vec<String>, Verdict> {
        Ok(names(query(context, &["--whatprovides", name])?))
    }

    /// One that both provides the name and conflicts with it, as `curl-minimal` does with `curl`.
    fn installed_substitute(
        &self,
        context: &mut Context,
        name: &str,
    ) -> Result<Option<String>, Verdict> {
        for provider in self.installed_providers(context, name)? {
            let conflicts = run(
                context,
                &["rpm", "-q", "--conflicts", &provider],
                Sink::Quiet,
            )?;
            if conflicts
                .unmasked
                .lines()
                .any(|line| line.split(' ').next() == Some(name))
            {
                return Ok(Some(provider));
            }
        }
        Ok(None)
    }
}

fn query(context: &mut Context, words: &[&str]) -> Result<Vec<Package>, Verdict> {
    let format = "package %{NAME} %{EPOCHNUM}:%{VERSION}-%{RELEASE} %{ARCH}\n";
    let exit = run(
        context,
        &[&["rpm", "-q", "--queryformat", format], words].concat(),
        Sink::Quiet,
    )?;
    // With a database that it cannot open, rpm still says "not installed", and with the same exit code.
    let error = exit.output.lines().find(|line| line.starts_with("error: "));
    match error {
        Some(line) if exit.code != 0 => {
            Err(failed(format!("rpm cannot tell what is installed: {line}")))
        }
        _ if exit.code > 1 => Err(failure("a query with `rpm`", &exit)),
        _ => Ok(parse(&exit.unmasked)),
    }
}

/// Reads the lines that say `package NAME VERSION ARCH`.
pub fn parse(answer: &str) -> Vec<Package> {
    let package = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        ["package", name, version, arch] if arch != "src" => {
            Some(Package::new(name, version, arch))
        }
        _ => None,
    };
    answer.lines().filter_map(package).collect()
}

pub fn names(packages: Vec<Package>) -> Vec<String> {
    packages.into_iter().map(|package| package.name).collect()
}

/// The asked version with the package's epoch. A release that was left out stays the manager's choice.
pub fn with_epoch(asked: &str, package: &Package) -> String {
    let epoch = package
        .version
        .split_once(':')
        .map_or("0", |(epoch, _)| epoch);
    format!(
        "{epoch}:{}",
        asked.split_once(':').map_or(asked, |(_, rest)| rest)
    )
}

/// `.ARCH`, if the step gives one.
pub fn arch_suffix(spec: &PackageSpec) -> String {
    spec.arch
        .as_ref()
        .map(|arch| format!(".{arch}"))
        .unwrap_or_default()
}

/// `None` if the manager has no such command.
fn versionlocks(context: &mut Context, program: &str) -> Result<Option<String>, Verdict> {
    let exit = run(
        context,
        &[
            program,
            "-q",
            "--cacheonly",
            "--disablerepo=*",
            "versionlock",
            "list",
        ],
        Sink::Quiet,
    )?;
    match exit.code {
        0 => Ok(Some(exit.unmasked)),
        _ if exit.unmasked.contains("No such command") => Ok(None),
        _ => Err(failure(&format!("`{program} versionlock`"), &exit)),
    }
}

pub fn check_has_versionlock(
    context: &mut Context,
    program: &str,
    plugin: &str,
) -> Result<(), Verdict> {
    let lacking = || {
        unmet(format!(
            "{program} holds packages only with a plugin; install {plugin} in an earlier step"
        ))
    };
    versionlocks(context, program)?
        .map(drop)
        .ok_or_else(lacking)
}

/// dnf 4 lists `NAME-EPOCH:VERSION-RELEASE.*`, yum `EPOCH:NAME-VERSION-RELEASE.*`, and dnf 5 `Package name: NAME`.
pub fn is_versionlocked(context: &mut Context, program: &str, name: &str) -> Result<bool, Verdict> {
    let is_its = |line: &str| {
        let own = line
            .rsplitn(3, '-')
            .nth(2)
            .map(|own| own.split_once(':').map_or(own, |(_, own)| own));
        line.strip_prefix("Package name: ").or(own) == Some(name)
    };
    Ok(versionlocks(context, program)?
        .is_some_and(|listed| listed.lines().map(str::trim).any(is_its)))
}
