//! An OpenPGP public key as people save it, in the one form that apt and rpm both read.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::text;

const BEGIN: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
const END: &str = "-----END PGP PUBLIC KEY BLOCK-----";
const DAMAGED: &str = "is cut short or damaged; copy it again, from BEGIN to END";

/// An error is to follow the name of the key's source.
pub fn armored_key(saved: &[u8]) -> Result<String, String> {
    if is_public_key(saved) {
        return Ok(armor(saved));
    }
    let text = text::decode(saved).unwrap_or_default();
    if text.contains("PRIVATE KEY") {
        return Err(
            "is a private key; give the public one, from `gpg --export --armor`".to_owned(),
        );
    }
    let blocks = text.split(BEGIN).skip(1).map(|rest| {
        let lines = rest.split_once(END)?.0.lines().map(str::trim);
        let (sum, data): (Vec<&str>, Vec<&str>) = lines
            .filter(|line| !line.contains(':'))
            .partition(|line| line.starts_with('=') && line.len() == 5);
        let key = STANDARD.decode(data.concat()).ok()?;
        let is_whole = sum.iter().all(|sum| *sum == checksum(&key));
        (is_whole && is_public_key(&key)).then(|| armor(&key))
    });
    match blocks.collect::<Option<String>>() {
        Some(keys) if keys.is_empty() => Err("is not an OpenPGP public key".to_owned()),
        keys => keys.ok_or_else(|| DAMAGED.to_owned()),
    }
}

/// By the tag of its first packet, in the old format or the new.
fn is_public_key(bytes: &[u8]) -> bool {
    matches!(bytes, [0x98..=0x9A | 0xC6, _, _, ..])
}

fn armor(key: &[u8]) -> String {
    let lines: String = key
        .chunks(48)
        .map(|line| STANDARD.encode(line) + "\n")
        .collect();
    format!("{BEGIN}\n\n{lines}{}\n{END}\n", checksum(key))
}

/// The CRC-24 of RFC 4880, as its line.
fn checksum(key: &[u8]) -> String {
    let sum = key.iter().fold(0x00B7_04CE_u32, |sum, byte| {
        (0..8).fold(sum ^ u32::from(*byte) << 16, |sum, _| {
            sum << 1
                ^ if sum & 0x0080_0000 == 0 {
                    0
                } else {
                    0x0186_4CFB
                }
        })
    });
    format!("={}", STANDARD.encode(&sum.to_be_bytes()[1..]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_checksum_is_that_of_the_standard() {
        assert_eq!(
            checksum(b"123456789"),
            format!("={}", STANDARD.encode([0x21, 0xCF, 0x02]))
        );
    }

    proptest! {
        #[test]
        fn a_key_reads_the_same_however_it_is_saved(rest in prop::collection::vec(any::<u8>(), 60..300), line in 2..4_usize) {
            let binary = [&[0x99][..], &rest].concat();
            let clean = armored_key(&binary).unwrap();
            let pasted = clean.replacen('\n', "\nVersion: 1\n", 1).replace('\n', " \r\n  ");
            prop_assert_eq!(armored_key(format!("\u{FEFF}A key:\n{pasted}").as_bytes()), Ok(clean.clone()));
            let mut lines: Vec<&str> = clean.lines().collect();
            lines.remove(line);
            prop_assert_eq!(armored_key(lines.join("\n").as_bytes()), Err(DAMAGED.to_owned()));
        }
    }
}
