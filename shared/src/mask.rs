//! Hides secrets in output without holding them: a node may mask a secret long after it has dropped it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::collect::Insert;
use crate::id::{Hasher, Sha256};

const HIDDEN: &[u8] = b"***";
/// Shorter lines of a long secret, such as a closing bracket, are everyone's.
pub(crate) const SHORTEST_PART: usize = 8;
const HINT_BYTES: usize = 8;

/// Recognises one line of a secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mask {
    /// Sixteen bits from the line's end, which spare most positions the hash.
    hint: u16,
    length: usize,
    salt: u64,
    hash: Sha256,
}

pub(crate) fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r'])
        .map(str::trim)
        .filter(|line| !line.is_empty())
}

/// What is hidden of a secret: all of it, or else each longer line, and each longer text in JSON.
pub fn parts(secret: &str) -> BTreeSet<String> {
    let has_long_line = lines(secret).any(|line| line.len() >= SHORTEST_PART);
    let mut parts: BTreeSet<String> = lines(secret)
        .filter(|line| !has_long_line || line.len() >= SHORTEST_PART)
        .map(str::to_owned)
        .inserted();
    let mut pending = Vec::from_iter(serde_json::from_str::<serde_json::Value>(secret).ok());
    while let Some(value) = pending.pop() {
        match value {
            serde_json::Value::Array(items) => pending.extend(items),
            serde_json::Value::Object(entries) => {
                pending.extend(entries.into_iter().map(|(_, value)| value))
            }
            serde_json::Value::String(text) => {
                parts.extend(
                    lines(&text)
                        .filter(|line| line.len() >= SHORTEST_PART)
                        .map(str::to_owned),
                );
            }
            _ => {}
        }
    }
    parts
}

impl Mask {
    pub fn of(part: &str, salt: u64) -> Self {
        let bytes = part.as_bytes();
        Self {
            hint: hint(&bytes[bytes.len().saturating_sub(HINT_BYTES)..]),
            length: bytes.len(),
            salt,
            hash: hash(salt, bytes),
        }
    }
}

fn hint(bytes: &[u8]) -> u16 {
    let word = bytes
        .iter()
        .fold(0, |word, byte| word << 8 | u64::from(*byte));
    (word.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48) as u16
}

fn hash(salt: u64, bytes: &[u8]) -> Sha256 {
    let mut hasher = Hasher::default();
    hasher.update(&salt.to_be_bytes());
    hasher.update(bytes);
    hasher.finish()
}

/// Masks one stream. It holds back only as much of an unfinished line as could be a secret's start.
#[derive(Default)]
pub struct Masker {
    /// In order, and so by hint.
    masks: Vec<Mask>,
    hint_lengths: BTreeSet<usize>,
    longest: usize,
    held: Vec<u8>,
    is_hidden: Vec<bool>,
    was_hiding: bool,
}

impl Masker {
    pub fn new(mut masks: Vec<Mask>) -> Self {
        masks.sort_unstable();
        let hint_lengths = masks
            .iter()
            .map(|mask| mask.length.min(HINT_BYTES))
            .inserted();
        let longest = masks.iter().map(|mask| mask.length).max().unwrap_or(0);
        Self {
            masks,
            hint_lengths,
            longest,
            ..Self::default()
        }
    }

    /// All of `text` at once.
    pub fn apply(mut self, text: &str) -> String {
        String::from_utf8_lossy(&[self.push(text.as_bytes()), self.finish()].concat()).into_owned()
    }

    /// What can be let out now.
    pub fn push(&mut self, data: &[u8]) -> Vec<u8> {
        if self.masks.is_empty() {
            return data.to_vec();
        }
        let known = self.held.len();
        self.held.extend(data);
        self.is_hidden.resize(self.held.len(), false);
        for end in known + 1..=self.held.len() {
            for length in self.hint_lengths.iter().filter(|length| **length <= end) {
                let hint = hint(&self.held[end - length..end]);
                let first = self.masks.partition_point(|mask| mask.hint < hint);
                for mask in self.masks[first..]
                    .iter()
                    .take_while(|mask| mask.hint == hint)
                {
                    if mask.length <= end
                        && hash(mask.salt, &self.held[end - mask.length..end]) == mask.hash
                    {
                        self.is_hidden[end - mask.length..end].fill(true);
                    }
                }
            }
        }
        let whole_lines = data
            .iter()
            .rposition(|byte| matches!(byte, b'\n' | b'\r'))
            .map_or(0, |at| known + at + 1);
        self.release(whole_lines.max(self.held.len().saturating_sub(self.longest)))
    }

    pub fn finish(&mut self) -> Vec<u8> {
        self.release(self.held.len())
    }

    fn release(&mut self, length: usize) -> Vec<u8> {
        let mut shown = Vec::with_capacity(length);
        for (byte, is_hidden) in self
            .held
            .drain(..length)
            .zip(self.is_hidden.drain(..length))
        {
            match (
                is_hidden,
                std::mem::replace(&mut self.was_hiding, is_hidden),
            ) {
                (false, _) => shown.push(byte),
                (true, false) => shown.extend(HIDDEN),
                (true, true) => {}
            }
        }
        shown
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn masker(secrets: &[&str]) -> Masker {
        Masker::new(
            secrets
                .iter()
                .flat_map(|secret| parts(secret))
                .map(|part| Mask::of(&part, 7))
                .collect(),
        )
    }

    #[test]
    fn lines_and_json_texts_are_hidden_but_not_what_every_file_has() {
        let secret = "{\r\n  \"key\": \"open sesame\",\n  \"n\": 1\n}\n";
        assert_eq!(
            masker(&[secret]).apply(secret),
            "{\r\n  ***\n  \"n\": 1\n}\n"
        );
        assert_eq!(
            masker(&[secret, "pin"]).apply("open sesame, pin"),
            "***, ***"
        );
        assert_eq!(masker(&["abcd", "cdef"]).apply("-abcdef-"), "-***-");
    }

    #[test]
    fn a_whole_line_is_never_held_back() {
        assert_eq!(
            masker(&["a long enough secret"]).push(b"one\ntwo"),
            b"one\n"
        );
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]
        #[test]
        fn a_secret_is_hidden_however_the_bytes_arrive(secret in "[ab]{1,20}", around in prop::collection::vec("[c-e\n]{1,30}", 1..5), size in 1..25usize) {
            let mut masker = masker(&[&secret]); let mut shown = Vec::new();
            around.join(&secret).as_bytes().chunks(size).for_each(|piece| shown.extend(masker.push(piece)));
            shown.extend(masker.finish());
            prop_assert_eq!(String::from_utf8(shown).unwrap(), around.join("***"));
        }
    }
}
