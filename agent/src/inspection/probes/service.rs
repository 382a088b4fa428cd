//! Looks into a unit that the step could not start. Its log is read as if it were a step's output.

use std::path::Path;

use dialhome_shared::causes::Problem::*;
use dialhome_shared::causes::{self, Line, Observation, Suspect, subjects};

use crate::inspection::scene::{MASK, Scene};
use crate::inspection::units::Shown;
use crate::os::systemd;

/// systemd's own account of a failure, which says nothing of its cause.
const ACCOUNT: [&str; 9] = [
    "process exited, code=",
    "Failed with result",
    "Failed to start ",
    "Scheduled restart",
    "Start request repeated",
    "Consumed ",
    "Stopped ",
    "Starting ",
    "Started ",
];
const LINES_SHOWN: usize = 6;

pub struct Unit {
    pub shown: Shown,
    log: Vec<Line>,
}

impl Shown {
    fn has_failed(&self) -> bool {
        let is_down =
            self.get("ActiveState") != "active" && !["", "success"].contains(&self.get("Result"));
        is_down || self.get("LoadState") == "bad-setting"
    }

    /// Since its last start began.
    fn age_ms(&self) -> u64 {
        let started_us: u64 = self
            .get("InactiveExitTimestampMonotonic")
            .parse()
            .unwrap_or(0);
        (systemd::monotonic_now().as_millis() as u64).saturating_sub(started_us / 1000)
    }
}

/// The service that the step's failure comes from, and its unit if systemd knows it.
pub fn failed(scene: &Scene, suspects: &[Suspect]) -> Option<(Suspect, Option<Unit>)> {
    let request = &scene.request;
    let look = |name: &str| Shown::of(scene, name).filter(|_| !name.contains(MASK));
    let by_action =
        Suspect::witnessed(ServiceFailed, &request.service, &request.transcript.message);
    let last = Some(&by_action)
        .filter(|_| !request.service.is_empty())
        .or(suspects.last());
    let (suspect, shown) = match last {
        Some(last) if last.problem == ServiceFailed && !last.subject.is_empty() => {
            (last.clone(), look(&last.subject))
        }
        // A start succeeds as soon as the process exists. The step then fails on what the service was to provide.
        last if last.is_none_or(|last| {
            matches!(
                last.problem,
                ServiceFailed | Refused | Unreachable | SocketDead
            )
        }) =>
        {
            let is_asked = last.is_some_and(|last| last.problem == ServiceFailed);
            let is_it = |shown: &Shown| {
                shown.has_failed() && (is_asked || shown.age_ms() <= request.duration_ms + 500)
            };
            let shown = units_in_command(scene)
                .into_iter()
                .filter_map(look)
                .find(is_it)?;
            let mut suspect = Suspect::witnessed(
                ServiceFailed,
                shown.get("Id"),
                last.map_or("", |last| &last.quotation),
            );
            suspect.is_last_word = last.is_some();
            (suspect, Some(shown))
        }
        _ => return None,
    };
    // One that has not even been tried has failed for one that it requires.
    let shown = shown.map(|shown| {
        let required = systemd::unit_names(shown.get("Requires")).filter(|_| !shown.has_failed());
        let failed = required
            .take(8)
            .filter_map(|name| look(&name))
            .find(Shown::has_failed);
        failed.unwrap_or(shown)
    });
    Some((
        suspect,
        shown.map(|shown| Unit {
            log: log_of(scene, &shown),
            shown,
        }),
    ))
}

fn units_in_command(scene: &Scene) -> Vec<&str> {
    let mut units = Vec::new();
    for call in scene.request.transcript.calls_of("systemctl") {
        let words = subjects::words(call.split(['&', '|', '>']).next().unwrap_or(call));
        let mut words = words
            .into_iter()
            .skip(1)
            .filter(|word| !word.starts_with('-'));
        if words
            .next()
            .is_some_and(|verb| ["start", "restart", "enable", "is-active"].contains(&verb))
        {
            units.extend(words);
        }
    }
    units.truncate(4);
    units
}

fn log_of(scene: &Scene, shown: &Shown) -> Vec<Line> {
    // An automatic restart may have begun already.
    let since = format!(
        "--since=-{}ms",
        shown.age_ms().max(scene.request.duration_ms) + 200
    );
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
    let mut lines = scene.lines_of(log.as_bytes());
    lines.retain(|line| !ACCOUNT.iter().any(|words| line.text.contains(words)));
    lines
}

pub fn observe(suspect: &Suspect, unit: Option<&Unit>) -> Observation {
    let Some(Unit { shown, log }) = unit else {
        return Observation::new(ServiceFailed, &suspect.subject, false, String::new());
    };
    let mut evidence = shown.describe();
    for line in &log[log.len().saturating_sub(LINES_SHOWN)..] {
        evidence.extend(["\n", &line.text]);
    }
    Observation::new(ServiceFailed, shown.get("Id"), shown.has_failed(), evidence)
}

/// With no systemd, as under OpenRC, the step's own output has the log.
pub fn as_step(scene: &Scene, service: &Suspect, unit: Option<&Unit>) -> (Scene, Vec<Suspect>) {
    let mut request = scene.request.clone();
    request.transcript.message.clear();
    request.transcript.exit_code = None;
    request.transcript.has_timed_out = false;
    request
        .transcript
        .lines
        .retain(|line| line.text != service.line);
    if let Some(Unit { shown, log }) = unit {
        let setting = |name: &str, usual: &'static str| {
            Some(shown.get(name))
                .filter(|value| !value.is_empty())
                .unwrap_or(usual)
                .to_owned()
        };
        request.transcript.lines.clone_from(log);
        request.transcript.command = setting("ExecStart", "")
            .split(" ; ignore_errors")
            .next()
            .unwrap_or_default()
            .replace("argv[]=", "");
        request.user = setting("User", "root");
        request.cwd = setting("WorkingDirectory", "/")
            .trim_start_matches(['-', '!'])
            .to_owned();
        request.env.retain(|variable| variable.starts_with("PATH="));
    }
    let nested = scene.nested(request);
    let mut suspects = causes::suspects(&nested.request.transcript);
    suspects.retain(|suspect| suspect.problem != ServiceFailed);
    let by_systemd = unit.and_then(refused_setting);
    (nested, by_systemd.map_or(suspects, |suspect| vec![suspect]))
}

/// systemd has exit codes of its own for what fails before the program runs, and its log does not name the value.
fn refused_setting(Unit { shown, log }: &Unit) -> Option<Suspect> {
    let mut files = shown
        .all("EnvironmentFiles")
        .filter_map(|file| file.strip_suffix(" (ignore_errors=no)"));
    let (problem, setting, value) = match (shown.get("ExecMainStatus"), shown.get("Result")) {
        _ if shown.get("LoadState") == "bad-setting" => (ConfigInvalid, "", shown.get("Id")),
        (_, "resources") => (
            FileMissing,
            "EnvironmentFile",
            files.find(|file| !Path::new(file).exists())?,
        ),
        ("0", "start-limit-hit") => (StartLimit, "", shown.get("Id")),
        ("200", _) if !Path::new(shown.get("WorkingDirectory")).exists() => (
            FileMissing,
            "WorkingDirectory",
            shown.get("WorkingDirectory"),
        ),
        ("200", _) => (
            PermissionDenied,
            "WorkingDirectory",
            shown.get("WorkingDirectory"),
        ),
        ("216", _) if !shown.get("Group").is_empty() => (GroupUnknown, "Group", shown.get("Group")),
        ("217", _) => (UserUnknown, "User", shown.get("User")),
        _ => return None,
    };
    Some(Suspect::witnessed(
        problem,
        value,
        &match setting {
            "" => log
                .first()
                .map_or_else(|| shown.describe(), |line| line.text.clone()),
            _ => format!("{} has {setting}={value}", shown.get("Id")),
        },
    ))
}

/// The inspector is not under the unit's sandbox and limits, so it names those that bear on what was found.
pub fn add_settings(found: &mut [Observation], shown: &Shown) {
    for observation in found {
        let settings: &[&str] = match observation.problem {
            MountedReadOnly => &["ProtectSystem", "ProtectHome"],
            PermissionDenied | FileMissing | ProgramMissing => &["ProtectHome", "PrivateTmp"],
            LimitReached => &["LimitNOFILE", "TasksMax"],
            _ => &[],
        };
        for name in settings
            .iter()
            .filter(|name| !["", "no"].contains(&shown.get(name)))
        {
            observation.evidence +=
                &format!("\n{} has {name}={}", shown.get("Id"), shown.get(name));
        }
    }
}
