//! What a value must look like. The same rules hold for text as typed and text as rendered.

use serde::{Deserialize, Serialize};

use crate::limits::Limits;
use crate::step::names::{PackageSpec, check_service_name};
use crate::text;

/// Linux's PATH_MAX.
const MAX_LINE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Any,
    /// An argument or the value of an environment variable.
    Argument,
    /// Shell text, or the first word of an argument vector.
    Program,
    Line,
    Path,
    /// Of what is to be removed. No template in it may give nothing.
    RemovedPath,
    /// Of a user or group. It is handed to tools, so it may not look like a flag.
    Name,
    Package,
    Service,
    Mode,
    Tcp,
    Http,
}

impl Rule {
    pub fn check(self, value: &str, limits: &Limits) -> Result<(), String> {
        let shown = || text::shorten(value, 80);
        match self {
            Self::Any => Ok(()),
            Self::Program if value.trim().is_empty() => Err("the command is empty".to_owned()),
            Self::Argument | Self::Program => argument(value, limits),
            Self::Mode => mode(value).map(drop),
            _ if value.trim().is_empty() => Err("the value is empty".to_owned()),
            _ if value.len() > MAX_LINE_BYTES => {
                Err(format!("the value may be at most {MAX_LINE_BYTES} bytes"))
            }
            _ if value.contains(text::is_hazard) => Err(format!(
                "`{}` must be one line with no control characters",
                shown()
            )),
            Self::Path | Self::RemovedPath if value == "~" || value.starts_with("~/") => {
                Err("`~` is not expanded; write the path in full".to_owned())
            }
            Self::Name if value.starts_with('-') || value.contains(char::is_whitespace) => {
                Err(format!(
                    "`{}` is not one name: a name has no spaces and does not start with `-`",
                    shown()
                ))
            }
            Self::Line | Self::Path | Self::RemovedPath | Self::Name => Ok(()),
            Self::Package => PackageSpec::parse(value).map(drop),
            Self::Service => check_service_name(value),
            Self::Tcp => tcp(value),
            Self::Http => check_url(value),
        }
    }
}

fn argument(value: &str, limits: &Limits) -> Result<(), String> {
    if value.contains('\0') {
        return Err("a command, an argument or an `env` value cannot hold a NUL byte".to_owned());
    }
    if value.len() as u64 > limits.env_value.0 {
        return Err(format!(
            "a command, an argument or an `env` value may be at most {} (limits.env_value), and this one \
             has {} bytes; send it as a script or a file",
            limits.env_value,
            value.len()
        ));
    }
    Ok(())
}

/// Octal, however it is typed.
pub fn mode(value: &str) -> Result<u32, String> {
    let digits = value.strip_prefix("0o").unwrap_or(value);
    match u32::from_str_radix(digits, 8) {
        Ok(mode) if mode <= 0o7777 && !digits.starts_with('+') => Ok(mode),
        _ => Err(format!(
            "`{}` is not a mode; write up to four octal digits, such as 0644 or 0755",
            text::shorten(value, 80)
        )),
    }
}

fn is_port(text: &str) -> bool {
    text.parse::<u16>().is_ok_and(|port| port > 0)
}

fn tcp(value: &str) -> Result<(), String> {
    let is_host = |host: &str| match host.strip_prefix('[') {
        Some(rest) => rest
            .strip_suffix(']')
            .is_some_and(|ip| ip.parse::<std::net::Ipv6Addr>().is_ok()),
        None => !host.is_empty() && host.chars().all(crate::name::is_name_character),
    };
    match value.rsplit_once(':') {
        Some((host, port)) if is_host(host) && is_port(port) => Ok(()),
        _ => Err(format!(
            "`{}` is not HOST:PORT, such as 127.0.0.1:5432",
            text::shorten(value, 80)
        )),
    }
}

pub fn check_url(value: &str) -> Result<(), String> {
    let authority = value
        .split('/')
        .nth(2)
        .and_then(|rest| rest.split(['?', '#']).next());
    if authority.is_some_and(|authority| authority.contains('@')) {
        return Err(
            "a user and a password in a URL would show in messages; put a secret in `headers`"
                .to_owned(),
        );
    }
    let is_host_and_port = |uri: http::Uri| {
        let rest = uri
            .authority()?
            .as_str()
            .strip_prefix(uri.host().filter(|host| !host.is_empty())?)?;
        Some(rest.is_empty() || is_port(rest.strip_prefix(':')?))
    };
    let has_scheme = value.starts_with("http://") || value.starts_with("https://");
    if has_scheme && value.parse().ok().and_then(is_host_and_port) == Some(true) {
        return Ok(());
    }
    Err(format!(
        "`{}` is not a URL like http://127.0.0.1:8080/health or https://example.com/a",
        text::shorten(value, 80)
    ))
}
