//! Whom a TLS client believes: the server's CA, known by its hash, and perhaps a proxy's.

mod certificate_fault;
mod roots;

use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use crate::id::Sha256;
pub use certificate_fault::{CertificateFault, certificate_fault, date, names};
pub use roots::{Roots, certificates, pem, pem_blocks, read_pem_file};

/// Offered in ALPN and never chosen. It asks a server that has a certificate of the operator's for the pinned one.
pub const KNOWS_THE_PIN: &[u8] = b"dialhome";

/// The server's certificates are valid from 1975 to 4096. Checking them at a fixed time, in 2030,
/// lets a machine with any clock join.
const CHECK_AT: Duration = Duration::from_secs(1_900_000_000);

/// The cryptography of every dialhome connection.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it keeps the agent small"
)]
pub fn provider() -> Arc<crypto::CryptoProvider> {
    use crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
    // The default puts P-384 first, which costs each end several milliseconds a connection.
    Arc::new(crypto::CryptoProvider {
        kx_groups: vec![X25519, SECP256R1, SECP384R1],
        ..crypto::ring::default_provider()
    })
}

#[derive(Clone, Debug)]
pub struct Trust {
    /// The server itself is always believed.
    pub pin: Sha256,
    /// Who may vouch for a proxy that ends TLS, if there is one.
    pub roots: Option<Roots>,
}

impl Trust {
    pub fn client(&self) -> Result<Arc<ClientConfig>, Error> {
        // The server chooses TLS 1.3, but a proxy may be older.
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.clone()))
            .with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec(), KNOWS_THE_PIN.to_vec()];
        // Every connection shows its certificate anew.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Arc::new(config))
    }

    /// Whether a handshake with `host` that showed this chain would pass.
    pub fn accepts(&self, chain: &[CertificateDer<'_>], host: &str) -> bool {
        let (Some((leaf, rest)), Ok(name)) = (chain.split_first(), ServerName::try_from(host))
        else {
            return false;
        };
        self.verify_server_cert(leaf, rest, &name, &[], UnixTime::now())
            .is_ok()
    }
}

/// The cause of a lost connection, without rustls's essay on a peer that just went away.
pub fn plainly(cause: impl std::fmt::Display) -> String {
    match cause.to_string() {
        text if text.contains("close_notify") => "it closed without warning".to_owned(),
        text => text,
    }
}

fn algorithms() -> crypto::WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = ParsedCertificate::try_from(leaf)?;
        let is_signed = |roots: &RootCertStore, chain, at| {
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &leaf,
                roots,
                chain,
                at,
                algorithms().all,
            )
        };
        match (
            chain.iter().find(|der| Sha256::of(der) == self.pin),
            &self.roots,
        ) {
            // The name is not checked: this CA signs one server only, and NAT may give that any address.
            (Some(ca), _) => {
                let mut roots = RootCertStore::empty();
                roots.add(ca.clone())?;
                // After a rotation, the chain leads from the new CA to this one.
                is_signed(&roots, chain, UnixTime::since_unix_epoch(CHECK_AT))?;
            }
            (None, Some(roots)) => {
                is_signed(&roots.store(), chain, now)?;
                rustls::client::verify_server_name(&leaf, name)?;
            }
            (None, None) => return Err(CertificateError::UnknownIssuer.into()),
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &algorithms())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &algorithms())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}
