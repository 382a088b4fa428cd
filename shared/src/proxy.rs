//! An HTTP proxy's address and login, and which hosts bypass it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use base64::Engine;
use ipnet::IpNet;
use percent_encoding::{percent_decode_str, percent_encode_byte};
use serde::{Deserialize, Serialize};

use crate::text;
use crate::url::ServerUrl;

const MAX_HEAD_BYTES: usize = 16 << 10;
/// What a URL's login may hold bare. Other programs would take a `/` or an `@` for its end.
const BARE_IN_LOGIN: &str = "%:-._~!$&'()*+,;=";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Proxy {
    pub address: ServerUrl,
    /// `USER:PASSWORD`, as it was written.
    login: Option<String>,
}

impl Proxy {
    /// The request for a tunnel to `url`.
    pub fn connect_request(&self, url: &ServerUrl, user_agent: &str) -> String {
        let target = url.authority();
        let login = self
            .authorization()
            .map(|value| format!("Proxy-Authorization: {value}\r\n"));
        let login = login.unwrap_or_default();
        format!(
            "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nUser-Agent: {user_agent}\r\n{login}\r\n"
        )
    }

    fn authorization(&self) -> Option<String> {
        let login: Vec<u8> = percent_decode_str(self.login.as_ref()?).collect();
        Some(format!(
            "Basic {}",
            base64::engine::general_purpose::STANDARD.encode(login)
        ))
    }
}

impl FromStr for Proxy {
    type Err = String;

    /// The error never repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let bad = || {
            "a proxy is written like http://HOST:PORT, with any USER:PASSWORD@ before the host"
                .to_owned()
        };
        let rest = match text.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
            Some(_) => return Err(bad()),
            None => text.trim(),
        };
        let (login, authority) = rest
            .rsplit_once('@')
            .map_or((None, rest), |(login, rest)| (Some(login), rest));
        let authority = authority.trim_end_matches('/');
        let has_port = authority
            .rsplit_once(':')
            .is_some_and(|(_, port)| !port.ends_with(']'));
        let address = format!("https://{authority}{}", if has_port { "" } else { ":80" })
            .parse()
            .map_err(|_| bad())?;
        Ok(Self {
            address,
            login: login.map(str::to_owned),
        })
    }
}

impl TryFrom<String> for Proxy {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// With the password: for the config file and for steps, never for a log.
impl From<Proxy> for String {
    fn from(proxy: Proxy) -> Self {
        let encode = |byte: u8| match byte.is_ascii_alphanumeric()
            || BARE_IN_LOGIN.contains(char::from(byte))
        {
            true => char::from(byte).to_string(),
            false => percent_encode_byte(byte).to_owned(),
        };
        let encoded = |login: String| String::from_iter(login.bytes().map(encode)) + "@";
        format!(
            "http://{}{}",
            proxy.login.map(encoded).unwrap_or_default(),
            proxy.address.authority()
        )
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Proxy({})", self.address.authority())
    }
}

/// A proxy's answer to CONNECT. It takes a byte at a time, so that none of the tunnel's own is read.
#[derive(Default)]
pub struct Answer(Vec<u8>);

impl Answer {
    pub fn push(&mut self, byte: u8) {
        self.0.push(byte);
    }

    pub fn wants_more(&self) -> bool {
        !self.is_whole() && self.0.len() < MAX_HEAD_BYTES
    }

    fn is_whole(&self) -> bool {
        self.0.ends_with(b"\r\n\r\n") || self.0.ends_with(b"\n\n")
    }

    pub fn first_line(&self) -> String {
        text::harmless(&text::shorten(
            String::from_utf8_lossy(&self.0)
                .lines()
                .next()
                .unwrap_or_default(),
            200,
        ))
    }

    pub fn status(&self) -> Option<u16> {
        self.first_line()
            .strip_prefix("HTTP/")
            .filter(|_| self.is_whole())?
            .split(' ')
            .nth(1)?
            .parse()
            .ok()
    }

    /// What to do about it, unless the tunnel is open.
    pub fn advice(&self) -> Option<&'static str> {
        match self.status() {
            Some(200..300) => None,
            Some(401 | 407) => Some("give its user and password as http://USER:PASSWORD@HOST:PORT"),
            Some(500..) => Some("the proxy cannot reach the server; check that the server runs"),
            Some(_) => Some("have it allow CONNECT to the server's host and port"),
            None => Some("check that it is an HTTP proxy"),
        }
    }
}

/// Reads `no_proxy` as curl does: `*`, domains with their subdomains, addresses and networks.
pub fn is_exempt(no_proxy: &str, host: &str) -> bool {
    no_proxy
        .split([',', ' '])
        .filter(|entry| !entry.is_empty())
        .any(|entry| match host.parse::<IpAddr>() {
            _ if entry == "*" => true,
            Ok(ip) => {
                entry.parse() == Ok(ip)
                    || entry
                        .parse::<IpNet>()
                        .is_ok_and(|network| network.contains(&ip))
            }
            Err(_) => {
                let domain = entry
                    .trim_start_matches('*')
                    .trim_matches('.')
                    .to_ascii_lowercase();
                host.trim_end_matches('.')
                    .strip_suffix(&domain)
                    .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            }
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_decoded_for_the_proxy_and_shown_to_nobody() {
        let proxy: Proxy = " http://ann:p%40ss@[::1]/ ".parse().unwrap();
        assert_eq!(proxy.authorization().unwrap(), "Basic YW5uOnBAc3M=");
        assert_eq!(format!("{proxy:?}"), "Proxy([::1]:80)");
        assert_eq!(String::from(proxy), "http://ann:p%40ss@[::1]:80");
        for bad in ["socks5://ann:hunter2@a:1", "http://ann:hunter2@a:x", ""] {
            assert!(!bad.parse::<Proxy>().unwrap_err().contains("hunter2"));
        }
    }

    #[test]
    fn exemptions_match_whole_labels_and_networks() {
        let list = "localhost, .Example.com,10.0.0.0/8,::1";
        for host in [
            "localhost",
            "example.com",
            "a.b.example.com",
            "10.1.2.3",
            "::1",
        ] {
            assert!(is_exempt(list, host), "{host}");
        }
        for host in ["badexample.com", "example.com.evil.org", "11.0.0.1", "::2"] {
            assert!(
                !is_exempt(list, host) && is_exempt("*", host) && !is_exempt("", host),
                "{host}"
            );
        }
    }
}
