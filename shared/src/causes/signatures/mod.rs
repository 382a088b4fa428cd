//! The table of signatures: what programs print for each problem. `pattern.rs` has the syntax.
//!
//! The first row that fits a line wins, so a program's own wording comes before the C library's.
//! Each row has a real line in `shared/tests/signatures.txt`.

mod files;
mod network;
mod packages;
mod programs;
mod system;

use super::pattern::{self, Match};
use super::problem::Problem::{self, *};
pub use network::ROWS as NETWORK;

pub type Rows = &'static [(Problem, &'static [&'static str])];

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
    ("curl", None, Unreachable),
    ("wget", None, Unreachable),
    ("nc", None, Unreachable),
    ("flock", None, LockHeld),
    ("fuser", None, LockHeld),
    ("read", None, AsksForEver),
    ("[", None, FileMissing),
    ("[[", None, FileMissing),
    ("test", None, FileMissing),
    ("", Some(132), Crashed),
    ("", Some(135), Crashed),
    ("", Some(139), Crashed),
    ("", Some(141), BrokenPipe),
    ("", Some(153), LimitReached),
];

/// `lower` is a line in ASCII lower case. Also gives the row's pattern.
pub fn find(lower: &str) -> Option<(Problem, &'static str, Match)> {
    for (problem, patterns) in TABLE.into_iter().flatten() {
        for row in *patterns {
            if let Some(found) = pattern::find(row, lower) {
                return Some((*problem, row, found));
            }
        }
    }
    None
}
