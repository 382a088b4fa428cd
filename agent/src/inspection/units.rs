//! Asks systemd about units.

use dialhome_shared::causes::{Inspection, Observation, Problem};

use super::scene::Scene;
use crate::os::{systemd, units};

/// What `systemctl show` says of one unit.
pub struct Shown(String);

impl Shown {
    pub fn of(scene: &Scene, unit: &str) -> Option<Self> {
        const PROPERTIES: &str = "--property=Id,LoadState,ActiveState,SubState,Result,Type,User,WorkingDirectory,ExecStart,\
            ExecMainCode,ExecMainStatus,MainPID,ControlPID,NRestarts,InactiveExitTimestampMonotonic,\
            Group,Requires,EnvironmentFiles,ProtectSystem,ProtectHome,PrivateTmp,LimitNOFILE,TasksMax";
        let words = ["systemctl", "show", PROPERTIES, "--", unit];
        systemd::is_running().then(|| scene.ask(&words))?.map(Self)
    }

    pub fn get(&self, property: &str) -> &str {
        units::property(&self.0, property)
    }

    /// For one that has a line for each of its values.
    pub fn all<'a>(&'a self, property: &'a str) -> impl Iterator<Item = &'a str> {
        self.0
            .lines()
            .filter_map(move |line| line.strip_prefix(property)?.strip_prefix('='))
    }

    /// Such as `a.service is failed (exit-code); its program ended with code 3`.
    pub fn describe(&self) -> String {
        let mut text = format!(
            "{} is {} ({})",
            self.get("Id"),
            self.get("ActiveState"),
            match self.get("Result") {
                "" | "success" => self.get("SubState"),
                result => result,
            }
        );
        match (self.get("ExecMainCode"), self.get("ExecMainStatus")) {
            (_, "" | "0") => {}
            ("1", code) => text += &format!("; its program ended with code {code}"),
            (_, signal) => text += &format!("; its program was killed by signal {signal}"),
        }
        match self.get("NRestarts") {
            "" | "0" => text,
            restarts => format!("{text}; restarts: {restarts}"),
        }
    }
}

/// Their logs stay on the node: outside a step there are no masks.
pub fn in_trouble(scene: &Scene) -> Inspection {
    let mut found = Inspection::default();
    if !systemd::is_running() {
        return found;
    }
    let ask = |words| scene.ask(words).unwrap_or_default();
    let mut all = units::parse(
        &ask(units::LIST_FAILED),
        &ask(units::SHOW_SERVICES),
        systemd::monotonic_now(),
    );
    all.retain(units::Unit::is_in_trouble);
    for unit in all.iter().take(Inspection::MAX_OBSERVATIONS) {
        let problem = if unit.has_failed {
            Problem::UnitFailed
        } else {
            Problem::UnitRestarting
        };
        let mut evidence =
            Shown::of(scene, &unit.name).map_or(unit.describe(), |shown| shown.describe());
        if all.len() > Inspection::MAX_OBSERVATIONS {
            evidence += &format!("\n{} units are in trouble in all", all.len());
        }
        found
            .observations
            .push(Observation::new(problem, &unit.name, true, evidence));
    }
    found
}
