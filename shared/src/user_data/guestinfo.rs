//! VMware guestinfo keys, and the ways to write them down.

use std::collections::BTreeMap;
use std::io::{self, Read};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::GzEncoder;
use serde_json::json;

use super::address::Address;
use super::mime::{self, Part};
use super::{JoinSettings, cloud_init, hcl, quote};

pub(super) const MAX_VALUE_BYTES: usize = 64 << 10;
const USER_DATA: &str = "guestinfo.userdata";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// A shell command for the machine named in $VM
    Govc,
    /// An `extra_config` argument, or with --ovf a `vapp` block
    Terraform,
    /// Lines for a .vmx file
    Vmx,
    /// A flat JSON object
    Json,
}

pub struct Keys {
    values: BTreeMap<String, String>,
    /// The key that holds the proxy's password.
    private: Option<&'static str>,
}

impl Keys {
    /// A baked agent reads its own keys; a stock image has cloud-init read the rest.
    pub fn new(
        join_settings: &JoinSettings,
        baked: bool,
        address: &Address,
        own: &[Part],
    ) -> io::Result<Self> {
        let mut values = BTreeMap::new();
        let mut metadata = json!({});
        let user_data = if baked {
            let settings = join_settings
                .settings()
                .into_iter()
                .chain(address.settings());
            values
                .extend(settings.map(|(key, value)| (format!("guestinfo.dialhome.{key}"), value)));
            (!own.is_empty()).then(|| mime::write(own))
        } else {
            // The job blanks the user-data, not cloud-init. With no metadata left either, cloud-init
            // would find no datasource at the next boot, and take the machine for a new one.
            metadata["redact"] = json!([]);
            Some(cloud_init::document_for_vmware(
                join_settings,
                address,
                USER_DATA,
                own,
            ))
        };
        if let Some(user_data) = user_data {
            if let Some(network) = address.network_config() {
                metadata["network"] = network;
            }
            for (key, encoding, value) in [
                (USER_DATA, "gzip+base64", pack(&user_data)?),
                (
                    "guestinfo.metadata",
                    "base64",
                    STANDARD.encode(metadata.to_string()),
                ),
            ] {
                values.insert(key.to_owned(), value);
                values.insert(format!("{key}.encoding"), encoding.to_owned());
            }
        }
        let private = if baked {
            "guestinfo.dialhome.proxy"
        } else {
            USER_DATA
        };
        Ok(Self {
            values,
            private: join_settings.route.has_login().then_some(private),
        })
    }

    pub fn size_warning(&self) -> Option<String> {
        let (key, value) = self
            .values
            .iter()
            .find(|(_, value)| value.len() > MAX_VALUE_BYTES)?;
        Some(too_large(key, value))
    }

    pub fn write(&self, format: Format) -> String {
        let pairs = self.values.iter();
        match format {
            Format::Govc => self.govc(),
            Format::Terraform => {
                let lines: String = pairs
                    .map(|(key, value)| format!("  \"{key}\" = {}\n", hcl(value)))
                    .collect();
                format!("extra_config = {{\n{lines}}}\n")
            }
            Format::Vmx => pairs
                .map(|(key, value)| format!("{key} = \"{}\"\n", vmx(value)))
                .collect(),
            Format::Json => format!("{:#}\n", json!(self.values)),
        }
    }

    /// A password goes through a pipe from the shell's own `printf`, so no process has it as an argument.
    fn govc(&self) -> String {
        let mut pipe = String::new();
        let mut flags = String::new();
        for (key, value) in &self.values {
            if self.private == Some(key) {
                pipe = format!("printf %s {} |\n", quote(value));
                flags += &format!(" \\\n  -f {key}=/dev/stdin");
            } else {
                flags += &format!(" \\\n  -e {}", quote(&format!("{key}={value}")));
            }
        }
        format!("{pipe}govc vm.change -vm \"${{VM:?set it to the name of the machine}}\"{flags}\n")
    }
}

/// Gzipped, in base64.
pub(super) fn pack(user_data: &str) -> io::Result<String> {
    let mut packed = Vec::new();
    GzEncoder::new(user_data.as_bytes(), Compression::best()).read_to_end(&mut packed)?;
    Ok(STANDARD.encode(packed))
}

pub(super) fn too_large(key: &str, value: &str) -> String {
    format!(
        "{key} has {} bytes, over VMware's limit of {MAX_VALUE_BYTES}; move the work into a plan",
        value.len()
    )
}

pub(super) fn vmx(value: &str) -> String {
    value
        .replace('|', "|7C")
        .replace('"', "|22")
        .replace('#', "|23")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_escapes_what_it_would_read_as_syntax() {
        let keys = Keys {
            values: [("k".into(), r#"'"|#${a}%{b}\"#.into())].into(),
            private: None,
        };
        assert!(
            keys.write(Format::Govc)
                .contains(r#"-e 'k='\''"|#${a}%{b}\'"#)
        );
        assert!(
            keys.write(Format::Terraform)
                .contains(r#""k" = "'\"|#$${a}%%{b}\\""#)
        );
        assert!(
            keys.write(Format::Vmx)
                .contains(r#"k = "'|22|7C|23${a}%{b}\""#)
        );
    }
}
