//! Confirms a step's suspects, or rules them out. Each probe is short, and only reads.

mod case;
mod contents;
mod dns;
mod fetches;
mod locks;
mod logs;
mod network;
mod origin;
mod packages;
mod paths;
mod permissions;
mod ports;
mod programs;
mod requests;
mod routes;
mod service;
mod system;
mod tls;

use dialhome_shared::causes::Problem::*;
use dialhome_shared::causes::{self, Inspection, Observation, Suspect, subjects};

use super::scene::{MASK, Scene};
use case::{Case, Probed};

/// A step that runs commands on another host, or in another root, may complain of what is there.
fn probe(case: &Case) -> Probed {
    let is_of_files = matches!(
        case.suspect.problem,
        FileMissing
            | CommandNotFound
            | PermissionDenied
            | UserUnknown
            | GroupUnknown
            | UnitUnknown
            | PackageUnknown
            | LibraryMissing
            | ModuleMissing
    );
    let elsewhere = ["ssh", "chroot", "nsenter", "docker", "podman"]
        .into_iter()
        .find(|program| case.scene.calls(program));
    let copies = ["scp", "rsync"]
        .into_iter()
        .find(|program| case.scene.calls(program));
    let names_itself = |program: &&str| {
        case.subject() == *program || case.says("identity file") || case.says("docker.sock")
    };
    match (
        probe_here(case),
        elsewhere.filter(|program| is_of_files && !names_itself(program)),
        copies.filter(|_| is_of_files),
    ) {
        (Ok(found), Some(program), _) => Ok(Observation {
            is_confirmed: false,
            evidence: format!(
                "{}\nthis is true on the node, but the error may come from where {program} runs its command",
                found.evidence
            ),
            ..found
        }),
        (Err(here), Some(program), _) | (Err(here), _, Some(program)) => {
            let hosts = subjects::words(case.scene.command())
                .into_iter()
                .find(|word| word.contains(['@', ':']));
            let host = hosts
                .and_then(|word| word.rsplit('@').next()?.split(':').next())
                .unwrap_or("its other end");
            case.unconfirmed(&format!(
                "on the node, {here}, so the same may be true where {program} connects: {host}"
            ))
        }
        (probed, ..) => probed,
    }
}

/// The probe for each problem. With none, only the program's own words speak for it.
fn probe_here(case: &Case) -> Probed {
    if case.suspect.subject.contains(MASK) {
        return case.unconfirmed("");
    }
    if let Some(found) = fetches::failed_before(case).or_else(|| routes::refused(case)) {
        return found;
    }
    match case.suspect.problem {
        NameUnknown | NoRoute | HostUnreachable | Refused | NoHandshake | NoAnswer | Dropped
        | Unreachable | IssuerUnknown | NoTrustStore | CertificateExpired | CertificateEarly
        | CertificateName | NotTls | TlsRefused | HttpNotFound | HttpDenied | HttpLimited
        | HttpFailed | ProxyRefuses | Redirected | LoginRefused | LoginMissing | HostKey => {
            network::probe(case)
        }
        ProxySetting => system::proxy_setting(case),
        SocketDead => ports::dead_socket(case),
        PortInUse => ports::in_use(case),
        AddressNotLocal => ports::not_local(case),
        PackageLock | LockHeld => locks::held(case),
        StaleLock => locks::left_behind(case),
        Busy => locks::busy(case),
        PackageUnknown | VersionUnknown => packages::unknown(case),
        RepositoryKey => packages::signing_key(case),
        PackageDatabase => packages::database(case),
        NotWhatIsExpected | WebPage | Checksum | RepositoryDefinition | SyntaxError
        | ConfigInvalid | WindowsText => contents::probe(case),
        CommandNotFound => programs::command(case),
        InterpreterMissing | WrongArchitecture => programs::will_not_start(case),
        LibraryMissing => programs::library(case),
        NoAcl => programs::by_name(case, "setfacl")
            .and_then(|_| case.confirmed("the node has no setfacl".to_owned())),
        HeaderMissing => programs::header(case),
        ModuleMissing => programs::module(case),
        NeedsBash => programs::shell(case),
        PermissionDenied => permissions::denied(case),
        NeedsPrivilege | SudoPassword => permissions::privilege(case),
        UnsafeRights => permissions::unsafe_rights(case),
        FileMissing | BrokenLink => {
            permissions::hidden(case).unwrap_or_else(|| paths::missing(case))
        }
        AlreadyExists => paths::exists(case),
        WrongFileType => paths::wrong_type(case),
        MountedReadOnly => paths::read_only(case),
        DiskFull => paths::no_room(case),
        UserUnknown | GroupUnknown => system::account(case),
        UnitUnknown | UnitMasked => system::unit(case),
        NoSystemd => system::init(case),
        KernelFeature => system::kernel(case),
        DeviceMissing => system::device(case),
        LocaleMissing => system::locale(case),
        VariableUnset => system::variable(case),
        NoKubeconfig => system::kubeconfig(case),
        NoLoginShell => permissions::login_shell(case),
        ClockBehind => system::clock(case),
        _ => case.unconfirmed(""),
    }
}

/// Calls `answer` with all that is known, after each probe.
pub fn run(scene: &Scene, answer: &dyn Fn(&Inspection)) {
    let mut found = Inspection::default();
    if let Some(named) = network::name_of_awaited(scene) {
        found.observations.push(named);
        return answer(&found);
    }
    let suspects = causes::suspects(&scene.request.transcript);
    if suspects
        .iter()
        .all(|suspect| suspect.needs_proof || suspect.problem == CheckFailed)
        && let Some((log, nested)) = logs::redirected(scene)
    {
        check(
            &nested,
            &causes::suspects(&nested.request.transcript),
            &mut found,
            &|_| {},
        );
        if !found.observations.is_empty() {
            // The step may have gone on for long after its last write there.
            found
                .observations
                .iter_mut()
                .for_each(|observation| observation.is_confirmed = false);
            note_source(&mut found, &log);
            return answer(&found);
        }
    }
    let Some((own, unit)) = service::failed(scene, &suspects) else {
        check(scene, &suspects, &mut found, answer);
        found.has_read_output = true;
        return answer(&found);
    };
    // The unit's log may have the cause, whatever else the step has printed.
    let mut symptom = Inspection::default();
    note(
        &mut symptom,
        &own,
        Ok(service::observe(&own, unit.as_ref())),
    );
    answer(&symptom);
    if !symptom.observations.is_empty() {
        let (nested, suspects) = service::as_step(scene, &own, unit.as_ref());
        check(&nested, &suspects, &mut found, &|_| {});
        if let Some(service::Unit { shown, .. }) = &unit {
            service::add_settings(&mut found.observations, shown);
            note_source(&mut found, &format!("the log of {}", shown.get("Id")));
        }
        found.observations.append(&mut symptom.observations);
        found.has_read_output = true;
        answer(&found);
    }
}

fn note_source(found: &mut Inspection, source: &str) {
    for observation in &mut found.observations {
        observation.evidence = format!("from {source}:\n{}", observation.evidence);
    }
}

/// Stops at the first cause that is confirmed, since the rest follow from it.
fn check(
    scene: &Scene,
    suspects: &[Suspect],
    found: &mut Inspection,
    answer: &dyn Fn(&Inspection),
) {
    for suspect in suspects {
        let mut probed = probe(&Case { scene, suspect });
        if let (Ok(found), Some(call)) = (&mut probed, scene.only_call_of(suspect)) {
            found.evidence = format!("{}\nin the step: {call}", found.evidence)
                .trim_start()
                .to_owned();
        }
        if let (Ok(found), Some(package)) = (&mut probed, packages::being_built(scene)) {
            found.evidence = format!("{}\npip was building {package}", found.evidence)
                .trim_start()
                .to_owned();
        }
        let is_confirmed = probed
            .as_ref()
            .is_ok_and(|observation| observation.is_confirmed);
        // A name that is nearly a package's is mistyped, even if some repository is down as well.
        if is_confirmed
            && let Some(last) = suspects
                .last()
                .filter(|last| *last != suspect && last.problem == PackageUnknown)
        {
            let symptom = probe(&Case {
                scene,
                suspect: last,
            });
            if symptom.as_ref().is_ok_and(packages::is_mistyped) {
                note(found, last, symptom);
                return answer(found);
            }
        }
        note(found, suspect, probed);
        answer(found);
        // Those with no line of their own are rivals.
        if is_confirmed || suspect.place.is_none() && !found.observations.is_empty() {
            return;
        }
    }
}

fn note(found: &mut Inspection, suspect: &Suspect, probed: Probed) {
    found.has_read_output = true;
    let mut observation = match probed {
        Ok(observation) if suspect.needs_proof && !observation.is_confirmed => return,
        Ok(mut observation) => {
            observation.is_confirmed =
                (observation.is_confirmed || suspect.is_witnessed) && suspect.is_last_word;
            observation
        }
        // It was so a moment ago.
        Err(now) if suspect.is_witnessed && !suspect.needs_proof => {
            Observation::new(suspect.problem, &suspect.subject, false, now)
        }
        Err(_) if suspect.needs_proof => return,
        Err(now) => return found.ruled_out.push(now),
    };
    observation.evidence = format!("{}\n{}", suspect.quotation, observation.evidence)
        .trim_end()
        .to_owned();
    if !found
        .observations
        .iter()
        .any(|known| known.problem.code() == observation.problem.code())
    {
        found.observations.push(observation);
    }
}
