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
        "run.css",
        "icon.svg",
        "js/add.js",
        "js/api.js",
        "js/arrival.js",
        "js/audit.js",
        "js/banners.js",
        "js/charts.js",
        "js/command.js",
        "js/dom.js",
        "js/drift.js",
        "js/filters.js",
        "js/findings.js",
        "js/fleet.js",
        "js/format.js",
        "js/health.js",
        "js/inventory.js",
        "js/labels.js",
        "js/main.js",
        "js/node-actions.js",
        "js/node.js",
        "js/pacing.js",
        "js/parts.js",
        "js/reach.js",
        "js/revoke-token.js",
        "js/run/heading.js",
        "js/run/log.js",
        "js/run/page.js",
        "js/run/stage.js",
        "js/run/step.js",
        "js/run/summary.js",
        "js/run/terminal.js",
        "js/runs.js",
        "js/schedules.js",
        "js/session.js",
        "js/sign-in.js",
        "js/timeline.js",
        "js/tokens.js",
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
