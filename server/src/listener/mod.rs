//! Accepts TLS connections and serves HTTP on them.

mod connection_limit;
mod origin;

use std::io::ErrorKind;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use futures_util::TryFutureExt;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::sys::resource::{Resource, getrlimit};
use rustls::{AlertDescription, ServerConfig};
use tokio::net::{TcpListener, TcpStream};

use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::service::{Origin, Services};
use connection_limit::ConnectionLimit;
pub use connection_limit::Slot;
pub use origin::{Network, Proxies};

const MAX_HEADER_BYTES: usize = 64 << 10;

/// What every connection needs.
pub struct Listener {
    pub tls: Arc<ServerConfig>,
    pub proxies: Proxies,
    /// How long a connection may wait between two requests.
    pub idle_timeout: Duration,
    /// Each request is given its [`Origin`] and its [`Slot`].
    pub routes: Router,
    pub service: Arc<Services>,
}

pub async fn serve(socket: TcpListener, listener: Listener) {
    let listener = Arc::new(listener);
    let limits = &listener.service.settings.limits;
    let open_files = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(now, _)| now);
    // One for TLS, and one for the request or the hello.
    let connection_limit = ConnectionLimit::new(
        limits.unauthenticated_connections,
        limits.handshake_time.duration() * 2,
        open_files as usize,
    );
    loop {
        match socket.accept().await {
            Ok((tcp, peer)) => {
                let peer = peer.ip().to_canonical();
                let listener = Arc::clone(&listener);
                let connection_limit = Arc::clone(&connection_limit);
                tokio::spawn(async move {
                    let Some(slot) = connection_limit.acquire(peer).await else {
                        return;
                    };
                    // Boxed, so that one that waits does not hold the room for it.
                    tokio::select! {
                        () = Box::pin(connection(tcp, peer, Arc::clone(&slot), listener)) => {}
                        () = slot.until_it_expires() => {}
                    }
                });
            }
            Err(error) => {
                tracing::error!(
                    "cannot accept a connection: {error}; if file descriptors have run out, raise the open-file limit"
                );
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn connection(tcp: TcpStream, peer: IpAddr, slot: Arc<Slot>, listener: Arc<Listener>) {
    let patience = listener.service.settings.limits.handshake_time.duration();
    let _ = tcp.set_nodelay(true);
    let accepted = tokio::time::timeout(patience, accept(tcp, peer, &listener)).await;

    let (stream, peer) = match accepted {
        Ok(Ok(accepted)) => accepted,
        Ok(Err(Some((from, code, cause)))) => {
            return listener
                .service
                .refusals
                .note_refusal(from, code, cause)
                .await;
        }
        _ => return,
    };
    let routes = TowerToHyperService::new(listener.routes.clone());
    slot.allow(patience);
    let idle_timeout = listener.idle_timeout;
    let app = service_fn(move |mut request: hyper::Request<_>| {
        let origin = listener.proxies.origin(peer, request.headers());
        request.extensions_mut().insert(origin);
        // A balancer's connection is a stranger's too, until it happens to carry a request with a key.
        slot.allow(patience.saturating_add(idle_timeout));
        let slot = Arc::clone(&slot);
        request.extensions_mut().insert(Arc::clone(&slot));
        routes.call(request).map_ok(move |mut answer| {
            // Said in the answer, so that no further request is sent and then cut off.
            if slot.count_request() && answer.status() != StatusCode::SWITCHING_PROTOCOLS {
                answer
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            answer
        })
    });
    let mut http = http1::Builder::new();
    // hyper counts the wait between two requests as part of reading a header. The slot bounds the first.
    http.timer(TokioTimer::new())
        .header_read_timeout(idle_timeout)
        .max_buf_size(MAX_HEADER_BYTES);
    let _ = http
        .serve_connection(TokioIo::new(stream), app)
        .with_upgrades()
        .await;
}

/// A failed connection's address, code and cause, if the operator should hear of it.
type Failure = Option<(IpAddr, &'static str, &'static str)>;

async fn accept(
    mut tcp: TcpStream,
    peer: IpAddr,
    listener: &Listener,
) -> Result<(TlsStream<TcpStream>, Origin), Failure> {
    let mut origin = Origin::from(peer);
    if listener.proxies.sends_proxy_header(peer) {
        // Never optional: through a balancer that sends none, a client could send its own.
        match origin::read_proxy_header(&mut tcp).await {
            Ok(Some(client)) => origin = client.into(),
            Ok(None) => origin.doubt = Some("is a balancer whose PROXY header names no client"),
            Err(error) => {
                let cause = "it is in `proxy_protocol`, but sent no PROXY header; turn that on in the balancer";
                return Err((error.kind() == ErrorKind::InvalidData).then_some((
                    peer,
                    "no_proxy_header",
                    cause,
                )));
            }
        }
    }
    let mut first = [0];
    if tcp.peek(&mut first).await.is_ok() && matches!(&first, b"P" | b"\r") {
        let cause = "it sent a PROXY header or plain HTTP instead of TLS; if it is your balancer, add it to `proxy_protocol`";
        return Err(Some((origin.address, "not_tls", cause)));
    }
    match TlsAcceptor::from(Arc::clone(&listener.tls))
        .accept(tcp)
        .await
    {
        Ok(stream) => Ok((stream, origin)),
        Err(error) => {
            let cause = "wrong pin: it does not trust this server's CA; its token or config is for another server";
            Err(rejects_our_ca(&error).then_some((origin.address, "wrong_pin", cause)))
        }
    }
}

fn rejects_our_ca(error: &std::io::Error) -> bool {
    let inner = error.get_ref().and_then(|inner| inner.downcast_ref());
    matches!(
        inner,
        Some(rustls::Error::AlertReceived(AlertDescription::UnknownCA))
    )
}
