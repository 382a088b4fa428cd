//! Says why a certificate was not accepted, and what to do about it.

use rustls::pki_types::UnixTime;
use rustls::{CertificateError, Error};

use super::Trust;
use crate::text;
use crate::units::Time;

/// A certificate that ran out longer ago than this would have been noticed; the clock is the likelier fault.
const LONG_AGO_SECONDS: u64 = 2 * 365 * 86_400;

pub struct CertificateFault {
    pub saw: String,
    pub advice: &'static str,
}

/// The fault of the certificate, if that is what a handshake failed on.
pub fn certificate_fault(error: &std::io::Error) -> Option<&CertificateError> {
    match error.get_ref()?.downcast_ref()? {
        Error::InvalidCertificate(fault) => Some(fault),
        _ => None,
    }
}

pub fn date(time: UnixTime) -> Time {
    Time(
        i64::try_from(time.as_secs())
            .unwrap_or(i64::MAX)
            .saturating_mul(1000),
    )
}

impl Trust {
    pub fn explain(&self, fault: &CertificateError) -> CertificateFault {
        const SET_THE_CLOCK: &str = "set this machine's clock";
        let Some(roots) = &self.roots else {
            return CertificateFault {
                saw: "wrong pin: its certificate is not from the CA that the token names"
                    .to_owned(),
                advice: "the token is for another server, or something in between terminates TLS; \
                         if that is your proxy, start the server with --proxy-ca and use a new token",
            };
        };
        let (saw, advice) = match fault {
            CertificateError::UnknownIssuer | CertificateError::BadSignature => match roots.pem() {
                Some(_) => (
                    "unknown issuer: its certificate is not from the CA that was given".to_owned(),
                    "check `ca`, and that the proxy sends its whole chain",
                ),
                None if roots.store().is_empty() => (
                    "unknown issuer: this machine has no CA certificates".to_owned(),
                    "install ca-certificates, or set `ca`",
                ),
                None => (
                    "unknown issuer: its certificate is not from a CA that this machine trusts"
                        .to_owned(),
                    "set `ca` to the proxy's CA, and check that the proxy sends its whole chain",
                ),
            },
            CertificateError::NotValidForNameContext {
                expected,
                presented,
            } => (
                format!(
                    "wrong name: its certificate is for {}, not {}",
                    names(presented),
                    expected.to_str()
                ),
                "dial a name that it has, or add this one to its subjectAltName",
            ),
            CertificateError::NotValidYetContext { time, not_before } => (
                format!(
                    "wrong clock: it is {} here, and its certificate starts at {}",
                    day(*time),
                    date(*not_before)
                ),
                SET_THE_CLOCK,
            ),
            CertificateError::ExpiredContext { time, not_after } => {
                let dates = format!(
                    "it is {} here, and its certificate ended at {}",
                    day(*time),
                    date(*not_after)
                );
                match time.as_secs().saturating_sub(not_after.as_secs()) > LONG_AGO_SECONDS {
                    true => (
                        format!("wrong clock: {dates}"),
                        "set this machine's clock; if it is right, renew the certificate",
                    ),
                    false => (
                        format!("expired certificate: {dates}"),
                        "renew the proxy's certificate; if that date is wrong, set the clock",
                    ),
                }
            }
            // rustls passes this one on without a type of its own.
            other if other.to_string().contains("CaUsedAsEndEntity") => (
                "its certificate is a CA's, not a server's".to_owned(),
                "make it with basicConstraints=CA:FALSE, or have the CA sign one for the proxy",
            ),
            other => (
                format!("bad certificate: {other}"),
                "check the proxy's certificate",
            ),
        };
        CertificateFault { saw, advice }
    }
}

/// Without the hour, so that a finding stays the same from one dial to the next.
fn day(time: UnixTime) -> String {
    date(time).to_string().chars().take(10).collect()
}

/// rustls gives each name like `DnsName("a.example")` or `IpAddress(::1)`.
pub fn names(presented: &[String]) -> String {
    let bare = presented.iter().map(|name| {
        name.split_once('(')
            .map_or(&**name, |(_, rest)| rest.trim_matches(['"', ')']))
    });
    match bare.collect::<Vec<_>>().join(", ") {
        list if list.is_empty() => "no name".to_owned(),
        list => text::harmless(&text::shorten(&list, 200)),
    }
}
