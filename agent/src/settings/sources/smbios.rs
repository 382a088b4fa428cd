//! Finds systemd credentials among the OEM strings of an SMBIOS table.

use base64::Engine;

use super::{Entry, PREFIX};

const OEM_STRINGS: u8 = 11;

pub fn credentials(mut table: &[u8]) -> Vec<Entry> {
    let mut entries = Vec::new();
    // A structure is its type, the length of its fixed part, and then strings that end with two zeros.
    while let [kind, length @ 4..=u8::MAX, ..] = *table
        && let Some(rest) = table.get(length.into()..)
        && let Some(end) = rest.windows(2).position(|pair| pair == [0, 0])
    {
        if kind == OEM_STRINGS {
            entries.extend(rest[..end].split(|byte| *byte == 0).filter_map(credential));
        }
        table = &rest[end + 2..];
    }
    entries
}

fn credential(string: &[u8]) -> Option<Entry> {
    let equals = string.iter().position(|byte| *byte == b'=')?;
    let (form, name) = str::from_utf8(&string[..equals]).ok()?.split_once(':')?;
    let key = name.strip_prefix(PREFIX)?;
    let place = format!("SMBIOS credential {name}");
    let value = &string[equals + 1..];
    match form {
        "io.systemd.credential" => Entry::new(key, place, value),
        "io.systemd.credential.binary" => {
            match base64::engine::general_purpose::STANDARD.decode(value) {
                Ok(bytes) => Entry::new(key, place, &bytes),
                Err(_) => Some(Entry::unreadable(key, place, "it is not base64")),
            }
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[u8] = b"\x01\x06\0\0\0\0io.systemd.credential:dialhome.name=not-oem\0\0\x20\x04\0\0\0\0\
        \x0b\x05\0\0\x04io.systemd.credential:dialhome.labels=a=b\0io.systemd.credential:other=1\0\
        io.systemd.credential.binary:dialhome.name=d2ViLTEK\0io.systemd.credential.binary:dialhome.ca=!\0\0";

    #[test]
    fn plain_and_binary_credentials_are_read_from_oem_strings_alone() {
        let found: Vec<String> = credentials(TABLE)
            .iter()
            .map(|entry| format!("{} {:?}", entry.key, entry.value))
            .collect();
        assert_eq!(
            found,
            [
                r#"labels Ok("a=b")"#,
                r#"name Ok("web-1")"#,
                r#"ca Err("it is not base64")"#
            ]
        );
    }

    #[test]
    fn a_damaged_table_yields_no_more_than_a_whole_one() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..5000 {
            let mut table = TABLE[..random.usize(1..=TABLE.len())].to_vec();
            let at = random.usize(..table.len());
            table[at] = random.u8(..);
            assert!(credentials(&table).len() <= 4);
        }
    }
}
