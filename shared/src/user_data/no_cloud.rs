//! The files of a seed for cloud-init's NoCloud datasource.

use serde_json::json;

use super::address::Address;
use super::mime::Part;
use super::{JoinSettings, cloud_init};
use crate::id::Sha256;

/// Each file's name and text.
pub fn files(
    join_settings: &JoinSettings,
    baked: bool,
    address: &Address,
    hostname: Option<&str>,
    own: &[Part],
) -> Vec<(&'static str, String)> {
    let user_data = cloud_init::document(join_settings, baked, address, own);
    // cloud-init writes the network config only for a new ID, so a corrected seed must have one.
    let hash = Sha256::of(user_data.as_bytes()).to_string();
    let mut meta_data = json!({ "instance-id": format!("dialhome-{hash:.16}") });
    if let Some(hostname) = hostname {
        meta_data["local-hostname"] = json!(hostname);
    }
    let mut files = vec![
        ("user-data", user_data),
        ("meta-data", format!("{meta_data:#}\n")),
    ];
    let network = address.network_config();
    files.extend(network.map(|config| ("network-config", format!("{config:#}\n"))));
    files
}
