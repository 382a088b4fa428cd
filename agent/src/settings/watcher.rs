//! Looks at the settings again between dials, and does what they ask of the machine.

use std::path::Path;
use std::time::{Duration, Instant};

use dialhome_shared::text;
use dialhome_shared::token::Token;

use super::sources::Entry;
use super::sources::guestinfo::{self, Failure};
use super::{CONFIG_FILE, Flags, Settings};
use crate::os::{clock, system_console};
use crate::state::{Note, StateDir};
use crate::static_address::AddressKeeper;

pub struct SettingsWatcher {
    flags: Flags,
    state: StateDir,
    /// The latest that could be read.
    settings: Settings,
    described: Vec<String>,
    guestinfo: Guestinfo,
    address: AddressKeeper,
}

impl SettingsWatcher {
    pub fn new(flags: Flags, settings: Settings, state: StateDir) -> Self {
        state.write_note(Note::Settings, "");
        state.write_note(Note::StartFailure, "");
        let now = Instant::now();
        let guestinfo = Guestinfo {
            entries: Vec::new(),
            fault: None,
            changed: now,
            due: now,
        };
        Self {
            flags,
            settings,
            described: Vec::new(),
            guestinfo,
            address: AddressKeeper::new(state.clone()),
            state,
        }
    }

    /// The settings now, and all that is wrong with them or with the static address. It blocks.
    pub fn reload(&mut self) -> (Settings, Vec<String>) {
        let mut warnings = Vec::new();
        let read = Settings::local(&self.flags, Path::new(CONFIG_FILE)).and_then(|local| {
            if !local.uses_guestinfo() {
                return local.complete(&[]);
            }
            self.guestinfo.refresh();
            warnings.extend(self.guestinfo.fault.clone());
            local.complete(&self.guestinfo.entries)
        });
        match read {
            Ok(settings) => self.settings = settings,
            Err(error) => warnings.push(format!(
                "keeping the earlier settings: {}",
                first_line(&error)
            )),
        }
        let described = self.settings.describe();
        if described != self.described {
            for line in described
                .iter()
                .filter(|line| !self.described.contains(line))
            {
                tracing::info!("setting: {line}");
            }
            self.state.write_note(Note::Settings, &described.join("\n"));
            self.described = described;
        }
        warnings.extend(self.settings.problems.clone());
        warnings.extend(self.address.keep(self.settings.static_address()).err());
        (self.settings.clone(), warnings)
    }

    /// Call once the node's enrolment is on disk: every user of the machine can read guestinfo. It blocks.
    pub fn joined_with(&mut self, token: &Token) {
        let origin = self.settings.origin("token");
        let Some(place) = origin.filter(|place| {
            self.guestinfo
                .entries
                .iter()
                .any(|entry| entry.place == *place)
        }) else {
            return;
        };
        match guestinfo::blank(token) {
            Ok(()) => tracing::info!("blanked {place}"),
            Err(Failure::Broken(cause)) => {
                tracing::warn!("cannot erase {place}: {}", text::harmless(&cause))
            }
            Err(_) => tracing::warn!("cannot erase {place}: guestinfo has gone"),
        }
        self.guestinfo.due = Instant::now();
    }
}

/// What guestinfo last held. Reading it may start a dozen programs, so it is done ever more seldom.
struct Guestinfo {
    entries: Vec<Entry>,
    fault: Option<String>,
    changed: Instant,
    due: Instant,
}

impl Guestinfo {
    fn refresh(&mut self) {
        if Instant::now() < self.due {
            return;
        }
        let read = guestinfo::read();
        if read.as_ref().is_ok_and(|entries| *entries != self.entries) {
            self.changed = Instant::now();
        }
        self.due = Instant::now() + pause(read.as_ref().err(), self.changed.elapsed());
        self.fault = None;
        match read {
            Ok(entries) => self.entries = entries,
            Err(Failure::Broken(cause)) => {
                self.fault = Some(format!("cannot read guestinfo: {cause}"))
            }
            Err(Failure::NoChannel | Failure::NotVmware) => {}
        }
    }
}

fn pause(failure: Option<&Failure>, unchanged_for: Duration) -> Duration {
    match failure {
        Some(Failure::NotVmware) => (unchanged_for * 2).min(Duration::from_secs(3600)),
        _ => (unchanged_for / 10).min(Duration::from_secs(60)),
    }
}

/// Tells the operator why the agent cannot start, once a boot, however often its unit tries again.
pub fn report_start_failure(flags: &Flags, error: &anyhow::Error) {
    let Some(terminal) = &flags.console else {
        return;
    };
    let line = format!("cannot start: {}", first_line(error));
    if let Ok(state) = StateDir::create(&flags.state_dir()) {
        let failure = format!("{} {line}", clock::boot_id());
        if state
            .read_note(Note::StartFailure)
            .is_some_and(|told| told == failure)
        {
            return;
        }
        state.write_note(Note::StartFailure, &failure);
        state.write_note(Note::Link, &line);
    }
    system_console::write_line(terminal, &line);
    if guestinfo::read().is_ok() {
        guestinfo::write_status(&line);
    }
}

fn first_line(error: &anyhow::Error) -> String {
    text::harmless(format!("{error:#}").lines().next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads_in_a_day(failure: Option<&Failure>) -> usize {
        let next = |age: &Duration| Some(*age + pause(failure, *age).max(Duration::from_secs(2)));
        std::iter::successors(Some(Duration::ZERO), next)
            .take_while(|age| age.as_secs() < 86_400)
            .count()
    }

    #[test]
    fn a_waiting_agent_asks_each_minute_on_vmware_and_each_hour_elsewhere() {
        assert!((1440..1500).contains(&reads_in_a_day(None)));
        assert!((24..36).contains(&reads_in_a_day(Some(&Failure::NotVmware))));
    }
}
