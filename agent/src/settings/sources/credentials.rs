//! systemd credentials named `dialhome.KEY`, from systemd or from the firmware where systemd is too old; then SMBIOS's system fields.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use super::{Entry, MAX_VALUE_BYTES, PREFIX, smbios};
use crate::os::folder::file_names;
use crate::sorting;

const SYSTEM: &str = "/run/credentials/@system";
const SMBIOS: &str = "/sys/firmware/dmi/tables/DMI";
const FW_CFG: &str = "/sys/firmware/qemu_fw_cfg/by_name/opt/io.systemd.credentials";
const MAX_SMBIOS_BYTES: usize = 1 << 20;

/// The entries that rank highest come first.
pub fn read() -> Vec<Entry> {
    let mut entries = Vec::new();
    if let Some(own) = std::env::var_os("CREDENTIALS_DIRECTORY") {
        entries.extend(in_folder(Path::new(&own), "credential", None));
    }
    entries.extend(in_folder(Path::new(SYSTEM), "system credential", None));
    let table = read_up_to(Path::new(SMBIOS), MAX_SMBIOS_BYTES).unwrap_or_default();
    entries.extend(smbios::credentials(&table));
    entries.extend(in_folder(
        Path::new(FW_CFG),
        "fw_cfg credential",
        Some("raw"),
    ));
    entries.extend(smbios::system_fields(&table));
    entries
}

/// Each credential is a file, or with `leaf` a folder that holds that file.
fn in_folder(folder: &Path, kind: &str, leaf: Option<&str>) -> Vec<Entry> {
    let mut names = file_names(folder).unwrap_or_default();
    sorting::sort(&mut names);
    let entry = |name: &String| {
        let key = name.strip_prefix(PREFIX)?;
        let place = format!("{kind} {name}");
        let path = leaf.map_or(folder.join(name), |leaf| folder.join(name).join(leaf));
        match read_up_to(&path, MAX_VALUE_BYTES + 1) {
            Ok(bytes) => Entry::new(key, place, &bytes),
            // The machine's credentials are not meant for an agent that some user runs.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
            Err(error) => Some(Entry::unreadable(key, place, error)),
        }
    };
    names.iter().filter_map(entry).collect()
}

fn read_up_to(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?
        .take(limit as u64)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
