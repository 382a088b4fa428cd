//! The join token: one shell-safe word that carries a secret and the pin of the server's CA.

use std::fmt;
use std::str::FromStr;

use crate::id::{Sha256, serde_as_text};

const VERSION: &str = "dh1";
const BEHIND_PROXY: &str = "ca";

#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    /// Public: it is listed and logged.
    pub id: [u8; 6],
    pub secret: [u8; 16],
    pub pin: Sha256,
    /// A proxy ends TLS, so a certificate from the node's `ca` or its system's roots will do as well.
    pub behind_proxy: bool,
}

impl Token {
    pub fn id(&self) -> String {
        hex::encode(self.id)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.behind_proxy {
            format!("{BEHIND_PROXY}-")
        } else {
            String::new()
        };
        write!(
            f,
            "{VERSION}-{mark}{}-{}-{}",
            self.id(),
            hex::encode(self.secret),
            self.pin
        )
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Token({})", self.id())
    }
}

impl FromStr for Token {
    type Err = String;

    /// The errors never repeat the text, which may be most of a secret.
    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<&str> = text.trim().split('-').collect();
        let damaged = || "the token is cut short or damaged; copy the whole token from `dialhome token create`";
        match parts.as_slice() {
            [VERSION, mark @ .., id, secret, pin] if matches!(mark, [] | [BEHIND_PROXY]) => {
                Ok(Self {
                    behind_proxy: !mark.is_empty(),
                    id: hex::FromHex::from_hex(id).map_err(|_| damaged())?,
                    secret: hex::FromHex::from_hex(secret).map_err(|_| damaged())?,
                    pin: pin.parse().map_err(|_| damaged())?,
                })
            }
            [VERSION, ..] => Err(damaged().to_owned()),
            _ => Err(format!(
                "this is not a join token, which starts with `{VERSION}-`; `dialhome token create` makes one"
            )),
        }
    }
}
serde_as_text!(Token);
