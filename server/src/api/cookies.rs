//! The cookies of the console and of single sign-on.

use axum::http::{HeaderMap, HeaderName, header};

/// Another site's page cannot set a header without the leave of CORS, which this server never gives.
pub const OWN_PAGE_HEADER: &str = "dialhome-console";

pub struct Cookie {
    name: &'static str,
    terms: &'static str,
}

pub const SESSION: Cookie = Cookie {
    name: "__Host-dialhome",
    terms: "HttpOnly; SameSite=Strict",
};
/// A sign-in that is under way. It must come along when the provider's site sends the browser back.
pub const TICKET: Cookie = Cookie {
    name: "__Host-dialhome-ticket",
    terms: "HttpOnly; SameSite=Lax",
};
/// Why a sign-in has failed, for the console to show. In the address, anyone could choose the text.
pub const NOTICE: Cookie = Cookie {
    name: "__Host-dialhome-notice",
    terms: "SameSite=Lax",
};

impl Cookie {
    pub fn read<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        headers
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|line| line.to_str().ok())
            .flat_map(|line| line.split(';'))
            .find_map(|pair| pair.trim().strip_prefix(self.name)?.strip_prefix('='))
    }

    /// It lasts until the browser closes.
    pub fn set(&self, value: &str) -> (HeaderName, String) {
        let Self { name, terms } = self;
        let line = format!("{name}={value}; Path=/; Secure; {terms}");
        (header::SET_COOKIE, line)
    }

    pub fn clear(&self) -> (HeaderName, String) {
        let (name, line) = self.set("");
        (name, format!("{line}; Max-Age=0"))
    }
}

/// A session counts only in a request from the console's own page.
pub fn session(headers: &HeaderMap) -> Option<&str> {
    SESSION
        .read(headers)
        .filter(|_| headers.contains_key(OWN_PAGE_HEADER))
}
