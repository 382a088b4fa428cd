//! The bodies for single sign-on.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::id::{Sha256, serde_as_text};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SignInMethods {
    /// The host of the OpenID Connect provider. Null if the server has none.
    pub provider: Option<String>,
}

/// A `dialhome login` that waits for a sign-in.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CommandLogin {
    pub challenge: Sha256,
    pub port: Option<u16>,
}

/// What the browser passes to `dialhome login`: `dhl1-SECRET-PIN`.
#[derive(Clone, PartialEq, Eq)]
pub struct LoginCode {
    pub secret: [u8; 16],
    pub pin: Sha256,
}

impl fmt::Display for LoginCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "dhl1-{}-{}", hex::encode(self.secret), self.pin)
    }
}

impl FromStr for LoginCode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (secret, pin) = text.trim().strip_prefix("dhl1-")?.split_once('-')?;
            Some(Self {
                secret: hex::decode(secret).ok()?.try_into().ok()?,
                pin: pin.parse().ok()?,
            })
        };
        read().ok_or_else(|| {
            "that is not a whole sign-in code, which starts with `dhl1-`; start again".to_owned()
        })
    }
}
serde_as_text!(LoginCode);

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    #[schema(value_type = String)]
    pub code: LoginCode,
    /// The text whose SHA-256 was the sign-in's `challenge`.
    pub verifier: String,
}
