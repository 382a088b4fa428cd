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
