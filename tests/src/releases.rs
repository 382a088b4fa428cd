//! What earlier releases left: their fixtures, and their programs as `scripts/test` builds them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::{Server, repository, require, run};

pub struct Release {
    pub version: String,
    /// The present version has none, since a commit cannot name itself.
    commit: Option<String>,
}

/// Those of `tests/releases.txt`, and then the present version.
pub fn all() -> Vec<Release> {
    let list = fs::read_to_string(repository().join("tests/releases.txt")).unwrap();
    let release = |line: &str| {
        let (version, commit) = line.split_once(' ').unwrap();
        Release {
            version: version.to_owned(),
            commit: Some(commit.to_owned()),
        }
    };
    let present = Release {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        commit: None,
    };
    list.lines().map(release).chain([present]).collect()
}

/// The folder with each earlier release's three programs. One that is not built has its test skipped.
pub fn programs() -> Vec<PathBuf> {
    all().iter().filter_map(Release::programs).collect()
}

impl Release {
    pub fn fixture(&self, name: &str) -> PathBuf {
        repository()
            .join("tests/fixtures")
            .join(&self.version)
            .join(name)
    }

    pub fn unpack(&self, archive: &str, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        let mut tar = Command::new("tar");
        run(tar
            .arg("xzf")
            .arg(self.fixture(archive))
            .arg("--no-same-owner")
            .arg("-C")
            .arg(folder))
        .ok();
    }

    /// Today's server on the release's folder, not yet started.
    pub fn stored_server(&self) -> Server {
        let server = Server::new();
        self.unpack("server.tar.gz", &server.data_dir);
        server
    }

    fn programs(&self) -> Option<PathBuf> {
        let commit = self.commit.as_ref()?;
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.unwrap_or_else(|| env::home_dir().unwrap().join(".cache"));
        let folder = cache.join(format!("dialhome/builds/{commit}-debug"));
        let need = format!("`scripts/build-revision --debug {commit}`");
        require(&need, folder.is_dir()).then_some(folder)
    }
}
