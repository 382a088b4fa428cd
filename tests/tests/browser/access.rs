//! Signing in and out, and roles.

use crate::signed_in;

#[test]
fn a_key_signs_in_with_its_role_until_it_is_revoked() {
    signed_in(|server, browser| {
        assert_eq!(browser.eval("document.cookie + location.hash"), "#/");
        assert_eq!(
            browser.eval("fetch('/v1/nodes').then(answer => answer.status)"),
            401
        );
        let viewer = server.operator("ana", &["--role", "viewer"]);
        browser.click("Sign out");
        browser.fill("key", "wrong");
        browser.press("\r");
        browser.sees(".problem", "key");
        browser.inspect("sign-in");
        browser.fill("key", &viewer.key.unwrap());
        browser.press("\r");
        browser.sees("header", "ana · viewer");
        assert_eq!(
            browser.eval("document.querySelector('nav').innerText"),
            "Fleet\nRuns"
        );
        browser.press("gl");
        browser.sees("main", "not for the role viewer");
        browser.press("gf");
        server.cli(&["operator", "revoke", "ana"]).ok();
        browser.sees("h1", "Sign in");

        browser.fill(
            "key",
            &server
                .operator("ci", &["--role", "provisioner"])
                .key
                .unwrap(),
        );
        browser.press("\r");
        browser.fill("name", "web-1");
        browser.press("\r");
        browser.sees("pre", "#cloud-config");
        browser.press("ga");
        browser.sees("h1", "Add a machine");
    });
}

#[test]
fn a_link_signs_in_once() {
    signed_in(|server, browser| {
        let link = server.cli(&["console", "--print"]).ok().line();
        browser.click("Sign out");
        browser.sees("h1", "Sign in");
        browser.open(&link);
        browser.click("Sign out");
        browser.sees("h1", "Sign in");
        browser.open(&link);
        browser.sees(".problem", "link");
    });
}
