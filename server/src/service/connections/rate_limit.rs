//! How much a node may send that nobody has asked for.

use std::time::Instant;

/// A whole backlog of samples fits, and then far more than an agent sends.
const BURST: f64 = 10_000.0;
const PER_SECOND: f64 = 50.0;

/// For the messages that nobody asked for. Results and output that move work on are free.
pub struct RateLimit(f64, Instant);

impl Default for RateLimit {
    fn default() -> Self {
        Self(BURST, Instant::now())
    }
}

impl RateLimit {
    /// False once it is used up.
    pub fn spend(&mut self, messages: usize) -> bool {
        let earned = std::mem::replace(&mut self.1, Instant::now())
            .elapsed()
            .as_secs_f64()
            * PER_SECOND;
        self.0 = (self.0 + earned).min(BURST) - messages as f64;
        self.0 >= 0.0
    }
}
