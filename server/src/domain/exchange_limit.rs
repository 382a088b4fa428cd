//! Anyone can show a made-up code, and each makes the server ask the identity provider. So failures are limited.

use std::collections::VecDeque;
use std::net::IpAddr;

use dialhome_shared::units::{Span, Time};

const PERIOD: Span = Span::seconds(60);
const PER_ADDRESS: usize = 20;
const IN_ALL: usize = 500;

/// The recent exchanges that have failed or are under way, oldest first.
#[derive(Default)]
pub struct ExchangeLimit(VecDeque<(Time, IpAddr)>);

impl ExchangeLimit {
    /// It counts as a failure until it has succeeded.
    pub fn admits(&mut self, from: IpAddr, now: Time) -> bool {
        self.0.retain(|(time, _)| now.since(*time) < PERIOD);
        let own = self.0.iter().filter(|(_, address)| *address == from);
        let has_room = own.count() < PER_ADDRESS && self.0.len() < IN_ALL;
        self.0.extend(has_room.then_some((now, from)));
        has_room
    }

    pub fn note_success(&mut self, from: IpAddr) {
        if let Some(place) = self.0.iter().rposition(|(_, address)| *address == from) {
            self.0.remove(place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_addresss_own_recent_failures_count_against_it() {
        let [one, other] = [1, 2].map(|last| IpAddr::from([192, 0, 2, last]));
        let mut limit = ExchangeLimit::default();
        for _ in 0..100 {
            assert!(limit.admits(one, Time(0)));
            limit.note_success(one);
        }
        assert_eq!(
            (0..100).filter(|_| limit.admits(one, Time(0))).count(),
            PER_ADDRESS
        );
        assert!(limit.admits(other, Time(0)));
        assert!(limit.admits(one, Time(0).plus(PERIOD)));
    }
}
