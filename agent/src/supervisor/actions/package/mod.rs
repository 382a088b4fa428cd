//! The `package` action. It reads what is installed, has the manager change what differs, and reads again.

mod apk;
mod apt;
mod compare;
mod dnf;
mod manager;
mod rpm;
mod zypper;

use dialhome_shared::step::{PackageSpec, Verdict};

use super::Context;
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{failed, succeeded};
use compare::{Needs, Request};
use manager::Manager;

pub fn ensure(context: &mut Context, names: &[String], present: bool) -> Result<Verdict, Verdict> {
    let manager = find_manager(context)?;
    let manager = manager.as_ref();
    let mut requests = Vec::new();
    for name in names {
        let spec = PackageSpec::parse(name)
            .and_then(|spec| manager.interpret(spec))
            .map_err(failed)?;
        let mut request = read(context, manager, spec, present)?;
        if present
            && request.may_be_virtual(&[])
            && let Some(substitute) = manager.installed_substitute(context, &request.spec.name)?
        {
            request = read_provider(context, manager, substitute, &request.spec.name)?;
        }
        requests.push(request);
    }
    let words = if present {
        to_install(context, manager, &mut requests)?
    } else {
        let unwanted = requests.iter().flat_map(Request::matching);
        unwanted
            .map(|package| manager.word_to_remove(package))
            .collect()
    };
    let changed = !words.is_empty();
    let mut message = Vec::new();
    if changed {
        let unmet = requests.iter().filter(|request| !request.is_met());
        let unmet: Vec<String> = unmet.map(|request| request.spec.to_string()).collect();
        let task = format!(
            "{} {}",
            if present { "install" } else { "remove" },
            unmet.join(" ")
        );
        if context.is_preview {
            message.push(format!("would {task}"));
        } else {
            change(context, manager, &mut requests, &words, &task)?;
        }
    }
    for request in &requests {
        let note = note_on_providers(context, manager, request);
        message.extend(note.map_err(|verdict| Verdict { changed, ..verdict })?);
    }
    Ok(succeeded(changed, message.join("; ")))
}

fn find_manager(context: &mut Context) -> Result<Box<dyn Manager>, Verdict> {
    match context
        .launcher
        .first_of(&["apt-get", "dnf", "zypper", "apk"], |program| program)
        .copied()
    {
        Some("apt-get") => Ok(Box::new(apt::Apt::new(context)?)),
        Some("dnf") => Ok(Box::new(dnf::Dnf)),
        Some("zypper") => Ok(Box::new(zypper::Zypper)),
        Some(_) => Ok(Box::new(apk::Apk)),
        None => Err(failed(
            "this node has none of apt-get, dnf, zypper and apk; install the package with a `run` step",
        )),
    }
}

fn read(
    context: &mut Context,
    manager: &dyn Manager,
    spec: PackageSpec,
    present: bool,
) -> Result<Request, Verdict> {
    let installed = manager.installed(context, &spec.name)?;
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
    manager: &dyn Manager,
    requests: &mut [Request],
) -> Result<Vec<String>, Verdict> {
    if requests.iter().all(Request::is_met) {
        return Ok(Vec::new());
    }
    let trouble = if context.is_preview {
        None
    } else {
        refresh(context, manager)?
    };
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
            let stale = context.is_preview.then(|| {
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
            return Err(failed(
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
        return Ok(request.what_stays(&manager.installed_providers(context, package)?));
    }
    let Some(name) = &request.provides else {
        return Ok(None);
    };
    if request.is_met()
        && !manager
            .installed_providers(context, name)?
            .contains(package)
    {
        return Err(failed(format!(
            "only another version of {package} provides `{name}`; ask for it as {package}=VERSION"
        )));
    }
    Ok(Some(format!("{package} provides `{name}`")))
}

/// One dead repository fails a refresh, yet the package may come from another. So this only says what failed.
fn refresh(context: &mut Context, manager: &dyn Manager) -> Result<Option<String>, Verdict> {
    let exit = manager::run(context, manager.refresh(), Sink::Spool)?;
    Ok(manager::refresh_error(&exit)
        .map(|line| format!("not every index could be refreshed: {line}")))
}

fn change(
    context: &mut Context,
    manager: &dyn Manager,
    requests: &mut [Request],
    words: &[String],
    task: &str,
) -> Result<(), Verdict> {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let exit = if requests.iter().all(|request| request.present) {
        manager.install(context, &words, Needs::of(requests))?
    } else {
        manager.remove(context, &words)?
    };
    let mut changed = false;
    for request in requests.iter_mut() {
        let installed = manager.installed(context, &request.spec.name)?;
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
        Some(unmet) => {
            let message = format!(
                "{command} reported success, but {}; see its output",
                unmet.difference()
            );
            Err(Verdict {
                changed,
                ..failed(message)
            })
        }
        None => Ok(()),
    }
}
