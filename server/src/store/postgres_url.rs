//! Reads a PostgreSQL URL. The driver knows only one host, and skips what it does not understand.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use dialhome_shared::text;
use percent_encoding::percent_decode_str;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

const MAX_HOSTS: usize = 16;
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const SSL_MODES: &[&str] = &[
    "disable",
    "allow",
    "prefer",
    "require",
    "verify-ca",
    "verify-full",
];

/// Handed to the driver as they are.
const DRIVER_KEYS: &[&str] = &[
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "hostaddr",
    "dbname",
    "user",
    "password",
    "options",
    "statement-cache-capacity",
];
const OWN_KEYS: &[&str] = &[
    "host",
    "port",
    "target_session_attrs",
    "connect_timeout",
    "channel_binding",
    "gssencmode",
];
/// libpq's, with no bearing on security or on which database is used.
const KEYS_WITHOUT_EFFECT: &[&str] = &[
    "application_name",
    "fallback_application_name",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "tcp_user_timeout",
];

#[derive(Clone)]
pub struct PostgresUrl {
    /// In the order written; never empty.
    pub(super) hosts: Vec<PgConnectOptions>,
    pub(super) connect_patience: Duration,
    pub(super) keys_without_effect: Vec<String>,
}

/// One `KEY=VALUE`.
struct Parameter<'a> {
    key: String,
    value: String,
    written: &'a str,
}

impl PostgresUrl {
    pub fn parse(url: &str) -> Result<Self> {
        Self::parse_with(url, |name| {
            std::env::var(name).ok().filter(|value| !value.is_empty())
        })
    }

    /// No error repeats a value, which may be part of a password.
    fn parse_with(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let rest = url
            .strip_prefix("postgres://")
            .or(url.strip_prefix("postgresql://"));
        let rest = rest.context("it must be a postgres:// URL")?;
        ensure!(
            !rest.contains('#'),
            "what follows its `#` would be lost; write that character as %23"
        );
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, addresses) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let parameters = parameters(query)?;
        let given = |key: &str| {
            parameters
                .iter()
                .find(|found| found.key == key)
                .map(|found| &*found.value)
        };
        let setting =
            |key: &str, name: &str| given(key).map(str::to_owned).or_else(|| variable(name));

        let ssl_mode = setting("sslmode", "PGSSLMODE").map(|mode| mode.to_ascii_lowercase());
        check_choice("sslmode", ssl_mode.as_deref(), SSL_MODES)?;
        // The server writes, so it takes a host that can be written to in any case.
        check_choice(
            "target_session_attrs",
            given("target_session_attrs"),
            &["read-write", "primary", "any"],
        )?;
        // The driver has neither, so `require` cannot be met.
        for (key, name) in [
            ("channel_binding", "PGCHANNELBINDING"),
            ("gssencmode", "PGGSSENCMODE"),
        ] {
            check_choice(key, setting(key, name).as_deref(), &["prefer", "disable"])?;
        }
        ensure!(
            variable("PGPORT").is_none_or(|port| port.parse::<u16>().is_ok()),
            "$PGPORT is not the number of a port"
        );
        let names_a_ca = setting("sslrootcert", "PGSSLROOTCERT").is_some();
        ensure!(
            !names_a_ca || !matches!(ssl_mode.as_deref(), Some("allow" | "prefer")),
            "with this `sslmode`, the CA in `sslrootcert` would not be checked; use sslmode=verify-full"
        );
        // As in libpq. The driver would take any certificate.
        let checks_the_ca = names_a_ca && matches!(ssl_mode.as_deref(), None | Some("require"));

        let for_driver = parameters.iter().filter(|found| is_for_driver(&found.key));
        let for_driver = for_driver
            .map(|found| found.written)
            .collect::<Vec<_>>()
            .join("&");
        let mut hosts = Vec::new();
        for (address, more) in places(addresses, given("host"), given("port"))? {
            let one = format!("postgres://{login}{address}/{database}?{for_driver}{more}");
            let options: PgConnectOptions = one.parse().map_err(|error| {
                anyhow!(
                    "it cannot be read ({error}); in a password, write characters such as / and ? as %2F and %3F"
                )
            })?;
            let is_socket = options.get_socket().is_some() || options.get_host().starts_with('/');
            hosts.push(if checks_the_ca && !is_socket {
                options.ssl_mode(PgSslMode::VerifyCa)
            } else {
                options
            });
        }
        ensure!(
            hosts.len() == 1 || given("hostaddr").is_none(),
            "`hostaddr` goes with one host only"
        );
        let keys = parameters.iter().map(|found| found.key.clone());
        Ok(Self {
            hosts,
            connect_patience: connect_patience(given("connect_timeout"))?,
            keys_without_effect: keys
                .filter(|key| KEYS_WITHOUT_EFFECT.contains(&key.as_str()))
                .collect(),
        })
    }
}

fn is_for_driver(key: &str) -> bool {
    DRIVER_KEYS.contains(&key) || key.starts_with("options[") && key.ends_with(']')
}

fn parameters(query: &str) -> Result<Vec<Parameter<'_>>> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut all: Vec<Parameter> = Vec::new();
    for written in query.split('&').filter(|written| !written.is_empty()) {
        let (key, value) = written.split_once('=').context(
            "each of its parameters must be KEY=VALUE; in a password, write ? and & as %3F and %26",
        )?;
        let key = match &*decoded(key) {
            "ssl-mode" => "sslmode",
            "ssl-root-cert" | "ssl-ca" => "sslrootcert",
            "ssl-cert" => "sslcert",
            "ssl-key" => "sslkey",
            other => other,
        }
        .to_owned();
        let known = [DRIVER_KEYS, OWN_KEYS, KEYS_WITHOUT_EFFECT].concat();
        if !is_for_driver(&key) && !known.contains(&key.as_str()) {
            // An @ shows that the "key" is the end of a password.
            ensure!(
                !query.contains('@'),
                "it has an unknown key; in a password, write ? as %3F"
            );
            let shown = text::harmless(&text::shorten(&key, 40));
            bail!("unknown key `{shown}`; {}", text::suggest(&key, &known));
        }
        ensure!(
            !KEYS_WITHOUT_EFFECT.contains(&key.as_str()) || !value.contains('='),
            "the value of `{key}` holds another parameter; put & between them"
        );
        ensure!(
            key == "options" || all.iter().all(|earlier| earlier.key != key),
            "`{key}` is given twice"
        );
        all.push(Parameter {
            key,
            value: decoded(value),
            written,
        });
    }
    Ok(all)
}

fn check_choice(key: &str, value: Option<&str>, choices: &[&str]) -> Result<()> {
    ensure!(
        value.is_none_or(|value| choices.contains(&value)),
        "`{key}` must be one of: {}",
        choices.join(", ")
    );
    Ok(())
}

/// For each host, its part of the authority and the parameters that override that.
fn places<'a>(
    addresses: &'a str,
    hosts: Option<&str>,
    ports: Option<&str>,
) -> Result<Vec<(&'a str, String)>> {
    let addresses: Vec<&str> = addresses.split(',').collect();
    let [hosts, ports] =
        [hosts, ports].map(|list| list.map_or(Vec::new(), |list| list.split(',').collect()));
    ensure!(
        addresses.len() == 1 || hosts.is_empty(),
        "list its hosts before the path or in `host`, not both"
    );
    let count = addresses.len().max(hosts.len());
    ensure!(count <= MAX_HOSTS, "it has more than {MAX_HOSTS} hosts");
    ensure!(
        ports.len() <= 1 || ports.len() == count,
        "`port` must have one port, or one for each host"
    );
    let names = if hosts.is_empty() { &addresses } else { &hosts };
    ensure!(
        count == 1 || !names.contains(&""),
        "one of its hosts is empty"
    );
    let place = |index: usize| {
        let parameter = |key: &str, list: &[&str]| {
            let value = list.get(index).or(list.first())?;
            Some(format!(
                "&{key}={}",
                percent_encoding::utf8_percent_encode(value, percent_encoding::NON_ALPHANUMERIC)
            ))
        };
        let more = [parameter("host", &hosts), parameter("port", &ports)]
            .into_iter()
            .flatten()
            .collect();
        (
            addresses
                .get(index)
                .or(addresses.first())
                .copied()
                .unwrap_or_default(),
            more,
        )
    };
    Ok((0..count).map(place).collect())
}

fn connect_patience(seconds: Option<&str>) -> Result<Duration> {
    match seconds.map(str::parse::<u16>) {
        // To libpq, 0 means for ever.
        None | Some(Ok(0)) => Ok(CONNECT_PATIENCE),
        Some(Ok(seconds)) => Ok(Duration::from_secs(seconds.into())),
        Some(Err(_)) => bail!("`connect_timeout` must be a number of seconds"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(rest: &str) -> Result<PostgresUrl> {
        PostgresUrl::parse_with(&format!("postgres://{rest}"), |_| None)
    }

    #[test]
    fn hosts_are_listed_as_for_libpq() {
        for (rest, expected) in [
            ("ann:p%40,ss@a:1,[::1]:2,c:3/db", "a:1 [::1]:2 c:3"),
            (
                "/db?host=a,b&port=1,2&target_session_attrs=read-write",
                "a:1 b:2",
            ),
            (
                "a,b/db?port=7&ssl-mode=verify-full&options[search_path]=x",
                "a:7 b:7",
            ),
        ] {
            let hosts = parse(rest).unwrap().hosts;
            let found: Vec<_> = hosts
                .iter()
                .map(|host| format!("{}:{}", host.get_host(), host.get_port()))
                .collect();
            assert_eq!(found.join(" "), expected);
            assert!(hosts.iter().all(|host| host.get_database() == Some("db")));
        }
        let socket = parse("/db?host=%2Frun/postgresql").unwrap();
        assert_eq!(
            socket.hosts[0].get_socket().unwrap().to_str(),
            Some("/run/postgresql")
        );
    }

    #[test]
    fn nothing_is_skipped_and_no_password_is_repeated() {
        for (rest, cause) in [
            ("a/db?sslmod=verify-full", "did you mean `sslmode`"),
            ("a/db?SSLMODE=verify-full", "did you mean `sslmode`"),
            ("a/db?pasword=hunter2", "did you mean `password`"),
            ("a/db?sslcrl=list", "unknown key `sslcrl`"),
            ("a/db?options[a=b", "unknown key"),
            ("a/db?sslmode=verify_full", "`sslmode` must be one of"),
            ("a/db?sslmode", "KEY=VALUE"),
            ("a/db#sslmode=verify-full", "%23"),
            (
                "a/db?application_name=x;sslmode=verify-full",
                "put & between",
            ),
            ("a/db?sslmode=verify-full&ssl-mode=disable", "twice"),
            ("a/db?sslmode=prefer&sslrootcert=ca", "would not be checked"),
            ("a/db?channel_binding=require", "`channel_binding` must be"),
            ("a,b/db?target_session_attrs=standby", "read-write"),
            ("a,b/db?port=1,2,3", "one for each host"),
            ("a,/db", "empty"),
            ("a/db?connect_timeout=soon", "seconds"),
            ("ann:x?hunter2=@a/db", "%3F"),
            ("ann:hunter2/x@a/db", "%2F"),
        ] {
            let error = format!(
                "{:#}",
                parse(rest)
                    .err()
                    .unwrap_or_else(|| panic!("{rest} was accepted"))
            );
            assert!(
                error.contains(cause) && !error.contains("hunter2"),
                "{rest}: {error}"
            );
        }
        let mistyped = |name: &str| (name == "PGSSLMODE").then(|| "verify_full".to_owned());
        assert!(PostgresUrl::parse_with("postgres://a/db", mistyped).is_err());
    }
}
