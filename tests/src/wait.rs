//! Waits for conditions, so that no test depends on how fast the machine is.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Longer than the agent's longest pause between two dials.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(description: &str, condition: impl FnMut() -> bool) {
    wait_until_within(PATIENCE, description, condition);
}

#[track_caller]
pub fn wait_until_within(limit: Duration, description: &str, mut condition: impl FnMut() -> bool) {
    wait_for_within(limit, description, || condition().then_some(()));
}

/// The first value that `look` finds.
#[track_caller]
pub fn wait_for<T>(description: &str, look: impl FnMut() -> Option<T>) -> T {
    wait_for_within(PATIENCE, description, look)
}

#[track_caller]
pub fn wait_for_within<T>(
    limit: Duration,
    description: &str,
    mut look: impl FnMut() -> Option<T>,
) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(
            start.elapsed() < limit,
            "gave up after {limit:?}, waiting for this: {description}"
        );
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(500)));
    }
}
