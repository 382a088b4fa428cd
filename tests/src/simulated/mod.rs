//! Simulated nodes: the real protocol over real TLS, each with a key of its own, but they run nothing.
//!
//! A test speaks for a [`Simulated`] itself. [`keep_connected`] makes it send what a real agent sends, when
//! that sends it.

mod connection;
mod jobs;
mod node;
pub mod packages;
mod sampler;

pub use connection::{Environment, Order, keep_connected};
pub use jobs::succeed;
pub use node::{Link, Result, Simulated};
