//! Requests to the identity provider, bounded in time and size.

use std::pin::Pin;
use std::time::Duration;

use dialhome_shared::tls::Trust;
use openidconnect::url::{Host, Url};
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse, http};

use crate::http_client;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failed(String);

/// Whether nobody on the network can read or change what goes there.
pub fn is_protected(url: &Url) -> bool {
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    url.scheme() == "https" || url.scheme() == "http" && is_loopback
}

pub struct Http(pub Trust);

impl Http {
    async fn send(&self, request: HttpRequest) -> anyhow::Result<HttpResponse> {
        let request = reqwest::Request::try_from(request)?;
        anyhow::ensure!(is_protected(request.url()), "it is not HTTPS");
        let client = http_client::builder(&self.0)?.build()?;
        let mut answer = client.execute(request).await.map_err(http_client::cause)?;
        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(http_client::cause)? {
            body.extend_from_slice(&chunk);
            anyhow::ensure!(body.len() <= MAX_ANSWER_BYTES, "its answer is over 1 MiB");
        }
        let mut whole = http::Response::new(body);
        *whole.status_mut() = answer.status();
        *whole.headers_mut() = answer.headers().clone();
        Ok(whole)
    }
}

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = Failed;
    type Future = Pin<Box<dyn Future<Output = Result<HttpResponse, Failed>> + Send + 'c>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let url = request.uri().to_string();
            let failed = |cause: String| Failed(format!("{url}: {cause}"));
            match tokio::time::timeout(PATIENCE, self.send(request)).await {
                Ok(Ok(answer)) => Ok(answer),
                Ok(Err(error)) => Err(failed(explain(&error))),
                Err(_) => Err(failed(format!("no answer in {PATIENCE:?}"))),
            }
        })
    }
}

fn explain(error: &anyhow::Error) -> String {
    match error.root_cause().to_string() {
        cause if cause.contains("UnknownIssuer") => {
            "its certificate is from a CA that this server does not trust; name that CA with `ca` under [oidc]".to_owned()
        }
        cause => cause,
    }
}
