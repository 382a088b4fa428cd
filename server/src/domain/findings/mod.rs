//! Works out causes from what is known. A false cause is worse than none, so each rule wants evidence
//! both that something was wrong and that it could lead to this failure.

pub mod difference;
mod finding;
pub mod guarded;
pub mod machine;
pub mod node;
pub mod server;
pub mod step;
mod strain;

pub use finding::{about, codes, finding, observed, sort_and_merge};
