//! A node's page, and the ways in which a node comes and goes.

use dialhome_tests::{Agent, wait_until};
use serde_json::json;

use crate::rig::{assert_lacks, go, shown_token, signed_in};

#[test]
fn the_labels_dialog_sends_only_what_was_edited() {
    signed_in(|server, browser| {
        let labels = ["role=web", "zone=a", "old=1", "note=one two=2"].map(|one| ["--label", one]);
        server.token(&[&["--name", "web-1"], labels.as_flattened()].concat());
        go(browser, "nodes/web-1");
        browser.click("Labels…");
        server
            .cli(&["node", "label", "web-1", "zone=b", "new=1"])
            .ok();
        browser.fill("text", "note=one two=2, role=db, zone=a");
        browser.click("Save");
        browser.sees(".label", "role=db");
        assert_eq!(
            server.node("web-1")["labels"],
            json!({"role": "db", "zone": "b", "new": "1", "note": "one two=2"})
        );
    });
}

#[test]
fn labels_with_a_space_between_them_are_two() {
    signed_in(|server, browser| {
        go(browser, "add");
        browser.fill("name", "web-1");
        browser.fill("labels", "role=web zone=a  owner = Ana Lima, empty= last=1");
        browser.click("Make the document");
        browser.sees("h1", "Add web-1");
        assert_eq!(
            server.node("web-1")["labels"],
            json!({"role": "web", "zone": "a", "owner": "Ana Lima", "empty": "", "last": "1"})
        );
        browser.click("web-1");
        browser.click("Labels…");
        browser.fill("text", "role=web role=db");
        browser.click("Save");
        browser.sees("dialog .problem", "given twice");
        browser.fill("text", "role=db tier=back");
        browser.click("Save");
        browser.sees(".label", "tier=back");
        assert_eq!(
            server.node("web-1")["labels"],
            json!({"role": "db", "tier": "back"})
        );
    });
}

#[test]
fn the_preview_says_whom_a_command_will_reach() {
    signed_in(|server, browser| {
        let mut agents = ["web-1", "web-2", "web-3"].map(|name| server.join(name));
        agents[1].kill();
        server.wait_for_node("web-2", "offline");
        server.cli(&["node", "revoke", "web-3"]).ok();
        server.token(&["--name", "web-4"]);
        go(browser, "command");
        browser.fill("target", "web-*");
        browser.sees(".reach", "Runs now on 1 online node: web-1");
        for line in [
            "Waits for 1 offline node: web-2",
            "Leaves out 1 expected node: web-4",
            "Leaves out 1 revoked node: web-3",
        ] {
            browser.sees(".reach", line);
        }
        browser.inspect("reach");
        browser.click("Leave out nodes that are offline now, instead of waiting for them");
        browser.sees(".reach", "Leaves out 1 offline node: web-2");
        browser.fill("target", "web-3");
        browser.sees(".reach", "The command would reach no node");

        browser.click("Leave out nodes that are offline now, instead of waiting for them");
        browser.fill("target", "web-*");
        browser.fill("run", "true");
        browser.click("Run");
        browser.counts(".nodes li", 2);
        assert_eq!(browser.text_of(".nodes .node").len(), "web-1\nweb-2".len());
        assert_lacks(&browser.text_of(".nodes"), "web-4");
    });
}

#[test]
fn a_chart_says_that_it_draws_peaks() {
    signed_in(|server, browser| {
        let _agent = server.join("web-1");
        go(browser, "nodes/web-1");
        browser.sees(".caption", "Each point is the peak of 10 s, not an average");
        browser.click("7d");
        browser.sees(
            ".caption",
            "Each point is the peak of 30 min, not an average",
        );
        browser.sees(".legend", "peak");
    });
}

#[test]
fn a_nodes_row_and_its_page_agree() {
    signed_in(|server, browser| {
        // The cause is in the record of refusals, and not in the node's own row.
        let token = server.token(&["--name", "web-2", "--from", "192.0.2.0/24"]);
        let mut refused = Agent::new(&server.url(), &token, "web-2");
        refused.restart();
        let agent = server.join("web-1");
        browser.sees(".trouble", "token refused");
        browser.counts("tbody progress", 3);
        // It sends no further sample, so both pages must have the same one.
        agent.signal(nix::sys::signal::Signal::SIGSTOP);
        let gauges = "[...document.querySelectorAll('.gauge')].map(one => one.innerText).join()";
        wait_until("both pages show the same figures", || {
            go(browser, "?selector=web-1");
            browser.counts("tbody progress", 3);
            let in_row = browser.eval(gauges);
            go(browser, "nodes/web-1");
            browser.counts(".now progress", 3);
            browser.eval(gauges) == in_row
        });

        go(browser, "?selector=web-2");
        browser.sees("td .trouble", "token refused");
        let in_row = browser.text_of(".trouble");
        browser.click("web-2");
        browser.sees(".finding", "token_refused");
        assert_eq!(browser.text_of(".trouble"), in_row);
        assert_eq!(
            browser.text_of(".finding code.quiet").replace('_', " "),
            in_row
        );
    });
}

#[test]
fn each_status_of_an_added_machine_has_its_own_sentence() {
    signed_in(|server, browser| {
        let add = |browser: &mut dialhome_tests::browser::Browser, name: &str| {
            go(browser, &format!("add?for={name}"));
            browser.fill("name", name);
            browser.click("Make the document");
            browser.sees("h2", &format!("{name} has yet to dial home"));
        };
        add(browser, "web-1");
        server.cli(&["node", "revoke", "web-1"]).ok();
        browser.sees("h2", "web-1 was revoked before it dialled home");
        server.cli(&["node", "remove", "web-1"]).ok();
        browser.sees("h2", "web-1 is no longer expected");

        add(browser, "web-2");
        let token = shown_token(browser);
        let mut agent = server.admit(Agent::new(&server.url(), &token, "web-2"));
        browser.sees("[role=status] .status", "online");
        assert_eq!(browser.text_of("h2"), "web-2 has dialled home");
        agent.kill();
        browser.sees("h2", "web-2 has dialled home, but is offline now");
        server.cli(&["node", "revoke", "web-2"]).ok();
        browser.sees("h2", "web-2 had dialled home, and has been revoked");
    });
}

#[test]
fn revoking_a_token_says_first_what_goes_with_it() {
    signed_in(|server, browser| {
        server.token(&["--name", "web-1"]);
        let run = server.submit(
            "{ name: set up web, target: web-1, steps: [run: 'true'] }",
            &[],
        );
        server.token(&["--name", "web-1"]);
        go(browser, "tokens");
        browser.counts("tbody tr", 2);
        // The other token can still bring it.
        browser.click("Revoke…");
        browser.sees("dialog", "No more machines can join");
        assert_lacks(&browser.text_of("dialog"), "web-1");
        browser.click("Revoke");
        browser.sees(".status", "revoked");

        browser.click("Revoke…");
        browser.sees("dialog", "This also removes the expected node web-1");
        browser.sees("dialog", "Its work in these runs is cancelled:");
        browser.sees("dialog a", "set up web");
        browser.inspect("revoke-token");
        assert_eq!(server.show(&run)["status"], "pending");
        browser.click("Revoke");
        assert_eq!(server.finish(&run)["status"], "cancelled");
    });
}

#[test]
fn a_node_is_renamed_replaced_retired_and_removed() {
    signed_in(|server, browser| {
        let _agents =
            ["a", "b", "keeper"].map(|name| server.join_with(name, &["--label", "role=web"]));
        let plan = "{ name: web, target: b, steps: [run: 'true'], on_leave: [{ name: drain, run: echo drained, run_on: keeper }] }";
        server.finish(&server.submit(plan, &[]));

        go(browser, "nodes/a");
        browser.click("Rename…");
        browser.fill("name", "b");
        browser.click("Rename");
        browser.sees("dialog .problem", "another node is named b");
        browser.fill("name", "c");
        browser.click("Rename");
        browser.wait_for("document.querySelector('h1')?.innerText == 'c'");

        let old = server.node("c")["id"].clone();
        browser.click("Replace…");
        browser.sees("h1", "Replace c");
        browser.inspect("replace");
        browser.click("Make the document");
        browser.sees("h2", "c is still the old machine");
        let token = shown_token(browser);
        let mut newcomer = Agent::new(&server.url(), &token, "c");
        newcomer.restart();
        browser.sees("h2", "c has dialled home");
        assert_ne!(server.node("c")["id"], old);
        assert_eq!(server.node("c")["labels"], json!({"role": "web"}));

        go(browser, "nodes/b");
        browser.click("Retire…");
        browser.inspect("retire");
        browser.click("Retire");
        browser.sees(".related", "b has been retired and removed");
        browser.sees(".step h2", "drain for b, run on keeper");
        browser.sees(".output", "drained");

        server.submit(
            "{ name: slow work, target: c, steps: [run: sleep 600] }",
            &[],
        );
        go(browser, "nodes/c");
        browser.click("Remove…");
        browser.sees("dialog", "slow work");
        browser.click("Remove");
        browser.sees("#notice", "c has been removed");
        browser.sees("h1", "Fleet");
        server.cli(&["node", "show", "c"]).exits(2);
    });
}
