//! Random bytes and IDs.

use ring::rand::{SecureRandom, SystemRandom};

use super::error::{Error, Result};

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| Error::Unavailable("the kernel gave no random bytes".to_owned()))?;
    Ok(bytes)
}

pub fn new_id(prefix: &str) -> Result<String> {
    Ok(format!("{prefix}{}", hex::encode(random::<6>()?)))
}
