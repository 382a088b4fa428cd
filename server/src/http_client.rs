//! What the server's calls to webhooks and to other servers have in common.

use dialhome_shared::tls::Trust;
use reqwest::redirect::Policy;

/// It follows no redirect, and takes its proxy from the environment.
pub fn builder(trust: &Trust) -> Result<reqwest::ClientBuilder, rustls::Error> {
    let tls = rustls::ClientConfig::clone(&*trust.client()?);
    Ok(reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .redirect(Policy::none()))
}

/// Without the URL, which may be a secret.
pub fn cause(error: reqwest::Error) -> anyhow::Error {
    error.without_url().into()
}
