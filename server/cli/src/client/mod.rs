//! A blocking client for the REST API, on one connection that it keeps alive.

mod connection;
mod error;
mod outage;
pub mod stream;
mod upload;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use bytes::Bytes;
use dialhome_shared::api::{ErrorBody, IDEMPOTENCY_HEADER, Page};
use dialhome_shared::text;
use http::request::Builder;
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full};
use ring::rand::{SecureRandom, SystemRandom};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use self::connection::{Body, Connection};
pub use self::error::Error;
pub use self::outage::Outage;
use crate::config::Config;
pub use upload::{PART_BYTES, UploadSource};

/// Some fronts refuse a request that has none.
const USER_AGENT: &str = concat!("dialhome/", env!("CARGO_PKG_VERSION"));
const CONNECT_PATIENCE: Duration = Duration::from_secs(8);
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);
/// After this, the server or a NAT may have dropped the connection without a word.
const MAX_IDLE: Duration = Duration::from_secs(5);
const LOST_ANSWER_PATIENCE: Duration = Duration::from_secs(300);
pub const MAX_PAGE: usize = 1000;

pub fn random_text() -> Result<String, Error> {
    let mut bytes = [0; 16];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| local("the system gives no random numbers"))?;
    Ok(hex::encode(bytes))
}

pub struct Client {
    pub config: Config,
    /// How long the server may stay silent in one request.
    pub patience: Duration,
    /// The most of a file that goes into one request. It shrinks when a proxy refuses that much.
    part_bytes: u64,
    tls: Arc<rustls::ClientConfig>,
    idle: Option<(Connection, Instant)>,
    /// Taken only on drop.
    runtime: Option<Runtime>,
}

impl Drop for Client {
    /// A plain drop would wait for a DNS look-up that has been given up.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Client {
    pub fn new(config: Config) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(local)?;
        let tls = config.trust().client().map_err(local)?;
        Ok(Self {
            config,
            patience: ANSWER_PATIENCE,
            part_bytes: upload::PART_BYTES,
            tls,
            idle: None,
            runtime: Some(runtime),
        })
    }

    /// Of the config's URLs, the one that gave the last answer.
    pub fn url_in_use(&self) -> Option<&dialhome_shared::url::ServerUrl> {
        self.idle.as_ref().map(|(connection, _)| &connection.url)
    }

    pub fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, Error> {
        self.call(request(Method::GET, path), Vec::new())
    }

    /// A POST with no body.
    pub fn act<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, Error> {
        // hyper would leave the length out, which some fronts answer with 411.
        self.call(
            request(Method::POST, path).header(header::CONTENT_LENGTH, 0),
            Vec::new(),
        )
    }

    pub fn delete<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, Error> {
        self.call(request(Method::DELETE, path), Vec::new())
    }

    pub fn send<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        self.send_json(request(method, path), body)
    }

    /// Every item of a list.
    pub fn list<T: DeserializeOwned>(&mut self, path: &str) -> Result<Vec<T>, Error> {
        self.list_first(path, usize::MAX)
    }

    pub fn list_first<T: DeserializeOwned>(
        &mut self,
        path: &str,
        most: usize,
    ) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        let mut after = None;
        while items.len() < most {
            let limit = (most - items.len()).min(MAX_PAGE).to_string();
            let page: Page<T> =
                self.get(&query(path, [("limit", Some(limit)), ("after", after)]))?;
            items.extend(page.items);
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        Ok(items)
    }

    /// Creates exactly one run, however often the answer is lost on its way here.
    pub fn create_run<T: DeserializeOwned>(
        &mut self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        let key = random_text()?;
        let mut post = || {
            self.send_json(
                request(Method::POST, path).header(IDEMPOTENCY_HEADER, &key),
                body,
            )
        };
        match post() {
            Err(Error::Unreachable(cause)) => Err(Error::Unreachable(cause)),
            Err(error) if error.may_pass() => {
                let mut outage = Outage::at_most(LOST_ANSWER_PATIENCE);
                outage
                    .wait_or_fail(error)
                    .and_then(|()| outage.retry(post))
                    .map_err(|error| match error {
                        _ if error.may_pass() => Error::Lost(format!(
                            "{error}; the run may have been created, so check `dialhome runs`"
                        )),
                        _ => error,
                    })
            }
            answer => answer,
        }
    }

    fn send_json<T: DeserializeOwned>(
        &mut self,
        head: Builder,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        self.call(
            head.header(header::CONTENT_TYPE, "application/json"),
            serde_json::to_vec(body).map_err(local)?,
        )
    }

    fn call<T: DeserializeOwned>(&mut self, head: Builder, body: Vec<u8>) -> Result<T, Error> {
        let body = Full::new(Bytes::from(body))
            .map_err(|never| match never {})
            .boxed_unsync();
        decode(&self.exchange(head, body, &AtomicU64::new(0))?)
    }

    pub fn get_bytes(&mut self, path: &str) -> Result<Vec<u8>, Error> {
        let body = Full::default()
            .map_err(|never| match never {})
            .boxed_unsync();
        self.exchange(request(Method::GET, path), body, &AtomicU64::new(0))
    }

    fn exchange(&mut self, head: Builder, body: Body, sent: &AtomicU64) -> Result<Vec<u8>, Error> {
        let request = head
            .header(header::AUTHORIZATION, &self.config.key.0)
            .body(body)
            .map_err(local)?;
        let runtime = self
            .runtime
            .as_ref()
            .ok_or_else(|| local("the client is closed"))?;
        let mut connection = match self.idle.take() {
            Some((connection, since))
                if since.elapsed() < MAX_IDLE && runtime.block_on(connection.is_open()) =>
            {
                connection
            }
            _ => {
                let patience = self.patience.min(CONNECT_PATIENCE);
                runtime.block_on(Connection::open(&self.config, &self.tls, patience))?
            }
        };
        let (status, answer) =
            runtime.block_on(connection.exchange(request, self.patience, sent))?;
        self.idle = Some((connection, Instant::now()));
        if status.is_success() {
            Ok(answer)
        } else {
            Err(refusal(status, &answer))
        }
    }
}

fn refusal(status: StatusCode, answer: &[u8]) -> Error {
    let body = serde_json::from_slice(answer).unwrap_or_else(|_| {
        // The server's own errors are all JSON.
        let advice = match status.as_u16() {
            413 => "raise its limit on the size of a request".to_owned(),
            502..=504 => "it cannot reach the server, or timed out waiting for it".to_owned(),
            _ => text::shorten(String::from_utf8_lossy(answer).trim(), 200),
        };
        let message = format!("a proxy in front of the server answered {status}: {advice}");
        ErrorBody {
            code: String::new(),
            message,
            diagnostics: Vec::new(),
        }
    });
    Error::Refused(status, body)
}

fn decode<T: DeserializeOwned>(answer: &[u8]) -> Result<T, Error> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::Stranger(format!(
            "cannot read the server's answer ({cause}); use the server's version of dialhome"
        ))
    };
    // One check of the whole is faster than one of each string.
    let text = str::from_utf8(answer).map_err(|error| unreadable(&error))?;
    serde_json::from_str(if text.is_empty() { "null" } else { text })
        .map_err(|error| unreadable(&error))
}

fn request(method: Method, path: &str) -> Builder {
    Request::builder()
        .method(method)
        .uri(path)
        .header(header::USER_AGENT, USER_AGENT)
}

fn local(cause: impl std::fmt::Display) -> Error {
    Error::Local(format!("cannot make the request: {cause}"))
}

pub fn run_path(run: &str, rest: &str) -> String {
    format!("/v1/runs/{}{rest}", escape(run))
}

pub fn node_path(node: &str, rest: &str) -> String {
    format!("/v1/nodes/{}{rest}", escape(node))
}

/// Adds to `path` the parameters that have a value.
pub fn query<const N: usize>(path: &str, parameters: [(&str, Option<String>); N]) -> String {
    let mut path = path.to_owned();
    for (key, value) in parameters {
        if let Some(value) = value {
            path.push(if path.contains('?') { '&' } else { '?' });
            path += &format!("{key}={}", escape(&value));
        }
    }
    path
}

pub fn escape(text: &str) -> String {
    text.bytes()
        .map(|byte| match byte {
            b'-' | b'_' | b'.' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => {
                char::from(byte).to_string()
            }
            _ => format!("%{byte:02X}"),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_change_the_route_or_the_query() {
        let path = query(
            &node_path("a/b?", "/x"),
            [
                ("s", Some("k=v&é".into())),
                ("t", None),
                ("u", Some("1".into())),
            ],
        );
        assert_eq!(path, "/v1/nodes/a%2Fb%3F/x?s=k%3Dv%26%C3%A9&u=1");
    }
}
