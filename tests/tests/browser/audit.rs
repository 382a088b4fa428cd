//! The audit log, and the words for what is typed wrongly.

use crate::rig::{assert_lacks, go, signed_in};

#[test]
fn the_audit_log_reads_as_sentences_and_is_filtered() {
    signed_in(|server, browser| {
        server.token(&["--label", "role=web", "--uses", "3"]);
        server.operator("ana", &["--role", "viewer"]);
        server
            .cli(&["--config", "ana.toml", "token", "list"])
            .exits(3);
        go(browser, "audit");
        browser.sees("td", "for 3 machines, labelled role=web, valid for 1d");
        browser.sees("td", "admin added the operator ana as viewer");
        assert_lacks(&browser.text(), "{");

        browser.choose("action", "refused");
        browser.counts("tbody tr", 1);
        browser.sees("td", "ana was refused GET /v1/tokens");
        browser.choose("action", "");
        browser.sees("td", "admin signed in");
        browser.fill("search", "AS VIEWER");
        browser.press("\r");
        browser.counts("tbody tr", 1);
        browser.sees("td", "added the operator");
    });
}

#[test]
fn no_parsers_error_is_shown_as_it_is() {
    signed_in(|_, browser| {
        let pages = [
            ("audit?since=soon", "since"),
            ("?selector=a,,b", "selector"),
            ("?limit=many", "it must be a whole number"),
            ("runs?status=lost", "it cannot be lost"),
        ];
        let mut said = String::new();
        for (page, cause) in pages {
            go(browser, page);
            browser.sees(".problem", cause);
            said += &browser.text_of(".problem");
        }
        go(browser, "tokens");
        browser.click("New token…");
        for (field, text, cause) in [
            ("ttl", "a while", "ttl"),
            ("uses", "99999999999", "a whole number from 0 to"),
        ] {
            browser.fill(field, text);
            browser.click("Make it");
            browser.sees("dialog .problem", cause);
            said += &browser.text_of(".problem");
        }
        for jargon in ["deserialize", "column", "variant", "u32", "invalid"] {
            assert_lacks(&said, jargon);
        }
    });
}
