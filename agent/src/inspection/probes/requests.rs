//! Asks a URL again for its status, if the step's request was a plain GET.

use dialhome_shared::causes::Observation;
use dialhome_shared::causes::Problem::*;
use dialhome_shared::causes::subjects::{self, Endpoint};
use dialhome_shared::http_client::Request;
use dialhome_shared::units::Span;

use super::case::Case;
use crate::inspection::scene::MASK;

const PATIENCE_MS: u64 = 800;
/// The flags of curl and wget that change nothing about what is asked, or of whom. The long ones go by their starts.
const PLAIN_CURL: &str = "fsSLOoJk#vqmw46";
const PLAIN_WGET: &str = "qOPNnvctT46";
const PLAIN_LONG: &str = "fail silent show- location output remote- retry max-time connect-timeout proto tlsv quiet no-progress progress \
    insecure noproxy create-dirs timeout tries no-verbose no-check ca directory-prefix write-out compressed";
const OTHER_WAYS: [&str; 4] = ["-unix-socket", "--connect-to", "--resolve", "--interface"];

pub fn fetches<'a>(case: &Case<'a>) -> Vec<&'a str> {
    let transcript = &case.scene.request.transcript;
    ["curl", "wget"]
        .map(|program| transcript.calls_of(program))
        .concat()
}

/// The URL does not say where such a call went.
pub fn takes_another_way(call: &str) -> bool {
    OTHER_WAYS.iter().any(|flag| call.contains(flag))
}

fn is_plain_get(call: &str) -> bool {
    let letters = if call.starts_with("curl") {
        PLAIN_CURL
    } else {
        PLAIN_WGET
    };
    let own = call.split('|').next().unwrap_or(call);
    let words = subjects::words(own.split("&&").next().unwrap_or(own));
    let mut flags = words.into_iter().filter_map(|word| word.strip_prefix('-'));
    flags.all(|flag| match flag.strip_prefix('-') {
        Some(long) => PLAIN_LONG.split(' ').any(|plain| long.starts_with(plain)),
        // `-O-` and `-o/tmp/a` carry their values.
        None => flag
            .chars()
            .take_while(|letter| !"-/.".contains(*letter))
            .all(|letter| letters.contains(letter)),
    })
}

/// Whether a command has this short flag, perhaps among others, or this long one.
pub fn has_flag(call: &str, short: char, long: &str) -> bool {
    let mut words = call.split(' ').take_while(|word| *word != "|");
    words.any(|word| {
        word.starts_with(long)
            || word.starts_with('-') && !word.starts_with("--") && word.contains(short)
    })
}

/// It reads no body, and follows no redirect. `None` if it may not be sent, or tells nothing.
pub fn head(case: &Case, url: &Endpoint) -> Result<Option<String>, Observation> {
    let calls = fetches(case);
    let is_fetcher = !calls.is_empty() || case.says("fetch");
    let is_whole = !url.is_private && !url.path.contains(['$', '{']) && !url.path.contains(MASK);
    if !(calls.into_iter().all(is_plain_get)
        && is_fetcher
        && is_whole
        && url.scheme.starts_with("http"))
    {
        return Ok(None);
    }
    let patience = Span(case.scene.time(PATIENCE_MS).as_millis() as u64);
    let request = Request {
        method: "HEAD".to_owned(),
        uses_proxy: false,
        follows_redirects: false,
        connect_patience: patience,
        answer_patience: patience,
        ..Request::get(&url.url(), &[])
    };
    let Ok(answer) = request.send() else {
        return Ok(None);
    };
    let status = answer.status();
    let problem = match status.as_u16() {
        200..=299 => return Ok(Some(format!("{} answers {status} now", url.url()))),
        300..=399 => Redirected,
        404 | 410 => HttpNotFound,
        401 | 403 => HttpDenied,
        429 => HttpLimited,
        _ => HttpFailed,
    };
    // A server may treat a HEAD differently, and a program that follows a redirect has failed further on.
    let is_of_status = case.suspect.problem.code() == HttpFailed.code();
    let names_status = case.suspect.place.is_some() && is_of_status;
    let agrees = match problem {
        Redirected => !is_of_status || case.suspect.problem == Redirected,
        _ => {
            ![405, 501].contains(&status.as_u16())
                && (!names_status || case.suspect.line.contains(status.as_str()))
        }
    };
    match agrees {
        true => Err(Observation::new(
            problem,
            &url.url(),
            is_of_status || matches!(problem, Redirected | HttpNotFound),
            format!("asked again with HEAD, it answers {status}"),
        )),
        false => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_flags_leave_a_request_plain() {
        for plain in [
            "curl -fsSLo /tmp/a URL | sh -x",
            "wget -qO- URL",
            "curl --retry 3 URL && rm -r a",
        ] {
            assert!(is_plain_get(plain), "{plain}");
        }
        for other in [
            "curl -fsSd x=1 URL",
            "curl -b a=1 URL",
            "curl -T a URL",
            "wget --post-data=a URL",
            "curl -K a",
        ] {
            assert!(!is_plain_get(other), "{other}");
        }
    }
}
