//! A CA of an operator's own, and the certificates that it signs.

use std::time::{Duration, SystemTime};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::Folder;

pub struct Ca {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: Folder,
}

impl Default for Ca {
    fn default() -> Self {
        Self::new()
    }
}

impl Ca {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, "An operator's CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let folder = Folder::new();
        folder.write("ca.pem", issuer.pem());
        Self { issuer, folder }
    }

    pub fn file(&self) -> String {
        self.folder.path("ca.pem")
    }

    /// The path of a file with a certificate for `name` and its key.
    pub fn sign(&self, name: &str, last_year: i32) -> String {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        self.write(name, &params)
    }

    /// The same, for one that lasts this long from now.
    pub fn sign_for(&self, name: &str, lifetime: Duration) -> String {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.not_after = (SystemTime::now() + lifetime).into();
        self.write(name, &params)
    }

    fn write(&self, name: &str, params: &CertificateParams) -> String {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        self.folder.write(
            &format!("{name}-{}.pem", params.not_after.unix_timestamp()),
            certificate.pem() + &key.serialize_pem(),
        )
    }
}
