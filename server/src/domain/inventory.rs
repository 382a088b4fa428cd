//! A node's list as it is stored: the numbers of its items, which all nodes share.

use dialhome_shared::id::Sha256;
use dialhome_shared::units::Time;
use serde::{Deserialize, Serialize};

/// Of the items that have come or gone, how many are remembered for each list.
const CHANGES_KEPT: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredList {
    /// `None` if the node has never been able to read it.
    pub digest: Option<Sha256>,
    pub items: PackedItems,
    pub history: History,
    /// Why it is out of date.
    pub problem: String,
}

/// Rising numbers, each as its distance from the one before, in LEB128. Most take a byte. A stored format.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackedItems(pub Vec<u8>);

impl PackedItems {
    pub fn of(mut items: Vec<u64>) -> Self {
        items.sort_unstable();
        let mut bytes = Vec::with_capacity(items.len() * 2);
        let mut last = 0;
        for item in items {
            let mut rest = item - std::mem::replace(&mut last, item);
            while rest >= 0x80 {
                bytes.push(rest as u8 | 0x80);
                rest >>= 7;
            }
            bytes.push(rest as u8);
        }
        Self(bytes)
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        let mut decoder = Decoder::default();
        self.0.iter().filter_map(move |byte| decoder.take(*byte))
    }

    /// Those of `wanted`, which rise too, that it has, by their places there.
    pub fn places_in(&self, wanted: &[u64]) -> Vec<usize> {
        let mut found = Vec::new();
        let mut place = 0;
        let mut decoder = Decoder::default();
        for bytes in self.0.chunks(64) {
            let Some(next) = wanted.get(place) else { break };
            if decoder.skip_if_below(bytes, *next) {
                continue;
            }
            for item in bytes.iter().filter_map(|byte| decoder.take(*byte)) {
                while wanted.get(place).is_some_and(|next| *next < item) {
                    place += 1;
                }
                if wanted.get(place) == Some(&item) {
                    found.push(place);
                    place += 1;
                }
            }
        }
        found
    }
}

#[derive(Default)]
struct Decoder {
    item: u64,
    shift: u32,
}

impl Decoder {
    /// Gives the item that this byte completes.
    fn take(&mut self, byte: u8) -> Option<u64> {
        let part = u64::from(byte & 0x7F).wrapping_shl(self.shift);
        self.item = self.item.wrapping_add(part);
        self.shift = match byte {
            ..0x80 => 0,
            _ => self.shift.wrapping_add(7),
        };
        (byte < 0x80).then_some(self.item)
    }

    /// A lookup reads every list of the fleet, and a sum is many times quicker than decoding.
    fn skip_if_below(&mut self, bytes: &[u8], limit: u64) -> bool {
        let sum: u32 = bytes.iter().map(|byte| u32::from(*byte)).sum();
        let last = self.item.wrapping_add(sum.into());
        let can_skip = self.shift == 0 && bytes.is_ascii() && last < limit;
        if can_skip {
            self.item = last;
        }
        can_skip
    }
}

/// What has changed lately, so that a run's own work is not taken for what has set its nodes apart. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// Every change after this time is listed.
    pub since: Time,
    pub changes: Vec<(Time, Vec<u64>)>,
}

impl History {
    /// The items that have come or gone since then, if that is known.
    pub fn changed_after(&self, time: Time) -> Option<impl Iterator<Item = u64>> {
        let later = self.changes.iter().filter(move |(at, _)| *at >= time);
        (self.since <= time).then(|| later.flat_map(|(_, items)| items.iter().copied()))
    }
}

impl StoredList {
    /// What follows `earlier` when the list has become `items`, at that time.
    pub fn after(earlier: Option<Self>, digest: Sha256, items: PackedItems, at: Time) -> Self {
        let mut history = History {
            since: at,
            changes: Vec::new(),
        };
        if let Some(earlier) = earlier.filter(|earlier| earlier.digest.is_some()) {
            let old = std::collections::BTreeSet::from_iter(earlier.items.iter());
            let changed = &old ^ &items.iter().collect();
            history = earlier.history;
            history
                .changes
                .extend((!changed.is_empty()).then(|| (at, Vec::from_iter(changed))));
            while history
                .changes
                .iter()
                .map(|(_, items)| items.len())
                .sum::<usize>()
                > CHANGES_KEPT
            {
                history.since = history.since.max(history.changes.remove(0).0);
            }
        }
        Self {
            digest: Some(digest),
            items,
            history,
            problem: String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_come_back_and_are_found() {
        let mut random = fastrand::Rng::with_seed(1);
        for bits in 1..62 {
            let mut some = |count| {
                Vec::from_iter(std::collections::BTreeSet::from_iter(
                    (0..count).map(|_| random.u64(..1 << bits)),
                ))
            };
            let items = some(1500);
            let mut wanted = some(20);
            wanted.extend(items.iter().step_by(bits * 16));
            wanted.sort_unstable();
            wanted.dedup();
            let packed = PackedItems::of(items.clone());
            assert_eq!(Vec::from_iter(packed.iter()), items);
            let expected: Vec<usize> = (0..wanted.len())
                .filter(|place| items.contains(&wanted[*place]))
                .collect();
            assert_eq!(packed.places_in(&wanted), expected);
        }
    }

    #[test]
    fn a_change_is_known_until_too_many_have_followed_it() {
        let list = |earlier, items: Vec<u64>, at| {
            StoredList::after(earlier, Sha256::of(b""), PackedItems::of(items), Time(at))
        };
        let since =
            |list: &StoredList, at| list.history.changed_after(Time(at)).map(Vec::from_iter);
        let second = list(Some(list(None, vec![1, 2], 10)), vec![1, 3], 20);
        assert_eq!(
            [5, 15, 25].map(|at| since(&second, at)),
            [None, Some(vec![2, 3]), Some(vec![])]
        );
        let third = list(Some(second), (1..1002).collect(), 30);
        assert_eq!(since(&third, 15), None);
        assert_eq!(since(&third, 25).unwrap().len(), 999);
    }
}
