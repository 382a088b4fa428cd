//! Stages the failures in `tests/causes/` with real programs, and scores what `why` says of them. Needs root.

mod case;
mod score;
mod stage;

pub use case::Case;
pub use score::{Score, Verdict, score};
pub use stage::{Staged, Stager};
