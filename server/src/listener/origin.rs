//! Finds a client's own address behind the proxies that the operator trusts.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use axum::http::HeaderMap;
use ipnet::IpNet;
use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::service::Origin;

const FORWARDED_FOR: &str = "x-forwarded-for";
const MAX_V1_BYTES: usize = 107;

/// A network, or one address.
#[derive(Clone, Debug)]
pub struct Network(IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse().or_else(|_| {
            text.parse::<IpAddr>()
                .map(|ip| IpNet::from(ip.to_canonical()))
        }) {
            Ok(network) if network.prefix_len() == 0 => Err(format!(
                "`{text}` would let anyone claim any address; list only the proxies"
            )),
            Ok(network) => Ok(Self(network)),
            Err(_) => Err(format!(
                "`{text}` is not an address or a network; write it like 10.0.0.5 or 10.0.0.0/28"
            )),
        }
    }
}

/// The lists are apart because a balancer that passes TLS through cannot vouch for a header inside it.
#[derive(Clone, Default)]
pub struct Proxies {
    pub forwarded_for: Vec<Network>,
    pub proxy_protocol: Vec<Network>,
}

fn holds(networks: &[Network], address: IpAddr) -> bool {
    networks.iter().any(|network| network.0.contains(&address))
}

impl Proxies {
    pub fn sends_proxy_header(&self, peer: IpAddr) -> bool {
        holds(&self.proxy_protocol, peer)
    }

    /// Each proxy appends its own client, so the list is believed from its end up to the first stranger.
    pub fn origin(&self, peer: Origin, headers: &HeaderMap) -> Origin {
        let doubted = |doubt| Origin {
            doubt: Some(doubt),
            ..peer
        };
        if !holds(&self.forwarded_for, peer.address) {
            return match [FORWARDED_FOR, "forwarded", "x-real-ip"]
                .iter()
                .any(|name| headers.contains_key(*name))
            {
                true => doubted(
                    "sent a header such as X-Forwarded-For, but is not in the server's `trusted_proxies`",
                ),
                false => peer,
            };
        }
        let lines = headers.get_all(FORWARDED_FOR).iter();
        let mut origin = doubted("is a trusted proxy, but sent no X-Forwarded-For");
        for entry in lines
            .flat_map(|line| line.as_bytes().split(|byte| *byte == b','))
            .rev()
        {
            let Some(address) = address_in(entry) else {
                return doubted("is a trusted proxy, but its X-Forwarded-For is not an address");
            };
            if !holds(&self.forwarded_for, address) {
                return address.into();
            }
            origin = Origin {
                address,
                doubt: Some("is itself in the server's `trusted_proxies`"),
            };
        }
        origin
    }
}

/// Some balancers add the port.
fn address_in(entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry).ok()?.trim();
    let address = text
        .parse()
        .or_else(|_| text.parse().map(|with_port: SocketAddr| with_port.ip()));
    address.ok().map(|address: IpAddr| address.to_canonical())
}

/// Reads a PROXY protocol header, version 1 or 2, and not a byte more. A health check's names no client.
pub async fn read_proxy_header(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<Option<IpAddr>> {
    let bad = || io::Error::from(io::ErrorKind::InvalidData);
    let mut header = vec![stream.read_u8().await?];
    let source: IpAddr = if header == b"P" {
        while !header.ends_with(b"\n") && header.len() < MAX_V1_BYTES {
            header.push(stream.read_u8().await?);
        }
        match v1::Header::try_from(&header[..])
            .map_err(|_| bad())?
            .addresses
        {
            v1::Addresses::Tcp4(ends) => ends.source_address.into(),
            v1::Addresses::Tcp6(ends) => ends.source_address.into(),
            v1::Addresses::Unknown => return Ok(None),
        }
    } else if header == b"\r" {
        (&mut *stream).take(13).read_to_end(&mut header).await?;
        let length = stream.read_u16().await?;
        header.extend(length.to_be_bytes());
        stream.take(length.into()).read_to_end(&mut header).await?;
        let parsed = v2::Header::try_from(&header[..]).map_err(|_| bad())?;
        match (parsed.command, parsed.addresses) {
            (v2::Command::Proxy, v2::Addresses::IPv4(ends)) => ends.source_address.into(),
            (v2::Command::Proxy, v2::Addresses::IPv6(ends)) => ends.source_address.into(),
            _ => return Ok(None),
        }
    } else {
        return Err(bad());
    };
    Ok(Some(source.to_canonical()))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn origin(peer: &str, lines: &[&str]) -> Option<String> {
        let proxies = Proxies {
            forwarded_for: vec!["10.0.0.0/28".parse().unwrap()],
            ..Proxies::default()
        };
        let headers = lines
            .iter()
            .map(|line| (FORWARDED_FOR.parse().unwrap(), line.parse().unwrap()))
            .collect();
        let origin = proxies.origin(peer.parse::<IpAddr>().unwrap().into(), &headers);
        origin.doubt.is_none().then(|| origin.address.to_string())
    }

    #[test]
    fn only_what_a_trusted_proxy_appended_is_believed() {
        assert_eq!(origin("192.0.2.1", &[]).unwrap(), "192.0.2.1");
        assert_eq!(
            origin("10.0.0.1", &["junk, 192.0.2.9", "192.0.2.1:80, 10.0.0.2"]).unwrap(),
            "192.0.2.1"
        );
        assert_eq!(
            origin("10.0.0.1", &["[2001:db8::1]:80"]).unwrap(),
            "2001:db8::1"
        );
        assert_eq!(
            origin("10.0.0.1", &["::ffff:192.0.2.1"]).unwrap(),
            "192.0.2.1"
        );
        assert_eq!(origin("192.0.2.1", &["192.0.2.9"]), None);
        for lines in [&[][..], &["192.0.2.9, unknown"], &["10.0.0.2"], &[""]] {
            assert_eq!(origin("10.0.0.1", lines), None, "{lines:?}");
        }
    }

    #[test]
    fn a_proxy_header_is_read_to_its_end_and_damage_never_panics() {
        let v2 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x01\x0a\0\0\x01\0\x01\0\x02";
        let mut random = fastrand::Rng::with_seed(4);
        for (header, source) in [
            (
                &b"PROXY TCP6 2001:db8::1 ::1 1 2\r\n"[..],
                Some("2001:db8::1"),
            ),
            (b"PROXY UNKNOWN\r\n", None),
            (v2, Some("192.0.2.1")),
        ] {
            let mut stream = &[header, b"rest"].concat()[..];
            let read = read_proxy_header(&mut stream)
                .now_or_never()
                .unwrap()
                .unwrap();
            assert_eq!(
                (read, stream),
                (source.map(|text| text.parse().unwrap()), &b"rest"[..])
            );
            for _ in 0..5000 {
                let mut damaged = header.to_vec();
                damaged[random.usize(..header.len())] = random.u8(..);
                damaged.truncate(random.usize(..2 * header.len()));
                assert!(
                    read_proxy_header(&mut &damaged[..])
                        .now_or_never()
                        .is_some()
                );
            }
        }
    }
}
