//! A config for Ignition, which Fedora CoreOS and Flatcar read at their first boot.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::address::Address;
use super::{JoinSettings, script};

/// Ignition could fetch the agent itself, but knows no architectures, and a server that is away would hold up the boot.
pub fn document(join_settings: &JoinSettings) -> String {
    let config = json!({
        // The oldest of version 3, which every later Ignition reads.
        "ignition": { "version": "3.0.0" },
        "storage": { "files": [{
            "path": "/etc/dialhome/bootstrap.sh",
            "mode": 0o600,
            "overwrite": true,
            "contents": { "source": format!("data:;base64,{}", STANDARD.encode(script::job(join_settings, &Address::default()))) },
        }] },
        "systemd": { "units": [{
            "name": "dialhome-bootstrap.service",
            "enabled": true,
            "contents": include_str!("dialhome-bootstrap.service"),
        }] },
    });
    format!("{config:#}\n")
}
