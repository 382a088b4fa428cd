//! The address of a server, and how any URL is shown.

use std::fmt;
use std::str::FromStr;

use crate::id::serde_as_text;

/// For messages and names, since a URL's query may be a password in all but name. Other text stays whole.
pub fn without_query(text: &str) -> &str {
    match text.split_once('?') {
        Some((url, _)) if url.starts_with("http://") || url.starts_with("https://") => url,
        _ => text,
    }
}

/// `https://HOST[:PORT]`. Its text is safe inside quotes in a shell, YAML and TOML.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerUrl {
    /// An IPv6 address is held without its brackets.
    pub host: String,
    pub port: u16,
}

impl ServerUrl {
    pub fn at(address: std::net::SocketAddr) -> Self {
        Self {
            host: address.ip().to_string(),
            port: address.port(),
        }
    }

    pub fn authority(&self) -> String {
        let Self { host, port } = self;
        if host.contains(':') {
            format!("[{host}]:{port}")
        } else {
            format!("{host}:{port}")
        }
    }

    /// As a browser writes it, without the default port.
    pub fn origin(&self) -> String {
        let url = self.to_string();
        url.strip_suffix(":443").unwrap_or(&url).to_owned()
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost"
            || self
                .host
                .parse()
                .is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    }
}

impl FromStr for ServerUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let bad = || {
            format!("`{text}` is not a server URL; write it like https://dialhome.example.com:8443")
        };
        let uri: http::Uri = text.parse().map_err(|_| bad())?;
        let authority = uri.authority().ok_or_else(bad)?;
        let bare = uri.path_and_query().is_none_or(|path| path == "/");
        if !matches!(uri.scheme_str(), Some("https" | "wss"))
            || !bare
            || authority.as_str().contains('@')
        {
            return Err(bad());
        }
        let host = authority
            .host()
            .trim_start_matches('[')
            .trim_end_matches(']')
            .to_ascii_lowercase();
        rustls::pki_types::ServerName::try_from(host.as_str()).map_err(|_| bad())?;
        let port = match authority.port_u16() {
            None if authority.as_str() == authority.host() => 443,
            Some(port @ 1..) => port,
            _ => return Err(bad()),
        };
        Ok(Self { host, port })
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "https://{}", self.authority())
    }
}
serde_as_text!(ServerUrl);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_https_address_is_a_server_url() {
        assert_eq!(
            " https://[::1]:8443/ "
                .parse::<ServerUrl>()
                .unwrap()
                .to_string(),
            "https://[::1]:8443"
        );
        assert_eq!(
            "https://A.example"
                .parse::<ServerUrl>()
                .unwrap()
                .authority(),
            "a.example:443"
        );
        for bad in [
            "http://a",
            "a:8443",
            "https://a:99999",
            "https://a/x",
            "https://u@a",
            "https://a'b",
            "https://",
        ] {
            assert!(bad.parse::<ServerUrl>().is_err(), "{bad}");
        }
    }
}
