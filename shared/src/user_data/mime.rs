//! Reads and writes the MIME archives that hold several pieces of user-data.

use crate::id::Sha256;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mailparse::ParsedMail;

/// The parser recurses, and takes time for each level.
const MAX_ARCHIVES: usize = 32;
/// These describe how a part was packed, which is decided anew.
const PACKING: [&str; 4] = [
    "content-type",
    "content-transfer-encoding",
    "content-length",
    "mime-version",
];

#[derive(Clone)]
pub struct Part {
    /// The media type, in lower case.
    pub kind: String,
    /// Such as the file name, which orders scripts, and `Merge-Type`.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Part {
    pub fn new(kind: &str, body: Vec<u8>) -> Self {
        Self {
            kind: kind.to_owned(),
            headers: Vec::new(),
            body,
        }
    }

    pub fn file_name(&self) -> Option<String> {
        let (_, value) = self
            .headers
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case("content-disposition"))?;
        mailparse::parse_content_disposition(value)
            .params
            .remove("filename")
    }
}

/// The innermost parts, decoded and in order.
pub fn read(text: &str) -> Result<Vec<Part>, String> {
    if text.to_ascii_lowercase().matches("multipart/").count() > MAX_ARCHIVES {
        return Err(format!(
            "it holds more than {MAX_ARCHIVES} MIME archives; make it one"
        ));
    }
    let archive = mailparse::parse_mail(text.as_bytes())
        .map_err(|error| format!("its MIME is damaged: {error}"))?;
    let mut parts = Vec::new();
    flatten(&archive, &mut parts)?;
    Ok(parts)
}

fn flatten(mail: &ParsedMail<'_>, parts: &mut Vec<Part>) -> Result<(), String> {
    if mail.ctype.mimetype.starts_with("multipart/") {
        let boundary = mail
            .ctype
            .params
            .get("boundary")
            .filter(|_| !mail.subparts.is_empty());
        let boundary =
            boundary.ok_or("its MIME has no parts; check the boundary in its Content-Type")?;
        if !String::from_utf8_lossy(mail.raw_bytes).contains(&format!("--{boundary}--")) {
            return Err(format!(
                "its MIME lacks the last line, `--{boundary}--`; is it cut short?"
            ));
        }
        return mail
            .subparts
            .iter()
            .try_for_each(|part| flatten(part, parts));
    }
    let body = mail
        .get_body_raw()
        .map_err(|error| format!("part {} is damaged: {error}", parts.len() + 1))?;
    let mut part = Part::new(&mail.ctype.mimetype, body);
    let kept = mail
        .headers
        .iter()
        .filter(|header| !PACKING.contains(&&*header.get_key().to_ascii_lowercase()));
    part.headers = kept
        .map(|header| {
            (
                header.get_key(),
                String::from_utf8_lossy(header.get_value_raw()).into(),
            )
        })
        .collect();
    if let (None, Some(name)) = (part.file_name(), mail.ctype.params.get("name")) {
        part.headers.insert(
            0,
            (
                "Content-Disposition".into(),
                format!("attachment; filename={name:?}"),
            ),
        );
    }
    parts.push(part);
    Ok(())
}

pub fn write(parts: &[Part]) -> String {
    let parts: Vec<String> = parts.iter().map(write_part).collect();
    // No text holds its own hash.
    let boundary: String = Sha256::of(parts.concat().as_bytes())
        .to_string()
        .chars()
        .take(32)
        .collect();
    let parts: String = parts
        .iter()
        .map(|part| format!("--{boundary}\n{part}\n"))
        .collect();
    format!(
        "Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n\n{parts}--{boundary}--\n"
    )
}

fn write_part(
    Part {
        kind,
        headers,
        body,
    }: &Part,
) -> String {
    let mut text = format!("Content-Type: {kind}\n");
    text.extend(
        headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\n")),
    );
    // cloud-init garbles anything but ASCII in a part that is not encoded.
    if body
        .iter()
        .all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\t'))
    {
        return text + "\n" + &String::from_utf8_lossy(body);
    }
    text += "Content-Transfer-Encoding: base64\n\n";
    text.extend(body.chunks(57).map(|line| STANDARD.encode(line) + "\n"));
    text
}
