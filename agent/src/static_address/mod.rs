//! A static address for networks with no DHCP: applies it, and puts it back if something takes it away.

mod adapter;
mod config;
mod netlink;
pub mod resolver;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::os::clock;
use crate::os::mutex::lock;
use crate::state::{Note, StateDir};
pub use config::{AddressConfig, Cidr, Host};
use netlink::{Change, Netlink};

/// Lets a network manager finish what it is doing, and bounds the cost of fighting one.
const SETTLE: Duration = Duration::from_secs(1);

pub struct AddressKeeper {
    applier: Arc<Mutex<Applier>>,
    is_watching: bool,
}

struct Applier {
    state: StateDir,
    wanted: AddressConfig,
    applied: Option<Applied>,
}

/// Kept on disk, so that a corrected address replaces the wrong one even after a restart.
#[derive(PartialEq, Serialize, Deserialize)]
struct Applied {
    boot_id: String,
    /// The adapter's index, if there is an address.
    adapter: Option<u32>,
    #[serde(rename = "plan")]
    config: AddressConfig,
}

impl AddressKeeper {
    pub fn new(state: StateDir) -> Self {
        let applied = state
            .read_note(Note::Address)
            .and_then(|json| serde_json::from_slice::<Applied>(json.as_bytes()).ok());
        let applied = applied.filter(|applied| applied.boot_id == clock::boot_id());
        Self {
            applier: Arc::new(Mutex::new(Applier {
                state,
                wanted: AddressConfig::default(),
                applied,
            })),
            is_watching: false,
        }
    }

    /// Settings that name no address, or a bad one, leave the machine's as it is: it may be the only route to the server.
    pub fn keep(&mut self, wanted: AddressConfig) -> Result<(), String> {
        let kept = wanted.checked().and_then(|config| {
            let Some(config) = config else { return Ok(()) };
            if !self.is_watching {
                self.is_watching = self.watch().is_ok();
            }
            let mut applier = lock(&self.applier);
            applier.wanted = config;
            applier.apply()
        });
        kept.map_err(|error| format!("the static address is not applied: {error:#}"))
    }

    /// The thread sleeps until the kernel tells of a change to an adapter, an address or a route.
    fn watch(&self) -> Result<()> {
        let changes = Netlink::listening()?;
        let applier = Arc::clone(&self.applier);
        std::thread::Builder::new()
            .name("address".into())
            .spawn(move || {
                while changes.wait_for_change(SETTLE).is_ok() {
                    // A failure that matters breaks the link, and the next look reports it.
                    let _ = lock(&applier).apply();
                }
            })?;
        Ok(())
    }
}

impl Applier {
    fn apply(&mut self) -> Result<()> {
        let netlink = Netlink::open()?;
        let config = self.wanted.clone();
        let adapter = (!config.ip.is_empty())
            .then(|| adapter::choose(&config))
            .transpose()?;
        let index = adapter.as_ref().map(|adapter| adapter.index);
        let applied = Applied {
            boot_id: clock::boot_id().to_owned(),
            adapter: index,
            config: config.clone(),
        };
        if self.applied.as_ref() != Some(&applied) {
            if let Some(earlier) = &self.applied {
                earlier.withdraw(&netlink, &applied);
            }
            self.state
                .write_note(Note::Address, &serde_json::to_string(&applied)?);
            self.applied = Some(applied);
        }
        if let Some(adapter) = adapter {
            let name = &adapter.name;
            netlink
                .bring_up(adapter.index)
                .with_context(|| format!("cannot bring {name} up"))?;
            for ip in &config.ip {
                let added = netlink.address(Change::Add, adapter.index, ip.0);
                if added.with_context(|| format!("cannot add {ip} to {name}"))? {
                    tracing::info!("added {ip} to {name}");
                }
            }
            for gateway in &config.gateway {
                let added = netlink.default_route(
                    Change::Add,
                    adapter.index,
                    gateway.0,
                    config.is_off_link(gateway),
                );
                if added.with_context(|| format!("cannot route through {gateway} on {name}"))? {
                    tracing::info!("added a default route through {gateway}");
                }
            }
        }
        resolver::use_servers(&config.dns)
    }
}

impl Applied {
    /// Takes away what `next` no longer has. What is gone already is no failure.
    fn withdraw(&self, netlink: &Netlink, next: &Self) {
        let Some(adapter) = self.adapter.filter(|_| next.adapter.is_some()) else {
            return;
        };
        let has_moved = self.adapter != next.adapter;
        for gateway in self
            .config
            .gateway
            .iter()
            .filter(|old| has_moved || !next.config.gateway.contains(old))
        {
            let _ = netlink.default_route(
                Change::Remove,
                adapter,
                gateway.0,
                self.config.is_off_link(gateway),
            );
        }
        for ip in self
            .config
            .ip
            .iter()
            .filter(|old| has_moved || !next.config.ip.contains(old))
        {
            let _ = netlink.address(Change::Remove, adapter, ip.0);
        }
    }
}
