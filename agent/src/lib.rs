//! The dialhome agent. The link and the runner never call each other: they meet at the journal.

mod commands;
mod inspection;
mod inventory;
pub mod journal;
mod link;
mod os;
mod runner;
mod sessions;
mod settings;
mod sorting;
mod state;
mod static_address;
mod supervisor;
mod telemetry;
pub mod work;

pub use commands::{command, main};
pub use link::Backoff;

const USER_AGENT: &str = concat!("dialhome-agent/", env!("CARGO_PKG_VERSION"));
