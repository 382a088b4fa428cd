//! Starts dialhome's real programs for tests, and ends them afterwards.
//!
//! Everything blocks, and a failure is a panic. A [`Server`] or an [`Agent`] that is dropped by a
//! panic prints the end of its log.
//!
//! ```no_run
//! let server = dialhome_tests::Server::start();
//! let _agent = server.join("web-1");
//! assert_eq!(server.cli(&["run", "web-1", "--", "echo hi"]).ok().text(), "hi\n");
//! ```

pub mod agent;
pub mod ansible;
pub mod api;
pub mod binaries;
pub mod browser;
pub mod causes;
pub mod certificates;
pub mod chaos;
pub mod cli;
pub mod contract;
pub mod daemon;
pub mod folder;
pub mod helper;
pub mod identity_provider;
pub mod machine;
pub mod network;
pub mod postgres;
pub mod process;
pub mod proxmox;
pub mod proxy;
#[cfg(feature = "server")]
pub mod recorder;
pub mod releases;
pub mod require;
pub mod server;
pub mod signed_repository;
pub mod simulated;
pub mod sshd;
pub mod system;
pub mod terminal;
pub mod wait;
pub mod web;
pub mod webhooks;
pub mod why;

pub use agent::Agent;
pub use api::{Api, Reply};
pub use binaries::{binary, command, repository};
pub use cli::{Background, Finished, run};
pub use folder::Folder;
pub use helper::Helper;
pub use machine::Machine;
pub use require::{has_program, is_root, require};
pub use server::Server;
pub use wait::{wait_for, wait_for_within, wait_until, wait_until_within};
