//! Text as people save it, and text that cannot be trusted.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";
const YES: [&str; 4] = ["true", "yes", "y", "on"];
const NO: [&str; 4] = ["false", "no", "n", "off"];
/// Longer text is no flag, and is not read to its end.
const MAX_FLAG_BYTES: usize = 64;

/// Reads UTF-8 or, by its byte-order mark, UTF-16; line ends become `\n`.
/// On failure, gives the good text before the first bad byte.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    // encoding_rs's own `decode` would bring the tables of all its other encodings into the agent.
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let bytes = &bytes[mark..];
    let (text, is_damaged) = match encoding.name() {
        "UTF-8" => (
            String::from_utf8_lossy(bytes).into_owned(),
            str::from_utf8(bytes).is_err(),
        ),
        name => {
            let unit = if name == "UTF-16LE" {
                u16::from_le_bytes
            } else {
                u16::from_be_bytes
            };
            let (pairs, odd) = bytes.as_chunks();
            // A byte that is left over reads as half of a surrogate pair, which is damage too.
            let units: Vec<u16> = pairs
                .iter()
                .copied()
                .map(unit)
                .chain(odd.first().map(|_| 0xD800))
                .collect();
            (
                String::from_utf16_lossy(&units),
                String::from_utf16(&units).is_err(),
            )
        }
    };
    let is_bad = |letter| letter == '\0' || (is_damaged && letter == char::REPLACEMENT_CHARACTER);
    match text.split_once(is_bad) {
        Some((good, _)) => Err(good.to_owned()),
        None => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
    }
}

/// Makes a script that was saved on Windows runnable. A script with no CRLF in its leading
/// text keeps every byte, since an archive may follow its code.
pub fn unix_script(bytes: &[u8]) -> Cow<'_, [u8]> {
    if matches!(bytes, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..])
        && let Ok(text) = decode(bytes)
    {
        return text.into_bytes().into();
    }
    let bytes = bytes.strip_prefix(UTF8_BOM).unwrap_or(bytes);
    let first_line = bytes
        .split(|byte| *byte == b'\n')
        .next()
        .unwrap_or_default();
    let is_text =
        !bytes.contains(&0) && (first_line.ends_with(b"\r") || str::from_utf8(bytes).is_ok());
    if !is_text {
        return bytes.into();
    }
    let mut unix = Vec::with_capacity(bytes.len());
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        match line.strip_suffix(b"\r\n") {
            Some(line) => unix.extend(line.iter().chain(b"\n")),
            None => unix.extend(line),
        }
    }
    unix.into()
}

/// What a text says, if it says yes or no.
pub fn flag(text: &str) -> Option<bool> {
    let text = Some(text)
        .filter(|text| text.len() <= MAX_FLAG_BYTES)?
        .trim();
    let is_among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    match text.parse::<f64>() {
        Ok(0.0) => Some(false),
        Ok(1.0) => Some(true),
        _ if is_among(NO) => Some(false),
        _ => is_among(YES).then_some(true),
    }
}

/// Whether a terminal would act on this character instead of showing it.
pub fn is_hazard(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// One line that is safe on a terminal or in a log: control characters are spelled out.
pub fn harmless(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' => safe.push('\t'),
            '\n' => safe.push_str("\\n"),
            '\r' => safe.push_str("\\r"),
            _ if character.is_ascii_control() => {
                safe.push_str(&format!("\\x{:02x}", character as u32))
            }
            _ if is_hazard(character) => safe.extend(character.escape_unicode()),
            _ => safe.push(character),
        }
    }
    safe
}

/// At most `limit` characters, with the cut marked.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        None => text.to_owned(),
        Some(_) => text
            .chars()
            .take(limit.saturating_sub(1))
            .chain(['…'])
            .collect(),
    }
}

/// The candidates that `word` could be a slip for, likeliest first.
pub fn near<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let word = shorten(word, 100).to_lowercase();
    let mut scored: Vec<(usize, &str)> = candidates
        .into_iter()
        .filter_map(|candidate| {
            let lower = shorten(candidate, 100).to_lowercase();
            let distance = strsim::osa_distance(&word, &lower);
            let related = word.len().min(lower.len()) >= 3
                && (lower.contains(&word) || word.contains(&lower));
            (distance <= word.len().div_ceil(3) || related).then_some((distance, candidate))
        })
        .collect();
    scored.sort_unstable();
    scored.dedup();
    scored
        .into_iter()
        .take(5)
        .map(|(_, candidate)| candidate)
        .collect()
}

/// Advice for a word that is not among `known`: the nearest one, or else the list.
pub fn suggest(word: &str, known: &[&str]) -> String {
    match near(word, known.iter().copied()).first() {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => "there are none".to_owned(),
        None => format!("expected one of: {}", shorten(&known.join(", "), 400)),
    }
}

/// The first ten, and how many more there are.
pub fn some_names(names: &[impl AsRef<str>]) -> String {
    const MOST: usize = 10;
    let shown = names
        .iter()
        .take(MOST)
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(", ");
    match names.len().saturating_sub(MOST) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_files_read_like_clean_ones() {
        let utf16: Vec<u8> = "\u{FEFF}a: é\r\nb\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for saved in ["\u{FEFF}a: é\r\nb\r\n".as_bytes(), &utf16] {
            assert_eq!(decode(saved).unwrap(), "a: é\nb\n");
            assert_eq!(unix_script(saved), "a: é\nb\n".as_bytes());
        }
        assert_eq!(decode(b"ok\ncaf\xE9"), Err("ok\ncaf".to_owned()));
    }

    #[test]
    fn a_script_with_an_archive_behind_it_keeps_its_bytes() {
        let script = b"#!/bin/sh\nexit\n\x00\r\n\xFF";
        assert_eq!(unix_script(script), &script[..]);
    }

    #[test]
    fn control_sequences_are_spelled_out() {
        assert_eq!(
            harmless("a\x1b[2J\r\u{9b}\u{202E}é"),
            "a\\x1b[2J\\r\\u{9b}\\u{202e}é"
        );
    }
}
