//! Reads systemd's units, and decides which have failed or keep restarting.

use std::collections::BTreeMap;
use std::time::Duration;

pub const LIST_FAILED: &[&str] = &[
    "systemctl",
    "list-units",
    "--failed",
    "--no-legend",
    "--plain",
    "--full",
];
pub const SHOW_SERVICES: &[&str] = &[
    "systemctl",
    "show",
    "--property=Id,SubState,Result,NRestarts,ExecMainStartTimestampMonotonic",
    "*.service",
];
/// A service that has been restarted more than once, and has not run for this long since, is between two crashes.
const STABLE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Unit {
    pub name: String,
    pub has_failed: bool,
    /// It has exited, and systemd is about to start it again.
    is_between_tries: bool,
    is_unstable: bool,
    /// Since it was last started by hand.
    exits: u64,
    result: String,
}

impl Unit {
    pub fn is_in_trouble(&self) -> bool {
        self.has_failed || self.is_between_tries || self.is_unstable
    }

    pub fn describe(&self) -> String {
        let state = if self.has_failed {
            "has failed"
        } else {
            "keeps restarting"
        };
        match self.result.as_str() {
            "" | "success" => format!("{} {state}", self.name),
            result => format!("{} {state} ({result})", self.name),
        }
    }
}

/// From what `systemctl show` says of one unit. Empty if it is not there.
pub fn property<'a>(shown: &'a str, name: &str) -> &'a str {
    let value = |line: &'a str| line.strip_prefix(name)?.strip_prefix('=');
    shown.lines().find_map(value).unwrap_or_default()
}

/// From `systemctl list-units --failed`, and `systemctl show` of all services. `now` is on the monotonic clock.
pub fn parse(failed: &str, services: &str, now: Duration) -> Vec<Unit> {
    let service = |shown: &str| {
        let get = |name: &str| property(shown, name);
        let restarts: u64 = get("NRestarts").parse().unwrap_or(0);
        let started =
            Duration::from_micros(get("ExecMainStartTimestampMonotonic").parse().unwrap_or(0));
        let is_between_tries = get("SubState").starts_with("auto-restart");
        Unit {
            name: get("Id").to_owned(),
            has_failed: get("SubState") == "failed",
            is_between_tries,
            is_unstable: restarts > 1 && now.saturating_sub(started) < STABLE,
            exits: restarts.saturating_add(is_between_tries.into()),
            result: get("Result").to_owned(),
        }
    };
    // A getty exits at every logout.
    let is_watched =
        |unit: &Unit| !unit.name.is_empty() && (unit.has_failed || !unit.name.contains("getty"));
    let mut units: Vec<Unit> = services
        .split("\n\n")
        .map(service)
        .filter(is_watched)
        .collect();
    let others = failed
        .lines()
        .filter_map(|line| line.split_whitespace().find(|word| word.contains('.')));
    units.extend(
        others
            .filter(|name| !name.ends_with(".service"))
            .map(|name| Unit {
                name: name.to_owned(),
                has_failed: true,
                ..Unit::default()
            }),
    );
    units
}

/// How often each unit had exited at the last look. `None` before the first.
#[derive(Default)]
pub struct Watch(Option<BTreeMap<String, u64>>);

impl Watch {
    /// A service that exited before the watch began may be waiting for the start that works, so it has until the last look.
    pub fn troubled(&mut self, mut units: Vec<Unit>, is_last_look: bool) -> Vec<Unit> {
        let mut exits = BTreeMap::new();
        for unit in &units {
            exits.insert(unit.name.clone(), unit.exits);
        }
        let before = self.0.replace(exits);
        units.retain(|unit| {
            let has_exited = before
                .as_ref()
                .is_some_and(|before| unit.exits > before.get(&unit.name).copied().unwrap_or(0));
            unit.has_failed || has_exited || is_last_look && unit.is_between_tries
        });
        units
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(name: &str, state: &str, restarts: u32) -> Vec<Unit> {
        let shown = format!(
            "Result=exit-code\nNRestarts={restarts}\nExecMainStartTimestampMonotonic=90000000\nId={name}\nSubState={state}\n"
        );
        parse("", &shown, Duration::from_secs(100))
    }

    fn verdicts(looks: &[(&str, u32)]) -> Vec<bool> {
        let mut watch = Watch::default();
        let look = |(index, (state, restarts)): (usize, &(&str, u32))| {
            !watch
                .troubled(
                    service("a.service", state, *restarts),
                    index + 1 == looks.len(),
                )
                .is_empty()
        };
        looks.iter().enumerate().map(look).collect()
    }

    #[test]
    fn only_an_exit_during_the_watch_counts() {
        assert_eq!(
            verdicts(&[("auto-restart", 3), ("running", 4), ("running", 4)]),
            [false; 3]
        );
        assert_eq!(verdicts(&[("running", 3), ("running", 0)]), [false; 2]);
        assert_eq!(
            verdicts(&[("running", 0), ("running", 1), ("running", 1)]),
            [false, true, false]
        );
        assert_eq!(
            verdicts(&[("running", 5), ("running", 0), ("running", 1)]),
            [false, false, true]
        );
        assert_eq!(
            verdicts(&[("auto-restart", 3), ("auto-restart", 3)]),
            [false, true]
        );
        assert_eq!(verdicts(&[("failed", 0)]), [true]);
    }

    #[test]
    fn a_service_between_two_crashes_is_in_trouble_but_a_getty_is_not() {
        assert!(service("a.service", "running", 2)[0].is_in_trouble());
        assert!(!service("a.service", "running", 1)[0].is_in_trouble());
        assert!(service("getty@tty1.service", "auto-restart", 9).is_empty());
        let mounts = parse(
            "* data.mount loaded failed failed /data\n",
            "",
            Duration::ZERO,
        );
        assert_eq!(mounts[0].describe(), "data.mount has failed");
    }
}
