//! The benchmarks' simulated nodes say what a real agent says.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use dialhome_shared::facts::Facts;
use dialhome_tests::helper::free_port;
use dialhome_tests::recorder::Recorder;
use dialhome_tests::simulated::{Environment, Simulated, keep_connected};
use dialhome_tests::{Agent, Server, wait_until};
use serde_json::Value;
use tokio::runtime::Runtime;

const PLAN: &str = "target: n
steps:
- { name: first, run: 'true' }
- { run: 'true', if: 'false' }
- { run: 'true' }
- { run: 'true', if: steps.first.changed }";

/// The node lives as long as the runtime.
fn simulate(server: &Server, addresses: Vec<SocketAddr>) -> Runtime {
    let node = Simulated::new("n", &server.token(&[]));
    let environment = Arc::new(Environment::new(Facts::default(), Vec::new()));
    let runtime = Runtime::new().unwrap();
    runtime.spawn(async move { keep_connected(&node, &addresses, &environment).await });
    runtime
}

/// What a node sends for a command, a plan and a dry run. It ends when what `start` gives is dropped.
fn messages_of<T>(start: impl FnOnce(&Server, SocketAddr) -> T) -> Vec<Value> {
    let server = Server::start();
    let recorder = Recorder::before(&server);
    let node = start(&server, recorder.address);
    server.wait_for_node("n", "online");
    let plan = server.folder.write("plan.yaml", PLAN);
    server.cli(&["run", "n", "--", "true"]).ok();
    server.cli(&["apply", &plan]).ok();
    server.cli(&["apply", &plan, "--dry-run"]).ok();
    wait_until("a sample is stored", || {
        !server.api().list("/v1/nodes/n/metrics").is_empty()
    });
    wait_until("its packages are stored", || {
        server.api().get("/v1/inventory/packages").expect(200)["gaps"] == serde_json::json!([])
    });
    drop(node);
    recorder
        .finish()
        .into_iter()
        .filter(|message| message["from"] == "node")
        .collect()
}

/// With the names of all its fields, at any depth.
fn fields(value: &Value) -> String {
    let entries = value.as_object().into_iter().flatten();
    entries
        .map(|(name, value)| format!("{name}({})", fields(value)))
        .collect()
}

/// Those that come in a fixed order, and those that follow a clock.
fn kinds(messages: &[Value]) -> (Vec<String>, BTreeSet<String>) {
    let mut ordered = Vec::new();
    let mut timed = BTreeSet::new();
    // Facts come again if they change, and an acceptance for each part in which the server sends a job.
    let mut said_once = BTreeSet::new();
    for json in messages.iter().map(|message| &message["json"]) {
        let report = &json["report"];
        match json["type"].as_str().unwrap_or("output") {
            kind @ ("ping" | "pong" | "metrics" | "inventory" | "inventory_part") => {
                _ = timed.insert(kind.to_owned())
            }
            "facts" if !said_once.insert("facts".to_owned()) => {}
            "report"
                if report["is"] == "accepted" && !said_once.insert(json["job"].to_string()) => {}
            "report" => {
                let status = &report["outcome"]["status"];
                let fields = fields(report).replace("exit_code()", "");
                ordered.push(format!(
                    "{} {} {status} {fields}",
                    report["is"], report["step"]
                ));
            }
            kind => ordered.push(kind.to_owned()),
        }
    }
    (ordered, timed)
}

#[test]
fn it_sends_the_same_kinds_of_message_in_the_same_order() {
    let real = messages_of(|server, address| {
        Agent::new(&format!("https://{address}"), &server.token(&[]), "n").launch()
    });
    let simulated = messages_of(|server, address| simulate(server, vec![address]));
    assert_eq!(kinds(&simulated), kinds(&real));
    assert!(kinds(&real).0.len() > 20);
}

#[test]
fn it_tries_each_server_and_finishes_its_work_over_a_crash() {
    let mut server = Server::start();
    let nobody = ([127, 0, 0, 1], free_port()).into();
    let _node = simulate(&server, vec![nobody, server.address]);
    server.wait_for_node("n", "online");
    let run = server.submit(
        &format!("target: n\nsteps:\n{}", "- run: 'true'\n".repeat(500)),
        &[],
    );
    wait_until("a step has ended", || {
        server
            .api()
            .get(&format!("/v1/runs/{run}/steps?limit=1"))
            .json()["items"][0]["status"]
            == "succeeded"
    });
    server.restart();
    assert_eq!(server.finish(&run)["status"], "succeeded");
}

#[tokio::test]
async fn a_command_that_was_lost_on_its_way_is_sent_again_also_while_it_is_cancelled() {
    let Some(postgres) = dialhome_tests::postgres::Postgres::start() else {
        return;
    };
    for server in [Server::new(), Server::new().database(&postgres.url())] {
        let mut server = server.launch();
        let node = Simulated::new("n1", &server.token(&[]));
        let address = server.address;
        let steps_sent = async || {
            let mut link = node.dial(address, &Default::default()).await.unwrap();
            loop {
                if let dialhome_shared::wire::ToAgent::Assign(assignment) =
                    link.next().await.unwrap()
                {
                    return assignment.steps;
                }
            }
        };
        drop(node.dial(address, &Default::default()).await.unwrap());
        let run = server
            .cli(&["run", "n1", "--detach", "--", "echo once"])
            .ok()
            .line();
        let first = steps_sent().await;
        assert_eq!(first.len(), 1);
        server.restart();
        assert_eq!(steps_sent().await, first);
        server
            .api()
            .call("POST", &format!("/v1/runs/{run}/cancel"), &[], b"")
            .expect(200);
        assert_eq!(steps_sent().await, first);
    }
}
