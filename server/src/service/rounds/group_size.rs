//! How much one group of rounds takes on. Large groups are quicker for a fleet, and every other write waits for them.

use std::time::{Duration, Instant};

use crate::service::connections::Lane;

/// A group ends at the first of these, which keep its transaction to some tens of milliseconds.
pub const MAX_BYTES: usize = 4 << 20;
const MAX_NODES: usize = 1000;
const MAX_ROWS: usize = 3000;
/// While runs share the writer, since a command needs it three times in a row.
const MAX_SHARED_ROWS: usize = 400;
const SHARED_FOR: Duration = Duration::from_millis(500);
const MIN_NODES: usize = 8;

pub struct GroupSize {
    pub nodes: usize,
    pub rows: usize,
    shared_until: Option<Instant>,
}

impl Default for GroupSize {
    fn default() -> Self {
        Self {
            nodes: MAX_NODES,
            rows: MAX_ROWS,
            shared_until: None,
        }
    }
}

impl GroupSize {
    /// `lanes` are those of the group that is about to be decided.
    pub fn note_lanes(&mut self, lanes: impl Iterator<Item = Lane>, now: Instant) {
        let mut runs = lanes.filter(|lane| *lane != Lane::general());
        if runs
            .next()
            .is_some_and(|first| runs.any(|lane| lane != first))
        {
            self.shared_until = Some(now + SHARED_FOR);
        }
        let is_shared = self.shared_until.is_some_and(|until| now < until);
        self.rows = if is_shared { MAX_SHARED_ROWS } else { MAX_ROWS };
    }

    /// `served` is how many rounds the group had room for, if that was not all. Loading many more would be waste.
    pub fn note_served(&mut self, served: Option<usize>) {
        self.nodes = served
            .map_or(self.nodes * 2, |served| served + served / 4)
            .clamp(MIN_NODES, MAX_NODES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_small_only_while_two_runs_have_work() {
        let start = Instant::now();
        let mut size = GroupSize::default();
        let mut rows = |runs: &[&str], later| {
            size.note_lanes(runs.iter().map(|run| Lane::of(run)), start + later);
            size.rows
        };
        assert_eq!(rows(&["large", "", "large"], Duration::ZERO), MAX_ROWS);
        assert_eq!(
            rows(&["large", "", "small"], Duration::ZERO),
            MAX_SHARED_ROWS
        );
        assert_eq!(rows(&["large"], SHARED_FOR / 2), MAX_SHARED_ROWS);
        assert_eq!(rows(&["large"], SHARED_FOR), MAX_ROWS);
    }
}
