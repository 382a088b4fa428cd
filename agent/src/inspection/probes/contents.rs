//! What a file really is, by its first bytes.

use std::path::Path;

use dialhome_shared::causes::Problem::*;
use dialhome_shared::units::Size;

use super::case::{Case, Probed, confirmed};
use crate::inspection::files::start_of;

pub const WEB_PAGE: &str = "a web page";
const KINDS: [(&[u8], &str); 12] = [
    (b"\x1f\x8b", "gzip data"),
    (b"\xfd7zXZ", "xz data"),
    (b"BZh", "bzip2 data"),
    (b"\x28\xb5\x2f\xfd", "zstd data"),
    (b"PK\x03\x04", "a zip archive"),
    (b"\x7fELF", "a Linux program"),
    (b"\xcf\xfa\xed\xfe", "a macOS program"),
    (b"MZ", "a Windows program"),
    (b"!<arch>", "a deb"),
    (b"\xed\xab\xee\xdb", "an rpm"),
    (b"-----BEGIN", "PEM or armored text"),
    (b"#!", "a script"),
];

pub fn kind_of(start: &[u8]) -> &'static str {
    let text = String::from_utf8_lossy(&start[..start.len().min(200)])
        .trim_start()
        .to_ascii_lowercase();
    let is_page = ["<!doctype html", "<html", "404", "not found", "<a href"]
        .iter()
        .any(|sign| text.starts_with(sign))
        || text.starts_with("<?xml") && text.contains("<error>");
    match KINDS.iter().find(|(magic, _)| start.starts_with(magic)) {
        Some((_, kind)) => kind,
        None if is_page => WEB_PAGE,
        None if start.is_empty() => "empty",
        None if start.get(257..262) == Some(b"ustar") => "a tar that is not compressed",
        None if start.contains(&0) => "data of an unknown kind",
        None => "text",
    }
}

/// If it is text as Windows saves it.
pub fn windows_text(path: &Path, start: &[u8]) -> Option<Probed> {
    let mark = start
        .starts_with(b"\xEF\xBB\xBF")
        .then_some("it starts with a byte order mark");
    let ends = (start.windows(2).any(|pair| pair == b"\r\n") && !start.contains(&0))
        .then_some("its lines end in CRLF");
    Some(confirmed(
        WindowsText,
        &path.to_string_lossy(),
        mark.or(ends)?.to_owned(),
    ))
}

pub fn probe(case: &Case) -> Probed {
    let problem = case.suspect.problem;
    let mut files = case.paths();
    files.extend(
        case.suspect
            .line
            .split(": ")
            .next()
            .map(|speaker| case.scene.path(speaker)),
    );
    let is_in_line = files.len();
    files.extend(case.scene.named_paths());
    let fetched = matches!(problem, NotWhatIsExpected | WebPage | Checksum);
    let mut kinds = Vec::new();
    for (place, file) in files.iter().enumerate().filter(|(_, file)| file.is_file()) {
        let start = start_of(file, 4096);
        let kind = kind_of(&start);
        let size = Size(file.metadata().map_or(0, |file| file.len()));
        let described = format!("{} is {kind}, of {size}", file.display());
        if kind == WEB_PAGE && (fetched || place < is_in_line) {
            return confirmed(WebPage, &file.to_string_lossy(), described);
        }
        // Most readers of settings take such files, but no shell does, and no reader of keys.
        let minds = problem == WindowsText
            || place < is_in_line && matches!(problem, SyntaxError | NotWhatIsExpected);
        if let Some(found) = windows_text(file, &start).filter(|_| minds) {
            return found;
        }
        if problem == NotWhatIsExpected
            && !kinds.contains(&described)
            && !kind.contains("program")
            && kind != "a script"
        {
            kinds.push(described);
        }
    }
    let proxy = case.scene.proxies().into_iter().next().filter(|_| fetched);
    kinds.extend(proxy.map(|proxy| {
        format!(
            "the step fetches through the proxy {}, which may have kept an older file",
            proxy.authority()
        )
    }));
    case.unconfirmed(&kinds.join("\n"))
}
