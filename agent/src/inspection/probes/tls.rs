//! Looks at a server's certificate. The handshake is broken off there, so no request is ever sent.

use std::net::TcpStream;
use std::path::Path;
use std::sync::{Arc, Mutex};

use dialhome_shared::causes::subjects::Endpoint;
use dialhome_shared::causes::{Observation, Problem};
use dialhome_shared::tls::{self, Roots};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};

use crate::inspection::scene::Scene;
use crate::os::mutex::lock;

const HANDSHAKE_MS: u64 = 1000;
/// The DER of the name of a certificate's field CN.
const COMMON_NAME: [u8; 5] = [6, 3, 0x55, 4, 3];

/// What is wrong, or else that all is well. `None` if that cannot be told.
pub fn handshake(
    scene: &Scene,
    mut stream: TcpStream,
    server: &Endpoint,
) -> Result<Option<String>, Observation> {
    let failure = |problem, evidence: String| {
        Err(Observation::new(
            problem,
            &server.authority(),
            true,
            evidence,
        ))
    };
    let Ok(name) = ServerName::try_from(server.host.clone()) else {
        return Ok(None);
    };
    let recorder = Arc::new(Recorder::default());
    let _ = stream.set_read_timeout(Some(scene.time(HANDSHAKE_MS)));
    let connection = ClientConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .map(|config| {
            config
                .dangerous()
                .with_custom_certificate_verifier(recorder.clone())
                .with_no_client_auth()
        })
        .and_then(|config| ClientConnection::new(Arc::new(config), name.clone()));
    let Ok(Err(error)) = connection.map(|mut connection| connection.complete_io(&mut stream))
    else {
        return Ok(None);
    };
    let chain = std::mem::take(&mut *lock(&recorder.0));
    let Some((leaf, rest)) = chain.split_first() else {
        return match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Error::InvalidMessage(_)) => failure(
                Problem::NotTls,
                "what it answers to a TLS handshake is not TLS".to_owned(),
            ),
            Some(other) => failure(
                Problem::TlsRefused,
                format!("a handshake with TLS 1.2 or 1.3 fails too: {other}"),
            ),
            None => Ok(None),
        };
    };

    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(Roots::default().certificates());
    let Ok(parsed) = ParsedCertificate::try_from(leaf) else {
        return Ok(None);
    };
    let algorithms = tls::provider().signature_verification_algorithms.all;
    let signed = rustls::client::verify_server_cert_signed_by_trust_anchor(
        &parsed,
        &roots,
        rest,
        UnixTime::now(),
        algorithms,
    );
    let named = rustls::client::verify_server_name(&parsed, &name);
    let issuer = issuer(leaf);
    let fault = |result: &Result<(), Error>| match result {
        Err(Error::InvalidCertificate(fault)) => Some(fault.clone()),
        _ => None,
    };
    // With a CA of the step's own, the system's verdict on the issuer says nothing.
    let has_own_ca = ["cacert", "ca-cert", "CA_", "_CERT", "kube"]
        .iter()
        .any(|sign| scene.sources().iter().any(|line| line.contains(sign)));
    match (fault(&signed), fault(&named)) {
        (Some(CertificateError::ExpiredContext { time, not_after }), _) => failure(
            Problem::CertificateExpired,
            format!(
                "it expired at {}, and the node's clock says {}",
                tls::date(not_after),
                tls::date(time)
            ),
        ),
        (Some(CertificateError::NotValidYetContext { time, not_before }), _) => failure(
            Problem::CertificateEarly,
            format!(
                "it is valid from {}, and the node's clock says {}",
                tls::date(not_before),
                tls::date(time)
            ),
        ),
        (unsigned, Some(CertificateError::NotValidForNameContext { presented, .. }))
            if unsigned.is_none() || has_own_ca =>
        {
            failure(
                Problem::CertificateName,
                format!("it is for {}, not {}", tls::names(&presented), server.host),
            )
        }
        (Some(_), _)
            if roots.is_empty()
                || !Path::new("/etc/ssl/certs").is_dir() && !Path::new("/etc/pki").is_dir() =>
        {
            failure(
                Problem::NoTrustStore,
                format!(
                    "the node has no CA certificates; the server's certificate is issued by {issuer}"
                ),
            )
        }
        (Some(_), _) => {
            let sent = dialhome_shared::text::count(chain.len(), "certificate");
            failure(
                Problem::IssuerUnknown,
                format!(
                    "it is issued by {issuer}; the server sends {sent}, and none of the node's {} CAs vouches for them",
                    roots.len()
                ),
            )
        }
        (None, _) => Ok(Some(format!(
            "the node's own CAs accept the certificate of {}, from {issuer}",
            server.authority()
        ))),
    }
}

fn issuer(leaf: &CertificateDer) -> String {
    let common_name = |name: &[u8]| {
        let at = name
            .windows(COMMON_NAME.len())
            .position(|field| field == COMMON_NAME)?
            + COMMON_NAME.len();
        let text = name.get(at + 2..)?.get(..usize::from(*name.get(at + 1)?))?;
        Some(format!("`{}`", String::from_utf8_lossy(text)))
    };
    let parsed = webpki::EndEntityCert::try_from(leaf).ok();
    let name = parsed
        .as_ref()
        .and_then(|parsed| common_name(parsed.issuer()));
    let name = name.unwrap_or_else(|| "a CA with no common name".to_owned());
    match parsed.is_some_and(|parsed| parsed.issuer() == parsed.subject()) {
        true => format!("itself, as {name}"),
        false => name,
    }
}

/// Keeps the chain, and accepts nothing.
#[derive(Debug, Default)]
struct Recorder(Mutex<Vec<CertificateDer<'static>>>);

impl ServerCertVerifier for Recorder {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        *lock(&self.0) = [leaf]
            .into_iter()
            .chain(chain)
            .map(|one| one.clone().into_owned())
            .collect();
        Err(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(CertificateError::BadSignature.into())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        tls::provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
