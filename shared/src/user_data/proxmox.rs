//! Settings for a baked agent in the SMBIOS system fields, the only part of that table that Proxmox can set.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::address::Address;
use super::{JoinSettings, hcl};

pub const NEEDS_BAKED: &str = "Proxmox's SMBIOS fields have room only for settings, so the image must have the agent; add --baked. \
    For a stock image, use `dialhome bootstrap iso`, or give `bootstrap cloud-init` to `qm set --cicustom vendor=…`";
pub const NOTE: &str = "this replaces all the machine's SMBIOS fields but its UUID, and takes effect when Proxmox next starts it";
/// Proxmox's limit on all of the option `smbios1`.
const MAX_OPTION_BYTES: usize = 512;
const REST_OF_OPTION: &str = "uuid=00000000-0000-0000-0000-000000000000,base64=1,serial=";
const MAX_SERIAL_BYTES: usize = (MAX_OPTION_BYTES - REST_OF_OPTION.len()) / 4 * 3;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// A shell command for the machine whose ID is in $VM
    Qm,
    /// An `smbios` block for the provider bpg/proxmox
    Terraform,
    /// A flat JSON object of the fields, not base64-encoded
    Json,
}

/// Of the system fields, only the serial number is hidden from a machine's other users.
pub struct Serial(String);

impl Serial {
    pub fn new(join_settings: &JoinSettings, address: &Address) -> Result<Self, String> {
        let mut settings = join_settings.settings();
        settings.extend(address.settings());
        // No value has a `;`. The last one shows the agent that nothing was cut off.
        let items = settings
            .iter()
            .map(|(key, value)| format!("{key}={value};"));
        let serial = format!("dialhome:{}", items.collect::<String>());
        if serial.len() <= MAX_SERIAL_BYTES {
            return Ok(Self(serial));
        }
        settings.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        let sizes = settings
            .iter()
            .map(|(key, value)| format!("`{key}` {}", key.len() + value.len() + 2));
        let advice = if settings.iter().any(|(key, _)| *key == "ca") {
            "Set `ca` in the image's /etc/dialhome/agent.toml and add --without-ca"
        } else {
            "Move what all the machines share to the image's /etc/dialhome/agent.toml"
        };
        Err(format!(
            "the settings have {} bytes, and Proxmox's SMBIOS fields hold {MAX_SERIAL_BYTES} ({}). \
             {advice}, or use `dialhome bootstrap iso --baked`",
            serial.len(),
            sizes.collect::<Vec<_>>().join(", ")
        ))
    }

    pub fn write(&self, format: Format) -> String {
        let serial = &self.0;
        match format {
            // `qm set` replaces every field, and a machine's UUID must stay.
            Format::Qm => format!(
                "config=$(qm config \"${{VM:?set it to the ID of the machine}}\") &&\n\
                 uuid=$(printf '%s\\n' \"$config\" | sed -n 's/^smbios1:.*\\(uuid=[0-9A-Fa-f-]*\\).*/\\1,/p') &&\n\
                 qm set \"$VM\" --smbios1 \"${{uuid}}base64=1,serial={}\"\n",
                STANDARD.encode(serial)
            ),
            Format::Terraform => format!("smbios {{\n  serial = {}\n}}\n", hcl(serial)),
            Format::Json => format!("{:#}\n", json!({ "serial": serial })),
        }
    }
}
