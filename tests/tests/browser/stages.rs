//! A plan with several stages.

use crate::rig::{assert_lacks, go, signed_in};

const PLAN: &str = "name: shop
stages:
  - name: databases
    target: role=db
    max_failures: 1
    steps:
      - run: '[ $N = db-1 ] || no-such-migration'
        env: { N: '${{ node.name }}' }
  - name: front
    target: role=web
    steps:
      - { name: register, run: echo registered, run_on: db-1 }
  - name: caches
    target: role=cache
    count: 2
    steps: [run: 'true']";

#[test]
fn each_stage_has_its_own_target_progress_and_findings() {
    signed_in(|server, browser| {
        let nodes = [
            ("db-1", "role=db"),
            ("db-2", "role=db"),
            ("web-1", "role=web"),
        ];
        let _agents = nodes.map(|(name, label)| server.join_with(name, &["--label", label]));
        server.token(&["--name", "cache-1", "--label", "role=cache"]);
        server.submit(PLAN, &[]);
        go(browser, "runs");
        browser.sees("td", "role=db; role=web; role=cache");
        browser.click("shop");

        let [databases, front, caches] =
            ["databases", "front", "caches"].map(|name| format!(".stage[data-key={name}]"));
        browser.sees(
            &format!("{caches} .finding"),
            "The stage caches lacks nodes",
        );
        browser.sees(&format!("{caches} .finding"), "never_dialled");
        browser.sees(&caches, "role=cache");
        browser.click("2 register on web-1: changed");
        browser.sees(".step h2", "register for web-1, run on db-1");
        browser.sees(&format!("{databases} .finding"), "no-such-migration");
        browser.sees(&databases, "role=db");
        assert_eq!(
            browser.text_of(&format!("{databases} .tally")),
            "1 failed\n1 succeeded"
        );
        assert_eq!(browser.text_of(&format!("{front} .finding")), "");
        assert_lacks(&browser.text_of(&databases), "cache");
        assert_lacks(&browser.text_of(&caches), "no-such-migration");
        browser.inspect("stages");

        browser.click("1 failed");
        browser.counts(".nodes li", 1);
        assert_eq!(browser.text_of(".nodes .node"), "db-2");
        browser.choose("status", "succeeded");
        browser.counts(".nodes li", 2);
        browser.fill("search", "WEB");
        browser.press("\r");
        browser.counts(".nodes li", 1);
        assert_eq!(browser.text_of(".nodes .node"), "web-1");
    });
}

#[test]
fn steps_on_another_node_and_on_failure_steps_show_under_the_node_that_they_are_for() {
    signed_in(|server, browser| {
        let _agents = ["web-1", "db-1"].map(|name| server.join(name));
        let plan = "target: web-1
steps:
  - { name: optional, run: no-such-extra, run_on: db-1, continue_on_error: true }
  - { name: register, run: no-such-register, run_on: db-1 }
on_failure: [{ name: clean up, run: exit 7 }]";
        let run = server.submit(plan, &[]);
        server.finish(&run);
        go(browser, &format!("runs/{run}"));
        browser.sees(".step .finding", "no-such-register");
        browser.sees(".nodes", "on_failure: failed");
        browser.click("3 clean up on web-1: failed");
        browser.sees(".step h2", "clean up on web-1");
        browser.sees(".stage .finding", "no-such-register");
        assert_lacks(&browser.text_of(".stage"), "no-such-extra");
        browser.click("Step 2");
        browser.sees(".step h2", "register for web-1, run on db-1");
        browser.counts(".stage .finding", 0);

        // Its page outlasts a change of its name.
        go(browser, "nodes/web-1");
        browser.sees("h1", "web-1");
        server.cli(&["node", "rename", "web-1", "web-9"]).ok();
        browser.sees("h1", "web-9");
        go(browser, &format!("runs/{run}"));
        browser.sees(".step h2", "for web-1");
        browser.click("web-1");
        browser.sees("h1", "web-9");
    });
}
