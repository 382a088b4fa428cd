//! Joins the fragments in `sh/` into the scripts that the documents carry.

use crate::id::Sha256;

use super::address::Address;
use super::{JoinSettings, quote};

const SETTINGS: &str = include_str!("sh/settings.sh");
const FETCH: &str = include_str!("sh/fetch.sh");
const AT_BOOT: &str = include_str!("sh/at_boot.sh");
/// How long the user-data stays in guestinfo for a cloud-init that has not finished the user's own parts.
const OWN_PARTS_SECONDS: &str = "1800";
const USER_AGENT: &str = concat!("dialhome-bootstrap/", env!("CARGO_PKG_VERSION"));
const CONSOLE: &str = "/dev/console";

/// Is in every script, so that a document can be told from a user's own.
pub const MARK: &str = "applied=/etc/dialhome/bootstrap.stamp";

/// Installs the agent, trying until that works.
pub fn job(join_settings: &JoinSettings, address: &Address) -> String {
    installer(join_settings, CONSOLE) + &static_address(address) + &compact(AT_BOOT)
}

/// Returns at once, and leaves alone the shell that it may share with other commands.
pub fn for_cloud_init(join_settings: &JoinSettings, baked: bool, address: &Address) -> String {
    match baked {
        true => format!(
            "(\n{}{}configure\n)\n",
            settings(join_settings, CONSOLE),
            static_address(address)
        ),
        false => detached(&job(join_settings, address)),
    }
}

/// The same on VMware, where it also sees to the address, and blanks the guestinfo key `place` that it came in.
pub fn for_vmware(
    join_settings: &JoinSettings,
    address: &Address,
    place: &str,
    has_own_parts: bool,
) -> String {
    let patience = if has_own_parts {
        OWN_PARTS_SECONDS
    } else {
        "0"
    };
    let parts = [
        installer(join_settings, CONSOLE),
        static_address(address),
        assign(&[("place", place), ("patience", patience)]),
        compact(include_str!("sh/blank.sh")),
        format!("{{\n{}}} && blank_user_data\n", compact(AT_BOOT)),
    ];
    detached(&parts.concat())
}

fn detached(job: &str) -> String {
    format!(
        "(\n{})\n",
        compact(include_str!("sh/detach.sh")).replace("@JOB@\n", job)
    )
}

fn static_address(address: &Address) -> String {
    let settings = address.settings();
    if settings.is_empty() {
        return String::new();
    }
    let value = |key| {
        settings
            .iter()
            .find(|(name, _)| *name == key)
            .map_or("", |(_, value)| value)
    };
    let values = assign(&["ip", "gateway", "dns", "interface"].map(|key| (key, value(key))));
    values
        + &assign(&[("address_settings", &as_toml(&settings))])
        + &compact(include_str!("sh/address.sh"))
}

/// A shell reads up to the closing bracket before it runs anything, so a script that is cut short does nothing.
pub fn shell(join_settings: &JoinSettings) -> String {
    let body = installer(join_settings, "/dev/null") + &compact(include_str!("sh/by_hand.sh"));
    format!("#!/bin/sh\n(\nexec </dev/null\n{body})\n")
}

fn settings(join_settings: &JoinSettings, console: &str) -> String {
    let settings = join_settings.settings();
    let keys: Vec<&str> = settings.iter().map(|(key, _)| *key).collect();
    let toml = as_toml(&settings);
    let stamp: String = Sha256::of(toml.as_bytes())
        .to_string()
        .chars()
        .take(16)
        .collect();
    assign(&[
        ("settings", &toml),
        ("keys", &keys.join("|")),
        ("stamp", &stamp),
        ("console", console),
    ]) + &compact(SETTINGS)
}

fn as_toml(settings: &[(&str, String)]) -> String {
    // A line of ASCII is quoted alike in JSON and TOML.
    let lines = settings
        .iter()
        .map(|(key, value)| format!("{key} = {}", serde_json::json!(value)));
    lines.collect::<Vec<_>>().join("\n")
}

fn installer(join_settings: &JoinSettings, console: &str) -> String {
    let JoinSettings {
        urls,
        agents,
        route,
        ..
    } = join_settings;
    let direct = urls.iter().filter(|url| route.is_direct(url));
    let hashes = agents
        .iter()
        .filter(|agent| {
            agent
                .arch
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '_')
        })
        .map(|agent| format!("{}={}", agent.arch, agent.sha256));
    let values = assign(&[
        ("id", &join_settings.token.id()),
        ("urls", &words(urls.iter())),
        ("hashes", &words(hashes)),
        ("user_agent", USER_AGENT),
        ("proxy", route.proxy.as_deref().unwrap_or_default()),
        ("direct", &words(direct)),
    ]);
    values + &settings(join_settings, console) + &compact(FETCH)
}

fn words(items: impl Iterator<Item = impl ToString>) -> String {
    items
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(" ")
}

fn assign(variables: &[(&str, &str)]) -> String {
    variables
        .iter()
        .map(|(name, value)| format!("{name}={}\n", quote(value)))
        .collect()
}

/// Without comments, empty lines and indentation: user-data is short of room.
fn compact(fragment: &str) -> String {
    let lines = fragment.lines().map(str::trim_start);
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .flat_map(|line| [line, "\n"])
        .collect()
}
