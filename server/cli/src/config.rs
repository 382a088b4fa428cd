//! Finds and reads the config file: which server to call, and with what key.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use dialhome_shared::config::{self, List};
use dialhome_shared::id::Sha256;
use dialhome_shared::proxy::{self, Proxy};
use dialhome_shared::tls::{Roots, Trust};
use dialhome_shared::url::ServerUrl;
use http::HeaderValue;
use serde::Deserialize;

use crate::failure::{Failure, Result};

const VARIABLE: &str = "DIALHOME_CONFIG";
const ADVICE: &str = "the server writes a ready-made config, admin.toml, in its data folder: give its path with \
                      --config or DIALHOME_CONFIG, or run `dialhome login URL` with a key";

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub server: List<ServerUrl>,
    pub pin: Sha256,
    pub key: Key,
    /// The CA of a proxy that ends TLS: `system`, PEM, or a file.
    ca: Option<String>,
    #[serde(skip)]
    roots: Option<Roots>,
    proxy: Option<Proxy>,
}

/// The operator's key, as the value of an `Authorization` header.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Key(pub HeaderValue);

impl TryFrom<String> for Key {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let damaged = "the key is empty or damaged; copy it from the server's admin.toml";
        let key = text.trim();
        if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(damaged);
        }
        let mut value = HeaderValue::try_from(format!("Bearer {key}")).map_err(|_| damaged)?;
        value.set_sensitive(true);
        Ok(Self(value))
    }
}

impl Config {
    pub fn load(flag: Option<&Path>) -> Result<Self> {
        let (path, origin) = locate(flag)?;
        let file = path.display().to_string();
        let mut bytes = Vec::new();
        File::open(&path)
            .and_then(|open| open.take(config::MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => {
                    Failure::usage(format!("no config at {file} ({origin}); {ADVICE}"))
                }
                _ => Failure::usage(format!("cannot read the config {file} ({origin}): {error}")),
            })?;
        config::parse::<Self>(&file, &bytes)
            .map_err(|diagnostic| Failure::in_file(vec![diagnostic]))?
            .with_roots(&path)
    }

    /// `path` is the config file's.
    pub fn with_roots(self, path: &Path) -> Result<Self> {
        let roots = self
            .ca
            .as_ref()
            .map(|ca| Roots::load(ca, path.parent().unwrap_or(Path::new(""))));
        let roots = roots
            .transpose()
            .map_err(|cause| Failure::usage(format!("`ca` in {}: {cause}", path.display())))?;
        Ok(Self { roots, ..self })
    }

    pub fn trust(&self) -> Trust {
        Trust {
            pin: self.pin,
            roots: self.roots.clone(),
        }
    }

    /// The config's own, else that of the standard variables, which is never used for this machine itself.
    pub fn proxy_for(&self, url: &ServerUrl) -> std::result::Result<Option<Proxy>, String> {
        let variable = |name: &str| {
            [name.to_owned(), name.to_uppercase()]
                .into_iter()
                .flat_map(std::env::var)
                .find(|value| !value.trim().is_empty())
        };
        let is_exempt = url.is_loopback()
            || variable("no_proxy").is_some_and(|list| proxy::is_exempt(&list, &url.host));
        match variable("https_proxy").filter(|_| self.proxy.is_none() && !is_exempt) {
            Some(text) => text
                .parse()
                .map(Some)
                .map_err(|cause| format!("in $https_proxy or $HTTPS_PROXY: {cause}")),
            None => Ok(self.proxy.clone()),
        }
    }
}

pub fn locate(flag: Option<&Path>) -> Result<(PathBuf, &'static str)> {
    if let Some(path) = flag {
        return Ok((path.to_owned(), "from --config"));
    }
    if let Some(path) = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        return Ok((path.into(), "from DIALHOME_CONFIG"));
    }
    let home = std::env::home_dir().ok_or_else(|| {
        Failure::usage(format!(
            "no config is named and there is no home folder; {ADVICE}"
        ))
    })?;
    Ok((
        home.join(".config/dialhome/config.toml"),
        "the default place",
    ))
}
