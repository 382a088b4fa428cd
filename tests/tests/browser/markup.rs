//! Text from nodes and operators stays text.

use dialhome_tests::{is_root, require, wait_until};
use serde_json::json;

use crate::rig::signed_in;

const MARKUP: &str = "<img src=x onerror=alert(1)><b>";

#[test]
fn markup_in_a_hostname_a_label_a_fact_and_output_is_shown_as_it_is() {
    if !require("root", is_root()) {
        return;
    }
    signed_in(|server, browser| {
        let release = server
            .folder
            .write("os-release", format!("ID=\"os{MARKUP}\"\n"));
        let disguise = format!(
            "echo 'host{MARKUP}' >/proc/sys/kernel/hostname; mount --bind {release} /etc/os-release; exec \"$@\""
        );
        let _agent = server.admit(
            server
                .agent("n1")
                .under(&["unshare", "--mount", "--uts", "sh", "-ec", &disguise, "sh"]),
        );
        server
            .cli(&["node", "label", "n1", &format!("note=label{MARKUP}")])
            .ok();
        let step = json!({"name": format!("step{MARKUP}"), "run": format!("printf '\\033[31mout%s\\033[0m' '{MARKUP}'; exit 1")});
        let run = server.submit(
            &json!({"name": format!("plan{MARKUP}"), "target": "n1", "steps": [step]}).to_string(),
            &[],
        );
        server.finish(&run);

        let pages = [
            ("", "label"),
            ("nodes/n1", "host os label step plan"),
            ("runs", "plan"),
            (&format!("runs/{run}"), "plan step out"),
            ("audit", "label"),
            ("nodes/n1?tab=timeline", "step"),
        ];
        for (page, places) in pages {
            browser.open(&format!("{}/#/{page}", server.url()));
            places
                .split(' ')
                .for_each(|place| browser.sees("main", &format!("{place}{MARKUP}")));
            assert_eq!(
                browser.eval("document.querySelectorAll('main img, main b').length"),
                0,
                "{page}"
            );
        }
        browser.open(&format!("{}/#/nodes/{MARKUP}", server.url()));
        browser.sees(".problem", MARKUP);

        assert_eq!(
            browser
                .eval("(async () => document.body.innerHTML = '<b>')().catch(error => error.name)"),
            "TypeError"
        );
        browser.eval("fetch('https://127.0.0.1:1/').catch(() => 0)");
        let mut complaints = String::new();
        wait_until("the policy has stopped the request", || {
            browser.eval("0");
            complaints += &browser.take_complaints().concat();
            complaints.contains("connect-src")
        });
    });
}
