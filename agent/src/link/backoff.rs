//! Pauses between dials: doubling, capped, and jittered so that a fleet does not return at once.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(250);
const CAP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// `random` is from 0 to 1. The jitter stays below the cap, so the cap is a promise.
    pub fn pause(&mut self, random: f64) -> Duration {
        let ceiling = FIRST
            .saturating_mul(2u32.saturating_pow(self.failures))
            .min(CAP);
        self.failures = self.failures.saturating_add(1);
        ceiling.mul_f64(0.25 + 0.75 * random)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_day_of_failures_the_next_dial_is_within_half_a_minute_and_spread_out() {
        let mut backoff = Backoff::default();
        assert_eq!(backoff.pause(1.0), FIRST);
        assert_eq!((0..10_000).map(|_| backoff.pause(1.0)).max(), Some(CAP));
        assert_eq!(backoff.pause(0.0), CAP / 4);
    }
}
