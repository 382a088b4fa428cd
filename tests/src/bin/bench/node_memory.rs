//! Measures the peak memory of an agent and its supervisor.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use dialhome_tests::{Agent, process};

pub fn peak_mebibytes(pid: u32) -> Option<f64> {
    let field = process::status_field(pid, "VmHWM")?;
    Some(field.strip_suffix(" kB")?.parse::<f64>().ok()? / 1024.0)
}

/// In MiB, for work of one step.
pub fn peak_during(agent: &Agent, work: impl FnOnce() + Send) -> f64 {
    let mut supervisors = BTreeMap::new();
    thread::scope(|scope| {
        let working = scope.spawn(work);
        while !working.is_finished() {
            note_peaks(agent, &mut supervisors);
            thread::sleep(Duration::from_millis(10));
        }
    });
    assert!(
        !supervisors.is_empty(),
        "the step ended before its supervisor was seen; give it more to do"
    );
    peak_mebibytes(agent.pid()).unwrap_or(f64::NAN) + supervisors.values().sum::<f64>()
}

/// A supervisor's peak goes with it, so it is read for as long as the supervisor lives.
fn note_peaks(agent: &Agent, peaks: &mut BTreeMap<u32, f64>) {
    let pids = if peaks.is_empty() {
        agent.supervisors()
    } else {
        peaks.keys().copied().collect()
    };
    peaks.extend(
        pids.into_iter()
            .filter_map(|pid| Some((pid, peak_mebibytes(pid)?))),
    );
}
