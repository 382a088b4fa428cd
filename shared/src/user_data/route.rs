//! The proxy between a new machine and the server.

use crate::proxy::{Proxy, is_exempt};
use crate::url::ServerUrl;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Default)]
pub struct Route {
    /// With its login escaped, so that the agent, curl, wget and Python read it alike.
    pub proxy: Option<String>,
    pub no_proxy: Option<String>,
}

impl Route {
    /// No error repeats the proxy, which may hold a password.
    pub fn new(proxy: Option<&str>, no_proxy: Option<&str>) -> Result<Self, String> {
        let proxy = proxy
            .map(str::parse::<Proxy>)
            .transpose()
            .map_err(|error| format!("--proxy: {error}"))?;
        Ok(Self {
            proxy: proxy.map(escaped),
            no_proxy: no_proxy.map(exemptions).transpose()?,
        })
    }

    pub fn has_login(&self) -> bool {
        self.proxy.as_ref().is_some_and(|proxy| proxy.contains('@'))
    }

    pub fn is_direct(&self, url: &ServerUrl) -> bool {
        self.no_proxy
            .as_ref()
            .is_some_and(|list| is_exempt(list, &url.host))
    }
}

fn escaped(proxy: Proxy) -> String {
    let url = String::from(proxy);
    let Some((login, address)) = url.trim_start_matches("http://").rsplit_once('@') else {
        return url;
    };
    let escape =
        |text| percent_encode(&percent_decode_str(text).collect::<Vec<_>>(), RESERVED).to_string();
    format!(
        "http://{}@{address}",
        login
            .splitn(2, ':')
            .map(escape)
            .collect::<Vec<_>>()
            .join(":")
    )
}

fn exemptions(list: &str) -> Result<String, String> {
    let entries: Vec<&str> = list
        .split([',', ' '])
        .filter(|entry| !entry.is_empty())
        .collect();
    let is_plain = |entry: &str| {
        entry
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "*.-_:/".contains(c))
    };
    if entries.is_empty()
        || entries
            .iter()
            .any(|entry| !is_plain(entry) || entry.contains("//"))
    {
        return Err("--no-proxy takes hosts, domains and networks with commas, \
                    such as localhost,.example.com,10.0.0.0/8"
            .to_owned());
    }
    Ok(entries.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_escaped_once_however_it_was_typed() {
        for typed in [
            "http://ann:p@s/s:'é@gate:3128/",
            "ann:p%40s%2Fs:'é@gate:3128",
        ] {
            let route = Route::new(Some(typed), Some("a, .b")).unwrap();
            assert_eq!(
                route.proxy.unwrap(),
                "http://ann:p%40s%2Fs%3A%27%C3%A9@gate:3128"
            );
            assert_eq!(route.no_proxy.unwrap(), "a,.b");
        }
        for bad in ["", "a;b", "https://a", "a\nb"] {
            assert!(Route::new(None, Some(bad)).is_err(), "{bad}");
        }
    }
}
