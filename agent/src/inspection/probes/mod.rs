//! Confirms a step's suspects, or rules them out. Each probe is short, and only reads.

mod case;
mod contents;
mod dns;
mod locks;
mod network;
mod packages;
mod paths;
mod permissions;
mod ports;
mod programs;
mod system;
mod tls;

use dialhome_shared::causes::Problem::{self, *};
use dialhome_shared::causes::{self, Inspection, Line, Observation, Suspect};

use super::scene::{MASK, Request, Scene};
use super::units::Shown;
use crate::os::systemd;
use case::{Case, Probed};

/// The probe for each problem. With none, only the program's own words speak for it.
fn probe(case: &Case) -> Probed {
    if case.suspect.subject.contains(MASK) {
        return case.unconfirmed("");
    }
    match case.suspect.problem {
        NameUnknown | NoRoute | Refused | NoHandshake | NoAnswer | Dropped | Unreachable
        | IssuerUnknown | NoTrustStore | CertificateExpired | CertificateEarly
        | CertificateName | NotTls | TlsRefused | HttpNotFound | HttpDenied | HttpLimited
        | HttpFailed | ProxyRefuses | Redirected | LoginRefused | LoginMissing | HostKey => {
            network::probe(case)
        }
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
        HeaderMissing => programs::header(case),
        ModuleMissing => programs::module(case),
        NeedsBash => programs::shell(case),
        PermissionDenied => permissions::denied(case),
        NeedsPrivilege | SudoPassword => permissions::privilege(case),
        UnsafeRights => permissions::unsafe_rights(case),
        FileMissing | BrokenLink => paths::missing(case),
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
        ClockBehind => system::clock(case),
        _ => case.unconfirmed(""),
    }
}

/// Calls `answer` with all that is known, first and after each probe.
pub fn run(scene: &Scene, answer: &dyn Fn(&Inspection)) {
    let mut found = Inspection::default();
    let suspects = causes::suspects(&scene.request.transcript);
    let by_action = Suspect::witnessed(
        ServiceFailed,
        &scene.request.service,
        &scene.request.transcript.message,
    );
    let last = Some(&by_action)
        .filter(|service| !service.subject.is_empty())
        .or(suspects.last());
    // The unit's log may have the cause, whatever else the step has printed.
    if let Some(service) = last.filter(|last| last.problem == ServiceFailed) {
        return in_service(scene, service, answer);
    }
    check(scene, &suspects, &mut found, answer);
}

/// Stops at the first cause that is confirmed, since the rest follow from it.
fn check(
    scene: &Scene,
    suspects: &[Suspect],
    found: &mut Inspection,
    answer: &dyn Fn(&Inspection),
) {
    for suspect in suspects {
        let probed = probe(&Case { scene, suspect });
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
        if is_confirmed {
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

/// Reads the log of the unit's last start as if it were the step's output.
fn in_service(scene: &Scene, service: &Suspect, answer: &dyn Fn(&Inspection)) {
    let mut found = Inspection::default();
    let shown = Shown::of(scene, &service.subject).filter(|_| !service.subject.contains(MASK));
    let mut request = Request {
        transcript: scene.request.transcript.clone(),
        ..scene.request.clone()
    };
    request.transcript.message.clear();
    request.transcript.exit_code = None;
    let mut own = Observation::new(
        Problem::ServiceFailed,
        &service.subject,
        false,
        String::new(),
    );
    if let Some(shown) = &shown {
        own.is_confirmed =
            shown.get("ActiveState") != "active" && !["", "success"].contains(&shown.get("Result"));
        own.evidence = shown.describe();
        request.transcript.lines = log_of(scene, shown);
        request.transcript.command = shown.get("ExecStart").to_owned();
        request.user = Some(shown.get("User"))
            .filter(|user| !user.is_empty())
            .unwrap_or("root")
            .to_owned();
        request.cwd = Some(shown.get("WorkingDirectory"))
            .filter(|folder| folder.starts_with('/'))
            .unwrap_or("/")
            .to_owned();
        for line in request.transcript.lines.iter().rev().take(6).rev() {
            own.evidence += &format!("\n{}", dialhome_shared::text::shorten(&line.text, 2000));
        }
    } else {
        request
            .transcript
            .lines
            .retain(|line| line.text != service.line);
    }
    let mut last = Inspection::default();
    note(&mut last, service, Ok(own));
    answer(&last);

    let nested = scene.nested(request);
    let mut suspects = causes::suspects(&nested.request.transcript);
    suspects.retain(|suspect| suspect.problem != ServiceFailed && !last.observations.is_empty());
    check(&nested, &suspects, &mut found, &|_| {});
    found.observations.append(&mut last.observations);
    found.has_read_output = true;
    answer(&found);
}

/// Without systemd's own account of the failure, which says nothing of its cause.
fn log_of(scene: &Scene, shown: &Shown) -> Vec<Line> {
    const ACCOUNT: [&str; 8] = [
        "process exited, code=",
        "Failed with result",
        "Failed to start ",
        "Scheduled restart",
        "Start request repeated",
        "Consumed ",
        "Stopped ",
        "Starting ",
    ];
    let started_ms: u64 = shown
        .get("InactiveExitTimestampMonotonic")
        .parse()
        .unwrap_or(0)
        / 1000;
    let age_ms = (systemd::monotonic_now().as_millis() as u64).saturating_sub(started_ms);
    // An automatic restart may have begun already.
    let since = format!("--since=-{}ms", age_ms.max(scene.request.duration_ms) + 200);
    let words = [
        "journalctl",
        "--no-pager",
        "--output=cat",
        "--lines=80",
        &since,
        "--unit",
        shown.get("Id"),
    ];
    let log = scene.ask(&words).unwrap_or_default();
    let mut lines = causes::lines(&mut [(true, log.as_bytes())].into_iter());
    lines.retain(|line| {
        !ACCOUNT.iter().any(|words| line.text.contains(words)) && !line.text.starts_with("Started ")
    });
    lines
}
