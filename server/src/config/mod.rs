//! The server's settings: flags, then `server.toml`, then defaults.

mod ingress;
mod oidc;
mod webhook;

use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dialhome_shared::config::{self, List};
use dialhome_shared::limits::Limits;
use dialhome_shared::units::{Size, Span};
use dialhome_shared::url::ServerUrl;
use dialhome_shared::wire;
use serde::Deserialize;

use crate::data_dir::DataDir;
use crate::listener::Network;
use crate::service::Retention;
use crate::store::PostgresUrl;
use ingress::{Ingress, IngressFlags};
pub use webhook::Webhook;

const DAY: u64 = 86_400;
/// A balancer must be the one to close. Most reuse a connection for 60 s, and Google Cloud's for 600 s.
const HTTP_IDLE_TIMEOUT: Span = Span::seconds(620);

#[derive(clap::Args)]
pub struct Place {
    /// The server's data folder [default: /var/lib/dialhome-server for root, else ~/.local/share/dialhome-server]
    #[arg(long, env = "DIALHOME_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Place {
    pub fn data_dir(&self) -> DataDir {
        DataDir(match (&self.data_dir, std::env::home_dir()) {
            (Some(given), _) => given.clone(),
            (None, Some(home)) if !nix::unistd::geteuid().is_root() => {
                home.join(".local/share/dialhome-server")
            }
            _ => "/var/lib/dialhome-server".into(),
        })
    }
}

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    pub place: Place,
    /// The address and port to listen on [default: port 8443 of every address]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Serve the API and the console on this address instead of on --listen
    #[arg(long, value_name = "ADDR")]
    api_listen: Option<SocketAddr>,
    /// The URL that nodes dial, or several separated by commas [default: this machine's main address]
    #[arg(long, env = "DIALHOME_URL", value_name = "https://HOST:PORT")]
    url: Option<List<ServerUrl>>,
    #[command(flatten)]
    ingress: IngressFlags,
    /// A PostgreSQL database, as postgres://… [default: SQLite in the data folder]
    #[arg(
        long,
        env = "DIALHOME_DATABASE",
        hide_env_values = true,
        value_name = "URL"
    )]
    database: Option<String>,
    /// The URL at which other servers on the same database reach this server [default: this machine's main address]
    #[arg(long, value_name = "https://HOST:PORT")]
    peer_url: Option<ServerUrl>,
    /// The key that encrypts secrets in the database; created if the database is new [default: seal.key in the data folder]
    #[arg(long, value_name = "FILE")]
    seal_key: Option<PathBuf>,
    /// An agent binary to serve to new machines; repeat for each architecture [default: the agents in this program's folder]
    #[arg(long = "agent", value_name = "FILE")]
    agents: Vec<PathBuf>,
    /// The format of the log [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    /// The config file [default: server.toml in the data folder, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The image sets it.
    #[arg(long, env = "DIALHOME_IN_CONTAINER", hide = true)]
    in_container: bool,
}

#[derive(Clone, Copy, Default, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    listen: Option<SocketAddr>,
    url: Option<List<ServerUrl>>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    proxy_ca: Option<String>,
    trusted_proxies: Option<List<Network>>,
    proxy_protocol: Option<List<Network>>,
    database: Option<String>,
    seal_key: Option<PathBuf>,
    agents: Vec<PathBuf>,
    log_format: Option<LogFormat>,
    heartbeat: Option<Span>,
    http_idle_timeout: Option<Span>,
    metrics_detail: Option<Span>,
    metrics_retention: Option<Span>,
    run_retention: Option<Span>,
    audit_retention: Option<Span>,
    peer_url: Option<ServerUrl>,
    api_listen: Option<SocketAddr>,
    silent_after: Option<Span>,
    webhooks: Vec<webhook::Written>,
    oidc: Option<oidc::Written>,
    limits: Limits,
}

pub struct Config {
    pub data_dir: DataDir,
    pub listen: Option<SocketAddr>,
    pub api_listen: Option<SocketAddr>,
    pub urls: Option<Vec<ServerUrl>>,
    pub ingress: Ingress,
    pub database: Option<PostgresUrl>,
    pub peer_url: Option<ServerUrl>,
    pub seal_key: PathBuf,
    pub agents: Vec<PathBuf>,
    pub log_format: LogFormat,
    pub heartbeat: Span,
    pub http_idle_timeout: Span,
    pub retention: Retention,
    pub silent_after: Span,
    pub webhooks: Vec<Webhook>,
    pub oidc: Option<crate::oidc::Settings>,
    pub limits: Limits,
    pub in_container: bool,
}

impl Config {
    pub fn load(flags: Flags) -> Result<Self> {
        let data_dir = flags.place.data_dir();
        let path = flags.config.clone().unwrap_or_else(|| data_dir.config());
        let mut bytes = Vec::new();
        match File::open(&path)
            .and_then(|file| file.take(config::MAX_BYTES + 1).read_to_end(&mut bytes))
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound && flags.config.is_none() => {}
            read => _ = read.with_context(|| format!("cannot read {}", path.display()))?,
        }
        let file: Written = config::parse(&path.to_string_lossy(), &bytes)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let beside_file = |path: &PathBuf| folder.join(path);
        let place = || format!("in the flags or {}", path.display());
        let urls = flags.url.or(file.url.clone()).map(|list| list.0);
        let ingress = Ingress::load(
            flags.ingress,
            &file,
            folder,
            urls.as_deref().unwrap_or_default(),
        )
        .with_context(place)?;
        let database = flags
            .database
            .or(file.database)
            .map(|url| PostgresUrl::parse(&url));
        let config = Self {
            seal_key: flags
                .seal_key
                .or(file.seal_key.as_ref().map(beside_file))
                .unwrap_or_else(|| data_dir.seal_key()),
            data_dir,
            listen: flags.listen.or(file.listen),
            api_listen: flags.api_listen.or(file.api_listen),
            urls,
            ingress,
            database: database
                .transpose()
                .context("`database`")
                .with_context(place)?,
            peer_url: flags.peer_url.or(file.peer_url),
            agents: if flags.agents.is_empty() {
                file.agents.iter().map(beside_file).collect()
            } else {
                flags.agents
            },
            log_format: flags.log_format.or(file.log_format).unwrap_or_default(),
            heartbeat: file.heartbeat.unwrap_or(Span::seconds(10)),
            http_idle_timeout: file.http_idle_timeout.unwrap_or(HTTP_IDLE_TIMEOUT),
            retention: Retention {
                detail: file.metrics_detail.unwrap_or(Span::seconds(DAY)),
                metrics: file.metrics_retention.unwrap_or(Span::seconds(30 * DAY)),
                runs: file.run_retention.unwrap_or(Span::seconds(90 * DAY)),
                audit: file.audit_retention.unwrap_or(Span::seconds(365 * DAY)),
            },
            silent_after: file.silent_after.unwrap_or(Span::seconds(120)),
            webhooks: file
                .webhooks
                .iter()
                .map(|hook| hook.load(folder))
                .collect::<Result<_>>()
                .with_context(|| format!("in {}", path.display()))?,
            oidc: file
                .oidc
                .map(|table| table.load(folder))
                .transpose()
                .with_context(|| format!("under [oidc] in {}", path.display()))?,
            limits: file.limits,
            in_container: flags.in_container,
        };
        config.check().with_context(place)?;
        ensure!(
            config.urls.is_some() || !config.in_container,
            "a server in a container cannot tell the address that nodes dial; set DIALHOME_URL=https://HOST:PORT"
        );
        Ok(config)
    }

    fn check(&self) -> Result<()> {
        let Limits {
            wire_message,
            handshake_message,
            env_value,
            plan_nesting,
            ..
        } = self.limits;
        ensure!(
            (Span::seconds(1)..=Span::seconds(DAY)).contains(&self.http_idle_timeout),
            "`http_idle_timeout` must be from 1s to 1d"
        );
        ensure!(
            (Span(100)..=Span::seconds(300)).contains(&self.heartbeat),
            "`heartbeat` must be from 100ms to 5m"
        );
        ensure!(
            (Size(64 << 10)..=Size(wire::MAX_MESSAGE as u64)).contains(&wire_message),
            "`limits.wire_message` must be from 64KiB to 1MiB, the most that agents accept"
        );
        ensure!(
            handshake_message >= Size(1 << 10),
            "`limits.handshake_message` must be at least 1KiB"
        );
        ensure!(
            env_value < Size(128 << 10),
            "`limits.env_value` must be under 128KiB, the most that Linux allows"
        );
        let Retention {
            detail,
            metrics,
            runs,
            ..
        } = self.retention;
        ensure!(
            detail.min(runs) >= Span::seconds(1),
            "`metrics_detail` and `run_retention` must be at least 1s"
        );
        ensure!(
            detail <= metrics,
            "`metrics_retention` is less than `metrics_detail`, which is {detail}; lower that too"
        );
        ensure!(
            self.limits.unauthenticated_connections > 0,
            "`limits.unauthenticated_connections` must be at least 1"
        );
        ensure!(
            plan_nesting <= 200,
            "`limits.plan_nesting` must be at most 200"
        );
        Ok(())
    }
}
