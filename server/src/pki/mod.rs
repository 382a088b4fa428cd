//! The server's own CA, and the certificate that it makes from it at each start.

mod own;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use dialhome_shared::id::Sha256;
use dialhome_shared::tls;
use dialhome_shared::url::ServerUrl;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::data_dir::{self, DataDir};
pub use own::{Files, OwnCertificate};

/// A node that is away for more rotations than this must join anew.
const FORMER_KEPT: usize = 5;
/// As strong as a node's key and the pin. rcgen's default, P-384, makes a handshake many times dearer.
const KEY_KIND: &rcgen::SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// Its own; then, for each earlier CA from the latest, that CA's signature on its successor, and its own.
    certificates: Vec<CertificateDer<'static>>,
}

/// rcgen's default validity, 1975 to 4096, is kept: nothing may expire while a machine is off.
fn ca_params(key: &KeyPair) -> CertificateParams {
    let mut params = CertificateParams::default();
    let name = format!(
        "dialhome CA {:.8}",
        Sha256::of(key.public_key_raw()).to_string()
    );
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![
        KeyUsagePurpose::KeyCertSign,
        KeyUsagePurpose::DigitalSignature,
    ];
    params
}

impl Authority {
    /// `known_pin` is the one that the database was last used with.
    pub fn open(folder: &DataDir, known_pin: Option<Sha256>) -> Result<Self> {
        if known_pin.is_none() && !folder.ca_key().exists() {
            Self::create(folder, None)?;
        }
        let authority = Self::read(folder)?;
        ensure!(
            known_pin.is_none_or(|known| authority.pins().any(|pin| pin == known)),
            "the database belongs to a different CA from the one in {}; use the data folder that it was made with, or copy its ca.key",
            folder.0.display()
        );
        let own = tls::pem(&authority.certificates[0]);
        if data_dir::read_if_present(&folder.ca_certificate())?.as_deref() != Some(own.as_bytes()) {
            data_dir::write_private(&folder.ca_certificate(), own.as_bytes())?;
        }
        Ok(authority)
    }

    /// Gives the new pin. The old key is gone afterwards.
    pub fn rotate(folder: &DataDir) -> Result<Sha256> {
        Self::create(folder, Some(Self::read(folder)?))?;
        Ok(Self::read(folder)?.pin())
    }

    fn read(folder: &DataDir) -> Result<Self> {
        let mend = || {
            format!(
                "the CA in {} is missing or damaged; restore ca.key",
                folder.0.display()
            )
        };
        let text = std::fs::read_to_string(folder.ca_key()).with_context(mend)?;
        let key = KeyPair::from_pem(&text).with_context(mend)?;
        let certificates = tls::certificates(&text).ok().with_context(mend)?;
        Ok(Self {
            issuer: Issuer::new(ca_params(&key), key),
            certificates,
        })
    }

    /// The key and the certificates are one file, so that a crash leaves the old CA or the new.
    fn create(folder: &DataDir, former: Option<Self>) -> Result<()> {
        let key = KeyPair::generate_for(KEY_KIND)?;
        let mut text = key.serialize_pem() + &ca_params(&key).self_signed(&key)?.pem();
        if let Some(Self {
            issuer,
            certificates,
        }) = former
        {
            text += &ca_params(&key).signed_by(&key, &issuer)?.pem();
            text.extend(
                certificates
                    .iter()
                    .take(2 * FORMER_KEPT - 1)
                    .map(|certificate| tls::pem(certificate)),
            );
        }
        data_dir::write_private(&folder.ca_key(), text.as_bytes())
    }

    pub fn pin(&self) -> Sha256 {
        Sha256::of(&self.certificates[0])
    }

    /// Its own first.
    pub fn pins(&self) -> impl Iterator<Item = Sha256> {
        self.certificates
            .iter()
            .step_by(2)
            .map(|certificate| Sha256::of(certificate))
    }

    /// The names matter only to clients such as curl; dialhome's own go by the pin.
    pub fn tls_config(
        &self,
        urls: &[ServerUrl],
        own: Option<Arc<OwnCertificate>>,
    ) -> Result<Arc<ServerConfig>> {
        let names =
            urls.iter()
                .map(|url| url.host.as_str())
                .chain(["localhost", "127.0.0.1", "::1"]);
        let mut params = CertificateParams::new(names.map(str::to_owned).collect::<Vec<_>>())?;
        params
            .distinguished_name
            .push(DnType::CommonName, "dialhome server");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(KEY_KIND)?;
        let mut chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        // The links first, so that a client finds the way to an earlier CA before any dead end.
        chain.extend(
            self.certificates
                .iter()
                .skip(1)
                .step_by(2)
                .chain(self.certificates.iter().step_by(2))
                .cloned(),
        );
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let pinned = Arc::new(CertifiedKey::from_der(chain, key, &tls::provider())?);
        // Whatever the order, rustls would choose P-384 if it could, at the price of a round trip and milliseconds.
        let mut provider = Arc::unwrap_or_clone(tls::provider());
        provider
            .kx_groups
            .retain(|group| group.name() != rustls::NamedGroup::secp384r1);
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(Certificates { pinned, own }));
        // Links last, and the CLI starts anew each time, so nobody would use them.
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}

/// dialhome's own clients always get the pinned one, so the operator's can lapse without the loss of a node.
#[derive(Debug)]
struct Certificates {
    pinned: Arc<CertifiedKey>,
    own: Option<Arc<OwnCertificate>>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let knows_the_pin = hello
            .alpn()
            .is_some_and(|mut offers| offers.any(|offer| offer == tls::KNOWS_THE_PIN));
        Some(
            self.own
                .as_ref()
                .filter(|_| !knows_the_pin)
                .map_or_else(|| Arc::clone(&self.pinned), |own| own.current()),
        )
    }
}
