//! When the parts of this boot began and ended, for the timeline.

use dialhome_shared::inventory::BootPhase;

use super::ask;
use crate::os::{clock, cloud_init, process_tree, systemd};

/// No machine has been up for 30 years.
const LEAST_DATE_SECONDS: f64 = 1e9;

pub fn phases() -> Vec<BootPhase> {
    let phase = |name: &str, start_ms, end_ms| BootPhase {
        name: name.to_owned(),
        start_ms,
        end_ms,
    };
    let shown = systemd::is_running().then(|| {
        ask(&[
            "systemctl",
            "show",
            "--value",
            "--property=UserspaceTimestampMonotonic",
        ])
        .ok()
    });
    let userspace_us = shown
        .flatten()
        .and_then(|shown| shown.trim().parse::<u64>().ok());
    let mut phases = vec![phase(
        BootPhase::KERNEL,
        0,
        userspace_us.map(|time| time / 1000),
    )];
    let booted_at_ms = clock::wall_ms().saturating_sub(clock::uptime_ms() as i64);
    // Older versions give a date, and newer ones the time since the boot.
    let since_boot = |seconds: f64| {
        ((seconds * 1000.0) as i64).saturating_sub(if seconds > LEAST_DATE_SECONDS {
            booted_at_ms
        } else {
            0
        })
    };
    for (stage, start, end) in cloud_init::stage_times() {
        // A clock that has been set since then makes nonsense of a date.
        if let Some(start_ms) = u64::try_from(since_boot(start))
            .ok()
            .filter(|start_ms| *start_ms <= clock::uptime_ms())
        {
            let end_ms =
                end.map(|end| (since_boot(end).max(0) as u64).clamp(start_ms, clock::uptime_ms()));
            phases.push(phase(&format!("cloud-init {stage}"), start_ms, end_ms));
        }
    }
    let agent = nix::unistd::getppid().as_raw();
    phases.extend(
        process_tree::stat_field::<u64>(agent, 19)
            .map(|ticks| phase(BootPhase::AGENT, ticks * process_tree::MS_PER_TICK, None)),
    );
    phases
}
