//! Where a node's time went, from its token to the end of its first plan.

use dialhome_shared::api::{Phase, StepResult};
use dialhome_shared::inventory::{BootPhase, Offer};
use dialhome_shared::step::Status;
use dialhome_shared::text;
use dialhome_shared::units::{Span, Time};
use serde::{Deserialize, Serialize};

const MAX_BOOT_PHASES: usize = 12;
const LEAST_GAP: Span = Span(100);
/// A quicker step is not worth a new image.
pub const WORTH_BAKING_MS: u64 = 1000;

/// The boot in which a node joined. Its times are the server's. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FirstBoot {
    pub token_at: Time,
    /// The token was made for several machines, perhaps long before this one.
    pub is_token_shared: bool,
    pub boot_id: String,
    pub booted_at: Time,
    pub joined_at: Time,
    pub phases: Vec<BootPhase>,
}

impl FirstBoot {
    /// With what the node says of its boot, if that is news of this one. An agent that is started again is not the one that joined.
    pub fn with(&self, offer: &Offer) -> Option<Self> {
        let is_agent = |phase: &&BootPhase| phase.name == BootPhase::AGENT;
        let told = offer.boot.iter().take(MAX_BOOT_PHASES);
        let agent = self.phases.iter().chain(told.clone()).find(is_agent);
        let agent =
            agent.filter(|agent| self.time_of(agent.start_ms) <= self.joined_at.plus(Span(1000)));
        let bounded = |phase: &BootPhase| BootPhase {
            name: text::shorten(&phase.name, 40),
            ..*phase
        };
        let phases: Vec<BootPhase> = told
            .filter(|phase| !is_agent(phase))
            .chain(agent)
            .map(bounded)
            .collect();
        // Dates that are turned into times since the boot come out a little different each time.
        let ends = |phases: &[BootPhase]| {
            Vec::from_iter(
                phases
                    .iter()
                    .map(|phase| (phase.name.clone(), phase.end_ms.is_some())),
            )
        };
        let is_news = ends(&phases) != ends(&self.phases) && phases.len() >= self.phases.len();
        (offer.boot_id == self.boot_id && is_news).then(|| Self {
            phases,
            ..self.clone()
        })
    }

    fn time_of(&self, since_boot_ms: u64) -> Time {
        self.booted_at.plus(Span(since_boot_ms))
    }
}

pub struct FirstPlan {
    pub run: String,
    /// Each with whether what it does could be done in the image.
    pub steps: Vec<(StepResult, bool)>,
}

fn phase(phase: &str, start: Time, end: Time, name: impl Into<String>) -> Phase {
    Phase {
        phase: phase.to_owned(),
        start,
        seconds: end.since(start).0 as f64 / 1000.0,
        name: name.into(),
        run: None,
        step: None,
        status: None,
        bake: false,
    }
}

/// In the order of their starts. cloud-init's stages may overlap with what follows them.
pub fn phases(
    boot: Option<&FirstBoot>,
    joined_at: Time,
    plan: Result<FirstPlan, &str>,
    now: Time,
) -> Vec<Phase> {
    let mut all = boot.map(|boot| until_joined(boot, now)).unwrap_or_default();
    let mut steps = Vec::new();
    let mut free_from = joined_at;
    for (step, could_be_baked) in plan.iter().flat_map(|plan| &plan.steps) {
        // Reports of starts are stored in groups, so several may bear the same time.
        let start = step.started_at.unwrap_or(free_from).max(free_from);
        free_from = step.duration_ms.map_or(now, |ms| start.plus(Span(ms)));
        steps.push(Phase {
            run: plan.as_ref().ok().map(|plan| plan.run.clone()),
            step: Some(step.number),
            status: Some(step.status),
            bake: *could_be_baked
                && step.changed
                && step.status == Status::Succeeded
                && step.duration_ms >= Some(WORTH_BAKING_MS),
            ..phase("step", start, free_from, &step.name)
        });
    }
    all.push(match (steps.first(), &plan) {
        (Some(first), _) => phase(
            "joined",
            joined_at,
            first.start,
            "until its first step started",
        ),
        (None, Ok(_)) => phase("joined", joined_at, now, "its first step has not started"),
        (None, Err(why)) => phase("joined", joined_at, joined_at, *why),
    });
    all.extend(steps);
    all.sort_by_key(|phase| phase.start);
    all
}

/// Much of a boot passes between cloud-init's stages, as while the network comes up.
fn gaps(stages: &[Phase], until: Time) -> Vec<Phase> {
    let gap = |stage: &Phase| {
        let end = stage
            .start
            .plus(Span((stage.seconds * 1000.0).round() as u64));
        let later = stages
            .iter()
            .map(|other| other.start)
            .filter(|start| *start > stage.start);
        let next = later.fold(until, Time::min);
        (next.since(end) >= LEAST_GAP)
            .then(|| phase("init", end, next, "the system's own services"))
    };
    stages.iter().filter_map(gap).collect()
}

fn until_joined(boot: &FirstBoot, now: Time) -> Vec<Phase> {
    let token_at = boot.token_at.min(boot.joined_at);
    let named = |name: &str| boot.phases.iter().find(|phase| phase.name == name);
    let agent_at = named(BootPhase::AGENT)
        .map(|agent| boot.time_of(agent.start_ms).clamp(token_at, boot.joined_at));
    let mut stages = Vec::new();
    for stage in boot
        .phases
        .iter()
        .filter(|phase| ![BootPhase::KERNEL, BootPhase::AGENT].contains(&&*phase.name))
    {
        let start = boot.time_of(stage.start_ms).min(now);
        stages.extend((start >= token_at).then(|| match stage.end_ms {
            Some(end) => phase(&stage.name, start, boot.time_of(end).min(now), ""),
            None => phase(&stage.name, start, start, "it has not been seen to end"),
        }));
    }
    let next = stages
        .iter()
        .map(|stage| stage.start)
        .chain(agent_at)
        .fold(boot.joined_at, Time::min);
    let shared = if boot.is_token_shared {
        "; the token is for several machines"
    } else {
        ""
    };
    let mut all = Vec::new();
    if boot.booted_at < token_at {
        let before = token_at.since(boot.booted_at).rounded();
        all.push(phase(
            "token",
            token_at,
            next,
            format!("until the machine was given it{shared}"),
        ));
        all.push(phase(
            "kernel",
            next,
            next,
            format!("it had booted {before} before the token was made"),
        ));
    } else {
        let booted_at = boot.booted_at.min(next);
        all.push(phase(
            "token",
            token_at,
            booted_at,
            format!("until the machine booted{shared}"),
        ));
        match named(BootPhase::KERNEL).and_then(|kernel| kernel.end_ms) {
            Some(end) => {
                let end = boot.time_of(end).clamp(booted_at, next);
                all.push(phase("kernel", booted_at, end, "with its initrd"));
                all.push(phase("init", end, next, "the system's own services"));
            }
            None => all.push(phase(
                "kernel",
                booted_at,
                next,
                "with all of the boot that follows it",
            )),
        }
    }
    all.extend(gaps(&stages, agent_at.unwrap_or(boot.joined_at)));
    all.extend(stages);
    all.extend(agent_at.map(|start| {
        phase(
            "agent",
            start,
            boot.joined_at,
            "from its start until the server admitted it",
        )
    }));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(boot_id: &str, phases: &[(&str, u64, Option<u64>)]) -> Offer {
        let phase = |(name, start_ms, end_ms): &(&str, u64, Option<u64>)| BootPhase {
            name: (*name).to_owned(),
            start_ms: *start_ms,
            end_ms: *end_ms,
        };
        Offer {
            boot_id: boot_id.to_owned(),
            boot: phases.iter().map(phase).collect(),
            lists: Vec::new(),
        }
    }

    fn boot() -> FirstBoot {
        FirstBoot {
            token_at: Time(1000),
            boot_id: "b".to_owned(),
            booted_at: Time(31_000),
            joined_at: Time(51_000),
            ..FirstBoot::default()
        }
    }

    #[test]
    fn a_later_boot_or_agent_changes_nothing_but_a_stage_that_ends_does() {
        let first = [
            ("kernel", 0, Some(2000)),
            ("cloud-init init", 5000, None),
            ("agent", 19_000, None),
        ];
        let later = [
            first[0],
            ("cloud-init init", 5000, Some(25_000)),
            ("agent", 90_000, None),
        ];
        let stored = boot().with(&told("b", &first)).unwrap();
        assert_eq!(stored.with(&told("b", &first)), None);
        assert_eq!(stored.with(&told("c", &later)), None);
        let stored = stored.with(&told("b", &later)).unwrap();
        let found = phases(
            Some(&stored),
            stored.joined_at,
            Err("no plan"),
            Time(200_000),
        );
        let found: Vec<_> = found.iter().map(|one| (&*one.phase, one.seconds)).collect();
        assert_eq!(
            found,
            [
                ("token", 30.0),
                ("kernel", 2.0),
                ("init", 3.0),
                ("cloud-init init", 20.0),
                ("agent", 1.0),
                ("joined", 0.0)
            ]
        );
    }

    #[test]
    fn no_time_that_a_node_gives_breaks_the_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut time = || random.u64(..) >> random.u32(..64);
            let offer = told(
                "b",
                &["kernel", "cloud-init init", "agent"].map(|name| (name, time(), Some(time()))),
            );
            let stored = FirstBoot {
                booted_at: Time(51_000).minus(Span(time())),
                ..boot()
            };
            let found = phases(
                Some(&stored.with(&offer).unwrap()),
                stored.joined_at,
                Err(""),
                Time(60_000),
            );
            assert_eq!((&*found[0].phase, &*found[1].phase), ("token", "kernel"));
            assert!(
                found.iter().all(|one| (0.0..60.0).contains(&one.seconds)),
                "{found:?}"
            );
        }
    }
}
