//! The agent's settings: flags, then variables, the config file, credentials, SMBIOS, guestinfo and OVF properties.

mod flags;
mod origins;
pub mod sources;
pub mod watcher;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use dialhome_shared::collect::Insert;
use dialhome_shared::config::{self, List};
use dialhome_shared::name::{self, Label, Labels};
use dialhome_shared::proxy::{self, Proxy};
use dialhome_shared::token::Token;
use dialhome_shared::units::{Size, Span};
use dialhome_shared::url::ServerUrl;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::state::durable;
use crate::static_address::{AddressConfig, Cidr, Host};
pub use flags::Flags;
use sources::{Entry, credentials, guestinfo};

pub const CONFIG_FILE: &str = "/etc/dialhome/agent.toml";
pub const SYSTEM_STATE_DIR: &str = "/var/lib/dialhome";
pub const WHERE_TO_SET: &str = "use flags, DIALHOME_ variables, /etc/dialhome/agent.toml, systemd credentials, SMBIOS or guestinfo";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    pub server: Vec<ServerUrl>,
    pub token: Option<Token>,
    pub name: Option<Name>,
    pub ca: Option<String>,
    metrics_interval: Option<Span>,
    metrics_backlog: Option<Span>,
    reserve: Option<Size>,
    proxy: Option<Proxy>,
    no_proxy: Option<String>,
    #[serde(deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    pub ip: Vec<Cidr>,
    #[serde(deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    pub gateway: Vec<Host>,
    #[serde(deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    pub dns: Vec<Host>,
    pub interface: Option<String>,
    /// False keeps the agent away from guestinfo and OVF properties.
    guestinfo: Option<bool>,
    shell: Option<bool>,
    forward: Option<bool>,
    metrics_only: Option<bool>,
    /// Where each key that is set came from.
    #[serde(skip)]
    origins: BTreeMap<&'static str, String>,
    /// Bad values that were left out, each with its place. A machine does not join while there are any.
    #[serde(skip)]
    pub problems: Vec<String>,
    /// From the standard variables, which steps inherit as they are and `install` does not save.
    #[serde(skip)]
    ambient_proxy: Option<Proxy>,
    #[serde(skip)]
    ambient_no_proxy: Option<String>,
    #[serde(deserialize_with = "labels", skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
}

/// What the node's owner lets the server do.
#[derive(Clone, Copy)]
pub struct Allowed {
    pub work: bool,
    pub shell: bool,
    pub forward: bool,
}

impl Settings {
    /// From every source.
    pub fn load(flags: &Flags) -> Result<Self> {
        let local = Self::local(flags, Path::new(CONFIG_FILE))?;
        let guestinfo = match local.uses_guestinfo() {
            true => guestinfo::read().unwrap_or_default(),
            false => Vec::new(),
        };
        local.complete(&guestinfo)
    }

    /// From flags, variables and the config file alone.
    pub fn local(flags: &Flags, default_file: &Path) -> Result<Self> {
        let path = flags.config.as_deref().unwrap_or(default_file);
        let file = Self::read(path)?;
        ensure!(
            file.is_some() || flags.config.is_none(),
            "no config file at {}",
            path.display()
        );
        let file = file
            .unwrap_or_default()
            .placed(|_| path.display().to_string());
        let settings = flags.settings()?.placed(flags::place_of).over(file);
        ensure!(
            settings.metrics_interval() >= Span(200),
            "metrics_interval must be at least 200ms"
        );
        Ok(settings)
    }

    /// Fills the gaps from credentials, then from `guestinfo`, then from the standard proxy variables.
    pub fn complete(self, guestinfo: &[Entry]) -> Result<Self> {
        let mut settings = credentials::read()
            .iter()
            .chain(guestinfo)
            .fold(self, Self::with_entry);
        settings.ambient_no_proxy = variable(&["no_proxy", "NO_PROXY"]);
        if let Some(text) =
            variable(&["https_proxy", "HTTPS_PROXY"]).filter(|_| settings.proxy.is_none())
        {
            settings.ambient_proxy = Some(
                text.parse()
                    .map_err(|error| anyhow!("in $https_proxy or $HTTPS_PROXY: {error}"))?,
            );
        }
        Ok(settings)
    }

    pub fn allowed(&self) -> Allowed {
        Allowed {
            work: self.metrics_only != Some(true),
            shell: self.shell != Some(false),
            forward: self.forward != Some(false),
        }
    }

    pub fn static_address(&self) -> AddressConfig {
        let Self {
            ip,
            gateway,
            dns,
            interface,
            ..
        } = self.clone();
        AddressConfig {
            ip,
            gateway,
            dns,
            interface,
        }
    }

    pub fn uses_guestinfo(&self) -> bool {
        self.guestinfo != Some(false)
    }

    /// Writes the config file, which may hold secrets.
    pub fn save(&self, path: &Path) -> Result<()> {
        durable::replace(path, toml::to_string(self)?.as_bytes(), 0o600)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn read(path: &Path) -> Result<Option<Self>> {
        let mut bytes = Vec::new();
        match File::open(path)
            .and_then(|file| file.take(config::MAX_BYTES + 1).read_to_end(&mut bytes))
        {
            Ok(_) => Ok(Some(config::parse(&path.to_string_lossy(), &bytes)?)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// These settings, with the gaps filled from `lower`.
    pub fn over(self, lower: Self) -> Self {
        fn either<T>(upper: Vec<T>, lower: Vec<T>) -> Vec<T> {
            if upper.is_empty() { lower } else { upper }
        }
        Self {
            server: either(self.server, lower.server),
            token: self.token.or(lower.token),
            name: self.name.or(lower.name),
            ca: self.ca.or(lower.ca),
            labels: if self.labels.is_empty() {
                lower.labels
            } else {
                self.labels
            },
            metrics_interval: self.metrics_interval.or(lower.metrics_interval),
            metrics_backlog: self.metrics_backlog.or(lower.metrics_backlog),
            reserve: self.reserve.or(lower.reserve),
            proxy: self.proxy.or(lower.proxy),
            no_proxy: self.no_proxy.or(lower.no_proxy),
            ip: either(self.ip, lower.ip),
            gateway: either(self.gateway, lower.gateway),
            dns: either(self.dns, lower.dns),
            interface: self.interface.or(lower.interface),
            guestinfo: self.guestinfo.or(lower.guestinfo),
            shell: self.shell.or(lower.shell),
            forward: self.forward.or(lower.forward),
            metrics_only: self.metrics_only.or(lower.metrics_only),
            origins: lower.origins.into_iter().chain(self.origins).inserted(),
            ..self
        }
    }

    /// A proxy that was not set for dialhome by name is never used for this machine itself.
    pub fn proxy_for(&self, url: &ServerUrl) -> Option<&Proxy> {
        let exempt = self.no_proxy.as_ref().or(self.ambient_no_proxy.as_ref());
        let proxy = self
            .proxy
            .as_ref()
            .or(self.ambient_proxy.as_ref().filter(|_| !url.is_loopback()));
        proxy.filter(|_| !exempt.is_some_and(|list| proxy::is_exempt(list, &url.host)))
    }

    /// The proxy variables for steps, in both cases since programs differ.
    pub fn step_env(&self) -> Vec<(String, String)> {
        let proxy = self.proxy.clone().map(String::from);
        let exempt = self
            .no_proxy
            .clone()
            .or_else(|| self.ambient_no_proxy.clone());
        let exempt =
            exempt.or_else(|| proxy.as_ref().map(|_| "localhost,127.0.0.1,::1".to_owned()));
        let set = [
            ("http_proxy", proxy.clone()),
            ("https_proxy", proxy),
            ("no_proxy", exempt),
        ];
        let set = set
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)));
        set.flat_map(|(name, value)| {
            [
                (name.to_uppercase(), value.clone()),
                (name.to_owned(), value),
            ]
        })
        .inserted()
    }

    pub fn metrics_interval(&self) -> Span {
        self.metrics_interval.unwrap_or(Span::seconds(10))
    }

    pub fn metrics_backlog(&self) -> Span {
        self.metrics_backlog.unwrap_or(Span::seconds(6 * 3600))
    }

    pub fn reserve(&self) -> Size {
        self.reserve.unwrap_or(Size(4 << 20))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        name::check_name(text.trim()).map(|()| Self(text.trim().to_owned()))
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// The first of these that is set and not empty.
fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| {
        std::env::var(name)
            .ok()
            .filter(|value| !value.trim().is_empty())
    })
}

fn list<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    List::deserialize(deserializer).map(|list| list.0)
}

fn labels<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    #[derive(Deserialize)]
    #[serde(
        untagged,
        expecting = "expected labels as a table of texts, or as \"KEY=VALUE,KEY=VALUE\""
    )]
    enum Written {
        Table(Labels),
        List(List<Label>),
    }

    match Written::deserialize(deserializer)? {
        Written::Table(table) => name::check_labels(&table).map(|()| table),
        Written::List(list) => name::collect_labels(list.0),
    }
    .map_err(de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_that_cannot_work_are_refused_with_the_cause() {
        let cases = [
            ("ip = '10.0.0.5'", "ADDRESS/PREFIX"),
            ("ip = '10.0.0.0/24'", "names a network"),
            ("dns = 'dns.test'", "not a host's IP address"),
            (
                "ip = '10.0.0.5/24'\ngateway = 'fe80::1'",
                "needs an IPv6 `ip`",
            ),
            (
                "ip = '10.0.0.5/24'\ngateway = '10.0.0.1,10.0.0.2'",
                "only one IPv4",
            ),
            ("ip = '10.0.0.5/24'\ngateway = '10.0.0.5'", "itself"),
            ("interface = 'eth0'", "needs an `ip`"),
        ];
        for (toml, cause) in cases {
            let plan = toml::from_str(toml)
                .map_err(anyhow::Error::from)
                .and_then(|read: Settings| read.static_address().checked());
            assert!(
                plan.is_err_and(|error| error.to_string().contains(cause)),
                "{toml}"
            );
        }
    }
}
