//! Turns the time between two readings into a sample.

use std::time::{Duration, Instant};

use dialhome_shared::metrics::{Sample, Totals};

use super::processes::ProcessSnapshot;
use super::{kernel, mounts};

pub struct Sampler {
    pub totals: Totals,
    read_at: Instant,
    /// Kept only while the machine is busy: counting processes is most of a sample's cost.
    processes: Option<ProcessSnapshot>,
}

impl Sampler {
    pub fn start() -> Self {
        Self {
            totals: kernel::totals(),
            read_at: Instant::now(),
            processes: None,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.read_at.elapsed()
    }

    /// Only what the kernel has at hand.
    pub fn figures(&mut self) -> Sample {
        let earlier = std::mem::replace(&mut self.totals, kernel::totals());
        let seconds = std::mem::replace(&mut self.read_at, Instant::now())
            .elapsed()
            .as_secs_f64();
        kernel::sample(&earlier, &self.totals, seconds, kernel::read)
    }

    pub fn sample(&mut self) -> Sample {
        // Over less time, the figures are mostly noise, and not worth a wait for the processes.
        let is_long = self.elapsed() >= Duration::from_millis(900);
        let mut sample = Sample {
            filesystems: mounts::writable(),
            ..self.figures()
        };
        if let Some(root) = sample.filesystems.iter().find(|found| found.mount == "/") {
            sample.disk_total_bytes = Some(root.size_bytes);
            sample.disk_used_bytes = Some(root.size_bytes.saturating_sub(root.free_bytes));
        }
        let busy_cpus = sample.cpu_percent.unwrap_or(0.0) * self.totals.cpus.len() as f32 / 100.0;
        let is_busy = busy_cpus >= 0.2
            || sample.memory_percent() >= Some(80.0)
            || sample.pressure_memory_percent >= Some(5.0);
        let earlier = self.processes.take();
        if is_busy && (is_long || earlier.is_some()) {
            let earlier = earlier.unwrap_or_else(ProcessSnapshot::baseline);
            sample.processes = self
                .processes
                .insert(ProcessSnapshot::take())
                .top_programs(&earlier);
        }
        sample.bound();
        sample
    }
}
