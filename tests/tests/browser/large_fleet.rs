//! Every page with many nodes, many steps and long names. `DIALHOME_FLEET` says how many nodes.

use std::sync::Arc;

use dialhome_shared::facts::Facts;
use dialhome_shared::metrics::Sample;
use dialhome_tests::simulated::{Environment, Simulated, keep_connected};
use dialhome_tests::{Server, wait_for, wait_until};
use tokio::runtime::Runtime;

use crate::rig::{go, signed_in};

const STEPS: usize = 40;
const LONG: &str = "worker-pool-eu-central-1a-with-a-name-as-long-as-may-be-0123456";

/// They have the facts and samples of `like`, and live as long as the runtime.
fn simulate(server: &Server, count: usize, like: &str) -> Runtime {
    let facts: Facts = serde_json::from_value(server.node(like)["facts"].clone()).unwrap();
    let samples = wait_for("it has sent a sample", || {
        Some(server.api().list(&format!("/v1/nodes/{like}/metrics"))).filter(|all| !all.is_empty())
    });
    let samples: Vec<Sample> = serde_json::from_value(samples.into()).unwrap();
    let environment = Arc::new(Environment::new(facts, samples));
    let token = server.token(&["--uses", "unlimited", "--label", "role=worker"]);
    let runtime = Runtime::new().unwrap();
    for number in 0..count {
        let mut node = Simulated::new(&format!("worker-{number:04}"), &token);
        node.own_address = std::net::Ipv4Addr::from_bits(0x7f01_0001 + number as u32).into();
        let environment = Arc::clone(&environment);
        let servers = [server.address];
        runtime.spawn(async move { keep_connected(&node, &servers, &environment).await });
    }
    wait_until("all have joined", || environment.connected() == count);
    runtime
}

#[test]
fn every_page_holds_with_many_nodes_many_steps_and_long_names() {
    signed_in(|server, browser| {
        let count = std::env::var("DIALHOME_FLEET").map_or(110, |count| count.parse().unwrap());
        let note = format!("note={}", "a-long-value-".repeat(15));
        let _real = server.join_with(LONG, &["--label", "role=worker", "--label", &note]);
        let _fleet = simulate(server, count, LONG);
        server.token(&["--name", "expected-1", "--label", &note]);
        let name = "a plan with a name that goes on and on, ".repeat(4);
        let steps = (1..=STEPS).map(|number| {
            format!("  - {{ name: '{name} {number}', run: '[ {number} != 37 ]' }}\n")
        });
        let plan = format!(
            "name: '{name}'\ntarget: role=worker\nsteps:\n{}",
            String::from_iter(steps)
        );
        let run = server.submit(&plan, &[]);
        go(browser, &format!("runs/{run}"));
        browser.sees(".tally", "1 failed");
        wait_until("the run has ended", || {
            browser.text_of("h1 + .status") == "failed"
        });
        browser.counts(".nodes li", 50);
        assert!(browser.text_of(".nodes .node").starts_with(LONG));
        browser.sees(".step h2", &format!("37 on {LONG}"));
        browser.inspect("large-run");
        browser.click("Show more");
        browser.counts(".nodes li", (count + 1).min(200));

        let check = server.folder.write(
            "check.yaml",
            format!(
                "{{ name: '{name}', target: all, steps: [directory: {}] }}",
                server.folder.path("none")
            ),
        );
        server.cli(&["drift", &check, "--every", "1h"]).ok();
        let node = format!("nodes/{LONG}");
        let pages = [
            ("fleet", "", "The first 100 are shown"),
            ("drift", "drift", LONG),
            ("node", &node, "Each point is"),
            (
                "timeline",
                &format!("{node}?tab=timeline"),
                "The bars cover",
            ),
            ("runs", "runs", "drift check"),
            ("schedules", "schedules", "every 1h"),
            ("inventory", "inventory", "These counts cover only"),
            ("packages", "inventory?name=libpackage149*", "more"),
            (
                "command",
                "command?target=all",
                "Leaves out 1 expected node",
            ),
            ("tokens", "tokens", "expected-1"),
            ("audit", "audit", "started a drift check"),
        ];
        for (name, page, text) in pages {
            go(browser, page);
            browser.sees("main", text);
            browser.inspect(&format!("large-{name}"));
        }
    });
}
