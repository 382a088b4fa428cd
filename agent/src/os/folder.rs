//! Lists a folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The names in a folder; none if it does not exist.
pub fn file_names(folder: &Path) -> std::io::Result<Vec<String>> {
    match fs::read_dir(folder) {
        Ok(entries) => entries
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect(),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// The `.conf` files of a folder such as `sysctl.d`, in the order in which they count. One in `/etc` hides a
/// distribution's of the same name.
pub fn config_files(folder: &str) -> Vec<PathBuf> {
    let mut files = BTreeMap::new();
    for top in ["/lib", "/usr/lib", "/usr/local/lib", "/run", "/etc"] {
        let folder = Path::new(top).join(folder);
        for name in file_names(&folder).unwrap_or_default() {
            files.extend(
                name.ends_with(".conf")
                    .then(|| (name.clone(), folder.join(name))),
            );
        }
    }
    files.into_values().collect()
}
