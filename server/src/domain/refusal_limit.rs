//! Anyone can cause a refusal, so only so many are recorded. Each source has its own allowance.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv6Addr};

use dialhome_shared::text;
use dialhome_shared::units::{Span, Time};

/// A refusal is recorded once in this time, and the allowances are for this time.
const PERIOD: Span = Span::seconds(60);
const PER_SOURCE: usize = 1000;
const PER_STRANGE_ADDRESS: usize = 100;
/// A refused machine keeps dialling, so a few repeats are no news, and their count waits for more.
const NOTABLE_REPEATS: u64 = 20;
const LONGEST_WAIT: Span = Span::seconds(600);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    UnknownMachines,
    UnknownKeys,
    /// One that has proved to hold a token or a key of this server's, in words such as `the token 1f`.
    Known(String),
}

impl Source {
    /// Stored entries are pruned within each of these.
    pub const CLASSES: [&str; 3] = ["unknown_machine", "unknown_key", "known"];

    pub fn class(&self) -> &'static str {
        let [machine, key, known] = Self::CLASSES;
        match self {
            Self::UnknownMachines => machine,
            Self::UnknownKeys => key,
            Self::Known(_) => known,
        }
    }
}

/// The refusals of one source that have no entry of their own.
#[derive(Clone, Debug, PartialEq)]
pub struct LeftOut {
    pub source: Source,
    pub count: u64,
    pub last_address: IpAddr,
    /// When the count is to be recorded.
    pub due: Time,
}

impl LeftOut {
    pub fn describe(&self) -> String {
        let whose = match &self.source {
            Source::UnknownMachines => "unknown machines",
            Source::UnknownKeys => "unknown keys",
            Source::Known(holder) => holder,
        };
        let refusals = text::count(self.count as usize, "more refusal");
        format!(
            "{refusals} of {whose} left out, as repeats or over the limit; the address is from the last refusal"
        )
    }
}

#[derive(Default)]
pub struct RefusalLimit {
    recorded: BTreeMap<Source, VecDeque<(Time, IpAddr, String)>>,
    left_out: BTreeMap<Source, LeftOut>,
}

impl RefusalLimit {
    /// Whether the refusal gets an entry. If not, it is counted.
    pub fn admits(&mut self, source: &Source, from: IpAddr, message: &str, now: Time) -> bool {
        let recorded = self.recorded.entry(source.clone()).or_default();
        forget_old(recorded, now);
        let neighbours = recorded
            .iter()
            .filter(|(_, address, _)| network(*address) == network(from));
        let has_room = recorded.len() < PER_SOURCE
            && (matches!(source, Source::Known(_))
                || neighbours.clone().count() < PER_STRANGE_ADDRESS);
        let is_repeat = neighbours
            .clone()
            .any(|(_, address, text)| *address == from && text == message);
        if has_room && !is_repeat {
            recorded.push_back((now, from, message.to_owned()));
            return true;
        }
        let due = if is_repeat {
            now.plus(LONGEST_WAIT)
        } else {
            now
        };
        self.count(LeftOut {
            source: source.clone(),
            count: 1,
            last_address: from,
            due,
        });
        false
    }

    /// Also for what could not be stored.
    pub fn count(&mut self, more: LeftOut) {
        let sum = match self.left_out.get(&more.source) {
            Some(before) => LeftOut {
                count: before.count + more.count,
                due: before.due.min(more.due),
                ..more
            },
            None => more,
        };
        self.left_out.insert(sum.source.clone(), sum);
    }

    pub fn take_left_out(&mut self, now: Time) -> Vec<LeftOut> {
        self.recorded.retain(|_, recorded| {
            forget_old(recorded, now);
            !recorded.is_empty()
        });
        let due = self.left_out.extract_if(.., |_, left| {
            left.due <= now || left.count >= NOTABLE_REPEATS
        });
        due.map(|(_, left)| left).collect()
    }
}

fn forget_old(recorded: &mut VecDeque<(Time, IpAddr, String)>, now: Time) {
    while recorded
        .pop_front_if(|(time, ..)| now.since(*time) >= PERIOD)
        .is_some()
    {}
}

/// One IPv6 host commonly has a whole /64.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_and_crowds_out_no_other_source_or_network() {
        let mut limit = RefusalLimit::default();
        let address =
            |network: u16, host: u16| IpAddr::from([0xfd00, network, 0, 0, 0, 0, 0, host]);
        let mut flood = |network: u16, count: u16, now: i64| {
            let refuse = |host: &u16| {
                limit.admits(
                    &Source::UnknownMachines,
                    address(network, *host),
                    "",
                    Time(now),
                )
            };
            (0..count).filter(refuse).count()
        };
        assert_eq!(flood(0, 5000, 0), PER_STRANGE_ADDRESS);
        assert_eq!(
            (flood(1, 1, 0), flood(1, 1, 59_999), flood(1, 1, 60_000)),
            (1, 0, 1)
        );
        assert_eq!(
            (2..52)
                .map(|network| flood(network, 100, 60_000))
                .sum::<usize>(),
            PER_SOURCE - 1
        );

        for source in [Source::UnknownKeys, Source::Known("the key of ada".into())] {
            assert!(limit.admits(&source, address(2, 0), "", Time(60_000)));
        }
        let counts: Vec<u64> = limit
            .take_left_out(Time(60_000))
            .iter()
            .map(|left| left.count)
            .collect();
        assert_eq!(counts, [4900 + 1 + 4001]);
        assert_eq!(limit.take_left_out(Time(120_000)), []);
        assert!(limit.recorded.is_empty());

        let admitted =
            [0; 3].map(|_| limit.admits(&Source::UnknownKeys, address(0, 0), "", Time(120_000)));
        assert_eq!(
            (admitted, limit.take_left_out(Time(130_000))),
            ([true, false, false], Vec::new())
        );
        assert_eq!(limit.take_left_out(Time(720_000))[0].count, 2);
    }
}
