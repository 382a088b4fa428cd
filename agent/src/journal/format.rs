//! The journal's bytes: a version line, then frames of length, CRC-32 and JSON.
//!
//! A frame holds all the records of one commit, so a commit is whole or absent.

pub use crate::state::frame::frame;
use crate::state::frame::unframe;
use crate::work::Record;

const MAGIC: &str = "dialhome-journal ";
pub const HEADER: &[u8] = b"dialhome-journal 1\n";

#[derive(Debug, Default)]
pub struct Contents {
    pub records: Vec<Record>,
    /// Where frames are damaged and good ones follow: the number of records before each such place.
    pub gaps: Vec<usize>,
    /// Where the last whole frame ends; 0 if even the header is missing.
    pub length: usize,
    /// Another version wrote this, so it must be left as it is.
    pub foreign: bool,
}

pub fn read(bytes: &[u8]) -> Contents {
    let mut contents = Contents::default();
    let mut rest = match bytes.strip_prefix(HEADER) {
        Some(rest) => {
            contents.length = HEADER.len();
            rest
        }
        None if is_another_version(bytes) => {
            return Contents {
                foreign: true,
                ..contents
            };
        }
        None => bytes,
    };
    while let Some((skipped, json, after)) = next_frame(rest) {
        let Ok(records) = serde_json::from_slice::<Vec<Record>>(json) else {
            return Contents {
                foreign: true,
                ..contents
            };
        };
        if skipped > 0 {
            contents.gaps.push(contents.records.len());
        }
        contents.records.extend(records);
        contents.length = bytes.len() - after.len();
        rest = after;
    }
    contents
}

fn is_another_version(bytes: &[u8]) -> bool {
    let line = bytes
        .strip_prefix(MAGIC.as_bytes())
        .and_then(|rest| rest.split(|byte| *byte == b'\n').next());
    bytes.len() >= HEADER.len()
        && line.is_some_and(|version| {
            str::from_utf8(version).is_ok_and(|it| it.parse::<u32>().is_ok_and(|it| it > 1))
        })
}

/// With the number of bytes before it. A commit is synced before the next begins, so only the last can be
/// torn: bad bytes before a good frame are damage.
fn next_frame(bytes: &[u8]) -> Option<(usize, &[u8], &[u8])> {
    let starts =
        (0..bytes.len()).filter(|at| *at == 0 || bytes.get(at + 8..at + 11) == Some(b"[{\""));
    starts
        .into_iter()
        .find_map(|at| unframe(&bytes[at..]).map(|(json, after)| (at, json, after)))
}

#[cfg(test)]
mod tests {
    use dialhome_shared::id::JobId;

    use super::*;

    #[test]
    fn a_journal_torn_at_any_byte_keeps_exactly_its_whole_commits() {
        let commit = |n| vec![Record::Abandoned(JobId(n), true), Record::Closed(JobId(n))];
        let bytes = [HEADER.to_vec(), frame(&commit(1)), frame(&commit(2))].concat();
        let first_end = HEADER.len() + frame(&commit(1)).len();
        for cut in HEADER.len()..bytes.len() {
            for zeros in [0, 200] {
                let contents = read(&[&bytes[..cut], &vec![0; zeros]].concat());
                let expected = if cut < first_end {
                    (vec![], HEADER.len())
                } else {
                    (commit(1), first_end)
                };
                assert_eq!(
                    (contents.records, contents.length, contents.foreign),
                    (expected.0, expected.1, false)
                );
            }
        }
        assert_eq!(read(&bytes).records.len(), 4);
    }

    #[test]
    fn a_newer_journal_is_recognised() {
        assert!(read(b"dialhome-journal 2\n").foreign);
        assert!(read(&[HEADER.to_vec(), frame(&["teleported"])].concat()).foreign);
    }
}
