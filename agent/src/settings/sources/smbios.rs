//! Finds settings in an SMBIOS table: systemd credentials among its OEM strings, and lists in its system fields.

use base64::Engine;

use super::{Entry, PREFIX};

const SYSTEM_FIELDS: u8 = 1;
const OEM_STRINGS: u8 = 11;
const SYSTEM_PLACE: &str = "the SMBIOS system field";

pub fn credentials(table: &[u8]) -> Vec<Entry> {
    let strings = strings(table, OEM_STRINGS);
    strings.into_iter().filter_map(credential).collect()
}

/// From each field that reads `dialhome:KEY=VALUE;KEY=VALUE;`. Proxmox can set no other part of the table.
pub fn system_fields(table: &[u8]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for field in strings(table, SYSTEM_FIELDS) {
        let field = String::from_utf8_lossy(field);
        let Some(list) = field.trim().strip_prefix("dialhome:") else {
            continue;
        };
        let damaged = |cause: &str| Entry::unreadable("", SYSTEM_PLACE.to_owned(), cause);
        let Some(list) = list.strip_suffix(';') else {
            entries.push(damaged(
                "it does not end with `;`, so the settings may be too long for it; \
                 move some to /etc/dialhome/agent.toml",
            ));
            continue;
        };
        for item in list.split(';') {
            entries.extend(match item.split_once('=') {
                Some((key, value)) => {
                    let key = key.trim();
                    Entry::new(key, format!("`{key}` in {SYSTEM_PLACE}"), value.as_bytes())
                }
                // It may be a token, and so is not quoted.
                None => Some(damaged("write each setting as KEY=VALUE;")),
            });
        }
    }
    entries
}

fn strings(mut table: &[u8], wanted: u8) -> Vec<&[u8]> {
    let mut strings = Vec::new();
    // A structure is its type, the length of its fixed part, and then strings that end with two zeros.
    while let [kind, length @ 4..=u8::MAX, ..] = *table
        && let Some(rest) = table.get(length.into()..)
        && let Some(end) = rest.windows(2).position(|pair| pair == [0, 0])
    {
        if kind == wanted {
            strings.extend(rest[..end].split(|byte| *byte == 0));
        }
        table = &rest[end + 2..];
    }
    strings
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
    fn a_system_field_holds_a_list_and_one_that_is_cut_short_gives_no_value() {
        let found = |field: &str| {
            let table =
                format!("\x01\x06\0\0\0\0QEMU\0{field}\0\0\x02\x04\0\0dialhome:name=board;\0\0");
            let entries = system_fields(table.as_bytes()).into_iter();
            Vec::from_iter(entries.map(|entry| (entry.key, entry.value)))
        };
        let field = "dialhome:labels=a=b,c=d; name = web-1 ;";
        assert_eq!(
            found(field),
            [("labels", "a=b,c=d"), ("name", "web-1")]
                .map(|(key, value)| (key.into(), Ok(value.into())))
        );
        for cut in [&field[..30], "dialhome:"] {
            assert!(matches!(&found(cut)[..], [(_, Err(cause))] if cause.contains("too long")));
        }
        assert!(
            matches!(&found("dialhome:dh1-5e;")[..], [(_, Err(cause))] if !cause.contains("5e"))
        );
        assert_eq!(found("ds=nocloud;h=web-1;"), []);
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
