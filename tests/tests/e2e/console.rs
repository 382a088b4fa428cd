//! The console's sessions, as HTTP sees them. The `browser` suite has its pages.

use dialhome_tests::{Api, Server};
use serde_json::{Value, json};

use crate::rig::{assert_contains, text};

const OWN_PAGE: (&str, &str) = ("dialhome-console", "1");

#[test]
fn a_link_works_once_and_its_cookie_only_from_the_consoles_own_page() {
    check_sessions(&Server::start());
}

pub fn check_sessions(server: &Server) {
    let viewer = server.operator("eve", &["--role", "viewer"]);
    let browser = Api {
        key: None,
        ..server.api()
    };
    let sign_in = |body: &Value, headers: &[_]| {
        browser.call(
            "POST",
            "/v1/console/sign-in",
            headers,
            body.to_string().as_bytes(),
        )
    };
    let cookie_for = |body: &Value| {
        let head = sign_in(body, &[OWN_PAGE]).head;
        assert_contains(&head, "; path=/; secure; httponly; samesite=strict");
        format!(
            "__Host-dialhome={}",
            &head.split_once("__host-dialhome=").unwrap().1[..64]
        )
    };
    let link = server
        .cli(&["--config", "eve.toml", "console", "--print"])
        .ok()
        .line();
    let code = json!({ "code": link.strip_prefix(&format!("{}/#/link/", server.url())).unwrap() });
    sign_in(&code, &[]).expect(400);
    let cookie = cookie_for(&code);
    sign_in(&code, &[OWN_PAGE]).expect(401);

    let call = |cookie: &str, method, path| {
        browser
            .call(method, path, &[("cookie", cookie), OWN_PAGE], b"")
            .status
    };
    assert_eq!(
        browser
            .call("GET", "/v1/nodes", &[("cookie", &cookie)], b"")
            .status,
        401
    );
    let tries = [
        ("GET", "/v1/nodes"),
        ("POST", "/v1/tokens"),
        ("POST", "/v1/console/links"),
        ("POST", "/v1/console/sign-out"),
        ("GET", "/v1/nodes"),
    ];
    assert_eq!(
        tries.map(|(method, path)| call(&cookie, method, path)),
        [200, 403, 403, 204, 401]
    );

    let cookie = cookie_for(&json!({ "key": viewer.key }));
    server.cli(&["operator", "revoke", "eve"]).ok();
    assert_eq!(call(&cookie, "GET", "/v1/nodes"), 401);
    server
        .cli(&["audit", "--action", "console"])
        .prints("console.sign_in");
    assert_contains(
        &browser.get("/").head,
        "content-security-policy: default-src 'none'",
    );
}

#[test]
fn the_api_writes_the_same_boot_documents_as_the_command() {
    let server = Server::start();
    for method in ["cloud-init", "ignition", "shell"] {
        let made = server
            .api()
            .post(
                "/v1/boot-documents",
                &json!({ "method": method.replace('-', "_") }),
            )
            .expect(200);
        let printed = server.cli(&["bootstrap", method]).ok().text();
        assert_eq!(
            text(&made["text"]).lines().count(),
            printed.lines().count(),
            "{method}"
        );
        assert_contains(&made["warnings"].to_string(), "loopback");
    }
    let made = server
        .api()
        .post(
            "/v1/boot-documents",
            &json!({ "method": "guestinfo", "baked": true }),
        )
        .expect(200);
    assert_contains(text(&made["text"]), text(&made["token_id"]));
}
