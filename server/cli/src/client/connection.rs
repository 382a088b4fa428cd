//! One HTTP/1.1 connection over TLS, with every wait bounded.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use dialhome_shared::proxy::{Answer, Proxy};
use dialhome_shared::tls::{self, CertificateFault, Trust};
use dialhome_shared::units::Span;
use dialhome_shared::url::ServerUrl;
use http::{HeaderValue, Request, StatusCode, header};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{Error, USER_AGENT};
use crate::config::Config;

const MAX_ANSWER_BYTES: usize = 128 << 20;
const WHILE_CROWDED: Duration = Duration::from_secs(5);
const FIRST_HANDSHAKE_PATIENCE: Duration = Duration::from_secs(1);

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub struct Connection {
    pub url: ServerUrl,
    sender: http1::SendRequest<Body>,
    driver: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

pub type TlsSocket = tokio_rustls::client::TlsStream<TcpStream>;

/// Tries each URL in turn.
pub async fn reach(
    config: &Config,
    tls: &Arc<ClientConfig>,
    patience: Duration,
) -> Result<(ServerUrl, TlsSocket), Error> {
    let mut failures = Vec::new();
    let began = Instant::now();
    loop {
        for url in &config.server.0 {
            let proxy = config.proxy_for(url).map_err(Error::Local)?;
            match reach_one(url, proxy, tls, patience).await {
                Ok(stream) => return Ok((url.clone(), stream)),
                Err(error) => failures.push((url, error)),
            }
        }
        // A server to which a whole fleet is returning closes the connections that it has no room for.
        let was_shed = |error: &io::Error| {
            matches!(
                error.kind(),
                io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset
            )
        };
        if began.elapsed() >= patience.min(WHILE_CROWDED)
            || !failures.iter().any(|(_, error)| was_shed(error))
        {
            break;
        }
        failures.clear();
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let causes: Vec<_> = failures
        .iter()
        .map(|(url, error)| format!("{url}: {}", explain(error, &config.trust())))
        .collect();
    let message = format!("cannot reach the server at {}", causes.join("; nor at "));
    let all_strangers = failures
        .iter()
        .all(|(_, error)| tls::certificate_fault(error).is_some());
    Err(if all_strangers {
        Error::Stranger(message)
    } else {
        Error::Unreachable(message)
    })
}

async fn reach_one(
    url: &ServerUrl,
    proxy: Option<Proxy>,
    tls: &Arc<ClientConfig>,
    patience: Duration,
) -> io::Result<TlsSocket> {
    let name = ServerName::try_from(url.host.clone()).map_err(io::Error::other)?;
    let handshake = |socket| TlsConnector::from(tls.clone()).connect(name.clone(), socket);
    // A crowded server lets the latest in first, so a second try overtakes a fleet that came after the first.
    let first_try = handshake(open_socket(url, proxy.as_ref(), patience).await?);
    if let Ok(outcome) = timeout(FIRST_HANDSHAKE_PATIENCE, first_try).await {
        return outcome;
    }
    within(
        patience,
        "the port is open, but the TLS handshake got no answer",
        handshake(open_socket(url, proxy.as_ref(), patience).await?),
    )
    .await
}

async fn open_socket(
    url: &ServerUrl,
    proxy: Option<&Proxy>,
    patience: Duration,
) -> io::Result<TcpStream> {
    let socket = match proxy {
        None => dial(url, patience).await?,
        Some(proxy) => tunnel(proxy, url, patience).await.map_err(|error| {
            io::Error::other(format!("the proxy {}: {error}", proxy.address.authority()))
        })?,
    };
    socket.set_nodelay(true)?;
    Ok(socket)
}

impl Connection {
    pub async fn open(
        config: &Config,
        tls: &Arc<ClientConfig>,
        patience: Duration,
    ) -> Result<Self, Error> {
        let (url, stream) = reach(config, tls, patience).await?;
        let (sender, driver) = http1::handshake(TokioIo::new(stream))
            .await
            .map_err(super::local)?;
        Ok(Self {
            url,
            sender,
            driver: tokio::spawn(driver).abort_handle(),
        })
    }

    /// A proxy closes idle connections when it likes, such as on a reload.
    pub async fn is_open(&self) -> bool {
        // One turn for the runtime to poll the socket, and one for the driver to read its end.
        for _ in 0..2 {
            tokio::task::yield_now().await;
        }
        !self.sender.is_closed()
    }

    /// Gives up once nothing has moved for `patience`; an upload shows that it moves through `sent`.
    pub async fn exchange(
        &mut self,
        mut request: Request<Body>,
        patience: Duration,
        sent: &AtomicU64,
    ) -> Result<(StatusCode, Vec<u8>), Error> {
        let url = &self.url;
        let silence = || Error::Lost(format!("{url} did not answer for {}", span(patience)));
        let lost = |error: hyper::Error| {
            let cause =
                std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            Error::Lost(format!(
                "lost the connection to {url}: {}",
                tls::plainly(cause)
            ))
        };
        let host = HeaderValue::try_from(url.authority())
            .map_err(|error| Error::Local(error.to_string()))?;
        request.headers_mut().insert(header::HOST, host);

        timeout(patience, self.sender.ready())
            .await
            .map_err(|_| silence())?
            .map_err(lost)?;
        let mut pending = std::pin::pin!(self.sender.send_request(request));
        let (head, mut body) = loop {
            let before = sent.load(Ordering::Relaxed);
            match timeout(patience, &mut pending).await {
                Ok(response) => break response.map_err(lost)?.into_parts(),
                Err(_) if sent.load(Ordering::Relaxed) == before => return Err(silence()),
                Err(_) => {}
            }
        };
        let announced = hyper::body::Body::size_hint(&body)
            .lower()
            .min(MAX_ANSWER_BYTES as u64);
        let mut answer = Vec::with_capacity(announced as usize);
        while let Some(frame) = timeout(patience, body.frame())
            .await
            .map_err(|_| silence())?
        {
            answer.extend_from_slice(&frame.map_err(lost)?.into_data().unwrap_or_default());
            if answer.len() > MAX_ANSWER_BYTES {
                return Err(Error::Stranger(format!(
                    "{url} sent an answer of over 128 MiB"
                )));
            }
        }
        Ok((head.status, answer))
    }
}

async fn tunnel(proxy: &Proxy, url: &ServerUrl, patience: Duration) -> io::Result<TcpStream> {
    let mut socket = dial(&proxy.address, patience).await?;
    let mut answer = Answer::default();
    let ask = async {
        socket
            .write_all(proxy.connect_request(url, USER_AGENT).as_bytes())
            .await?;
        while answer.wants_more() {
            answer.push(socket.read_u8().await?);
        }
        Ok(())
    };
    within(patience, "no answer", ask).await?;
    match answer.advice() {
        None => Ok(socket),
        Some(advice) => Err(io::Error::other(format!(
            "it answered `{}`; {advice}",
            answer.first_line()
        ))),
    }
}

async fn dial(url: &ServerUrl, patience: Duration) -> io::Result<TcpStream> {
    let lookup = tokio::net::lookup_host((url.host.as_str(), url.port));
    let addresses = within(patience, "no answer", lookup)
        .await
        .map_err(|error| {
            io::Error::other(format!(
                "DNS cannot resolve {} ({error}); check `server` in the config",
                url.host
            ))
        })?;
    let mut last = io::Error::other(format!("DNS has no address for {}", url.host));
    for address in addresses {
        match within(
            patience,
            "a firewall may be dropping the packets: no answer",
            TcpStream::connect(address),
        )
        .await
        {
            Ok(socket) => return Ok(socket),
            Err(error) => last = error,
        }
    }
    Err(last)
}

async fn within<T>(
    limit: Duration,
    silence: &str,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout(limit, work)
        .await
        .map_err(|_| io::Error::other(format!("{silence} in {}", span(limit))))?
}

fn span(duration: Duration) -> Span {
    Span::seconds(duration.as_secs())
}

fn explain(error: &io::Error, trust: &Trust) -> String {
    let fault = tls::certificate_fault(error);
    if let Some(CertificateFault { saw, advice }) = fault
        .filter(|_| trust.roots.is_some())
        .map(|fault| trust.explain(fault))
    {
        return format!("{saw}; {advice}");
    }
    match error.kind() {
        _ if fault.is_some() => "its certificate does not match the pin in the config; this is \
             another server, or one with a new data folder, so use that server's admin.toml; \
             if a proxy terminates TLS there, set `ca`"
            .to_owned(),
        ErrorKind::ConnectionRefused => {
            "connection refused (is dialhome-server running there?)".to_owned()
        }
        ErrorKind::InvalidData => {
            format!("the TLS handshake failed, so this may not be a dialhome server ({error})")
        }
        ErrorKind::UnexpectedEof => "the connection was closed during the TLS handshake".to_owned(),
        _ => error.to_string(),
    }
}
