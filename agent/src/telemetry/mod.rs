//! What the node reports unasked. A thread of its own samples, since any of it can block.

mod disks;
mod facts;
mod interfaces;
mod kernel;
mod mount_table;
mod mounts;
mod processes;
mod sampler;

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dialhome_shared::metrics::{Sample, Totals};
use dialhome_shared::units::Span;

use crate::journal::Journal;
use crate::os::clock;
use crate::os::mutex::lock;
use crate::settings::Settings;
use crate::state::disk_reserve;
pub use facts::gather as facts;
pub use sampler::Sampler;

/// The first sample comes early, so that a new node has metrics at once.
const FIRST_SAMPLE: Duration = Duration::from_millis(250);
const WHILE_WORKING: Duration = Duration::from_secs(1);
/// Past this, neighbours are dropped, so that a long absence costs detail and not memory.
const MAX_BACKLOG_SAMPLES: usize = 4096;

pub fn oom_kills() -> Option<u64> {
    kernel::oom_kills(kernel::read)
}

#[derive(Default)]
pub struct Telemetry {
    /// Samples that the server has yet to store, each with its time since boot.
    backlog: Mutex<VecDeque<(u64, Sample)>>,
    totals: Mutex<Totals>,
}

impl Telemetry {
    pub fn start(settings: &Settings, journal: Arc<Journal>) -> io::Result<Arc<Self>> {
        let telemetry = Arc::new(Self::default());
        let settings = settings.clone();
        let this = Arc::clone(&telemetry);
        std::thread::Builder::new()
            .name("sampler".into())
            .spawn(move || {
                let mut sampler = Sampler::start();
                let interval = settings.metrics_interval().duration();
                std::thread::sleep(FIRST_SAMPLE);
                loop {
                    let began = Instant::now();
                    let now_ms = clock::uptime_ms();
                    let sample = sampler.sample();
                    lock(&this.totals).clone_from(&sampler.totals);
                    this.add(now_ms, sample, settings.metrics_backlog());
                    disk_reserve::refill(&journal.state, settings.reserve());
                    journal.wakeup.wake_all();
                    // One more follows a step's end.
                    let is_working = || journal.is_working.load(Ordering::Relaxed);
                    let mut slept = Duration::ZERO;
                    let was_working = is_working();
                    while slept.is_zero() || slept < interval && !was_working && !is_working() {
                        slept = (slept + WHILE_WORKING).min(interval);
                        std::thread::sleep(slept.saturating_sub(began.elapsed()));
                    }
                }
            })?;
        Ok(telemetry)
    }

    /// With the counters, if the newest sample is among them.
    pub fn after(
        &self,
        uptime_ms: u64,
        at_most: usize,
    ) -> (Vec<(u64, Sample)>, Option<Box<Totals>>) {
        let backlog = lock(&self.backlog);
        let samples: Vec<_> = backlog
            .iter()
            .filter(|(at, _)| *at > uptime_ms)
            .take(at_most)
            .cloned()
            .collect();
        let is_current = !samples.is_empty() && samples.last() == backlog.back();
        (
            samples,
            is_current.then(|| Box::new(lock(&self.totals).clone())),
        )
    }

    pub fn stored(&self, through_ms: u64) {
        let mut samples = lock(&self.backlog);
        samples.retain(|(at, _)| *at > through_ms);
        if samples.is_empty() {
            samples.shrink_to(4);
        }
    }

    fn add(&self, now_ms: u64, sample: Sample, keep: Span) {
        let mut samples = lock(&self.backlog);
        while samples.front().is_some_and(|(at, _)| at + keep.0 < now_ms) {
            samples.pop_front();
        }
        if samples.len() >= MAX_BACKLOG_SAMPLES {
            let closest = (1..samples.len() - 1)
                .min_by_key(|index| samples[index + 1].0 - samples[index - 1].0);
            closest.and_then(|index| samples.remove(index));
        }
        samples.push_back((now_ms, sample));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offline_node_holds_only_its_latest_samples() {
        let telemetry = Telemetry::default();
        (1..=10)
            .for_each(|second| telemetry.add(second * 1000, Sample::default(), Span::seconds(3)));
        let times = || {
            telemetry
                .after(0, 100)
                .0
                .iter()
                .map(|(at, _)| *at)
                .collect::<Vec<_>>()
        };
        assert_eq!(times(), [7000, 8000, 9000, 10_000]);
        telemetry.stored(9000);
        assert_eq!(times(), [10_000]);
    }
}
