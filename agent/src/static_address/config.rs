//! The settings of a static address, and whether they fit together.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Result, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize, Serializer};

/// An address with the length of its network's prefix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cidr(pub IpNet);

/// The address of a gateway or a name server.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host(pub IpAddr);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AddressConfig {
    pub ip: Vec<Cidr>,
    pub gateway: Vec<Host>,
    pub dns: Vec<Host>,
    pub interface: Option<String>,
}

impl AddressConfig {
    /// None if the settings ask for nothing.
    pub fn checked(self) -> Result<Option<Self>> {
        let Self {
            ip,
            gateway,
            interface,
            ..
        } = &self;
        for (at, through) in gateway.iter().enumerate() {
            let is_same_family = |other: IpAddr| other.is_ipv4() == through.0.is_ipv4();
            let family = if through.0.is_ipv4() { "IPv4" } else { "IPv6" };
            ensure!(
                ip.iter().any(|ip| is_same_family(ip.0.addr())),
                "the gateway {through} needs an {family} `ip`"
            );
            ensure!(
                !gateway[..at].iter().any(|other| is_same_family(other.0)),
                "give only one {family} `gateway`"
            );
            ensure!(
                ip.iter().all(|ip| ip.0.addr() != through.0),
                "the gateway {through} is the `ip` itself"
            );
        }
        ensure!(
            interface.is_none() || !ip.is_empty(),
            "`interface` needs an `ip`"
        );
        Ok(Some(self).filter(|config| *config != Self::default()))
    }

    /// Some providers give a /32 and a gateway outside it.
    pub fn is_off_link(&self, gateway: &Host) -> bool {
        let is_link_local = matches!(gateway.0, IpAddr::V6(v6) if v6.is_unicast_link_local());
        !is_link_local && !self.ip.iter().any(|ip| ip.0.contains(&gateway.0))
    }
}

fn is_usable(address: IpAddr) -> bool {
    !address.is_unspecified() && !address.is_multicast()
}

impl FromStr for Cidr {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text
            .parse::<IpNet>()
            .ok()
            .filter(|net| is_usable(net.addr()) && net.prefix_len() > 0);
        match parsed
            .ok_or_else(|| format!("`{text}` is not ADDRESS/PREFIX, such as 192.0.2.10/24"))?
        {
            IpNet::V4(net)
                if net.prefix_len() < 31
                    && [net.network(), net.broadcast()].contains(&net.addr()) =>
            {
                Err(format!(
                    "`{text}` names a network or its broadcast; give the machine's own address in it"
                ))
            }
            net => Ok(Self(net)),
        }
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.parse().ok().filter(|address| is_usable(*address));
        parsed
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a host's IP address, such as 192.0.2.1"))
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Cidr {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Cidr {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}
