//! Turns one step's output into harmless lines, holding only a bounded amount.

use dialhome_shared::api::Output;
use dialhome_shared::step::Stream;
use dialhome_shared::text::harmless;

use super::position::{Position, cut_mark};

/// A longer line goes on in the next one.
const MAX_LINE_BYTES: usize = 16 << 10;
const LONGEST_CHARACTER_BYTES: usize = 4;

#[derive(Default)]
pub struct Lines {
    position: Position,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Lines {
    /// The lines that `output` completes.
    pub fn push(&mut self, output: &Output) -> Vec<String> {
        let (cut, fresh) = self.position.advance(output);
        let mut lines = if cut > 0 {
            self.break_off(cut)
        } else {
            Vec::new()
        };
        let held = if output.stream == Stream::Stdout {
            &mut self.stdout
        } else {
            &mut self.stderr
        };
        for &byte in fresh {
            let starts_character = byte & 0xC0 != 0x80;
            let limit = MAX_LINE_BYTES
                + if starts_character {
                    0
                } else {
                    LONGEST_CHARACTER_BYTES
                };
            if byte == b'\n' {
                lines.push(take_line(held));
                continue;
            }
            // A progress line draws itself anew, so only its last state counts.
            match held.last() {
                Some(b'\r') if byte == b'\r' => continue,
                Some(b'\r') => held.clear(),
                _ => {}
            }
            if held.len() >= limit && byte != b'\r' {
                lines.push(take_line(held));
            }
            held.push(byte);
        }
        lines
    }

    /// What is left of an output of `total` bytes.
    pub fn finish(&mut self, total: u64) -> Vec<String> {
        let cut = self.position.finish(total);
        self.break_off(cut)
    }

    /// A line that has no end yet, such as a question that nobody will answer.
    pub fn unfinished(&self) -> Option<String> {
        let held = [&self.stderr, &self.stdout]
            .into_iter()
            .find(|held| !held.is_empty())?;
        let latest = held
            .rsplit(|byte| *byte == b'\r')
            .find(|part| !part.is_empty())?;
        Some(harmless(&String::from_utf8_lossy(latest)))
    }

    fn break_off(&mut self, cut: u64) -> Vec<String> {
        let held = [&mut self.stdout, &mut self.stderr]
            .into_iter()
            .filter(|held| !held.is_empty());
        held.map(take_line)
            .chain((cut > 0).then(|| cut_mark(cut)))
            .collect()
    }
}

fn take_line(held: &mut Vec<u8>) -> String {
    held.pop_if(|last| *last == b'\r');
    let line = harmless(&String::from_utf8_lossy(held));
    held.clear();
    line
}

/// Lines as they appear among those of other nodes.
pub fn prefixed(node: &str, lines: &[String]) -> String {
    let node = harmless(node);
    lines
        .iter()
        .flat_map(|line| [node.as_str(), " | ", line, "\n"])
        .collect()
}

#[cfg(test)]
mod tests {
    use dialhome_shared::text::is_hazard;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn split(bytes: &[u8], size: usize) -> Vec<String> {
        let mut lines = Lines::default();
        let mut all = Vec::new();
        for (index, data) in bytes.chunks(size).enumerate() {
            let offset = (index * size) as u64;
            all.extend(lines.push(&Output {
                stream: Stream::Stdout,
                offset,
                data: data.to_vec(),
            }));
        }
        all.extend(lines.finish(bytes.len() as u64));
        all
    }

    #[test]
    fn an_endless_line_is_broken_between_characters() {
        let text = "€".repeat(MAX_LINE_BYTES);
        let lines = split(text.as_bytes(), 1000);
        assert_eq!((lines.len(), lines.concat()), (3, text));
    }

    #[test]
    fn a_progress_line_shows_only_its_last_state() {
        for size in 1..4 {
            assert_eq!(
                split(b"1%\r2%\r3%\r\r\n\rnext\n4%\r5%\r", size),
                ["3%", "next", "5%"]
            );
        }
    }

    #[test]
    fn a_cut_is_marked_where_it_is() {
        let mut lines = Lines::default();
        lines.push(&Output {
            stream: Stream::Stdout,
            offset: 0,
            data: b"sta".into(),
        });
        let after = lines.push(&Output {
            stream: Stream::Stdout,
            offset: 10,
            data: b"end\r\n".into(),
        });
        assert_eq!(after, ["sta", &cut_mark(7), "end"]);
        assert_eq!(lines.finish(20), [cut_mark(5)]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn lines_are_harmless_however_the_bytes_arrive(bytes: Vec<u8>, size in 1..9usize) {
            let lines = split(&bytes, size);
            prop_assert!(!lines.concat().contains(|c| c != '\t' && is_hazard(c)));
            prop_assert_eq!(lines, split(&bytes, 1000));
        }
    }
}
