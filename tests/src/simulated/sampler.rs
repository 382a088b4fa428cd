//! When a simulated node takes a sample, and when it sends one.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

const FIRST_SAMPLE: Duration = Duration::from_millis(250);
const INTERVAL: Duration = Duration::from_secs(10);
const WHILE_WORKING: Duration = Duration::from_secs(1);
const SAMPLES_PER_MESSAGE: usize = 20;

pub struct Sampler {
    /// `None` before the first sample.
    last: Option<Instant>,
    pub look_at: Instant,
    /// At the last sample. One more follows a step's end.
    was_working: bool,
    unstored: VecDeque<Instant>,
    /// How many of them await their acknowledgement.
    in_flight: usize,
}

impl Sampler {
    pub fn new(now: Instant) -> Self {
        let unstored = VecDeque::new();
        Self {
            last: None,
            look_at: now + FIRST_SAMPLE,
            was_working: false,
            unstored,
            in_flight: 0,
        }
    }

    /// An agent looks once a second whether a step runs. Here only a node with work does, to save timers.
    pub fn advance(&mut self, now: Instant, is_working: bool) {
        while self.look_at <= now {
            let at = self.look_at;
            if is_working || self.was_working || self.last.is_none_or(|last| at >= last + INTERVAL)
            {
                self.unstored.push_back(at);
                self.was_working = is_working;
                // The machines of a real fleet did not all start in the same second.
                let shift = if self.last.is_none() {
                    INTERVAL.mul_f64(fastrand::f64())
                } else {
                    Duration::ZERO
                };
                self.last = Some(at - shift);
            }
            self.look_at = match self.last {
                Some(last) if !self.was_working => last + INTERVAL,
                _ => at + WHILE_WORKING,
            };
        }
        if let Some(last) = self.last.filter(|_| is_working) {
            let next_second = last + Duration::from_secs((now - last).as_secs()) + WHILE_WORKING;
            self.look_at = self.look_at.min(next_second);
        }
    }

    /// The times of the samples to send now.
    pub fn take_due(&mut self) -> Vec<Instant> {
        if self.in_flight > 0 {
            return Vec::new();
        }
        self.in_flight = self.unstored.len().min(SAMPLES_PER_MESSAGE);
        self.unstored.range(..self.in_flight).copied().collect()
    }

    pub fn stored(&mut self) {
        self.unstored.drain(..std::mem::take(&mut self.in_flight));
    }

    pub fn reconnect(&mut self) {
        self.in_flight = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_samples_each_second_while_a_step_runs_and_has_one_message_in_flight() {
        let start = Instant::now();
        let mut sampler = Sampler::new(start);
        let mut pass = |seconds: std::ops::Range<u32>, is_working| {
            let before = sampler.unstored.len();
            for tenth in seconds.start * 10..seconds.end * 10 {
                sampler.advance(start + Duration::from_millis(100) * tenth, is_working);
            }
            sampler.unstored.len() - before
        };
        pass(0..20, false);
        assert_eq!(pass(20..120, false), 10);
        pass(120..122, true);
        assert_eq!(pass(122..142, true), 20);
        assert_eq!(pass(142..151, false), 1);

        assert_eq!(sampler.take_due().len(), SAMPLES_PER_MESSAGE);
        assert!(sampler.take_due().is_empty());
        sampler.stored();
        assert!(!sampler.take_due().is_empty());
    }
}
