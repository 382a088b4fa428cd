//! The CAs that may vouch for a proxy that ends TLS, and PEM as people save it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

use crate::text;

const MAX_FILE_BYTES: u64 = 1 << 20;
const BEGIN: &str = "-----BEGIN";
const SYSTEM: &str = "system";

/// Certificates of CAs; with none, the system's. As text it is `system` or PEM, never a path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Roots(Vec<CertificateDer<'static>>);

impl Roots {
    /// A setting: `system`, PEM, or the path of a PEM file from `folder`.
    pub fn load(setting: &str, folder: &Path) -> Result<Self, String> {
        let setting = setting.trim();
        if setting == SYSTEM || setting.contains(BEGIN) {
            return setting
                .to_owned()
                .try_into()
                .map_err(|cause| format!("the PEM text {cause}"));
        }
        let path = folder.join(setting);
        read_pem_file(&path)?
            .try_into()
            .map_err(|cause| format!("{} {cause}", path.display()))
    }

    /// `None` for the system's.
    pub fn pem(&self) -> Option<String> {
        Some(self.0.iter().map(|der| pem(der)).collect()).filter(|_| !self.0.is_empty())
    }

    /// Both sets. The system's count only if neither names a CA.
    pub fn and(mut self, more: Option<&Self>) -> Self {
        self.0
            .extend(more.iter().flat_map(|more| more.0.iter().cloned()));
        self
    }

    /// The system's are read at each use: an idle agent holds none, and sees those added since it started.
    pub fn certificates(&self) -> Vec<CertificateDer<'static>> {
        match self.0.is_empty() {
            true => rustls_native_certs::load_native_certs().certs,
            false => self.0.clone(),
        }
    }

    pub(super) fn store(&self) -> RootCertStore {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.certificates());
        store
    }
}

impl TryFrom<String> for Roots {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == SYSTEM {
            return Ok(Self::default());
        }
        let found = certificates(&text)?;
        for der in &found {
            RootCertStore::empty()
                .add(der.clone())
                .map_err(|_| DAMAGED)?;
        }
        Ok(Self(found))
    }
}

impl From<Roots> for String {
    fn from(roots: Roots) -> Self {
        roots.pem().unwrap_or_else(|| SYSTEM.to_owned())
    }
}

const DAMAGED: &str = "is cut short or damaged; copy it again, from BEGIN to END";

pub fn pem(certificate: &[u8]) -> String {
    let lines: String = certificate
        .chunks(48)
        .map(|line| STANDARD.encode(line) + "\n")
        .collect();
    format!("{BEGIN} CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

pub fn read_pem_file(path: &Path) -> Result<String, String> {
    let shown = text::shorten(&path.to_string_lossy(), 200);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {shown}: {error}"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("{shown} is over 1 MiB; is this the right file?"));
    }
    text::decode(&bytes)
        .map_err(|_| format!("{shown} is not PEM text; if it is DER, convert it with openssl"))
}

/// An error is to follow the name of the text's source.
pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = pem_blocks(pem)?
        .into_iter()
        .filter(|(label, _)| label == "CERTIFICATE");
    let found: Vec<_> = found.map(|(_, der)| der.into()).collect();
    if found.is_empty() {
        Err("holds no `BEGIN CERTIFICATE` block".to_owned())
    } else {
        Ok(found)
    }
}

/// Each block's label, without its spaces, and its bytes. Unlike rustls's reader, this takes any
/// whitespace, as in PEM that was indented or put on one line.
pub fn pem_blocks(pem: &str) -> Result<Vec<(String, Vec<u8>)>, String> {
    let dense: String = pem.split_whitespace().collect();
    let block = |rest: &str| {
        let (label, rest) = rest.split_once("-----")?;
        Some((
            label.to_owned(),
            STANDARD.decode(rest.split_once("-----END")?.0).ok()?,
        ))
    };
    dense
        .split(BEGIN)
        .skip(1)
        .map(|rest| block(rest).ok_or_else(|| DAMAGED.to_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn pem_is_read_with_any_whitespace_and_never_in_part(
            der in prop::collection::vec(any::<u8>(), 1..200), gap in "[ \t\r\n\u{A0}]{0,3}", cut in 12..30_usize
        ) {
            let pem = Roots(vec![der.clone().into(); 2]).pem().unwrap();
            let read = certificates(&format!("subject=x\n{}", pem.replace('\n', &gap)));
            prop_assert_eq!(read, Ok(vec![der.into(); 2]));
            prop_assert!(certificates(&pem[..pem.len() - 10 - cut]).is_err());
        }
    }
}
