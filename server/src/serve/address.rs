//! Finds the address by which others most likely reach this machine.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// One on a default route's interface before any other, IPv4 before IPv6, and loopback last.
pub fn main_address(listening: SocketAddr) -> SocketAddr {
    if !listening.ip().is_unspecified() {
        return listening;
    }
    // The table, and its columns for the interface and for the mask or the prefix length.
    let defaults_v4 = default_interfaces("/proc/net/route", 0, 7);
    let defaults_v6 = default_interfaces("/proc/net/ipv6_route", 9, 1);
    let candidates = nix::ifaddrs::getifaddrs()
        .into_iter()
        .flatten()
        .filter_map(|interface| {
            let address = interface.address?;
            let (ip, defaults): (IpAddr, _) = match address.as_sockaddr_in() {
                Some(v4) => (
                    Some(v4.ip()).filter(|ip| !ip.is_link_local())?.into(),
                    &defaults_v4,
                ),
                None => {
                    let v6 = address
                        .as_sockaddr_in6()
                        .filter(|_| listening.is_ipv6())?
                        .ip();
                    (
                        Some(v6).filter(|ip| !ip.is_unicast_link_local())?.into(),
                        &defaults_v6,
                    )
                }
            };
            (!ip.is_loopback()).then(|| (!defaults.contains(&interface.interface_name), ip))
        });
    let best = candidates.min_by_key(|(is_other, ip)| (*is_other, ip.is_ipv6()));
    SocketAddr::new(
        best.map_or(Ipv4Addr::LOCALHOST.into(), |(_, ip)| ip),
        listening.port(),
    )
}

fn default_interfaces(table: &str, name_column: usize, mask_column: usize) -> Vec<String> {
    let routes = std::fs::read_to_string(table).unwrap_or_default();
    let names = routes.lines().filter_map(|route| {
        let column = |index| route.split_whitespace().nth(index);
        column(name_column).filter(|_| {
            column(mask_column).is_some_and(|mask| mask.bytes().all(|digit| digit == b'0'))
        })
    });
    // The kernel lists its own "unreachable" route as a default one on loopback.
    names
        .filter(|name| *name != "lo")
        .map(str::to_owned)
        .collect()
}
