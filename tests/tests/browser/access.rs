//! Signing in and out, and roles.

use dialhome_tests::wait_until;
use serde_json::json;

use crate::rig::{assert_lacks, go, signed_in};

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
            "Fleet\nRuns\nDrift\nSchedules\nInventory"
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

#[test]
fn a_used_link_leaves_one_who_is_signed_in_signed_in() {
    signed_in(|server, browser| {
        let link = server.cli(&["console", "--print"]).ok().line();
        browser.open(&link);
        browser.wait_for("location.hash == '#/'");
        wait_until("the link is used", || {
            server
                .cli(&["audit", "--action", "console.sign_in", "--json"])
                .json()[1]
                .is_object()
        });
        // In this page, and in a fresh one.
        for _ in 0..2 {
            browser.open(&link);
            browser.sees("#notice", "You are still signed in as admin");
            browser.sees("#notice", "this link has been used");
            browser.sees("h1", "Fleet");
            browser.sees(".who", "admin");
            browser.new_tab();
        }
    });
}

#[test]
fn every_tab_shows_who_is_acting() {
    signed_in(|server, browser| {
        let key = server.operator("ana", &["--role", "viewer"]).key.unwrap();
        let link = server
            .cli(&["--config", "ana.toml", "console", "--print"])
            .ok()
            .line();
        // This page asks the server for nothing by itself.
        go(browser, "add");
        browser.sees("h1", "Add a machine");
        let first = browser.new_tab();
        browser.open(&link);
        browser.sees(".who", "ana · viewer");

        let second = std::mem::replace(&mut browser.tab, first.clone());
        browser.sees(".who", "ana · viewer");
        browser.sees("#notice", "Another tab has signed in as ana");
        browser.sees("main", "not for the role viewer");
        browser.click("Sign out");

        browser.tab = second;
        browser.sees("h1", "Sign in");
        browser.fill("key", &key);
        browser.press("\r");
        browser.tab = first;
        browser.sees(".who", "ana · viewer");
    });
}

#[test]
fn one_steady_banner_stays_until_the_server_is_back() {
    signed_in(|server, browser| {
        let _agent = server.join("web-1");
        // A finished step has loops that ask for nothing, which must not count as news of the server.
        server.cli(&["run", "web-1", "--", "echo done"]).ok();
        go(browser, "runs/last");
        browser.sees(".output", "done");
        browser.eval(
            "(window.seen = [], window.failures = 0, window.ask = fetch,
              window.fetch = (...all) => ask(...all).catch(error => { failures++; throw error }),
              new MutationObserver(() => seen.push(outage.textContent))
                .observe(outage, {childList: true, characterData: true, subtree: true}))",
        );
        server.kill();
        browser.sees("#outage", "does not answer");
        browser.wait_for("failures > 6");
        browser.press("gr");
        browser.sees("h1", "Runs");
        browser.wait_for("failures > 8");
        assert_lacks(&browser.text(), "Sign in");
        assert_eq!(browser.eval("seen.length"), 1, "{}", browser.eval("seen"));

        server.restart();
        browser.sees("td", "echo done");
        browser.wait_for("seen.length > 1");
        assert_eq!(browser.eval("seen.slice(1)"), json!([""]));
        browser.sees(".who", "admin");
    });
}
