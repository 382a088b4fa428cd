//! HTTP and HTTPS for the steps that fetch from elsewhere. It blocks, and bounds every wait.

mod download;
mod redirect;
mod silence_limit;

use std::io;
use std::sync::Arc;

use rustls::CertificateError;
use ureq::http::{self, Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    ConnectProxyConnector, Connector, RustlsConnector, TcpConnector,
};
use ureq::{Body, Timeout};

use crate::proxy::{self, Proxy};
use crate::tls::{self, Roots};
use crate::units::Span;
use crate::url::without_query;
pub use download::{Progress, download};
use silence_limit::SilenceLimit;

const MAX_REDIRECTS: usize = 10;
const USER_AGENT: &str = concat!("dialhome-agent/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Option<String>,
    pub roots: Roots,
    /// From `https_proxy` and its kin, but never for this machine itself.
    pub uses_proxy: bool,
    pub follows_redirects: bool,
    /// For a name, and then for a connection.
    pub connect_patience: Span,
    /// For each piece of the answer.
    pub answer_patience: Span,
}

impl Request {
    pub fn get(url: &str, headers: &[(String, String)]) -> Self {
        Self {
            method: "GET".to_owned(),
            url: url.to_owned(),
            headers: headers.to_vec(),
            body: None,
            roots: Roots::default(),
            uses_proxy: true,
            follows_redirects: true,
            connect_patience: Span::seconds(30),
            answer_patience: Span::seconds(30),
        }
    }

    /// Any status is an answer. An error is the cause, without the request's own URL.
    pub fn send(&self) -> Result<Response<Body>, String> {
        let mut uri: Uri = self.url.parse().map_err(|_| "it is not a URL")?;
        let first = uri.clone();
        for redirects in 0..=MAX_REDIRECTS {
            // Headers may hold a password for the host that the plan names.
            let is_named_host =
                (uri.scheme(), uri.authority()) == (first.scheme(), first.authority());
            let answer = self
                .send_once(&uri, is_named_host)
                .map_err(|cause| match redirects {
                    0 => cause,
                    _ => format!(
                        "it redirects to {}: {cause}",
                        without_query(&uri.to_string())
                    ),
                })?;
            match redirect::target(&uri, &answer).filter(|_| self.follows_redirects) {
                Some(next) => uri = next?,
                None => return Ok(answer),
            }
        }
        Err(format!("it redirects more than {MAX_REDIRECTS} times"))
    }

    fn send_once(&self, uri: &Uri, is_named_host: bool) -> Result<Response<Body>, String> {
        let proxy = if self.uses_proxy {
            proxy_for(uri)?
        } else {
            None
        };
        let mut request = http::Request::builder()
            .method(self.method.as_str())
            .uri(uri);
        for (name, value) in &self.headers {
            if is_named_host || download::RANGE_HEADERS.contains(&name.as_str()) {
                request = request.header(name, value);
            }
        }
        let client = self.client(uri, proxy.as_ref())?;
        let request = request.header("Connection", "close");
        let has_body = matches!(self.method.as_str(), "POST" | "PUT" | "PATCH");
        let sent = match self.body.as_deref().or(has_body.then_some("")) {
            Some(body) => request.body(body).map(|request| client.run(request)),
            None => request.body(()).map(|request| client.run(request)),
        };
        let answer = sent.map_err(|_| "a header cannot be sent as it is")?;
        answer.map_err(|error| match (&proxy, self.cause(error)) {
            (Some(proxy), cause) => {
                format!("{cause} (through the proxy {})", proxy.address.authority())
            }
            (None, cause) => cause,
        })
    }

    fn client(&self, uri: &Uri, proxy: Option<&Proxy>) -> Result<ureq::Agent, String> {
        let is_tls = uri.scheme_str() == Some("https");
        let roots = if is_tls {
            self.roots.certificates()
        } else {
            Vec::new()
        };
        if is_tls && roots.is_empty() {
            return Err("this machine has no CA certificates; install ca-certificates".to_owned());
        }
        let roots = roots
            .iter()
            .map(|der| Certificate::from_der(der).to_owned());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(tls::provider())
            .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
            .build();
        let patience = Some(self.connect_patience.duration());
        let config = ureq::Agent::config_builder()
            .tls_config(tls)
            .proxy(proxy.map(for_ureq).transpose()?)
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(USER_AGENT)
            .timeout_resolve(patience)
            .timeout_connect(patience)
            .build();
        let connector =
            ().chain(ConnectProxyConnector::default())
                .chain(TcpConnector::default())
                .chain(SilenceLimit(self.answer_patience.duration()))
                .chain(RustlsConnector::default());
        Ok(ureq::Agent::with_parts(
            config,
            connector,
            DefaultResolver::default(),
        ))
    }

    fn cause(&self, error: ureq::Error) -> String {
        match error {
            ureq::Error::Timeout(Timeout::Resolve) => "the name server gives no answer".to_owned(),
            ureq::Error::Timeout(Timeout::Connect) => "connection timed out".to_owned(),
            ureq::Error::Timeout(_) => "it accepts a connection but gives no answer".to_owned(),
            ureq::Error::Protocol(cause) => format!("its answer is not HTTP: {cause}"),
            ureq::Error::Rustls(cause) => tls_cause(&io::Error::other(cause)),
            ureq::Error::Io(cause) => tls_cause(&cause),
            other => other.to_string(),
        }
    }

    /// Of an error while the answer's body is read.
    pub fn read_cause(&self, error: io::Error) -> String {
        match ureq::Error::from(error) {
            ureq::Error::Timeout(_) => format!("nothing came for {}", self.answer_patience),
            ureq::Error::Io(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                "the connection closed".to_owned()
            }
            other => self.cause(other),
        }
    }
}

fn tls_cause(error: &io::Error) -> String {
    match tls::certificate_fault(error) {
        None => tls::plainly(error),
        Some(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "its certificate is not from a CA that is trusted here".to_owned()
        }
        Some(CertificateError::NotValidForNameContext {
            expected,
            presented,
        }) => {
            format!(
                "its certificate is for {}, not {}",
                tls::names(presented),
                expected.to_str()
            )
        }
        Some(CertificateError::NotValidYetContext { time, not_before }) => {
            format!(
                "its certificate starts at {}, and here it is {}",
                tls::date(*not_before),
                tls::date(*time)
            )
        }
        Some(CertificateError::ExpiredContext { time, not_after }) => {
            format!(
                "its certificate ended at {}, and here it is {}",
                tls::date(*not_after),
                tls::date(*time)
            )
        }
        Some(other) => format!("bad certificate: {other}"),
    }
}

fn proxy_for(uri: &Uri) -> Result<Option<Proxy>, String> {
    let variable = |name: &str| {
        let mut values = [name.to_owned(), name.to_uppercase()]
            .into_iter()
            .flat_map(std::env::var);
        values.find(|value| !value.trim().is_empty())
    };
    let host = uri
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_ascii_lowercase();
    let exempt = variable("no_proxy").unwrap_or_default() + ",localhost,127.0.0.0/8,::1";
    if proxy::is_exempt(&exempt, &host) {
        return Ok(None);
    }
    let own = format!("{}_proxy", uri.scheme_str().unwrap_or_default());
    let setting = variable(&own).or_else(|| variable("all_proxy"));
    setting.map(|setting| setting.parse()).transpose()
}

fn for_ureq(proxy: &Proxy) -> Result<ureq::Proxy, String> {
    ureq::Proxy::new(&String::from(proxy.clone()))
        .map_err(|_| "the proxy's address cannot be used".to_owned())
}

/// For a status that is not the one wanted.
pub fn describe_status(answer: &Response<Body>) -> String {
    format!("it answers `{:?} {}`", answer.version(), answer.status())
}

fn header<'a>(answer: &'a Response<Body>, name: &str) -> Option<&'a str> {
    answer.headers().get(name)?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_password_reaches_the_proxy_that_is_named() {
        let plain = ["p@ss", "p/ss", "p#s?s", "p:s s", "[pä]", "100%", "a+b!"].map(|it| (it, it));
        for (written, meant) in plain.into_iter().chain([("p%40ss", "p@ss")]) {
            let proxy = format!("http://ann:{written}@proxy.test:3128");
            let proxy = for_ureq(&proxy.parse().unwrap()).unwrap();
            assert_eq!((proxy.host(), proxy.port()), ("proxy.test", 3128));
            assert_eq!(
                (proxy.username(), proxy.password()),
                (Some("ann"), Some(meant))
            );
        }
    }
}
