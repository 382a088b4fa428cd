//! The operator's own certificate: checked at the start, and read again when its files change.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use dialhome_shared::tls;
use dialhome_shared::units::{Span, Time};
use dialhome_shared::url::ServerUrl;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, Error, RootCertStore};

const LOOK_FOR_RENEWAL: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Files {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// Those that the operator gave.
    pub urls: Vec<ServerUrl>,
}

#[derive(Debug)]
pub struct OwnCertificate {
    files: Files,
    current: RwLock<Arc<CertifiedKey>>,
}

impl OwnCertificate {
    pub fn open(files: Files) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            current: RwLock::new(files.load()?),
            files,
        }))
    }

    pub fn current(&self) -> Arc<CertifiedKey> {
        Arc::clone(&self.current.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// When it ends, if that is so soon.
    pub fn end_within(&self, notice: Span) -> Option<Time> {
        let current = self.current();
        let leaf = ParsedCertificate::try_from(current.end_entity_cert().ok()?).ok()?;
        let then = UnixTime::since_unix_epoch(
            Duration::from_secs(UnixTime::now().as_secs()) + notice.duration(),
        );
        match verify_server_cert_signed_by_trust_anchor(
            &leaf,
            &RootCertStore::empty(),
            &[],
            then,
            &[],
        ) {
            Err(Error::InvalidCertificate(CertificateError::ExpiredContext {
                not_after, ..
            })) => Some(tls::date(not_after)),
            _ => None,
        }
    }

    /// Never returns. Files that are unusable, as between the writes of a renewal, change nothing.
    pub fn follow_renewals(&self) {
        let mut told = String::new();
        loop {
            std::thread::sleep(LOOK_FOR_RENEWAL);
            match self.files.load().map_err(|error| format!("{error:#}")) {
                Ok(loaded) => {
                    told.clear();
                    if loaded.cert != self.current().cert {
                        *self.current.write().unwrap_or_else(PoisonError::into_inner) = loaded;
                        tracing::info!(
                            "serving the renewed certificate in {}",
                            self.files.cert.display()
                        );
                    }
                }
                Err(cause) if cause != told => {
                    tracing::error!("still serving the earlier certificate: {cause}");
                    told = cause;
                }
                Err(_) => {}
            }
        }
    }
}

impl Files {
    fn load(&self) -> Result<Arc<CertifiedKey>> {
        let cert = self.cert.display();
        let key = self.key.display();
        let read = |path| tls::read_pem_file(path).map_err(anyhow::Error::msg);
        let chain =
            tls::certificates(&read(&self.cert)?).map_err(|cause| anyhow!("{cert} {cause}"))?;
        let secret = private_key(&read(&self.key)?).map_err(|cause| anyhow!("{key} {cause}"))?;
        let pair = CertifiedKey::from_der(chain, secret, &tls::provider()).map_err(|error| match error {
            Error::InconsistentKeys(_) => anyhow!(
                "{key} is not the key of the first certificate in {cert}; \
                 give the pair that was issued together, with the server's certificate before its chain"
            ),
            Error::InvalidCertificate(fault) => {
                anyhow!("{cert} is not a usable X.509 v3 certificate ({fault})")
            }
            _ => anyhow!("{key} is not a usable key; use RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519"),
        })?;
        check(pair.end_entity_cert()?, &self.urls, UnixTime::now())
            .with_context(|| format!("cannot use {cert}"))?;
        Ok(Arc::new(pair))
    }
}

fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>, String> {
    if pem.contains("ENCRYPTED") {
        return Err("has a passphrase; remove it with `openssl pkey`".to_owned());
    }
    let block = tls::pem_blocks(pem)?
        .into_iter()
        .find(|(label, _)| label.ends_with("PRIVATEKEY"));
    let (_, der) = block.ok_or("holds no `BEGIN PRIVATE KEY` block")?;
    der.try_into().map_err(|_| "holds a damaged key".to_owned())
}

fn check(leaf: &CertificateDer<'_>, urls: &[ServerUrl], now: UnixTime) -> Result<()> {
    let leaf = ParsedCertificate::try_from(leaf)?;
    // Dates are checked before the issuer, which is for clients to judge.
    match verify_server_cert_signed_by_trust_anchor(&leaf, &RootCertStore::empty(), &[], now, &[]) {
        Err(Error::InvalidCertificate(CertificateError::ExpiredContext { not_after, .. })) => {
            bail!("it expired at {}; renew it", tls::date(not_after))
        }
        Err(Error::InvalidCertificate(CertificateError::NotValidYetContext {
            not_before, ..
        })) => {
            bail!(
                "it is not valid until {}; check this machine's clock",
                tls::date(not_before)
            )
        }
        _ => {}
    }
    // An address beside a name is a fallback for nodes, which go by the pin.
    let is_name = |url: &&ServerUrl| url.host.parse::<IpAddr>().is_err();
    let has_names = urls.iter().any(|url| is_name(&url));
    for url in urls.iter().filter(|url| !has_names || is_name(url)) {
        let verdict = verify_server_name(&leaf, &ServerName::try_from(url.host.as_str())?);
        if let Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
            presented,
            ..
        })) = &verdict
        {
            bail!(
                "it is for {}, but --url has {}; change one of them",
                tls::names(presented),
                url.host
            );
        }
        ensure!(
            verdict.is_ok(),
            "it is not for {}, which --url has",
            url.host
        );
    }
    Ok(())
}
