//! Settings that a hypervisor hands to the machine, one key at a time.

pub mod credentials;
pub mod guestinfo;
mod smbios;

use dialhome_shared::text;

/// The token is first: whatever was set together with it is then read after it, never missed.
pub const KEYS: [&str; 11] = [
    "token",
    "server",
    "name",
    "labels",
    "proxy",
    "no_proxy",
    "ca",
    "ip",
    "gateway",
    "dns",
    "interface",
];
const PREFIX: &str = "dialhome.";
/// VMware's limit on a value. Credentials are held to it too.
const MAX_VALUE_BYTES: usize = 64 << 10;

#[derive(Clone, PartialEq)]
pub struct Entry {
    /// Empty where a whole place cannot be read.
    pub key: String,
    /// Where it was found, in the operator's words.
    pub place: String,
    pub value: Result<String, String>,
}

impl Entry {
    /// None for a blank value, or the `---` that stands for one, since a guest cannot delete a key.
    pub fn new(key: &str, place: String, bytes: &[u8]) -> Option<Self> {
        let value = match text::decode(bytes) {
            _ if bytes.len() > MAX_VALUE_BYTES => Err("it is longer than 64 KiB".to_owned()),
            Ok(text) if matches!(text.trim(), "" | "---") => return None,
            Ok(text) => Ok(text.trim().to_owned()),
            Err(_) => Err("it is not UTF-8 text".to_owned()),
        };
        Some(Self {
            key: key.to_owned(),
            place,
            value,
        })
    }

    fn unreadable(key: &str, place: String, cause: impl ToString) -> Self {
        Self {
            key: key.to_owned(),
            place,
            value: Err(cause.to_string()),
        }
    }
}
