//! Serves the console's files, which are built into the program. Its pages use only the public API.

use axum::http::header;
use axum::{Router, routing};

/// No inline script or style, nothing from elsewhere, and no way to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../console/", $name)))),*] };
}

pub fn router() -> Router {
    let files = files![
        "index.html",
        "console.css",
        "icon.svg",
        "js/main.js",
        "js/api.js",
        "js/dom.js",
        "js/format.js",
        "js/charts.js",
        "js/parts.js",
        "js/fleet.js",
        "js/node.js",
        "js/runs.js",
        "js/run.js",
        "js/output.js",
        "js/command.js",
        "js/add.js",
        "js/tokens.js",
        "js/audit.js",
        "js/sign-in.js"
    ];
    files
        .into_iter()
        .fold(Router::new(), |router, (name, text)| {
            let (path, kind) = match name.rsplit('.').next() {
                Some("html") => ("/".to_owned(), "text/html; charset=utf-8"),
                Some("css") => (format!("/console/{name}"), "text/css; charset=utf-8"),
                Some("svg") => (format!("/console/{name}"), "image/svg+xml"),
                _ => (format!("/console/{name}"), "text/javascript; charset=utf-8"),
            };
            let headers = [
                (header::CONTENT_TYPE, kind),
                (header::CONTENT_SECURITY_POLICY, POLICY),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (header::REFERRER_POLICY, "no-referrer"),
                (header::CACHE_CONTROL, "no-cache"),
            ];
            router.route(&path, routing::get(async move || (headers, text)))
        })
}
