//! The services of systemd or OpenRC: name, state, and whether it starts at boot.

use std::path::Path;

use super::{Items, ask};
use crate::os::folder::file_names;
use crate::os::systemd;

pub fn list() -> Result<Items, String> {
    if !systemd::is_running() {
        return Ok(of_openrc());
    }
    let plainly = ["--type=service", "--no-legend", "--plain", "--full"];
    let loaded = ask(&[&["systemctl", "list-units", "--all"][..], &plainly].concat())?;
    // It fails where there are none.
    let files =
        ask(&[&["systemctl", "list-unit-files"][..], &plainly].concat()).unwrap_or_default();
    Ok(of_systemd(&loaded, &files))
}

fn of_systemd(loaded: &str, files: &str) -> Items {
    let rows = |text| str::lines(text).map(|line| line.split_whitespace().collect::<Vec<_>>());
    let files: Vec<Vec<&str>> = rows(files).filter(|row| row.len() >= 2).collect();
    let mut items: Items = Vec::new();
    for row in rows(loaded) {
        // A unit that another only mentions is listed too.
        let [
            name,
            "loaded" | "masked" | "bad-setting" | "error",
            _,
            state,
            ..,
        ] = row[..]
        else {
            continue;
        };
        let state = match state {
            "dead" => "stopped",
            _ if state.starts_with("auto-restart") => "restarting",
            _ => state,
        };
        let file = files.iter().find(|file| file[0] == name);
        items.push(
            [name, state, file.map_or("", |file| file[1])]
                .map(str::to_owned)
                .into(),
        );
    }
    for file in files
        .iter()
        .filter(|file| file[1] != "alias" && !file[0].ends_with("@.service"))
    {
        if !items.iter().any(|item| item[0] == file[0]) {
            items.push([file[0], "stopped", file[1]].map(str::to_owned).into());
        }
    }
    items
}

fn of_openrc() -> Items {
    if !Path::new("/run/openrc").is_dir() {
        return Vec::new();
    }
    // These are still marked as started. It fails where there are none.
    let crashed = ask(&["rc-status", "--crashed"]).unwrap_or_default();
    let names = |folder: &str| file_names(Path::new(folder)).unwrap_or_default();
    let has = |path: String| Path::new(&path).symlink_metadata().is_ok();
    let item = |name: String| {
        let state = match has(format!("/run/openrc/started/{name}")) {
            true if crashed.lines().any(|line| line == name) => "failed",
            true => "running",
            false if has(format!("/run/openrc/failed/{name}")) => "failed",
            false => "stopped",
        };
        let is_enabled = names("/etc/runlevels")
            .iter()
            .any(|level| has(format!("/etc/runlevels/{level}/{name}")));
        vec![
            name,
            state.to_owned(),
            if is_enabled { "enabled" } else { "disabled" }.to_owned(),
        ]
    };
    let scripts = names("/etc/init.d")
        .into_iter()
        .filter(|name| !name.ends_with(".sh"));
    scripts.map(item).collect()
}
