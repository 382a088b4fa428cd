//! The server's decisions, as pure functions of state and time.

pub mod access;
pub mod block;
pub mod dispatch;
pub mod elf;
pub mod findings;
pub mod job;
pub mod node;
pub mod refusal_limit;
pub mod run;
pub mod series;
pub mod stage_selection;
pub mod token;
