//! A service's state in terms that fit both init systems, and the decisions that follow from it. Pure.

use std::time::Duration;

use dialhome_shared::step::ServiceState;

/// How long a service must stay up to count as running. A start succeeds as soon as its process exists.
const STEADY: Duration = Duration::from_secs(3);
/// The same for one that its init system has had to start again.
const STEADY_AFTER_A_CRASH: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Down,
    Starting,
    Up,
    Stopping,
    /// It has ended, and will be started again.
    BetweenTries,
    /// OpenRC counts it as started, but its process has gone.
    Crashed,
}

#[derive(Clone, Default)]
pub struct ServiceStatus {
    pub phase: Phase,
    /// In the init system's words.
    pub description: String,
    /// A target or a finished script is up without one, and cannot crash.
    pub has_process: bool,
    /// It is meant to run once and end, and has not failed.
    pub may_finish: bool,
    /// Differs after each start.
    pub run: String,
    /// Since that start, if known.
    pub age: Option<Duration>,
    /// Those that the init system made by itself.
    pub restarts: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Start,
    Stop,
    Restart,
    Reload,
}

impl Verb {
    pub fn word(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Stop => "stop",
            Self::Restart => "restart",
            Self::Reload => "reload",
        }
    }
}

pub fn verb(state: ServiceState, phase: Phase) -> Option<Verb> {
    match (state, phase) {
        (ServiceState::Stopped, Phase::Down)
        | (ServiceState::Started, Phase::Up | Phase::Starting) => None,
        (ServiceState::Stopped, _) => Some(Verb::Stop),
        (_, Phase::Down | Phase::Crashed) | (ServiceState::Started, Phase::Stopping) => {
            Some(Verb::Start)
        }
        (ServiceState::Reloaded, Phase::Up) => Some(Verb::Reload),
        // One that is still starting may have read its old settings, and a start would wait out the pause
        // between two tries.
        _ => Some(Verb::Restart),
    }
}

#[derive(Debug, PartialEq)]
pub enum Judgement {
    Up,
    Wait,
    Finished,
    Down,
    Restarted,
}

/// Follows a service that is to run, from one look to the next.
pub struct Watch {
    run: Option<String>,
    restarts: Option<u64>,
    /// The least time to watch a process, however old it is.
    at_least: Duration,
}

impl Watch {
    pub fn new(before: &ServiceStatus, done: Option<Verb>) -> Self {
        let is_same_run = matches!(done, None | Some(Verb::Reload));
        Self {
            run: (is_same_run && before.phase == Phase::Up).then(|| before.run.clone()),
            restarts: is_same_run.then_some(before.restarts),
            at_least: if done.is_some() {
                STEADY
            } else {
                Duration::ZERO
            },
        }
    }

    pub fn judge(&mut self, status: &ServiceStatus, watched: Duration) -> Judgement {
        // Counted too, since a service can crash each time before it is ever up.
        let was_restarted = status.restarts > *self.restarts.get_or_insert(status.restarts);
        match status.phase {
            Phase::Down if status.may_finish => Judgement::Finished,
            // A daemon may not have written its PID file yet.
            Phase::Crashed if watched < self.at_least => Judgement::Wait,
            Phase::Down | Phase::Crashed => Judgement::Down,
            Phase::BetweenTries => Judgement::Restarted,
            _ if was_restarted => Judgement::Restarted,
            Phase::Starting | Phase::Stopping => Judgement::Wait,
            Phase::Up if *self.run.get_or_insert_with(|| status.run.clone()) != status.run => {
                Judgement::Restarted
            }
            Phase::Up => {
                let steady = if status.restarts > 0 {
                    STEADY_AFTER_A_CRASH
                } else {
                    STEADY
                };
                let is_old = status.age.is_none_or(|age| age.max(watched) >= steady);
                let is_steady = !status.has_process || is_old && watched >= self.at_least;
                if is_steady {
                    Judgement::Up
                } else {
                    Judgement::Wait
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn up(seconds: u64, restarts: u64) -> ServiceStatus {
        let age = Some(Duration::from_secs(seconds));
        ServiceStatus {
            phase: Phase::Up,
            has_process: true,
            age,
            restarts,
            ..ServiceStatus::default()
        }
    }

    #[test]
    fn a_service_that_is_found_running_is_watched_only_while_it_is_young() {
        let judge =
            |status: ServiceStatus| Watch::new(&status, None).judge(&status, Duration::ZERO);
        assert_eq!(
            [up(1, 0), up(29, 4)].map(judge),
            [Judgement::Wait, Judgement::Wait]
        );
        assert_eq!(
            [up(3, 0), up(30, 4)].map(judge),
            [Judgement::Up, Judgement::Up]
        );
    }

    #[test]
    fn a_crash_between_two_looks_is_seen() {
        let starting = |restarts| ServiceStatus {
            phase: Phase::Starting,
            restarts,
            ..ServiceStatus::default()
        };
        assert_eq!(
            Watch::new(&starting(1), None).judge(&starting(2), STEADY),
            Judgement::Restarted
        );
        let other_run = ServiceStatus {
            run: "other".to_owned(),
            ..up(60, 0)
        };
        assert_eq!(
            Watch::new(&up(60, 0), Some(Verb::Reload)).judge(&other_run, STEADY),
            Judgement::Restarted
        );
    }
}
