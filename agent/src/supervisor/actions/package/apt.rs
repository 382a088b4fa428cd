//! apt and dpkg.

use dialhome_shared::step::{PackageSpec, Verdict};

use super::compare::{self, Needs, Package, Request, VersionRule};
use super::manager::{Database, Manager, ask, must, run};
use crate::supervisor::changes::Context;
use crate::supervisor::executor::{Exit, Sink};

/// Keeps apt from reading an unknown name as a regular expression.
const NAMES_ONLY: &str = "--option=APT::Cmd::Pattern-Only=true";
const CHANGE: [&str; 6] = [
    "apt-get",
    "-y",
    "-q",
    NAMES_ONLY,
    "--option=Dpkg::Options::=--force-confdef",
    "--option=Dpkg::Options::=--force-confold",
];
/// dpkg-query exits with 1 when it does not know the name.
const QUERY_CODES: [i32; 2] = [0, 1];

pub struct Apt {
    /// Also stands for `all`, as it does within apt.
    native_arch: String,
}

impl Apt {
    pub fn new(context: &mut Context) -> Result<Self, Verdict> {
        let answer = ask(context, &["dpkg", "--print-architecture"], &[0])?;
        Ok(Self {
            native_arch: answer.lines().last().unwrap_or_default().to_owned(),
        })
    }

    fn package(&self, name: &str, version: &str, arch: &str) -> Package {
        let arch = if arch == "all" {
            &self.native_arch
        } else {
            arch
        };
        Package {
            is_native: arch == self.native_arch,
            ..Package::new(name, version, arch)
        }
    }

    fn parse_status(&self, line: &str) -> Option<Package> {
        let ["package", name, version, arch, wish, _, status] =
            line.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let is_finished = matches!(status, "installed" | "triggers-pending");
        is_on_disk(status).then(|| Package {
            is_held: wish == "hold",
            unfinished: (!is_finished).then(|| status.to_owned()),
            ..self.package(name, version, arch)
        })
    }

    /// Reads `apt-cache policy`: a heading `NAME[:ARCH]:`, then indented lines, of which `VERSION PRIORITY` count.
    fn parse_policy(&self, policy: &str, spec: &PackageSpec) -> Vec<Package> {
        let mut offered = Vec::new();
        let mut arch = None;
        for line in policy.lines() {
            if let Some(heading) = line.strip_suffix(':').filter(|_| !line.starts_with(' ')) {
                let (name, its_arch) = heading.split_once(':').unwrap_or((heading, "all"));
                arch = (name == spec.name).then_some(its_arch);
            }
            let words: Vec<&str> = line.trim_start_matches([' ', '*']).split(' ').collect();
            match (arch, &words[..]) {
                // What is listed then is only left over, or pinned away.
                (_, ["Candidate:", "(none)"]) if spec.version.is_none() => arch = None,
                (Some(arch), [version, priority, ..])
                    if !version.ends_with(':') && priority.parse::<i32>().is_ok() =>
                {
                    offered.push(self.package(&spec.name, version, arch));
                }
                _ => {}
            }
        }
        offered
    }
}

fn is_on_disk(status: &str) -> bool {
    !matches!(status, "not-installed" | "config-files")
}

fn change(context: &mut Context, verb: &[&str], words: &[&str]) -> Result<Exit, Verdict> {
    let command = [&CHANGE, verb, words].concat();
    let exit = run(context, &command, Sink::Spool)?;
    if exit.code == 0 || !exit.output.contains("dpkg was interrupted") {
        return Ok(exit);
    }
    run(
        context,
        &[
            "dpkg",
            "--force-confdef",
            "--force-confold",
            "--configure",
            "-a",
        ],
        Sink::Spool,
    )?;
    run(context, &command, Sink::Spool)
}

impl Database for Apt {
    fn interpret(&self, spec: PackageSpec) -> Result<PackageSpec, String> {
        let arch = match spec.arch.as_deref() {
            Some("all" | "native") => Some(self.native_arch.clone()),
            Some("any") => None,
            _ => spec.arch,
        };
        Ok(PackageSpec { arch, ..spec })
    }

    fn installed(&self, context: &mut Context, name: &str) -> Result<Vec<Package>, Verdict> {
        let format = "package ${Package} ${Version} ${Architecture} ${Status}\n";
        let answer = ask(
            context,
            &["dpkg-query", "-W", "-f", format, name],
            &QUERY_CODES,
        )?;
        Ok(answer
            .lines()
            .filter_map(|line| self.parse_status(line))
            .collect())
    }

    fn installed_providers(
        &self,
        context: &mut Context,
        name: &str,
    ) -> Result<Vec<String>, Verdict> {
        let format = "${db:Status-Status},${Package},${Provides}\n";
        let answer = ask(context, &["dpkg-query", "-W", "-f", format], &QUERY_CODES)?;
        let provider = |line: &str| {
            let mut fields = line.split(',');
            let package = fields
                .next()
                .filter(|status| is_on_disk(status))
                .and(fields.next())?;
            fields
                .any(|field| field.split_whitespace().next() == Some(name))
                .then(|| package.to_owned())
        };
        Ok(answer.lines().filter_map(provider).collect())
    }
}

impl Manager for Apt {
    fn program(&self) -> &'static str {
        "apt-get"
    }

    fn database(&self) -> &dyn Database {
        self
    }

    fn version_rule(&self) -> VersionRule {
        compare::is_whole_version
    }

    fn refresh(&self) -> &'static [&'static str] {
        &["apt-get", "-y", "-q", "update"]
    }

    fn offered(&self, context: &mut Context, spec: &PackageSpec) -> Result<Vec<Package>, Verdict> {
        let name = PackageSpec {
            version: None,
            ..spec.clone()
        }
        .to_string();
        Ok(self.parse_policy(
            &ask(context, &["apt-cache", NAMES_ONLY, "policy", &name], &[0])?,
            spec,
        ))
    }

    fn offered_providers(&self, context: &mut Context, name: &str) -> Result<Vec<String>, Verdict> {
        let answer = ask(
            context,
            &["apt-cache", NAMES_ONLY, "showpkg", name],
            &[0, 100],
        )?;
        let lines = answer
            .lines()
            .skip_while(|line| line.strip_prefix("Package: ") != Some(name));
        let lines = lines
            .skip_while(|line| !line.starts_with("Reverse Provides:"))
            .skip(1);
        let names =
            lines.map_while(|line| line.split(' ').next().filter(|word| !word.ends_with(':')));
        Ok(names.map(str::to_owned).collect())
    }

    fn newer_version(
        &self,
        context: &mut Context,
        request: &Request,
    ) -> Result<Option<String>, Verdict> {
        let policy = ask(
            context,
            &["apt-cache", NAMES_ONLY, "policy", &request.spec.to_string()],
            &[0],
        )?;
        let candidate = policy
            .lines()
            .find_map(|line| line.trim().strip_prefix("Candidate: "));
        let is_installed = |version| {
            request
                .current()
                .any(|own| compare::is_whole_version(version, &own.version))
        };
        Ok(candidate
            .filter(|version| *version != "(none)" && !is_installed(version))
            .map(str::to_owned))
    }

    fn is_held(&self, _: &mut Context, request: &Request) -> Result<bool, Verdict> {
        Ok(request.current().any(|package| package.is_held))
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
                "apt-mark",
                if is_held { "hold" } else { "unhold" },
                &spec.to_string(),
            ],
        )
    }

    fn word_to_install(&self, spec: &PackageSpec, offered: &Package) -> String {
        PackageSpec {
            version: spec.version.as_ref().map(|_| offered.version.clone()),
            ..spec.clone()
        }
        .to_string()
    }

    fn word_to_remove(&self, installed: &Package) -> String {
        format!("{}:{}", installed.name, installed.arch)
    }

    fn install(
        &self,
        context: &mut Context,
        words: &[&str],
        needs: Needs,
    ) -> Result<Exit, Verdict> {
        let mut verb = vec!["install"];
        verb.extend(needs.downgrade.then_some("--allow-downgrades"));
        verb.extend(needs.reinstall.then_some("--reinstall"));
        change(context, &verb, words)
    }

    fn remove(&self, context: &mut Context, words: &[&str]) -> Result<Exit, Verdict> {
        change(context, &["remove"], words)
    }
}
