//! What an operator does in a day.

use dialhome_tests::cli::busy_loops;
use dialhome_tests::{Agent, Folder};
use serde_json::json;

use crate::rig::{shown_token, signed_in, signed_in_alone};

const ROLLOUT: &str = "name: deploy shop
target: role=web
steps:
  - { name: fetch the release, run: echo fetched }
  - name: build the index
    run: [./build-index, '${{ node.name }}']
    cwd: WORK/
    timeout: 6s
  - { name: switch over, run: echo switched }";
const BUILD_INDEX: &str = "#!/bin/sh
[ $1 = web-2 ] || exit 0
echo reading 48211 products; echo indexing
while :; do :; done";

#[test]
fn a_machine_is_added_approved_and_given_a_command_whose_output_is_live() {
    signed_in(|server, browser| {
        browser.inspect("empty");
        browser.click("Add a machine");
        browser.fill("name", "web-1");
        browser.fill("labels", "role");
        browser.press("\r");
        browser.sees(".problem", "is not a label");
        browser.fill("labels", " role=web, zone=a ");
        browser.click("Give it no work until an operator approves it");
        browser.inspect("add");
        browser.choose("method", "cloud-init, agent baked in");
        browser.click("Make the document");
        browser.sees("main", "web-1 has yet to dial home");
        browser.sees(".finding", "never_dialled");
        browser.inspect("document");

        let token = shown_token(browser);
        let mut agent = Agent::new(&server.url(), &token, "web-1").args(&["--label", "rack=7"]);
        agent.restart();
        browser.sees("main", "has dialled home, and waits for approval");
        browser.click("web-1");
        browser.click("Approve…");
        browser.inspect("approve");
        browser.click("Approve");
        browser.sees(".status", "online");
        browser.click("Labels…");
        browser.fill("text", "role=web, tier=front");
        browser.press("\r");
        browser.sees(".label", "tier=front");
        assert_eq!(
            server.node("web-1")["labels"],
            json!({"role": "web", "tier": "front", "self.rack": "7"})
        );

        let work = Folder::new();
        browser.click("Run a command");
        browser.fill("run", &format!("echo step $((40 + 1)); until [ -e {} ]; do sleep 0.1; done; printf '1%%\\r2%%\\r'; echo step $((40 + 2)); sleep 300", work.path("go")));
        browser.sees("[role=status]", "Runs now on 1 online node: web-1");
        browser.inspect("command");
        browser.click("Run");
        browser.sees(".output", "step 41");
        assert!(!browser.text_of(".output").contains("step 42"));
        work.write("go", "");
        browser.sees(".output", "step 41\nstep 42");
        browser.click("Cancel…");
        browser.click("Cancel the run");
        browser.sees(".nodes .status", "cancelled");

        browser.click("web-1");
        browser.click("Revoke…");
        browser.click("Revoke");
        browser.sees(".status", "revoked");
        browser.press("gl");
        for action in [
            "token.create",
            "node.approve",
            "run.create",
            "run.cancel",
            "node.revoke",
        ] {
            browser.sees("td", action);
        }
        browser.inspect("audit");
        browser.choose("action", "run");
        browser.wait_for("document.querySelectorAll('tbody tr').length == 2");
    });
}

#[test]
fn a_starved_step_shows_its_cause_beside_its_output_and_is_retried() {
    signed_in_alone(|server, browser| {
        let _agents = ["web-1", "web-2", "web-3"]
            .map(|name| server.join_with(name, &["--label", "role=web"]));
        let work = Folder::new();
        work.write_executable("build-index", BUILD_INDEX);
        server.cli(&["run", "all", "--", "sleep 3"]).ok();
        let hogs = busy_loops(&work);
        let run = server.submit(&ROLLOUT.replace("WORK/", &work.path("")), &[]);
        server.finish(&run);
        drop(hogs);
        browser.press("gr");
        browser.sees("td", "timed out");
        browser.inspect("runs");
        browser.click("deploy shop");
        browser.sees(".step h2", "build the index on web-2");
        browser.sees(".step .output", "reading 48211 products\nindexing");
        browser.sees(".step .finding", "starved of CPU");
        browser.sees(".step .finding", "hog ×");
        browser.wait_for("!!document.querySelector('.step svg rect.bad')");
        browser.inspect("run");

        work.write_executable("build-index", "#!/bin/sh");
        browser.click("Retry…");
        browser.click("Retry");
        browser.sees("main", &format!("a retry of {run}"));
        browser.sees("h1 + .status", "succeeded");
        browser.sees(".output", "switched");
        browser.click("web-2");
        browser.sees("td", "timed out");
        browser.wait_for("!!document.querySelector('svg rect.bad')");
        browser.inspect("node");
    });
}

#[test]
fn the_fleet_puts_trouble_first_and_filters() {
    signed_in(|server, browser| {
        let _agents = [("db-1", "role=db"), ("web-1", "role=web")]
            .map(|(name, label)| server.join_with(name, &["--label", label]));
        server.token(&["--name", "web-2", "--label", "role=web"]);
        browser.sees(".summary", "3 nodes · 2 online");
        browser.sees("td", "never dialled");
        // On a busy machine the others are in trouble too.
        let is_troubled = browser
            .eval("[...document.querySelector('tbody').rows].map(row => !!row.cells[2].innerText)");
        assert!(
            is_troubled
                .as_array()
                .unwrap()
                .is_sorted_by_key(|row| row == false),
            "{is_troubled}"
        );
        browser.wait_for("document.querySelectorAll('progress').length == 6");
        browser.inspect("fleet");
        browser.press("/role=db\r");
        browser.wait_for("document.querySelector('tbody')?.rows.length == 1");

        browser.click("Tokens");
        browser.click("New token…");
        browser.fill("uses", "5");
        browser.press("\r");
        browser.sees("td", "0 of 5");
        browser.inspect("tokens");
        browser.click("Revoke…");
        browser.click("Revoke");
        browser.sees(".status", "revoked");
    });
}
