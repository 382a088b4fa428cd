//! Small pieces of the operating system, which know nothing of the rest of the agent.

pub mod bounded_command;
pub mod clock;
pub mod cloud_init;
pub mod folder;
pub mod mountinfo;
pub mod mutex;
pub mod network;
pub mod process_tree;
pub mod syscalls;
pub mod system_console;
pub mod systemd;
pub mod units;
pub mod vmware;
