//! User-data as a vApp property, for a machine from an OVA. Before cloud-init 25.1 such a machine reads
//! its OVF environment, and passes over `guestinfo.userdata`.

use std::io;

use serde_json::json;

use super::address::Address;
use super::guestinfo::{self, Format, MAX_VALUE_BYTES};
use super::mime::Part;
use super::{JoinSettings, cloud_init, quote};

pub const NOTE: &str = "a machine from an OVA ignores guestinfo.userdata if it has vApp properties and a cloud-init before 25.1; use --ovf for it";
const PROPERTY: &str = "user-data";
const ENVIRONMENT_KEY: &str = "guestinfo.ovfEnv";
const NAMESPACE: &str = "http://schemas.dmtf.org/ovf/environment/1";

/// Only one, because vSphere refuses those that the OVA does not declare. The address travels inside it.
pub struct Property {
    value: String,
}

impl Property {
    pub fn new(join_settings: &JoinSettings, address: &Address, own: &[Part]) -> io::Result<Self> {
        let user_data =
            cloud_init::document_for_vmware(join_settings, address, ENVIRONMENT_KEY, own);
        Ok(Self {
            value: guestinfo::pack(&user_data)?,
        })
    }

    pub fn size_warning(&self) -> Option<String> {
        (self.value.len() >= MAX_VALUE_BYTES).then(|| guestinfo::too_large(PROPERTY, &self.value))
    }

    /// The value is base64, which none of these formats has to escape.
    pub fn write(&self, format: Format) -> String {
        let value = &self.value;
        match format {
            Format::Govc => {
                // A host without vCenter makes no OVF environment, so govc is asked to.
                let options = json!({ "InjectOvfEnv": true, "PropertyMapping": [{ "Key": PROPERTY, "Value": value }] });
                format!(
                    "printf %s {} |\ngovc import.ova -options - -name \"${{VM:?set it to the name of the machine}}\" \
                     \"${{OVA:?set it to the path or URL of the OVA}}\"\n",
                    quote(&options.to_string())
                )
            }
            Format::Terraform => {
                format!("vapp {{\n  properties = {{\n    \"{PROPERTY}\" = \"{value}\"\n  }}\n}}\n")
            }
            Format::Vmx => {
                let environment = format!(
                    "<?xml version=\"1.0\" encoding=\"UTF-8\"?><Environment xmlns=\"{NAMESPACE}\" xmlns:oe=\"{NAMESPACE}\">\
                     <PropertySection><Property oe:key=\"{PROPERTY}\" oe:value=\"{value}\"/></PropertySection></Environment>"
                );
                format!("{ENVIRONMENT_KEY} = \"{}\"\n", guestinfo::vmx(&environment))
            }
            Format::Json => format!("{:#}\n", json!({ PROPERTY: value })),
        }
    }
}
