//! Chooses the network adapter that gets the static address.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::libc::ARPHRD_ETHER;
use nix::net::if_::InterfaceFlags;

use super::config::AddressConfig;
use crate::os::clock;

/// How long after boot udev is given to name an adapter.
const UDEV_TIME: Duration = Duration::from_secs(60);

pub struct Adapter {
    pub name: String,
    pub index: u32,
    is_ethernet: bool,
    is_up: bool,
}

/// The one that is named; else hardware before bridges and the like, and of those the one that
/// has the address already, or the first.
pub fn choose(config: &AddressConfig) -> Result<Adapter> {
    let entries: Vec<InterfaceAddress> = getifaddrs()
        .context("cannot list the network adapters")?
        .collect();
    let adapters: Vec<Adapter> = entries.iter().filter_map(adapter).collect();
    let has_address = |name: &str| {
        let mut own = entries
            .iter()
            .filter(|entry| entry.interface_name == name)
            .filter_map(address);
        own.any(|own| config.ip.iter().any(|ip| ip.0.addr() == own))
    };
    let is_virtual = |name: &str| Path::new("/sys/devices/virtual/net").join(name).exists();
    let names: Vec<&str> = adapters
        .iter()
        .map(|adapter| adapter.name.as_str())
        .collect();
    let names = names.join(", ");
    let chosen = match &config.interface {
        Some(name) => (adapters.into_iter().find(|adapter| adapter.name == *name))
            .with_context(|| format!("there is no interface `{name}`; this machine has {names}"))?,
        None => (adapters.into_iter().filter(|adapter| adapter.is_ethernet))
            .min_by_key(|adapter| {
                (
                    is_virtual(&adapter.name),
                    !has_address(&adapter.name),
                    adapter.index,
                )
            })
            .context("there is no Ethernet adapter; attach one, or set `interface`")?,
    };
    // An adapter that is up cannot be renamed, and the machine's own config may expect the new name.
    let awaits_udev = !chosen.is_up
        && Duration::from_millis(clock::uptime_ms()) < UDEV_TIME
        && Path::new("/run/udev/control").exists()
        && !Path::new(&format!("/run/udev/data/n{}", chosen.index)).exists();
    ensure!(!awaits_udev, "udev has not named {} yet", chosen.name);
    Ok(chosen)
}

fn adapter(entry: &InterfaceAddress) -> Option<Adapter> {
    let link = *entry.address?.as_link_addr()?;
    Some(Adapter {
        name: entry.interface_name.clone(),
        index: link.ifindex().try_into().ok()?,
        is_ethernet: link.hatype() == ARPHRD_ETHER,
        is_up: entry.flags.contains(InterfaceFlags::IFF_UP),
    })
}

fn address(entry: &InterfaceAddress) -> Option<IpAddr> {
    let address = entry.address?;
    address
        .as_sockaddr_in()
        .map(|v4| v4.ip().into())
        .or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}
