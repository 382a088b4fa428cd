//! One failure, as its file gives it. `tests/causes/README.md` describes the keys.

use std::path::{Path, PathBuf};

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    #[serde(skip)]
    pub file: PathBuf,
    pub source: Option<String>,
    pub cause: String,
    #[serde(default)]
    pub codes: Vec<String>,
    #[serde(default)]
    pub symptoms: Vec<String>,
    pub names: Vec<String>,
    pub missed: Option<String>,
    #[serde(default)]
    pub systemd: bool,
    #[serde(default)]
    pub prepare: String,
    #[serde(default)]
    pub broken: String,
    #[serde(default)]
    pub healthy: String,
    pub step: String,
    pub healthy_step: Option<String>,
}

impl Case {
    /// The case in a file, or all those below a folder.
    pub fn all_in(path: &Path) -> Vec<Self> {
        if path.is_dir() {
            let entries = std::fs::read_dir(path).unwrap();
            let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
            paths.retain(|path| path.is_dir() || path.extension().is_some_and(|end| end == "toml"));
            paths.sort();
            return paths.iter().flat_map(|path| Self::all_in(path)).collect();
        }
        let case = toml::from_str(&std::fs::read_to_string(path).unwrap())
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        vec![Self {
            file: path.to_owned(),
            ..case
        }]
    }

    /// The name of its folder.
    pub fn set(&self) -> String {
        let folder = self.file.canonicalize().unwrap();
        let name = folder.parent().unwrap().file_name().unwrap();
        name.to_string_lossy().into_owned()
    }

    /// The basic ones, and a fifth of the others. A new case moves no other in or out.
    pub fn is_in_sample(&self) -> bool {
        let sum: u32 = self.name().bytes().map(u32::from).sum();
        self.is_basic() || sum.is_multiple_of(5)
    }

    /// Such a cause must be confirmed, too.
    pub fn is_basic(&self) -> bool {
        self.set() == "basic"
    }

    pub fn name(&self) -> String {
        let stem = self.file.file_stem().unwrap().to_string_lossy();
        format!("{}/{stem}", self.set())
    }
}
