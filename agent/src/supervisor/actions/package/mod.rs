//! `package`. It reads what is installed, and has the manager change what differs.

mod apk;
mod apt;
mod compare;
mod dnf;
mod holds;
mod manager;
mod rpm;
mod rpm_version;
mod yum;
mod zypper;

use std::cell::OnceCell;
use std::rc::Rc;

use dialhome_shared::step::actions::package::Package;
use dialhome_shared::step::{PackageSpec, Verdict};

use crate::supervisor::changes::{Comparison, Context};
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{failed, unmet};
use compare::{Needs, Request};
use holds::Holds;
use manager::Manager;
pub use manager::run as run_manager;

/// Photon has `yum` and Azure Linux has `dnf` as names for tdnf, so that comes first.
const PROGRAMS: [&str; 7] = ["apt-get", "tdnf", "dnf", "zypper", "microdnf", "yum", "apk"];

pub struct Task<'a> {
    package: &'a Package,
    /// What went wrong with the one refresh of the indexes, once that has been made.
    refreshed: OnceCell<Option<String>>,
}

impl<'a> Task<'a> {
    pub fn new(package: &'a Package) -> Self {
        Self {
            package,
            refreshed: OnceCell::new(),
        }
    }

    /// One dead repository fails a refresh, yet the package may come from another. So this only says what failed.
    fn refresh(
        &self,
        context: &mut Context,
        manager: &dyn Manager,
    ) -> Result<Option<String>, Verdict> {
        if self.refreshed.get().is_none() && !context.is_preview() {
            let exit = manager::run(context, manager.refresh(), Sink::Spool)?;
            let error = manager::refresh_error(&exit);
            self.refreshed.get_or_init(|| {
                error.map(|line| format!("not every index could be refreshed: {line}"))
            });
        }
        Ok(self.refreshed.get().cloned().flatten())
    }
}

pub fn compare(context: &mut Context, task: &Task, found: &mut Comparison) -> Result<(), Verdict> {
    let Package {
        names,
        present,
        is_latest,
        version,
        hold,
    } = task.package;
    let present = *present;
    let shared = find_manager(context)?;
    let manager = shared.as_ref();
    let mut requests = Vec::new();
    for name in names {
        let spec = PackageSpec::parse(name)
            .and_then(|spec| manager.database().interpret(spec))
            .map_err(failed)?;
        let spec = PackageSpec {
            version: version.clone().or(spec.version),
            ..spec
        };
        let mut request = read(context, manager, spec, present)?;
        if present
            && request.may_be_virtual(&[])
            && let Some(substitute) = manager
                .database()
                .installed_substitute(context, &request.spec.name)?
        {
            request = read_provider(context, manager, substitute, &request.spec.name)?;
        }
        requests.push(request);
    }
    if *is_latest {
        // With an index that is missing, nobody can say that a package is the latest.
        task.refresh(context, manager)?
            .map_or(Ok(()), |trouble| Err(failed(trouble)))?;
        for request in requests.iter_mut().filter(|request| request.is_met()) {
            request.spec.version = manager.newer_version(context, request)?;
        }
    }
    let may_move_held = version.is_some() || hold.is_some();
    holds::check(context, manager, &requests, may_move_held)?;
    let words = if present {
        to_install(context, task, manager, &mut requests)?
    } else {
        let unwanted = requests.iter().flat_map(Request::matching);
        unwanted
            .map(|package| manager.word_to_remove(package))
            .collect()
    };
    for request in &requests {
        note_on_providers(context, manager, request)?
            .into_iter()
            .for_each(|note| found.note(note));
    }
    let holds = match may_move_held {
        true => Holds::read(context, manager, &requests, *hold)?,
        false => Holds::default(),
    };
    if words.is_empty() {
        holds.compare(&shared, found);
        return Ok(());
    }

    let lacking = requests.iter().filter(|request| !request.is_met());
    let lacking: Vec<String> = lacking.map(|request| request.spec.to_string()).collect();
    let task = format!(
        "{} {}",
        if present { "install" } else { "remove" },
        lacking.join(" ")
    );
    let needs = Needs::of(&requests, *is_latest);
    let holding = if *hold == Some(true) { ", on hold" } else { "" };
    found.differs(format!("{task}{holding}"), move |context| {
        let manager = shared.as_ref();
        holds.around(context, manager, |context| {
            change(context, manager, requests, &words, needs, &task)
        })
    });
    Ok(())
}

/// That of the node's package manager.
pub fn program(context: &Context) -> Result<&'static str, Verdict> {
    let found = context.launcher.first_of(&PROGRAMS, |program| program);
    found.copied().ok_or_else(|| {
        failed("this node has none of apt-get, dnf, yum, tdnf, microdnf, zypper and apk; install the package with a `run` step")
    })
}

fn find_manager(context: &mut Context) -> Result<Rc<dyn Manager>, Verdict> {
    Ok(match program(context)? {
        "apt-get" => Rc::new(apt::Apt::new(context)?),
        "dnf" => Rc::new(dnf::Dnf),
        "zypper" => Rc::new(zypper::Zypper),
        "yum" => Rc::new(yum::Program::Yum),
        "tdnf" => Rc::new(yum::Program::Tdnf),
        "microdnf" => Rc::new(yum::Program::Microdnf),
        _ => Rc::new(apk::Apk),
    })
}

fn read(
    context: &mut Context,
    manager: &dyn Manager,
    spec: PackageSpec,
    present: bool,
) -> Result<Request, Verdict> {
    let installed = manager.database().installed(context, &spec.name)?;
    let request = Request {
        spec,
        present,
        installed,
        provides: None,
        is_version: manager.version_rule(),
    };
    request.check().map_err(failed)?;
    Ok(request)
}

/// The manager's words for what is missing. A name gets that far only if a package has exactly that name,
/// since each manager guesses at any other.
fn to_install(
    context: &mut Context,
    task: &Task,
    manager: &dyn Manager,
    requests: &mut [Request],
) -> Result<Vec<String>, Verdict> {
    if requests.iter().all(Request::is_met) {
        return Ok(Vec::new());
    }
    let trouble = task.refresh(context, manager)?;
    let mut words = Vec::new();
    for request in requests.iter_mut().filter(|request| !request.is_met()) {
        let mut offered = manager.offered(context, &request.spec)?;
        // An index that is missing may hold a package of that very name.
        if trouble.is_none()
            && request.may_be_virtual(&offered)
            && let Some(provider) = provider_of(context, manager, &request.spec.name)?
        {
            *request = provider;
            offered = manager.offered(context, &request.spec)?;
        }
        if request.is_met() {
            continue;
        }
        let Some(chosen) = request.choose(&offered) else {
            let providers = manager.offered_providers(context, &request.spec.name)?;
            let stale = context.is_preview().then(|| {
                format!(
                    "a run would refresh the indexes, and would install {} if they then offer it",
                    request.spec
                )
            });
            let causes = [
                Some(request.not_offered(&offered, &providers)),
                trouble,
                stale,
            ];
            return Err(unmet(
                causes.into_iter().flatten().collect::<Vec<_>>().join("; "),
            ));
        };
        if !chosen.is_native {
            request.spec.arch = Some(chosen.arch.clone());
        }
        if !request.is_met() {
            words.push(manager.word_to_install(&request.spec, chosen));
        }
    }
    Ok(words)
}

/// What a name that no package has stands for: an installed package that provides it, or the only one on offer.
fn provider_of(
    context: &mut Context,
    manager: &dyn Manager,
    name: &str,
) -> Result<Option<Request>, Verdict> {
    let provider = match manager
        .database()
        .installed_providers(context, name)?
        .into_iter()
        .next()
    {
        Some(installed) => Some(installed),
        None => compare::only_name(manager.offered_providers(context, name)?),
    };
    provider
        .map(|provider| read_provider(context, manager, provider, name))
        .transpose()
}

fn read_provider(
    context: &mut Context,
    manager: &dyn Manager,
    provider: String,
    name: &str,
) -> Result<Request, Verdict> {
    let request = read(
        context,
        manager,
        PackageSpec {
            name: provider,
            arch: None,
            version: None,
        },
        true,
    )?;
    Ok(Request {
        provides: Some(name.to_owned()),
        ..request
    })
}

/// Tells of a package that provides a name of the step. Fails if one that was chosen for that does not.
fn note_on_providers(
    context: &mut Context,
    manager: &dyn Manager,
    request: &Request,
) -> Result<Option<String>, Verdict> {
    let package = &request.spec.name;
    if !request.present {
        return Ok(request.what_stays(&manager.database().installed_providers(context, package)?));
    }
    let Some(name) = &request.provides else {
        return Ok(None);
    };
    if request.is_met()
        && !manager
            .database()
            .installed_providers(context, name)?
            .contains(package)
    {
        return Err(failed(format!(
            "only another version of {package} provides `{name}`; ask for it as {package}=VERSION"
        )));
    }
    Ok(Some(format!("{package} provides `{name}`")))
}

/// Reads the result back itself, to give the cause in the manager's terms.
fn change(
    context: &mut Context,
    manager: &dyn Manager,
    mut requests: Vec<Request>,
    words: &[String],
    needs: Needs,
    task: &str,
) -> Result<(), Verdict> {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let exit = if requests.iter().all(|request| request.present) {
        manager.install(context, &words, needs)?
    } else {
        manager.remove(context, &words)?
    };
    let mut changed = false;
    for request in &mut requests {
        let installed = manager.database().installed(context, &request.spec.name)?;
        changed |= installed != request.installed;
        request.installed = installed;
    }
    let command = format!("`{} {task}`", manager.program());
    if !manager.is_success(exit.code) {
        return Err(Verdict {
            changed,
            ..manager::failure(&command, &exit)
        });
    }
    match requests.iter().find(|request| !request.is_met()) {
        Some(left) => {
            let message = format!(
                "{command} reported success, but {}; see its output",
                left.difference()
            );
            Err(Verdict {
                changed,
                ..failed(message)
            })
        }
        None => Ok(()),
    }
}
