//! Time as the agent knows it: which boot, and how far into it. The wall clock decides nothing.

use std::sync::LazyLock;

use nix::time::{ClockId, clock_gettime};

use crate::work::BootInstant;

static BOOT_ID: LazyLock<String> = LazyLock::new(|| {
    // Without /proc, each start counts as a new boot, which errs on the side of not repeating work.
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").map_or_else(
        |_| format!("unknown-{:016x}", fastrand::u64(..)),
        |id| id.trim().to_owned(),
    )
});

pub fn boot_id() -> &'static str {
    &BOOT_ID
}

/// Includes time spent suspended.
pub fn uptime_ms() -> u64 {
    clock_gettime(ClockId::CLOCK_BOOTTIME)
        .map_or(0, |time| std::time::Duration::from(time).as_millis() as u64)
}

pub fn now() -> BootInstant {
    BootInstant {
        boot: boot_id().to_owned(),
        ms: uptime_ms(),
    }
}

/// Only to be reported.
pub fn wall_ms() -> i64 {
    dialhome_shared::units::Time::from_system(std::time::SystemTime::now()).0
}
