//! A run of samples in few bytes: each holds only how it differs from the one before. A stored format.
//!
//! After a version byte, a sample is its time and its groups: the figures, each filesystem, each
//! program. A group is spelled out once in a block, and numbered after that. All numbers are varints.

use dialhome_shared::api::Metric;
use dialhome_shared::metrics::{Filesystem, Program, Sample};
use dialhome_shared::units::Time;

const VERSION: u8 = 1;
/// Two such rows fill a page of the database.
const FULL_BYTES: usize = 1800;
const FIGURES: u64 = 0;
const FILESYSTEM: u64 = 1;
const PROGRAM: u64 = 2;
const MAX_VALUES: usize = 60;
const KIB: u64 = 1024;

#[derive(Clone, Default)]
pub struct Block {
    bytes: Vec<u8>,
    groups: Vec<Group>,
    time: i64,
    /// The earliest and the latest time in it.
    pub span: Option<(Time, Time)>,
}

#[derive(Clone)]
struct Group {
    kind: u64,
    label: String,
    present: u64,
    values: Vec<i64>,
}

impl Block {
    /// What is damaged, and all after it, is left out.
    pub fn open(bytes: &[u8]) -> Self {
        Self::replay(bytes, |_, _| {})
    }

    pub fn read(bytes: &[u8]) -> Vec<Metric> {
        let mut metrics = Vec::new();
        Self::replay(bytes, |block, groups| metrics.push(block.metric(groups)));
        metrics
    }

    pub fn of(metrics: &[Metric]) -> Self {
        let mut block = Self::default();
        metrics.iter().for_each(|metric| block.push(metric));
        block
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES
    }

    pub fn push(&mut self, Metric { time, sample }: &Metric) {
        if self.bytes.is_empty() {
            self.bytes.push(VERSION);
        }
        put_signed(&mut self.bytes, time.0.wrapping_sub(self.time));
        self.note_time(time.0);
        put(
            &mut self.bytes,
            (1 + sample.filesystems.len() + sample.processes.len()) as u64,
        );
        let figures = sample.figures().into_iter().zip(Sample::FIGURES);
        let figures: Vec<_> = figures
            .map(|(figure, (_, step))| Some((figure? / step).round() as i64))
            .collect();
        self.put_group(FIGURES, "", &figures);
        let signed = |value: Option<u64>| value.map(u64::cast_signed);
        for Filesystem {
            mount,
            kind,
            size_bytes,
            free_bytes,
            inodes,
            free_inodes,
            read_only,
        } in &sample.filesystems
        {
            let values = [
                Some(size_bytes / KIB),
                Some(free_bytes / KIB),
                *inodes,
                *free_inodes,
                read_only.then_some(1),
            ];
            self.put_group(FILESYSTEM, &format!("{kind} {mount}"), &values.map(signed));
        }
        for Program {
            name,
            count,
            cpu_percent,
            memory_bytes,
        } in &sample.processes
        {
            let values = [
                u64::from(*count),
                u64::from(*cpu_percent),
                memory_bytes / KIB / KIB,
            ];
            self.put_group(PROGRAM, name, &values.map(Some).map(signed));
        }
    }

    fn note_time(&mut self, ms: i64) {
        let (first, last) = self.span.unwrap_or((Time(ms), Time(ms)));
        self.time = ms;
        self.span = Some((first.min(Time(ms)), last.max(Time(ms))));
    }

    fn put_group(&mut self, kind: u64, label: &str, values: &[Option<i64>]) {
        let known = self
            .groups
            .iter()
            .position(|group| group.kind == kind && group.label == label);
        let number = known.unwrap_or(self.groups.len());
        put(&mut self.bytes, number as u64);
        if known.is_none() {
            for word in [kind, values.len() as u64, label.len() as u64] {
                put(&mut self.bytes, word);
            }
            self.bytes.extend(label.as_bytes());
            self.groups.push(Group {
                kind,
                label: label.to_owned(),
                present: 0,
                values: vec![0; values.len()],
            });
        }
        let group = &mut self.groups[number];
        let mut present = 0;
        let mut changed = 0;
        let mut differences = Vec::new();
        for (index, (value, last)) in values.iter().zip(&mut group.values).enumerate() {
            present |= u64::from(value.is_some()) << index;
            if let Some(value) = value.filter(|value| value != last) {
                changed |= 1 << index;
                put_signed(
                    &mut differences,
                    value.wrapping_sub(std::mem::replace(last, value)),
                );
            }
        }
        put(
            &mut self.bytes,
            changed << 1 | u64::from(present != group.present),
        );
        if std::mem::replace(&mut group.present, present) != present {
            put(&mut self.bytes, present);
        }
        self.bytes.extend(differences);
    }

    fn replay(bytes: &[u8], mut each: impl FnMut(&Self, &[usize])) -> Self {
        let mut block = Self::default();
        let mut groups = Vec::new();
        let Some(mut rest) = bytes.strip_prefix(&[VERSION]) else {
            return block;
        };
        while !rest.is_empty() {
            let whole = bytes.len() - rest.len();
            if block.take_sample(&mut rest, &mut groups).is_none() {
                return Self::open(&bytes[..whole]);
            }
            each(&block, &groups);
        }
        Self {
            bytes: bytes.to_vec(),
            ..block
        }
    }

    fn take_sample(&mut self, rest: &mut &[u8], groups: &mut Vec<usize>) -> Option<()> {
        self.note_time(self.time.wrapping_add(take_signed(rest)?));
        groups.clear();
        for _ in 0..take(rest)? {
            let number = take(rest)? as usize;
            if number == self.groups.len() {
                let kind = take(rest)?;
                let width = take(rest)? as usize;
                let length = take(rest)? as usize;
                let label = String::from_utf8_lossy(rest.split_off(..length)?).into_owned();
                self.groups.push(Group {
                    kind,
                    label,
                    present: 0,
                    values: vec![0; width.min(MAX_VALUES)],
                });
            }
            let group = self.groups.get_mut(number)?;
            let changed = take(rest)?;
            if changed & 1 == 1 {
                group.present = take(rest)?;
            }
            for (_, value) in group
                .values
                .iter_mut()
                .enumerate()
                .filter(|(index, _)| changed >> (index + 1) & 1 == 1)
            {
                *value = value.wrapping_add(take_signed(rest)?);
            }
            groups.push(number);
        }
        Some(())
    }

    fn metric(&self, groups: &[usize]) -> Metric {
        let mut sample = Sample::default();
        for Group {
            kind,
            label,
            present,
            values,
        } in groups.iter().map(|number| &self.groups[*number])
        {
            let value = |index: usize| {
                values
                    .get(index)
                    .copied()
                    .filter(|_| present >> index & 1 == 1)
            };
            let count = |index| value(index).map(i64::cast_unsigned);
            let bytes = |index, unit: u64| count(index).unwrap_or(0).saturating_mul(unit);
            match *kind {
                FIGURES => {
                    let figures = Sample::FIGURES.iter().enumerate();
                    sample = Sample::from_figures(
                        figures.map(|(index, (_, step))| Some(value(index)? as f64 * step)),
                    );
                }
                FILESYSTEM => {
                    let (kind, mount) = label.split_once(' ').unwrap_or_default();
                    sample.filesystems.push(Filesystem {
                        mount: mount.to_owned(),
                        kind: kind.to_owned(),
                        size_bytes: bytes(0, KIB),
                        free_bytes: bytes(1, KIB),
                        inodes: count(2),
                        free_inodes: count(3),
                        read_only: count(4).is_some(),
                    });
                }
                _ => sample.processes.push(Program {
                    name: label.clone(),
                    count: bytes(0, 1) as u32,
                    cpu_percent: bytes(1, 1) as u32,
                    memory_bytes: bytes(2, KIB * KIB),
                }),
            }
        }
        Metric {
            time: Time(self.time),
            sample,
        }
    }
}

fn put(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn put_signed(bytes: &mut Vec<u8>, number: i64) {
    put(bytes, (number << 1 ^ number >> 63).cast_unsigned());
}

fn take(rest: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

fn take_signed(rest: &mut &[u8]) -> Option<i64> {
    take(rest).map(|number| (number >> 1).cast_signed() ^ -(number & 1).cast_signed())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_metric(random: &mut fastrand::Rng) -> Metric {
        let steps = Sample::FIGURES.iter();
        let mut sample = Sample::from_figures(
            steps.map(|(_, step)| random.bool().then(|| f64::from(random.i16(..)) * step)),
        );
        for mount in ["/", "/a b"].into_iter().skip(random.usize(..3)) {
            let mount = mount.into();
            let kind = "ext4".into();
            let free_inodes = random.bool().then(|| random.u64(..));
            sample.filesystems.push(Filesystem {
                mount,
                kind,
                free_bytes: random.u64(..) << 10,
                free_inodes,
                read_only: random.bool(),
                ..Default::default()
            });
        }
        let name = random.char(..).to_string();
        sample.processes.push(Program {
            name,
            count: random.u32(..),
            cpu_percent: 7,
            memory_bytes: 3 << 20,
        });
        Metric {
            time: Time(random.i64(..)),
            sample,
        }
    }

    #[test]
    fn samples_come_back_as_they_went_in_and_damage_costs_only_what_follows_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let metrics: Vec<Metric> = (0..random.usize(1..12))
                .map(|_| random_metric(&mut random))
                .collect();
            let mut bytes = Vec::new();
            for metric in &metrics {
                let mut block = Block::open(&bytes);
                block.push(metric);
                bytes = block.bytes;
            }
            assert_eq!(Block::read(&bytes), metrics);

            let at = random.usize(..bytes.len());
            let mut mended = Block::open(&bytes[..at]);
            let kept = Block::read(mended.bytes());
            mended.push(&metrics[0]);
            assert!(
                metrics.starts_with(&kept) && Block::read(mended.bytes()).last() == metrics.first()
            );
            bytes[at] = random.u8(..);
            assert!(Block::read(&bytes).starts_with(&kept));
        }
    }
}
