//! A time that keeps the wall clock's pace, and goes on when that is stepped back.

use dialhome_shared::units::{Span, Time};

/// Smaller differences are waited out.
const STEP: Span = Span::seconds(1);

#[derive(Default)]
pub struct Steady {
    latest: Time,
    /// How far this is ahead of the wall clock.
    pub ahead: Span,
}

impl Steady {
    /// `elapsed` is since the last reading, by the monotonic clock.
    pub fn read(&mut self, wall: Time, elapsed: Span) -> Time {
        let expected = self.latest.plus(elapsed);
        let found = Time(wall.0.saturating_add_unsigned(self.ahead.0));
        // A step forward first takes back what earlier steps have added.
        if expected.since(found).max(found.since(expected)) > STEP {
            self.ahead = expected.since(wall);
        }
        self.latest = self
            .latest
            .max(Time(wall.0.saturating_add_unsigned(self.ahead.0)));
        self.latest
    }

    /// No later reading is before `time`.
    pub fn advance_to(&mut self, time: Time) {
        self.latest = self.latest.max(time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_pace_through_any_steps_back_and_their_correction() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..200 {
            let mut clock = Steady::default();
            let mut true_time = Time(1_800_000_000_000);
            let mut error = 0;
            clock.read(true_time, Span(0));
            for _ in 0..100 {
                let elapsed = Span(random.u64(..5000));
                true_time = true_time.plus(elapsed);
                if random.u8(..5) == 0 {
                    error = [0, 2000, 3_600_000, 1_700_000_000_000][random.usize(..4)];
                }
                assert_eq!(clock.read(Time(true_time.0 - error), elapsed), true_time);
                assert_eq!(clock.ahead, Span(error as u64));
            }
        }
    }

    #[test]
    fn it_waits_out_a_small_step_and_follows_a_clock_that_was_late() {
        let mut clock = Steady::default();
        let readings =
            [10_000, 9_500, 10_100, 90_000].map(|wall| clock.read(Time(wall), Span(0)).0);
        assert_eq!(
            (readings, clock.ahead),
            ([10_000, 10_000, 10_100, 90_000], Span(0))
        );
        clock.advance_to(Time(200_000));
        assert_eq!(clock.read(Time(90_010), Span(10)), Time(200_010));
    }
}
