//! Seals what the database must not hold in the clear, with a key that lives outside it.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use dialhome_shared::id::Sha256;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};

use crate::data_dir;

const VERSION: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the kernel gave no random bytes")]
    NoRandomness,
    #[error("a value is too large to be sealed")]
    TooLarge,
    #[error("a sealed value in the database is damaged")]
    Damaged,
}

pub struct Seal {
    key: LessSafeKey,
    pub print: String,
}

impl Seal {
    /// `known_print` is that of the key which the database has used.
    pub fn open(path: &Path, known_print: Option<&str>) -> Result<Self> {
        if known_print.is_none() && !path.exists() {
            let mut bytes = [0; 32];
            SystemRandom::new()
                .fill(&mut bytes)
                .map_err(|_| anyhow!("the kernel gave no random bytes"))?;
            data_dir::write_private(path, format!("{}\n", hex::encode(bytes)).as_bytes())?;
        }
        let shown = path.display();
        let saved = data_dir::read_if_present(path)?;
        let saved = saved.with_context(|| format!("there is no {shown}, which encrypts this database's secrets; restore it, or name it with --seal-key"))?;
        let bytes = dialhome_shared::text::decode(&saved)
            .ok()
            .and_then(|text| hex::decode(text.trim()).ok())
            .unwrap_or_default();
        let key = UnboundKey::new(&AES_256_GCM, &bytes)
            .map_err(|_| anyhow!("{shown} is not 64 hexadecimal digits"))?;
        let print = Sha256::of(&[b"dialhome seal key", &bytes[..]].concat()).to_string();
        ensure!(
            known_print.is_none_or(|known| known == print),
            "{shown} is not the key that encrypted this database's secrets"
        );
        Ok(Self {
            key: LessSafeKey::new(key),
            print,
        })
    }

    /// `purpose` must be the same when it is opened, so that one sealed value cannot stand in for another.
    pub fn seal(&self, purpose: &str, plain: &[u8]) -> Result<Vec<u8>, Error> {
        let mut nonce = [0; NONCE_LEN];
        let mut body = plain.to_vec();
        SystemRandom::new()
            .fill(&mut nonce)
            .map_err(|_| Error::NoRandomness)?;
        let sealed = self.key.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(purpose),
            &mut body,
        );
        sealed.map_err(|_| Error::TooLarge)?;
        Ok([&[VERSION][..], &nonce, &body].concat())
    }

    pub fn unseal(&self, purpose: &str, sealed: &[u8]) -> Result<Vec<u8>, Error> {
        let parts = sealed
            .strip_prefix(&[VERSION])
            .and_then(<[u8]>::split_first_chunk);
        let (nonce, body) = parts.ok_or(Error::Damaged)?;
        let mut body = body.to_vec();
        let plain = self.key.open_in_place(
            Nonce::assume_unique_for_key(*nonce),
            Aad::from(purpose),
            &mut body,
        );
        let length = plain.map_err(|_| Error::Damaged)?.len();
        body.truncate(length);
        Ok(body)
    }
}
