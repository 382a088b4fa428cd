//! Drift, schedules, the inventory, the timeline and the causes of a failed step.

use std::net::TcpListener;

use dialhome_tests::Folder;

use crate::rig::{go, signed_in};

#[test]
fn drift_leads_from_the_fleet_to_the_difference_and_its_schedule_is_removed() {
    signed_in(|server, browser| {
        let work = Folder::new();
        let mut agent = server.join("web-1");
        let file = work.path("motd");
        let plan = format!(
            "{{ name: base, target: all, steps: [{{ name: greeting, file: {{ path: {file}, content: \"hello\\n\" }} }}] }}"
        );
        let plan = work.write("base.yaml", plan);
        server.cli(&["apply", &plan]).ok();
        work.write("motd", "changed by hand\n");
        server.cli(&["drift", &plan, "--every", "1h"]).ok();

        browser.sees("td .trouble", "drift");
        browser.click("web-1");
        browser.sees("td", "greeting");
        browser.click("Drift");
        browser.sees("td .bad", "1 node");
        browser.inspect("drift");
        browser.click("greeting");
        browser.sees("h1 + .status", "differs");
        browser.sees(".output", "-changed by hand\n+hello");
        browser.inspect("difference");

        browser.click("Schedules");
        browser.sees("td", "every 1h");
        browser.sees("td .status", "differs");
        browser.inspect("schedules");
        browser.click("Remove…");
        browser.click("Remove");
        browser.sees("main", "Nothing is scheduled");
        assert_eq!(
            server.cli(&["schedule", "list", "--json"]).json(),
            serde_json::json!([])
        );

        agent.kill();
        server.wait_for_node("web-1", "offline");
        server.cli(&["drift", &plan]).exits(1);
        go(browser, "runs/last");
        browser.sees("h1 + .status.warn", "could not tell");
        browser.sees(".tally", "1 could not tell");
    });
}

#[test]
fn the_inventory_the_timeline_and_a_confirmed_cause_are_shown() {
    signed_in(|server, browser| {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = taken.local_addr().unwrap().port();
        let _agents = ["web-1", "web-2"].map(|name| server.join(name));
        let listen = format!("python3 -m http.server --bind 127.0.0.1 {port}");
        let run = server.submit(
            &format!("{{ target: all, steps: [{{ name: serve, run: {listen} }}] }}"),
            &[],
        );
        server.finish(&run);
        go(browser, &format!("runs/{run}"));
        browser.sees(".step .finding:not(.suspected)", "port_in_use");
        browser.sees(".stage .finding", "web-2");
        browser.inspect("cause");

        go(browser, "nodes/web-1");
        browser.click("Timeline");
        browser.sees("td", "joined");
        browser.sees("td", "serve failed");
        browser.inspect("timeline");

        browser.click("Inventory");
        browser.click("ports");
        browser.fill("name", &port.to_string());
        browser.press("\r");
        browser.counts("tbody tr", 1);
        browser.sees("tr", &format!("{port}/tcp"));
        browser.sees("td", "web-2");
        browser.inspect("ports");
    });
}
