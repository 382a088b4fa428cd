//! Gathers the node's facts.

use std::net::IpAddr;

use dialhome_shared::facts::{Disk, Facts};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use super::mounts;
use crate::os::network::Network;
use crate::os::{clock, cloud_init};

/// A container host can have thousands of addresses.
const MAX_LISTED: usize = 64;

/// `address` is the node's own end of its link.
pub fn gather(address: Option<IpAddr>) -> Facts {
    let wanted = RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing())
        .with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(wanted).ok();
    let disks = mounts::with_root()
        .into_iter()
        .filter(|found| found.kind != "tmpfs");
    Facts {
        hostname: System::host_name().ok(),
        os: Some(System::distribution_id()),
        os_version: System::os_version().ok(),
        kernel: System::kernel_version().ok(),
        arch: Some(System::cpu_arch()),
        cpus: system
            .as_ref()
            .map(|system| system.cpus().len() as u32)
            .filter(|cpus| *cpus > 0),
        memory: system
            .as_ref()
            .map(System::total_memory)
            .filter(|bytes| *bytes > 0),
        disks: disks
            .map(|found| Disk {
                mount: found.mount,
                filesystem: found.kind,
                size: found.size_bytes,
            })
            .collect(),
        address: address.map(|address| address.to_canonical().to_string()),
        addresses: Network::read()
            .addresses
            .iter()
            .take(MAX_LISTED)
            .map(IpAddr::to_string)
            .collect(),
        boot_id: Some(clock::boot_id().to_owned()),
        agent_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
        cloud_init: cloud_init::state(),
    }
}
