//! Points the machine at the static name servers: through systemd-resolved, or else in resolv.conf.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::Host;
use crate::os::systemd;

pub const RESOLV_CONF: &str = "/etc/resolv.conf";
const RESOLVED_DROP_IN: &str = "/run/systemd/resolved.conf.d/dialhome.conf";
const BEGIN: &str = "# From dialhome-agent's `dns` setting:";
const END: &str = "# End of dialhome-agent's lines.";

pub fn use_servers(servers: &[Host]) -> Result<()> {
    if servers.is_empty() {
        return Ok(());
    }
    let link = fs::read_link(RESOLV_CONF).ok();
    if link
        .as_ref()
        .is_some_and(|target| target.to_string_lossy().contains("/systemd/resol"))
    {
        let lines: String = servers
            .iter()
            .map(|server| format!("DNS={server}\n"))
            .collect();
        if write_if_changed(Path::new(RESOLVED_DROP_IN), &format!("[Resolve]\n{lines}"))? {
            systemd::systemctl(&["try-restart", "--no-block", "systemd-resolved.service"])?;
        }
        return Ok(());
    }
    // The link's folder may not exist until a network manager has a lease.
    let path = link.map_or(RESOLV_CONF.into(), |target| Path::new("/etc").join(target));
    let text = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
    write_if_changed(&path, &with_servers(&text, servers)).map(drop)
}

/// `resolv_conf` with these servers first, in place of those that the agent put there before.
pub fn with_servers(resolv_conf: &str, servers: &[Host]) -> String {
    let others = resolv_conf
        .split_once(BEGIN)
        .and_then(|(before, rest)| {
            Some(before.to_owned() + rest.split_once(END)?.1.trim_start_matches('\n'))
        })
        .unwrap_or_else(|| resolv_conf.to_owned());
    let lines: String = servers
        .iter()
        .map(|server| format!("nameserver {server}\n"))
        .collect();
    if servers.is_empty() {
        others
    } else {
        format!("{BEGIN}\n{lines}{END}\n{others}")
    }
}

/// In place, since the file may be a mount point.
fn write_if_changed(path: &Path, text: &str) -> Result<bool> {
    if fs::read(path).is_ok_and(|bytes| bytes == text.as_bytes()) {
        return Ok(false);
    }
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::write(path, text))
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o644)))
        .with_context(|| format!("cannot write {}", path.display()))?;
    tracing::info!("put the name servers in {}", path.display());
    Ok(true)
}
