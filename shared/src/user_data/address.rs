//! A static address, for a network without DHCP.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

#[derive(Default, clap::Args)]
pub struct Address {
    /// A static address, for a network without DHCP
    #[arg(long, value_name = "ADDRESS/PREFIX", value_parser = with_prefix)]
    ip: Option<IpNet>,
    /// The default gateway
    #[arg(long, value_name = "IP", requires = "ip")]
    gateway: Option<IpAddr>,
    /// Name servers, separated by commas
    #[arg(long, value_name = "IP", requires = "ip", value_delimiter = ',', value_parser = name_server)]
    dns: Vec<IpAddr>,
    /// The network interface for the address; give it if the machine has several
    #[arg(long, value_name = "NAME", requires = "ip", value_parser = interface)]
    interface: Option<String>,
}

fn with_prefix(text: &str) -> Result<IpNet, &'static str> {
    match text
        .trim()
        .parse()
        .map_err(|_| "write an address with its prefix length, such as 192.0.2.10/24")?
    {
        IpNet::V4(ip)
            if ip.prefix_len() < 31 && [ip.network(), ip.broadcast()].contains(&ip.addr()) =>
        {
            Err("this is the network's own or broadcast address; give the machine's")
        }
        ip => Ok(ip),
    }
}

fn name_server(text: &str) -> Result<IpAddr, std::net::AddrParseError> {
    text.trim().parse()
}

fn interface(text: &str) -> Result<String, &'static str> {
    let is_name = (1..16).contains(&text.len())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    is_name
        .then(|| text.to_owned())
        .ok_or("write an interface's name, such as ens192")
}

impl Address {
    pub fn check(&self) -> Result<(), String> {
        let (Some(ip), Some(gateway)) = (self.ip, self.gateway) else {
            return Ok(());
        };
        let on_link = matches!((ip, gateway), (IpNet::V6(_), IpAddr::V6(gateway)) if gateway.is_unicast_link_local());
        if gateway == ip.addr() {
            Err(format!("--gateway {gateway} is the machine's own address"))
        } else if ip.contains(&gateway) || on_link {
            Ok(())
        } else {
            Err(format!(
                "--gateway {gateway} is outside the machine's network, {}; check it and --ip",
                ip.trunc()
            ))
        }
    }

    /// What would keep a machine with this address from `host`.
    pub fn obstacle(&self, host: &str) -> Option<String> {
        let ip = self.ip?;
        match host.parse::<IpAddr>() {
            Err(_) if self.dns.is_empty() => {
                Some(format!("the machine cannot look up {host} without --dns"))
            }
            Ok(host) if self.gateway.is_none() && !ip.contains(&host) => Some(format!(
                "the machine cannot reach {host} from {} without --gateway",
                ip.trunc()
            )),
            _ => None,
        }
    }

    /// As the agent's settings.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        let dns: Vec<String> = self.dns.iter().map(ToString::to_string).collect();
        super::given([
            ("ip", self.ip.map(|ip| ip.to_string())),
            ("gateway", self.gateway.map(|ip| ip.to_string())),
            ("dns", (!dns.is_empty()).then(|| dns.join(","))),
            ("interface", self.interface.clone()),
        ])
    }

    /// As cloud-init's network config.
    pub fn network_config(&self) -> Option<Value> {
        let ip = self.ip?;
        let mut device = json!({ "addresses": [ip.to_string()] });
        if self.interface.is_none() {
            // Netplan goes by the pattern; the other renderers go by the key, eth0.
            // Where that is not its name, `sh/address.sh` and then the agent set the address.
            device["match"] = json!({ "name": "e*" });
        }
        if let Some(gateway) = self.gateway {
            // Netplan prefers `routes`, but ifupdown's renderer turns those into a command that images may lack.
            device[if gateway.is_ipv4() {
                "gateway4"
            } else {
                "gateway6"
            }] = json!(gateway);
        }
        if !self.dns.is_empty() {
            device["nameservers"] = json!({ "addresses": self.dns });
        }
        Some(
            json!({ "version": 2, "ethernets": { self.interface.as_deref().unwrap_or("eth0"): device } }),
        )
    }
}
