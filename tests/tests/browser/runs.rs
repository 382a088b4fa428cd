//! The list of runs, and how a run's page tells what has happened.

use dialhome_tests::Folder;

use crate::rig::{assert_lacks, go, signed_in};

#[test]
fn a_failure_under_a_standing_plan_shows_and_is_retried() {
    signed_in(|server, browser| {
        let work = Folder::new();
        let _first = server.join("web-1");
        let check = format!("'[ $N = web-1 ] || cat {}'", work.path("mended"));
        let plan = format!(
            "{{ name: base, target: all, steps: [{{ name: check, run: {check}, env: {{ N: '${{{{ node.name }}}}' }} }}] }}"
        );
        server.submit(&plan, &["--standing"]);
        go(browser, "runs");
        browser.sees("td .status", "standing");
        let _late = server.join("web-2");
        browser.sees("td .status.bad", "standing, 1 failed");
        browser.choose("status", "failed");
        browser.click("base");
        browser.sees("h1 + .status.bad", "standing, 1 failed");
        browser.sees(".step h2", "check on web-2");
        browser.inspect("standing");

        work.write("mended", "fine now");
        browser.click("Retry…");
        browser.click("Retry");
        browser.sees(".output", "fine now");
        browser.sees("h1 + .status.good", "standing");
        browser.sees(".related", "ended, 1 failed");

        browser.click("Cancel…");
        browser.click("Cancel the run");
        browser.click("Retry…");
        browser.sees("dialog", "The new run stands again");
    });
}

#[test]
fn a_cancelled_plan_no_longer_waits_and_says_what_is_unconfirmed() {
    signed_in(|server, browser| {
        let run = server.submit(
            "{ name: needs three, target: role=db, count: 3, steps: [run: 'true'] }",
            &[],
        );
        go(browser, &format!("runs/{run}"));
        browser.sees(".finding", "lacks nodes");
        browser.click("Cancel…");
        browser.click("Cancel the run");
        browser.sees("h1 + .status", "cancelled");
        browser.sees(".stage", "cancelled before this stage could start");
        browser.counts(".finding", 0);
        assert_lacks(&browser.text().to_lowercase(), "waiting");

        let mut agent = server.join("web-1");
        let run = server.submit(
            "{ name: slow, target: web-1, steps: [run: echo begun; sleep 600] }",
            &[],
        );
        go(browser, &format!("runs/{run}"));
        browser.sees(".output", "begun");
        agent.kill();
        browser.sees("main", "Waiting for web-1");
        browser.click("Cancel…");
        browser.click("Cancel the run");
        browser.sees(
            ".related",
            "Cancelled: no further step starts. 1 node has yet to confirm",
        );
        browser.sees("main", "Not yet confirmed by web-1");
        browser.sees(".finding", "yet to confirm the cancel");
        assert_lacks(&browser.text(), "Waiting");
        browser.inspect("cancelling");
        agent.restart();
        browser.sees("h1 + .status", "cancelled");
    });
}

#[test]
fn the_step_that_stopped_the_run_opens_and_not_a_tolerated_failure() {
    signed_in(|server, browser| {
        let _agent = server.join("web-1");
        let plan = "target: web-1
steps:
  - { name: optional, run: no-such-program, continue_on_error: true }
  - { name: vital, run: echo the real trouble; exit 3 }
  - { name: never, run: 'true' }";
        let run = server.submit(plan, &[]);
        server.finish(&run);
        go(browser, &format!("runs/{run}"));
        browser.sees(".step h2", "vital on web-1");
        browser.sees(".output", "the real trouble");
        browser.sees(".step", "No cause was found");
        assert_lacks(&browser.text_of(".finding"), "no-such-program");
        browser.click("1 optional on web-1: failed, tolerated");
        browser.sees(".step .status.warn", "failed, tolerated");
        browser.sees(".step .finding", "no-such-program");

        let run = server.submit(&plan.replace("exit 3", "true"), &[]);
        server.finish(&run);
        go(browser, &format!("runs/{run}"));
        browser.sees("h1 + .status", "succeeded");
        browser.sees(".step h2", "never on web-1");
    });
}

#[test]
fn a_run_and_its_retry_link_to_each_other_and_say_how_each_ended() {
    signed_in(|server, browser| {
        let work = Folder::new();
        let _agents = ["web-1", "web-2"].map(|name| server.join(name));
        let plan = "name: deploy
target: all
steps:
  - { name: fetch, run: echo fetched }
  - { name: build, run: '[ $N = web-1 ] || cat FILE', env: { N: '${{ node.name }}' } }";
        let first = server.submit(&plan.replace("FILE", &work.path("mended")), &[]);
        server.finish(&first);
        go(browser, &format!("runs/{first}"));
        browser.sees("h1 + .status", "failed");
        work.write("mended", "built");
        let second = server.cli(&["retry", &first, "--detach"]).ok().line();

        browser.sees(
            ".related",
            &format!("This run was retried as {second} succeeded, which has work for 1 node"),
        );
        assert_lacks(&browser.text_of("button"), "Retry");
        browser.click(&second);
        browser.sees(".related", &format!("This is a retry of {first} failed"));
        browser.sees(".nodes", "Ran again from step 2");
        assert_eq!(browser.text_of(".nodes .node"), "web-2");
        browser.inspect("retry");
        browser.click("1 fetch on web-2: not repeated");
        browser.click("The earlier run");
        browser.sees(".output", "fetched");
    });
}

#[test]
fn runs_are_searched_and_filtered() {
    signed_in(|server, browser| {
        let _agents = ["web-1", "db-1"].map(|name| server.join(name));
        server.operator("ana", &["--role", "operator"]);
        server.cli(&["run", "web-1", "--", "echo 100% Done"]).ok();
        server
            .cli(&["--config", "ana.toml", "run", "db-1", "--", "false"])
            .exits(1);
        server.finish(&server.submit("{ name: base, target: all, steps: [run: 'true'] }", &[]));
        go(browser, "runs");
        let mut only = |filter: &dyn Fn(&mut dialhome_tests::browser::Browser), names: &str| {
            go(browser, "runs");
            browser.counts("tbody tr", 3);
            filter(browser);
            browser.counts("tbody tr", names.lines().count());
            assert_eq!(browser.text_of("td:first-child"), names);
        };
        for (field, text, names) in [
            ("search", "0% d", "echo 100% Done"),
            ("node", "db-1", "base\nfalse"),
            ("operator", "ana", "false"),
        ] {
            let search = |browser: &mut dialhome_tests::browser::Browser| {
                browser.fill(field, text);
                browser.press("\r");
            };
            only(&search, names);
        }
        only(&|browser| browser.choose("status", "failed"), "false");
        only(&|browser| browser.choose("kind", "plan"), "base");
        browser.choose("status", "cancelled");
        browser.sees("main", "No run matches");
    });
}
