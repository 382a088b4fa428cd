//! The settings that can be given as flags or as variables.

use std::path::PathBuf;

use anyhow::{Error, Result};
use dialhome_shared::config::List;
use dialhome_shared::name::{self, Label};
use dialhome_shared::units::{Size, Span};
use dialhome_shared::url::ServerUrl;

use super::{Name, SYSTEM_STATE_DIR, Settings};

#[derive(Clone, clap::Args)]
pub struct Flags {
    /// The config file [default: /etc/dialhome/agent.toml, if it exists]
    #[arg(long, env = "DIALHOME_AGENT_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The folder for the node's key and journal [default: /var/lib/dialhome for root, else ~/.local/state/dialhome]
    #[arg(long, env = "DIALHOME_STATE_DIR", value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// The server's URL, or several separated by commas
    #[arg(long, env = "DIALHOME_SERVER", value_name = "URL")]
    server: Option<List<ServerUrl>>,
    /// The join token; other users can see flags, so prefer the environment variable or the config file
    // Parsed later, because clap would print a damaged token.
    #[arg(long, env = "DIALHOME_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The name to ask for when joining [default: the hostname]
    #[arg(long, env = "DIALHOME_NAME")]
    name: Option<Name>,
    /// A label that this node claims; it appears as self.KEY
    #[arg(
        long = "label",
        alias = "labels",
        env = "DIALHOME_LABELS",
        value_name = "KEY=VALUE",
        value_delimiter = ','
    )]
    labels: Vec<Label>,
    /// Time between metrics samples [default: 10s]
    #[arg(long, env = "DIALHOME_METRICS_INTERVAL", value_name = "DURATION")]
    metrics_interval: Option<Span>,
    /// Disk set aside so that a command can still run when the disk is full [default: 4MiB]
    #[arg(long, env = "DIALHOME_RESERVE", value_name = "SIZE")]
    reserve: Option<Size>,
    /// An HTTP proxy for the connection to the server and for steps [default: $https_proxy]
    // Parsed later, because clap would print its password.
    #[arg(
        long,
        env = "DIALHOME_PROXY",
        hide_env_values = true,
        value_name = "http://[USER:PASSWORD@]HOST:PORT"
    )]
    proxy: Option<String>,
    /// Hosts, domains and networks that bypass the proxy, separated by commas [default: $no_proxy]
    #[arg(long, env = "DIALHOME_NO_PROXY", value_name = "LIST")]
    no_proxy: Option<String>,
    /// The CA of a reverse proxy that terminates TLS, as a PEM file or PEM text [default: the system's]
    #[arg(
        long,
        env = "DIALHOME_CA",
        value_name = "FILE",
        allow_hyphen_values = true
    )]
    ca: Option<String>,
    /// Also report connection failures on this terminal; the systemd unit sets /dev/console
    #[arg(long, env = "DIALHOME_CONSOLE", value_name = "FILE")]
    pub console: Option<PathBuf>,
}

impl Flags {
    pub fn state_dir(&self) -> PathBuf {
        match (&self.state_dir, std::env::home_dir()) {
            (Some(given), _) => given.clone(),
            (None, Some(home)) if !nix::unistd::geteuid().is_root() => {
                home.join(".local/state/dialhome")
            }
            _ => SYSTEM_STATE_DIR.into(),
        }
    }

    pub(super) fn settings(&self) -> Result<Settings> {
        Ok(Settings {
            server: self.server.clone().map(|list| list.0).unwrap_or_default(),
            token: self
                .token
                .as_deref()
                .map(str::parse)
                .transpose()
                .map_err(Error::msg)?,
            name: self.name.clone(),
            ca: self.ca.clone(),
            labels: name::collect_labels(self.labels.iter().cloned()).map_err(Error::msg)?,
            metrics_interval: self.metrics_interval,
            reserve: self.reserve,
            proxy: self
                .proxy
                .as_deref()
                .map(str::parse)
                .transpose()
                .map_err(Error::msg)?,
            no_proxy: self.no_proxy.clone(),
            ..Settings::default()
        })
    }
}

/// The flag or the variable that gave this key.
pub(super) fn place_of(key: &str) -> String {
    let flag = format!("--{}", key.replace('_', "-").replace("labels", "label"));
    match std::env::args_os().any(|word| word.to_string_lossy().starts_with(&flag)) {
        true => flag,
        false => format!("$DIALHOME_{}", key.to_uppercase()),
    }
}
