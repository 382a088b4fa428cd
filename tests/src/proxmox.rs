//! A stand-in for Proxmox, by the rules in its `QemuServer.pm`.

use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::{Finished, Folder, run};

pub const UUID: &str = "7f3c2a10-58d4-4b6e-9a01-c2d3e4f5a6b7";
const MAX_OPTION_BYTES: usize = 512;

/// Runs what `bootstrap proxmox` has printed. Only the machine 101 exists; `qm set` prints its new `smbios1`.
pub fn run_on_host(script: &str, machine: &str) -> Finished {
    let tools = Folder::new();
    tools.write_executable(
        "qm",
        format!(
            r#"#!/bin/sh
case "$1 $2 ${{3:-}}" in
  'config 101 ') printf '%s\n' 'name: web' 'smbios1: base64=1,serial=b2xk,uuid={UUID}' 'vmgenid: 1' ;;
  'set 101 --smbios1') printf '%s\n' "$4" ;;
  *) echo "Configuration file does not exist" >&2; exit 2 ;;
esac"#
        ),
    );
    let mut shell = Command::new("/bin/sh");
    let path = format!("{}:/usr/bin:/bin", tools.root().display());
    run(shell
        .args(["-c", script])
        .env("PATH", path)
        .env("VM", machine))
}

/// The fields of an option `smbios1`, as the guest gets them.
pub fn fields(option: &str) -> Vec<(String, String)> {
    assert!(option.len() <= MAX_OPTION_BYTES, "{}", option.len());
    let mut fields = Vec::from_iter(option.split(',').map(|pair| pair.split_once('=').unwrap()));
    let flag = fields.iter().position(|field| *field == ("base64", "1"));
    fields.remove(flag.expect("without base64=1 the guest gets the encoded text"));
    let decode = |(key, value): (&str, &str)| match key {
        "uuid" => (key.to_owned(), value.to_owned()),
        _ => {
            let text = String::from_utf8(STANDARD.decode(value).unwrap());
            (key.to_owned(), text.unwrap())
        }
    };
    fields.into_iter().map(decode).collect()
}
