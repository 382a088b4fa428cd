//! Blames the machine for a slow step only if the step's own processes waited for it.

use dialhome_shared::api::Finding;
use dialhome_shared::causes::Delays;
use dialhome_shared::metrics::{MachineState, Usage};
use dialhome_shared::units::{Size, Span};

use super::finding::suspicion;
use super::machine;

/// Over less time than this, no figure can show that the machine slowed a step.
pub const LEAST_SLOW_MS: u64 = 900;
/// More than a program needs to start.
const MANY_FAULTS: u64 = 100;

/// `usage` stands in for the delays that an agent of 0.1.0 does not measure.
pub fn findings(state: &MachineState, usage: Option<Usage>) -> Vec<Finding> {
    let MachineState {
        sample,
        duration_ms,
        cpus,
        ..
    } = state;
    let measured = state
        .inspection
        .as_ref()
        .and_then(|inspection| inspection.delays);
    let Some(delays) = measured
        .or(usage.map(|usage| from_usage(usage, state)))
        .filter(|_| *duration_ms >= LEAST_SLOW_MS)
    else {
        return Vec::new();
    };
    let is_share = |ms: u64, part: u64| ms.saturating_mul(part) >= *duration_ms;
    let with = |found: Finding, own: String| Finding {
        evidence: format!("{own}\n{}", found.evidence),
        ..found
    };
    let of_all = |ms: u64| {
        format!(
            "{} of {}",
            Span(ms.min(*duration_ms)).rounded(),
            Span(*duration_ms).rounded()
        )
    };
    let mut found = Vec::new();

    found.extend(machine::memory(sample).and_then(|short| match delays {
        Delays {
            waits_for_memory: true,
            ..
        } => Some(with(
            short,
            "the step's processes were waiting for memory".to_owned(),
        )),
        Delays { major_faults, .. } if major_faults >= MANY_FAULTS => Some(with(
            short,
            format!("the step's processes had to read {major_faults} pages back from disk"),
        )),
        _ if measured.is_none() && usage?.peak_memory_bytes >= 32 << 20 => Some(suspicion(short)),
        _ => None,
    }));
    found.extend(
        machine::steal(sample)
            .filter(|_| is_share(delays.cpu_ms.saturating_add(delays.cpu_wait_ms), 10))
            .map(|stolen| {
                with(
                    stolen,
                    format!(
                        "the step's processes computed for {}",
                        of_all(delays.cpu_ms)
                    ),
                )
            }),
    );
    if delays.waits_for_disk && found.is_empty() {
        found.push(with(
            machine::slow_disk(sample),
            "the step's processes were waiting for a disk at every check".to_owned(),
        ));
    } else if delays.disk_bytes > 0 && (!delays.is_seen || delays.disk_bytes >= 1 << 20) {
        let moved = format!(
            "the step's processes read or wrote {}",
            Size(delays.disk_bytes)
        );
        found.extend(machine::io(sample).map(|stalled| suspicion(with(stalled, moved))));
    }

    // The kernel forgets the waits of a process that has ended. It had about its turn among those that are ready to run.
    let cpus = u64::from(*cpus).max(1);
    let estimate = delays
        .ended_cpu_ms
        .saturating_mul(delays.runnable.saturating_sub(cpus / 2))
        / cpus;
    let waited = format!(
        "the step's processes waited for a CPU for {}",
        of_all(delays.cpu_wait_ms)
    );
    match machine::cpu(sample) {
        // It was slowed, but at the end it waited for something else.
        Some(starved) if is_share(delays.cpu_wait_ms, 4) && delays.is_idle => {
            found.push(suspicion(with(starved, waited)))
        }
        Some(starved) if is_share(delays.cpu_wait_ms, 4) => found.push(with(starved, waited)),
        // A loop that polls is slowed too, but a faster CPU would not have ended it.
        Some(_) if delays.is_idle => {}
        Some(starved) if is_share(delays.cpu_wait_ms.saturating_add(estimate), 4) => {
            found.push(suspicion(with(
                starved,
                format!(
                    "the step's processes got a CPU for {}",
                    of_all(delays.cpu_ms)
                ),
            )));
        }
        _ => {}
    }
    found
}

fn from_usage(usage: Usage, state: &MachineState) -> Delays {
    let programs = state
        .sample
        .processes
        .iter()
        .filter(|program| program.cpu_percent >= 10);
    let busy: u64 = programs.map(|program| u64::from(program.count)).sum();
    // Its own start, and the output that it has spooled, are in these figures too.
    Delays {
        cpu_ms: usage.cpu_ms,
        ended_cpu_ms: usage.cpu_ms.saturating_sub(50),
        runnable: busy.max(state.sample.load1.unwrap_or(0.0) as u64),
        disk_bytes: usage
            .read_bytes
            .saturating_add(usage.written_bytes)
            .saturating_sub(1 << 20),
        ..Delays::default()
    }
}

#[cfg(test)]
mod tests {
    use dialhome_shared::causes::Inspection;
    use dialhome_shared::metrics::Sample;

    use super::*;

    fn verdicts(delays: Option<Delays>, cpu_ms: u64) -> Vec<(String, bool)> {
        let state = MachineState {
            duration_ms: 10_000,
            cpus: 2,
            sample: Sample {
                cpu_percent: Some(100.0),
                pressure_cpu_percent: Some(99.0),
                pressure_io_percent: Some(80.0),
                pressure_memory_percent: Some(25.0),
                cpu_steal_percent: Some(30.0),
                load1: Some(12.0),
                ..Sample::default()
            },
            inspection: delays.map(|delays| Inspection {
                delays: Some(delays),
                ..Inspection::default()
            }),
            ..MachineState::default()
        };
        let usage = Usage {
            cpu_ms,
            ..Usage::default()
        };
        let found = findings(&state, Some(usage)).into_iter();
        found.map(|found| (found.code, found.confirmed)).collect()
    }

    #[test]
    fn a_step_that_sleeps_is_not_blamed_on_a_machine_that_is_short_of_everything() {
        let asleep = Delays {
            cpu_ms: 3,
            cpu_wait_ms: 40,
            runnable: 12,
            is_seen: true,
            ..Delays::default()
        };
        assert_eq!(verdicts(Some(asleep), 3), []);
        assert_eq!(verdicts(None, 10), []);
    }

    #[test]
    fn a_wait_that_was_measured_is_a_fact_and_one_that_is_reckoned_a_suspicion() {
        let starved = |is_confirmed| [("cpu_starved".to_owned(), is_confirmed)];
        let ended = Delays {
            cpu_ms: 900,
            ended_cpu_ms: 900,
            runnable: 12,
            ..Delays::default()
        };
        assert_eq!(verdicts(Some(ended), 900), starved(false));
        assert_eq!(verdicts(None, 900), starved(false));
        let polling = Delays {
            is_idle: true,
            ..ended
        };
        assert_eq!(verdicts(Some(polling), 900), []);
        let seen = Delays {
            cpu_wait_ms: 9000,
            ..ended
        };
        assert_eq!(verdicts(Some(seen), 900)[1..], starved(true));
    }
}
