//! The data folder: what is where, its lock, and `admin.toml`.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use dialhome_shared::tls::Trust;
use dialhome_shared::url::ServerUrl;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access, getegid, geteuid};

#[derive(Clone)]
pub struct DataDir(pub PathBuf);

impl DataDir {
    /// Creates the folder, and keeps other servers out for as long as the result lives.
    pub fn lock(&self) -> Result<File> {
        let shown = self.0.display();
        let folder = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)
            .and_then(|()| File::open(&self.0));
        let folder = folder.with_context(|| {
            format!("cannot use {shown}; choose another folder with --data-dir")
        })?;
        folder
            .try_lock()
            .map_err(|_| anyhow!("a server is running on {shown}; stop it first"))?;
        Ok(folder)
    }

    /// Otherwise the first sign would be SQLite's "unable to open database file".
    pub fn check_is_writable(&self) -> Result<()> {
        // An installation on PostgreSQL can do with a folder that it only reads.
        if self.admin_config().exists() && !self.database().exists() {
            return Ok(());
        }
        let needs = [
            (self.0.clone(), AccessFlags::X_OK, 0o700),
            (self.database(), AccessFlags::empty(), 0o600),
        ];
        for (path, more, mode) in needs {
            let shown = path.display();
            match access(&path, AccessFlags::R_OK | AccessFlags::W_OK | more) {
                Err(Errno::EROFS) => bail!("{shown} is mounted read-only; mount it for writing"),
                Err(Errno::EACCES) => {
                    // Without this, the trouble is in a folder above.
                    let Ok(found) = path.metadata() else { break };
                    let user = geteuid();
                    let group = getegid();
                    let advice = if found.uid() == user.as_raw() && found.mode() & mode == mode {
                        "If SELinux guards a container's volume, mount it with `:Z`".to_owned()
                    } else {
                        format!(
                            "Give it to that user: run `chown -R {user}:{group}` and `chmod -R u+rwX` on the folder, or on a container's volume"
                        )
                    };
                    bail!(
                        "the server runs as user {user}, who cannot write to {shown} (owner {}, mode {:o}). {advice}",
                        found.uid(),
                        found.mode() & 0o7777
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("dialhome.db")
    }

    pub fn config(&self) -> PathBuf {
        self.0.join("server.toml")
    }

    pub fn admin_config(&self) -> PathBuf {
        self.0.join("admin.toml")
    }

    pub fn ca_certificate(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    pub fn seal_key(&self) -> PathBuf {
        self.0.join("seal.key")
    }

    pub fn ca_key(&self) -> PathBuf {
        self.0.join("ca.key")
    }

    /// The key in `admin.toml`, if there is such a file.
    pub fn admin_key(&self) -> Result<Option<String>> {
        #[derive(serde::Deserialize)]
        struct Admin {
            key: String,
        }

        let path = self.admin_config();
        let Some(bytes) = read_if_present(&path)? else {
            return Ok(None);
        };
        let admin: Admin = dialhome_shared::config::parse(&path.to_string_lossy(), &bytes)
            .context("fix admin.toml, or delete it to get a new admin key")?;
        Ok(Some(admin.key.trim().to_owned()))
    }

    pub fn write_admin_config(&self, urls: &[ServerUrl], trust: &Trust, key: &str) -> Result<()> {
        let urls: Vec<String> = urls.iter().map(|url| format!("\"{url}\"")).collect();
        let pin = trust.pin;
        let ca = trust
            .roots
            .clone()
            .map(|roots| format!("ca = {}\n", toml::Value::from(String::from(roots))));
        let text = format!(
            "# The config for the `dialhome` command. Its key gives root on every node.\n\
             # The server keeps this file up to date; delete it and restart to replace the key.\n\
             server = [{}]\npin = \"{pin}\"\nkey = {}\n{}",
            urls.join(", "),
            toml::Value::from(key),
            ca.unwrap_or_default()
        );
        if read_if_present(&self.admin_config())?.as_deref() == Some(text.as_bytes()) {
            return Ok(());
        }
        write_private(&self.admin_config(), text.as_bytes())
    }
}

pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read
            .map(Some)
            .with_context(|| format!("cannot read {}", path.display())),
    }
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| *folder != Path::new(""))
        .unwrap_or(Path::new("."))
}

/// Whole or not at all, with mode 0600.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder_of(path))?;
        file.write_all(bytes)?;
        put_in_place(file, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn put_in_place(file: tempfile::NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder_of(path))?.sync_all()
}
