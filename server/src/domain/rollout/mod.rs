//! Moves a run on. [`Run::next`](super::run::Run::next) says which move is due, and each move here takes
//! what has been loaded for it and adds to a [`RunChange`], which is then stored.

mod batches;
mod change;
mod stages;
#[cfg(test)]
mod tests;

pub use batches::CANCELLED_AT_ONCE;
pub use change::{CarriedSteps, FailureNotice, RunChange};
pub use stages::RetriedMember;
