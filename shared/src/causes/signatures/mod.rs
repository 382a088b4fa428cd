//! The table of signatures: what programs print for each problem. `pattern.rs` has the syntax.
//!
//! The first row that fits a line wins, so a program's own wording comes before the C library's.
//! Each row has a line in `shared/tests/signatures/`.

/// One text for each problem takes less room in the agent than one for each row.
macro_rules! rows {
    ($(($problem:ident, &[$($row:literal,)*]),)*) => { &[$(($problem, concat!($($row, "\n",)*)),)*] };
}

mod files;
mod network;
mod packages;
mod programs;
mod system;

use super::problem::Problem::{self, *};
use super::{pattern, subjects};
pub use network::ROWS as NETWORK;

/// Each problem's patterns, a line each.
pub type Rows = &'static [(Problem, &'static str)];

pub const TABLE: [Rows; 7] = [
    programs::FIRST,
    network::ROWS,
    system::ROWS,
    packages::ROWS,
    programs::ROWS,
    files::ROWS,
    programs::LAST,
];

/// For programs that print nothing: the program, or none for any, and its exit code, or none for a loop that tries it until the time-out.
pub const EXIT_CODES: &[(&str, Option<i32>, Problem)] = &[
    ("curl", Some(5), NameUnknown),
    ("curl", Some(6), NameUnknown),
    ("curl", Some(7), Unreachable),
    ("curl", Some(22), HttpFailed),
    ("curl", Some(23), DiskFull),
    ("curl", Some(28), NoHandshake),
    ("curl", Some(35), TlsRefused),
    ("curl", Some(52), Dropped),
    ("curl", Some(56), Dropped),
    ("curl", Some(60), IssuerUnknown),
    ("curl", Some(77), NoTrustStore),
    ("wget", Some(4), Unreachable),
    ("wget", Some(5), IssuerUnknown),
    ("wget", Some(6), HttpDenied),
    ("wget", Some(8), HttpFailed),
    ("systemctl", Some(3), ServiceFailed),
    ("flock", Some(1), LockHeld),
    ("nc", Some(1), Unreachable),
    ("which", Some(1), CommandNotFound),
    ("command -v", Some(1), CommandNotFound),
    ("test", Some(1), FileMissing),
    ("[", Some(1), FileMissing),
    ("grep", Some(1), CheckFailed),
    ("until", None, CommandNotFound),
    ("while !", None, CommandNotFound),
    ("mkdir", None, StaleLock),
    ("kubeadm", None, Unreachable),
    ("kubectl", None, Unreachable),
    ("curl", None, Unreachable),
    ("wget", None, Unreachable),
    ("nc", None, Unreachable),
    ("flock", None, LockHeld),
    ("fuser", None, LockHeld),
    ("read", None, AsksForEver),
    ("[", None, FileMissing),
    ("[[", None, FileMissing),
    ("test", None, FileMissing),
    ("[", None, StaleLock),
    ("", Some(132), Crashed),
    ("", Some(135), Crashed),
    ("", Some(139), Crashed),
    ("", Some(141), BrokenPipe),
    ("", Some(153), LimitReached),
];

/// The first row that fits a line.
pub struct Signature<'a> {
    pub problem: Problem,
    pub row: &'static str,
    /// Empty if the row has none.
    pub subject: &'a str,
    /// Where in the line the row's words begin.
    pub start: usize,
}

pub fn read(line: &str) -> Option<Signature<'_>> {
    let lower = line.to_ascii_lowercase();
    for (problem, rows) in TABLE.into_iter().flatten() {
        for row in rows.lines() {
            if let Some(found) = pattern::find(row, &lower) {
                let subject = subjects::bare(&line[found.subject]);
                return Some(Signature {
                    problem: *problem,
                    row,
                    // A row that has matched across the fields of a line of JSON has no subject to give.
                    subject: if subject.contains("\": ") {
                        ""
                    } else {
                        subject
                    },
                    start: found.start,
                });
            }
        }
    }
    None
}
