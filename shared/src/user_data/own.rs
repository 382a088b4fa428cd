//! Reads the user's own user-data, and mends or refuses what cloud-init would pass over.

use std::collections::BTreeSet;
use std::io::Read;

use crate::text;
use flate2::read::MultiGzDecoder;

use super::mime::{self, Part};
use super::{script, yaml};

pub const MAX_BYTES: u64 = 1 << 20;
const GZIP: [u8; 2] = [0x1f, 0x8b];
const CLOUD_CONFIG: &str = "text/cloud-config";
const SCRIPT: &str = "text/x-shellscript";
const BOOTHOOK: &str = "text/cloud-boothook";
const JINJA: &str = "text/jinja2";
const UNTYPED: &str = "text/plain";

/// How cloud-init tells a file's type, longest first.
const FIRST_LINES: [(&str, &str); 9] = [
    ("#cloud-config-archive", "text/cloud-config-archive"),
    ("#cloud-config-jsonp", "text/cloud-config-jsonp"),
    ("## template: jinja", JINJA),
    ("#cloud-boothook", BOOTHOOK),
    ("#cloud-config", CLOUD_CONFIG),
    ("#include-once", "text/x-include-once-url"),
    ("#part-handler", "text/part-handler"),
    ("#include", "text/x-include-url"),
    ("#!", SCRIPT),
];

#[derive(Default)]
pub struct UserDocument {
    pub parts: Vec<Part>,
    pub warnings: Vec<String>,
}

pub fn read(bytes: &[u8]) -> Result<UserDocument, String> {
    let mut room = MAX_BYTES;
    let bytes = unpack(bytes, &mut room)?;
    let text = decode(&bytes)?;
    if !is_mime(&text) {
        return Ok(UserDocument {
            parts: vec![repair(Part::new(UNTYPED, bytes))?],
            warnings: Vec::new(),
        });
    }
    let mut own = UserDocument::default();
    let mut names = BTreeSet::new();
    let mut room = MAX_BYTES;
    for (number, mut part) in (1..).zip(mime::read(text.trim_start())?) {
        let in_part = |error| format!("part {number}: {error}");
        if part.body.starts_with(&GZIP)
            && ["zip", "compress"]
                .iter()
                .any(|word| part.kind.contains(word))
        {
            part.body = unpack(&part.body, &mut room).map_err(in_part)?;
            part.kind = UNTYPED.to_owned();
        }
        let is_known = FIRST_LINES.iter().any(|(_, kind)| *kind == part.kind)
            || [UNTYPED, "text/x-not-multipart"].contains(&&*part.kind)
            || part.kind.starts_with("text/x-shellscript-per-");
        if part.body.trim_ascii().is_empty() {
            continue;
        } else if is_known {
            part = repair(part).map_err(in_part)?;
        } else {
            // Another program, or a part handler, may be its reader.
            own.warnings.push(in_part(format!(
                "cloud-init itself ignores the type {}",
                part.kind
            )));
        }
        if let Some(name) = part
            .file_name()
            .filter(|name| part.kind == SCRIPT && !names.insert(name.clone()))
        {
            return Err(in_part(format!(
                "an earlier script is also named {name}, and would be lost; rename one"
            )));
        }
        own.parts.push(part);
    }
    if own.parts.is_empty() {
        Err("all its parts are empty".to_owned())
    } else {
        Ok(own)
    }
}

fn unpack(bytes: &[u8], room: &mut u64) -> Result<Vec<u8>, String> {
    let mut plain = Vec::new();
    if bytes.starts_with(&GZIP) && bytes.len() as u64 <= *room {
        let unpacked = MultiGzDecoder::new(bytes)
            .take(*room + 1)
            .read_to_end(&mut plain);
        unpacked.map_err(|error| format!("its gzip is damaged: {error}"))?;
    } else {
        plain.extend(bytes);
    }
    *room = room
        .checked_sub(plain.len() as u64)
        .ok_or("user-data may be at most 1 MiB, unpacked")?;
    Ok(plain)
}

/// A file with Unix line ends keeps any carriage return that it holds: a script may mean it.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let mended = text::decode(bytes).map_err(|good| {
        format!(
            "line {} is not UTF-8 text; save the file as UTF-8",
            good.split('\n').count()
        )
    })?;
    Ok(match str::from_utf8(bytes) {
        Ok(text)
            if text
                .split('\n')
                .next()
                .is_some_and(|line| !line.contains('\r')) =>
        {
            text.trim_start_matches('\u{FEFF}').to_owned()
        }
        _ => mended,
    })
}

fn is_mime(text: &str) -> bool {
    let mut head = text
        .trim_start()
        .lines()
        .take_while(|line| !line.is_empty());
    kind_of(text).is_none()
        && head.any(|line| line.to_ascii_lowercase().starts_with("content-type:"))
}

fn kind_of(text: &str) -> Option<&'static str> {
    let first = text.trim_start().lines().next()?.to_ascii_lowercase();
    FIRST_LINES
        .iter()
        .find(|(start, _)| first.starts_with(start))
        .map(|(_, kind)| *kind)
}

fn repair(part: Part) -> Result<Part, String> {
    let text = decode(&part.body)?;
    if text.trim().is_empty() {
        return Err("it is empty".to_owned());
    }
    if text.contains(script::MARK) {
        return Err(
            "it holds dialhome's bootstrap already; give the file as it was before".to_owned(),
        );
    }
    let kind = match (&*part.kind, kind_of(&text)) {
        (UNTYPED | "text/x-not-multipart" | SCRIPT, Some(found))
        | (CLOUD_CONFIG, Some(found @ JINJA)) => found,
        (UNTYPED | "text/x-not-multipart", None) => return Err(no_header("its first line")),
        (declared, None) if declared.starts_with(SCRIPT) => {
            return Err(
                "a script does not run without a first line such as `#!/bin/sh`".to_owned(),
            );
        }
        (declared, _) => declared,
    };
    // The kernel wants `#!` at the very start. Without a header, the first line's indentation counts.
    let body = if kind_of(&text).is_some() {
        text.trim_start()
    } else {
        &text
    };
    match (kind, body.split_once('\n').unwrap_or_default().1) {
        (CLOUD_CONFIG, _) => yaml::check_cloud_config(&text)?,
        (JINJA, rest) if kind_of(rest).is_none() && !rest.trim_start().starts_with('{') => {
            return Err(no_header("the line after `## template: jinja`"));
        }
        _ => {}
    }
    Ok(Part {
        kind: kind.to_owned(),
        body: body.into(),
        headers: part.headers.clone(),
    })
}

fn no_header(line: &str) -> String {
    format!(
        "cloud-init would ignore it: {line} must be `#cloud-config`, `#!/bin/sh` or another header that it knows"
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn archive(parts: &[&str]) -> String {
        format!(
            "Content-Type: multipart/mixed; boundary=b\n\n--b\n{}\n--b--\n",
            parts.join("\n--b\n")
        )
    }

    #[test]
    fn a_file_from_windows_is_mended_and_a_meant_carriage_return_stays() {
        let body = |bytes: &[u8]| read(bytes).unwrap().parts.remove(0).body;
        assert_eq!(
            body(b"\xEF\xBB\xBF\r\n #!/bin/sh\r\nls\r\n"),
            b"#!/bin/sh\nls\n"
        );
        assert_eq!(body(b"\xFF\xFE#\0!\0x\0\r\0\n\0"), b"#!x\n");
        assert_eq!(body(b"#!/bin/sh\ntr -d '\r'\n"), b"#!/bin/sh\ntr -d '\r'\n");
    }

    #[test]
    fn yaml_that_cloud_init_reads_is_accepted() {
        for yaml in [
            "",
            "---\na: b\nb: a\n...\n",
            "a: &x {k: 1}\nb: *x\nc: {k: 2}\nk: !!binary |\n  AA==\n",
            "runcmd: [\n  a,\n  b\n]\n",
            "runcmd:\n  - [ sh, -c,\n  \"ls\" ]\n",
            "runcmd:\n  - \"one\n  two\"\n",
        ] {
            assert_eq!(
                read(format!("#cloud-config\n{yaml}").as_bytes()).err(),
                None,
                "{yaml}"
            );
        }
    }

    #[test]
    fn what_cloud_init_would_drop_is_refused_with_the_cause() {
        let named = "Content-Type: text/x-shellscript; name=a\n\n#!/bin/sh";
        for (text, cause) in [
            (" \n", "empty"),
            ("runcmd: [ls]\n", "its first line must be"),
            ("# cloud-config\nruncmd: [ls]\n", "its first line must be"),
            ("## template: jinja\nruncmd: [ls]\n", "the line after"),
            ("#cloud-config\nruncmd: [ls\n", "not valid YAML"),
            ("#cloud-config\n- ls\n", "line 2 is not a key"),
            ("#cloud-config\na: 1\n---\nb: 1\n", "second YAML document"),
            (
                "#cloud-config\nruncmd: [a]\nb: {c: d}\nruncmd: [b]\n",
                "line 4 has `runcmd` again",
            ),
            ("#!/bin/sh\n\0", "line 2 is not UTF-8"),
            (&"#".repeat(MAX_BYTES as usize + 1), "at most 1 MiB"),
            (
                &archive(&[named, "Content-Type: text/x-shellscript\n\nls"]),
                "part 2: a script does not run",
            ),
            (&archive(&[named, named]), "also named a"),
            (&archive(&[named, named]).replace("--b--", ""), "cut short"),
            (&archive(&[named]).replace("=b", "=c"), "no parts"),
        ] {
            let error = read(text.as_bytes()).err().unwrap_or_default();
            assert!(error.contains(cause), "{cause}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_script_survives_packing(lines in "(--|[ -~]|\n|\r|é){0,80}") {
            let body = format!("#!/bin/sh\n{lines}").into_bytes();
            let packed = mime::write(&read(&body).unwrap().parts);
            prop_assert!(packed.is_ascii());
            prop_assert_eq!(&read(packed.as_bytes()).unwrap().parts[0].body, &body);
        }

        #[test]
        fn no_archive_causes_a_panic(part in "(Content-Type: |multipart/x; boundary=|text/cloud-config|--b|b|\n|é|[ -~]){0,30}") {
            let _ = read(archive(&[&part]).as_bytes());
        }
    }
}
