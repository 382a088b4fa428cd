//! The settings for what clients meet first: the operator's own certificate, or a proxy.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use dialhome_shared::config::List;
use dialhome_shared::tls::Roots;
use dialhome_shared::url::ServerUrl;

use super::Written;
use crate::listener::{Network, Proxies};
use crate::pki::{Files, OwnCertificate};

/// Every node is sent the CA at each connection, and boot documents carry it.
const MAX_CA_BYTES: usize = 16 << 10;

#[derive(clap::Args)]
pub struct IngressFlags {
    /// Your own certificate and its chain, in PEM, for clients such as curl; a renewed certificate is loaded automatically
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// The private key for --cert
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The CA of a reverse proxy that terminates TLS: a PEM file, or `system` for the nodes' system CAs
    #[arg(long, value_name = "FILE|system")]
    proxy_ca: Option<String>,
    /// The addresses of reverse proxies that terminate TLS, whose X-Forwarded-For header is trusted
    #[arg(long, value_name = "CIDR,…")]
    trusted_proxies: Option<List<Network>>,
    /// The addresses of TCP load balancers, which must send a PROXY protocol header
    #[arg(long, value_name = "CIDR,…")]
    proxy_protocol: Option<List<Network>>,
}

pub struct Ingress {
    pub certificate: Option<Arc<OwnCertificate>>,
    pub roots: Option<Roots>,
    pub proxies: Proxies,
}

impl Ingress {
    /// Paths in the file are relative to its `folder`.
    pub(super) fn load(
        flags: IngressFlags,
        file: &Written,
        folder: &Path,
        urls: &[ServerUrl],
    ) -> Result<Self> {
        let path = |flag: Option<PathBuf>, key: &Option<PathBuf>| {
            flag.or(key.as_ref().map(|key| folder.join(key)))
        };
        let certificate = match (path(flags.cert, &file.cert), path(flags.key, &file.key)) {
            (Some(cert), Some(key)) => Some(OwnCertificate::open(Files {
                cert,
                key,
                urls: urls.to_vec(),
            })?),
            (None, None) => None,
            _ => bail!("give both `cert` and `key`; they may be the same file"),
        };
        let roots = flags.proxy_ca.map(|flag| Roots::load(&flag, Path::new("")));
        let roots = roots.or_else(|| file.proxy_ca.as_ref().map(|key| Roots::load(key, folder)));
        let roots = roots
            .transpose()
            .map_err(|cause| anyhow!("`proxy_ca`: {cause}"))?;
        let networks = |flag: Option<List<Network>>, key: &Option<List<Network>>| {
            flag.or(key.clone()).map(|list| list.0).unwrap_or_default()
        };
        let proxies = Proxies {
            forwarded_for: networks(flags.trusted_proxies, &file.trusted_proxies),
            proxy_protocol: networks(flags.proxy_protocol, &file.proxy_protocol),
        };
        ensure!(
            roots
                .as_ref()
                .and_then(Roots::pem)
                .is_none_or(|pem| pem.len() <= MAX_CA_BYTES),
            "`proxy_ca` is over 16 KiB; give only the proxy's CA, or `system` for a public one"
        );
        ensure!(
            roots.is_some() || proxies.forwarded_for.is_empty(),
            "`trusted_proxies` is for a proxy that terminates TLS, so it needs `proxy_ca`; for a load balancer that passes TCP through, use `proxy_protocol`"
        );
        ensure!(
            roots.is_none()
                || !proxies.forwarded_for.is_empty()
                || !proxies.proxy_protocol.is_empty(),
            "`proxy_ca` needs the proxy's address in `trusted_proxies` or `proxy_protocol`, \
             or every node would seem to come from there"
        );
        ensure!(
            roots.is_none() || !urls.is_empty(),
            "`proxy_ca` needs `url`, the proxy's address as nodes dial it"
        );
        Ok(Self {
            certificate,
            roots,
            proxies,
        })
    }
}
