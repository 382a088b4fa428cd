//! What an attempt used, and how the machine fared if it failed. Measured here, it covers exactly
//! the attempt, and travels with the result however long the node is offline.

use dialhome_shared::causes::Delays;
use dialhome_shared::metrics::{Cause, Filesystem, MachineState, Usage};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::os::clock;
use crate::sorting;
use crate::telemetry::Sampler;

/// The figures must fit the space that is set aside for the result.
const FILESYSTEMS_KEPT: usize = 4;

pub fn usage() -> Option<Usage> {
    let mut usage = Usage::default();
    for who in [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_CHILDREN] {
        let used = getrusage(who).ok()?;
        usage.cpu_ms += (used.user_time() + used.system_time()).num_milliseconds() as u64;
        usage.peak_memory_bytes = usage.peak_memory_bytes.max(used.max_rss() as u64 * 1024);
        usage.read_bytes += used.block_reads() as u64 * 512;
        usage.written_bytes += used.block_writes() as u64 * 512;
    }
    Some(usage)
}

/// Adds what the kernel has counted for the processes that have ended to what was `seen` of the living.
pub fn delays(seen: Delays) -> Delays {
    let Ok(used) = getrusage(UsageWho::RUSAGE_CHILDREN) else {
        return seen;
    };
    let cpu_ms = (used.user_time() + used.system_time()).num_milliseconds() as u64;
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let runnable = load
        .split([' ', '/'])
        .nth(3)
        .and_then(|count| count.parse::<u64>().ok());
    Delays {
        cpu_ms: cpu_ms.max(seen.cpu_ms),
        ended_cpu_ms: cpu_ms.saturating_sub(seen.cpu_ms),
        // The supervisor is one of them.
        runnable: runnable.unwrap_or(0).saturating_sub(1),
        disk_bytes: (used.block_reads() + used.block_writes()) as u64 * 512,
        major_faults: seen.major_faults.max(used.major_page_faults() as u64),
        ..seen
    }
}

/// `sampler` was started with the attempt.
pub fn machine_state(mut sampler: Sampler, cause: Option<Cause>) -> MachineState {
    let duration_ms = sampler.elapsed().as_millis() as u64;
    let ended_ms = clock::uptime_ms();
    let mut sample = sampler.sample();
    sorting::sort_by(&mut sample.filesystems, Filesystem::worst_first);
    sample.filesystems.truncate(FILESYSTEMS_KEPT);
    let cpus = sampler.totals.cpus.len() as u32;
    let boot_id = clock::boot_id().to_owned();
    MachineState {
        duration_ms,
        cpus,
        sample,
        cause,
        inspection: None,
        boot_id,
        ended_ms,
        ended_at: None,
    }
}
