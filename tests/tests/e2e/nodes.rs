//! What the operator sees of nodes, and how selectors choose them.

use std::fs;

use dialhome_tests::{Agent, Server, wait_for};
use serde_json::json;

use crate::rig::{Rig, names, text};

#[test]
fn facts_describe_the_machine() {
    let rig = Rig::start();
    let kernel = |name: &str| {
        fs::read_to_string(format!("/proc/sys/kernel/{name}"))
            .unwrap()
            .trim()
            .to_owned()
    };
    rig.shell("true").ok();
    let node = rig
        .server
        .cli(&["node", "show", "web-1", "--json"])
        .ok()
        .json();
    let facts = &node["facts"];
    assert_eq!(facts["hostname"], kernel("hostname"));
    assert_eq!(facts["kernel"], kernel("osrelease"));
    assert_eq!(facts["boot_id"], kernel("random/boot_id"));
    assert_eq!(facts["arch"], std::env::consts::ARCH);
    assert_eq!(facts["os"], rig.shell(". /etc/os-release; echo $ID").line());
    assert_eq!(facts["address"], "127.0.0.1");
    assert!(
        facts["cpus"].as_u64() > Some(0) && facts["memory"].as_u64() > Some(1 << 26),
        "{facts}"
    );
    assert!(
        facts["disks"].is_array() && facts["addresses"].is_array(),
        "{facts}"
    );
    rig.server
        .cli(&["node", "show", text(&node["id"])])
        .ok()
        .prints("web-1")
        .prints(&kernel("osrelease"));
}

#[test]
fn metrics_are_sampled_and_stored() {
    let mut server = Server::start();
    let agent = server.admit(server.agent("web-1").args(&["--metrics-interval", "1s"]));
    let read = |server: &Server| {
        server
            .cli(&["metrics", "web-1", "--since", "1h", "--json"])
            .ok()
            .json()
    };
    let samples = wait_for("three samples", || {
        read(&server)
            .as_array()
            .filter(|all| all.len() >= 3)
            .cloned()
    });
    let number = |name: &str| {
        samples[2][name]
            .as_f64()
            .unwrap_or_else(|| panic!("no {name} in {}", samples[2]))
    };
    assert!((0.0..=100.0).contains(&number("cpu_percent")));
    assert!((1.0..=number("memory_total_bytes")).contains(&number("memory_used_bytes")));
    assert!((1.0..=number("disk_total_bytes")).contains(&number("disk_used_bytes")));
    assert!(number("load1") >= 0.0 && number("network_sent_bytes_per_second") >= 0.0);
    assert!(
        samples.is_sorted_by_key(|sample| text(&sample["time"])),
        "{samples:?}"
    );

    drop(agent);
    server.restart();
    assert_eq!(read(&server).as_array().unwrap()[..3], samples[..3]);
    server.cli(&["metrics", "web-1"]).ok().prints("CPU");
}

#[test]
fn the_agent_listens_on_no_port() {
    let rig = Rig::start();
    rig.shell("true").ok();
    // The state of each of a process's internet sockets: 01 is connected, 0A is listening.
    let states = |pid: u32| {
        let links = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        let open: Vec<_> = links
            .filter_map(|link| fs::read_link(link.path()).ok())
            .collect();
        let tables = ["tcp", "tcp6", "udp", "udp6"]
            .map(|name| fs::read_to_string(format!("/proc/{pid}/net/{name}")).unwrap_or_default());
        let rows = tables
            .iter()
            .flat_map(|table| table.lines().skip(1))
            .map(|row| row.split_whitespace().collect::<Vec<_>>());
        rows.filter(|row| open.contains(&format!("socket:[{}]", row[9]).into()))
            .map(|row| row[3].to_owned())
            .collect::<Vec<_>>()
    };
    // The kernel's table can skip a row while other tests open and close sockets.
    let mut found = wait_for("the agent's link is listed", || {
        Some(states(rig.agent.pid())).filter(|found| !found.is_empty())
    });
    found.dedup();
    assert_eq!(found, ["01"]);
    wait_for("the same look finds the server's port", || {
        states(rig.server.pid())
            .into_iter()
            .find(|state| state == "0A")
    });
}

#[test]
fn a_node_cannot_claim_an_operators_label() {
    let server = Server::start();
    let token = server.token(&["--label", "role=web"]);
    let _agent =
        server.admit(Agent::new(&server.url(), &token, "web-1").args(&["--label", "role=master"]));
    assert_eq!(
        server.node("web-1")["labels"],
        json!({ "role": "web", "self.role": "master" })
    );
    server.cli(&["run", "role=master", "--", "true"]).exits(2);
    server.cli(&["run", "self.role=master", "--", "true"]).ok();
}

#[test]
fn selectors_choose_by_name_glob_and_label() {
    let server = Server::start();
    let _agents = [
        ("web-1", "zone=eu west"),
        ("web-2", "zone=us"),
        ("db-1", "zone=us"),
    ]
    .map(|(name, label)| server.join_with(name, &["--label", label]));
    let id = server.node("db-1")["id"].clone();
    let cases: [(&str, &[&str]); 8] = [
        ("all", &["db-1", "web-1", "web-2"]),
        ("web-1", &["web-1"]),
        (text(&id), &["db-1"]),
        ("web-*", &["web-1", "web-2"]),
        ("zone=eu west", &["web-1"]),
        ("zone!=eu west", &["db-1", "web-2"]),
        ("web-*,zone=us", &["web-2"]),
        ("zone=mars", &[]),
    ];
    for (selector, expected) in cases {
        assert_eq!(
            names(&server.cli(&["nodes", selector, "--json"]).ok().json()),
            expected,
            "{selector}"
        );
    }
    server
        .cli(&["run", "wbe-*", "--", "true"])
        .exits(2)
        .says("web-1");
    server
        .cli(&["run", "web1", "--", "true"])
        .exits(255)
        .says("web-1");
    server
        .cli(&["run", "zone=uss", "--", "true"])
        .exits(2)
        .says("zone=us");
    server
        .cli(&["run", "web-1,web-2", "--", "true"])
        .exits(2)
        .says("comma");
    server
        .cli(&["nodes", "web 1"])
        .exits(2)
        .says("not a selector");
    let plan = server
        .folder
        .write("plan.yaml", "target: web1\nsteps: [run: 'true']\n");
    server.cli(&["apply", &plan]).exits(2).says("web-1");
}

#[test]
fn an_operator_labels_renames_and_removes_a_node() {
    let rig = Rig::start();
    rig.server
        .cli(&["node", "label", "web-1", "zone=a", "role-"])
        .ok();
    rig.server.cli(&["node", "rename", "web-1", "front"]).ok();
    assert_eq!(rig.server.node("front")["labels"], json!({ "zone": "a" }));
    assert_eq!(
        rig.server
            .cli(&["run", "front", "--", "echo $DIALHOME_NODE"])
            .ok()
            .line(),
        "front"
    );
    rig.server.cli(&["node", "remove", "front"]).ok();
    assert_eq!(rig.server.cli(&["nodes", "--json"]).json(), json!([]));
}

#[test]
fn wait_counts_online_nodes_and_says_what_is_missing() {
    let server = Server::start();
    let mut first = server.join_with("web-1", &["--label", "role=web"]);
    let mut waiting = server.cli_in_background(&["wait", "role=web", "--count", "2"]);
    waiting.wait_for_text("1 of 2");
    assert!(waiting.is_running());
    let _second = server.join_with("web-2", &["--label", "role=web"]);
    waiting.finish().ok();

    first.kill();
    server.wait_for_node("web-1", "offline");
    server
        .cli(&["wait", "role=web", "--count", "2", "--timeout", "1s"])
        .exits(1)
        .says("web-1")
        .says("offline");
}
