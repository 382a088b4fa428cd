//! Decides where a redirect leads.

use ureq::Body;
use ureq::http::{Response, Uri};

use super::header;
use crate::text;
use crate::url::without_query;

/// `None` if the answer is no redirect.
pub fn target(from: &Uri, answer: &Response<Body>) -> Option<Result<Uri, String>> {
    let is_redirect = matches!(answer.status().as_u16(), 301..=303 | 307 | 308);
    let location = header(answer, "location").filter(|_| is_redirect)?;
    Some(resolve(from, location).map_err(|fault| {
        let shown = text::shorten(without_query(location), 200);
        format!("it redirects to {shown}, {fault}")
    }))
}

fn resolve(from: &Uri, location: &str) -> Result<Uri, &'static str> {
    let location = location
        .split('#')
        .next()
        .unwrap_or_default()
        .replace(' ', "%20");
    let scheme = from.scheme_str().unwrap_or_default();
    let host = from.authority().map_or("", |authority| authority.as_str());
    let folder = from
        .path()
        .rsplit_once('/')
        .map_or("", |(folder, _)| folder);
    let has_scheme = location
        .split(['/', '?'])
        .next()
        .is_some_and(|start| start.contains(':'));
    let whole = match location.as_bytes() {
        _ if has_scheme => location,
        [b'/', b'/', ..] => format!("{scheme}:{location}"),
        [b'/', ..] => format!("{scheme}://{host}{location}"),
        [b'?', ..] => format!("{scheme}://{host}{}{location}", from.path()),
        _ => format!("{scheme}://{host}{folder}/{location}"),
    };
    let next: Uri = whole.parse().map_err(|_| "which is not a URL")?;
    match (scheme, next.scheme_str()) {
        (_, Some("https")) | ("http", Some("http")) => Ok(next),
        (_, Some("http")) => Err("which is not HTTPS; to allow that, name that URL itself"),
        _ => Err("which is not HTTP"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_counts_from_the_url_that_gave_it() {
        let from: Uri = "https://a:1/b/c?d".parse().unwrap();
        for (location, expected) in [
            ("https://e/f#g", "https://e/f"),
            ("//e/f", "https://e/f"),
            ("/e?f=h://i", "https://a:1/e?f=h://i"),
            ("?e", "https://a:1/b/c?e"),
            ("e f", "https://a:1/b/e%20f"),
        ] {
            assert_eq!(resolve(&from, location).unwrap(), expected);
        }
        for location in ["http://a/b", "file:///etc/shadow", "ftp://a/b"] {
            assert!(resolve(&from, location).is_err(), "{location}");
        }
    }
}
