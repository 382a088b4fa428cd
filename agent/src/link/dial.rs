//! Opens a WebSocket to the server, and names the hop that fails.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use dialhome_shared::proxy::Proxy;
use dialhome_shared::tls::{self, CertificateFault, Trust};
use dialhome_shared::url::ServerUrl;
use dialhome_shared::wire;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::http::{HeaderValue, header};
use tokio_tungstenite::tungstenite::{self, protocol::WebSocketConfig};

use super::hop::{Hop, HopFailure};
use super::tunnel;
use crate::USER_AGENT;
use crate::os::network::Network;

pub type Socket = WebSocketStream<TlsStream<TcpStream>>;

/// Some fronts refuse a request that has none.
const HOP_TIME: Duration = Duration::from_secs(10);
const MAX_ADDRESSES: usize = 16;
const SEE_THE_LOGS: &str = "see the logs of the server and of any proxy in front of it";

pub struct Dialled {
    pub socket: Socket,
    /// The node's own end.
    pub address: Option<IpAddr>,
}

/// Tries every address, resolved afresh. If all fail, tells of the one that got furthest.
pub async fn dial(
    url: &ServerUrl,
    trust: &Trust,
    proxy: Option<&Proxy>,
) -> Result<Dialled, HopFailure> {
    let first = proxy.map_or(url, |proxy| &proxy.address);
    let no_address = |cause: String| {
        Hop::Dns.failed(
            format!("{} has no address: {cause}", first.host),
            "check the name and /etc/resolv.conf",
        )
    };
    let mut is_local = first.is_loopback();
    let mut furthest: Option<HopFailure> = None;
    match in_time(tokio::net::lookup_host(first.authority())).await {
        Err(error) => furthest = Some(no_address(error.to_string())),
        Ok(addresses) => {
            for address in addresses.take(MAX_ADDRESSES) {
                is_local |= address.ip().is_loopback();
                match through(address, url, trust, proxy).await {
                    Ok(dialled) => return Ok(dialled),
                    Err(failure) => {
                        furthest = furthest
                            .filter(|known| known.hop >= failure.hop)
                            .or(Some(failure))
                    }
                }
            }
        }
    }
    let failure = furthest.unwrap_or_else(|| no_address("the answer was empty".to_owned()));
    let may_be_a_symptom = !is_local && failure.hop <= Hop::Tcp;
    Err(may_be_a_symptom
        .then(|| local_fault(&Network::read()))
        .flatten()
        .unwrap_or(failure))
}

async fn through(
    address: SocketAddr,
    url: &ServerUrl,
    trust: &Trust,
    proxy: Option<&Proxy>,
) -> Result<Dialled, HopFailure> {
    let mut tcp = in_time(TcpStream::connect(address))
        .await
        .map_err(|error| {
            let saw = format!("{address}: {error}");
            match error.kind() {
                ErrorKind::NetworkUnreachable => Hop::Route.failed(
                    saw,
                    "give the machine a gateway, or a route to that address",
                ),
                _ if proxy.is_some() => {
                    Hop::Proxy.failed(saw, "check the proxy's address, and that it runs")
                }
                ErrorKind::ConnectionRefused => {
                    Hop::Tcp.failed(saw, "check that the server runs, on that port")
                }
                _ => Hop::Tcp.failed(
                    saw,
                    "check the address, and any firewall or security group in between",
                ),
            }
        })?;
    let _ = tcp.set_nodelay(true);
    let own = tcp.local_addr().ok().map(|own| own.ip());
    if let Some(proxy) = proxy {
        let answer = in_time(tunnel::request(&mut tcp, proxy, url)).await;
        tunnel::judge(answer, proxy)?;
    }

    let secured =
        in_time(secure(tcp, url, trust)).await.map_err(|error| match tls::certificate_fault(&error) {
            Some(fault) => {
                let CertificateFault { saw, advice } = trust.explain(fault);
                Hop::Tls.failed(saw, advice)
            }
            None => Hop::Tls.failed(
                format!("{address}: {error}"),
                "check that this is a dialhome server's port, and that any load balancer reaches it",
            ),
        })?;

    let config = WebSocketConfig::default()
        .read_buffer_size(wire::MAX_FRAME_DATA)
        .write_buffer_size(wire::MAX_FRAME_DATA * 2)
        .max_message_size(Some(wire::MAX_MESSAGE))
        .max_frame_size(Some(wire::MAX_MESSAGE));
    let request = format!("wss://{}{}", url.authority(), wire::PATH);
    let mut request = request
        .into_client_request()
        .map_err(|error| Hop::WebSocket.failed(error, "check the URL"))?;
    request
        .headers_mut()
        .insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
    let upgrade = tokio_tungstenite::client_async_with_config(request, secured, Some(config));
    match in_time(async { Ok(upgrade.await) }).await {
        Ok(Ok((socket, _))) => Ok(Dialled {
            socket,
            address: own,
        }),
        Ok(Err(tungstenite::Error::Http(answer))) => {
            let status = answer.status();
            Err(Hop::WebSocket.failed(
                format!("the answer was {status}"),
                advice_for(status.as_u16()),
            ))
        }
        Ok(Err(error)) => Err(Hop::WebSocket.failed(error, SEE_THE_LOGS)),
        Err(error) => Err(Hop::WebSocket.failed(error, SEE_THE_LOGS)),
    }
}

/// For an HTTP answer in place of the upgrade.
fn advice_for(status: u16) -> &'static str {
    match status {
        400 | 426 => {
            "a proxy does not forward the WebSocket upgrade; have it forward Upgrade and Connection, over HTTP/1.1"
        }
        502..=504 => {
            "the proxy cannot reach the server; check that the server runs, and the proxy's log"
        }
        401 | 403 | 407 => {
            "a proxy wants a login, or forbids this machine; have it let nodes through"
        }
        200..400 | 404 => {
            "another site answers; have the proxy send every path of this name to the server"
        }
        _ => SEE_THE_LOGS,
    }
}

async fn secure(
    tcp: TcpStream,
    url: &ServerUrl,
    trust: &Trust,
) -> io::Result<TlsStream<TcpStream>> {
    let connector = TlsConnector::from(trust.client().map_err(io::Error::other)?);
    connector
        .connect(
            ServerName::try_from(url.host.clone()).map_err(io::Error::other)?,
            tcp,
        )
        .await
}

async fn in_time<T>(attempt: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(ErrorKind::TimedOut, format!("no answer in {HOP_TIME:?}"));
    tokio::time::timeout(HOP_TIME, attempt)
        .await
        .map_err(late)?
}

/// What keeps the machine from reaching any other.
fn local_fault(network: &Network) -> Option<HopFailure> {
    match (network.up.is_empty(), network.down.is_empty()) {
        (true, true) => Some(Hop::Link.failed(
            "there is no network interface",
            "attach an adapter that this kernel has a driver for",
        )),
        (true, false) => Some(Hop::Link.failed(
            format!(
                "no network interface is up ({} down)",
                network.down.join(", ")
            ),
            "connect the adapter, and check that the network config names it",
        )),
        (false, _) => network.addresses.is_empty().then(|| {
            Hop::Address.failed(
                format!("there is no IP address on {}", network.up.join(", ")),
                "if this network has no DHCP, give the machine a static address",
            )
        }),
    }
}
