//! A node that cannot get home says which hop fails: by `doctor`, in its log, and on its console.

use dialhome_tests::binaries::command_under;
use dialhome_tests::proxy::Proxy;
use dialhome_tests::{Agent, Finished, Server, binary, is_root, require, run, wait_until};

use crate::rig::assert_contains;

/// `dialhome-agent doctor` with this agent's settings, behind a command prefix.
pub fn doctor(agent: &Agent, prefix: &[&str]) -> Finished {
    let prefix: Vec<String> = prefix.iter().map(|&word| word.to_owned()).collect();
    let mut command = command_under(&prefix, &binary("dialhome-agent"));
    run(command
        .arg("doctor")
        .args(&agent.usual_args()[1..])
        .args(&agent.extra_args))
}

#[track_caller]
pub fn assert_fails_at(finished: Finished, hop: &str, saw: &str) {
    let report = finished.exits(1).says(&format!("{hop} failed")).text();
    let failed: Vec<&str> = report
        .lines()
        .filter(|line| line.contains("FAILED"))
        .collect();
    assert!(
        matches!(failed[..], [line] if line.trim().starts_with(hop) && line.contains(saw)),
        "{report}"
    );
}

#[test]
fn it_spends_no_token_and_leaves_a_running_agent_alone() {
    let server = Server::start();
    let agent = server.agent("web-1");
    assert_contains(&doctor(&agent, &[]).ok().text(), "would let it join");
    assert!(!agent.state_dir.exists());
    assert_eq!(server.api().list("/v1/tokens")[0]["used"], 0);

    let agent = server.admit(agent);
    assert_contains(
        &doctor(&agent, &[]).ok().text(),
        "knows it as web-1, which is online",
    );
    server.cli(&["run", "web-1", "--", "true"]).ok();
    assert_eq!(
        server.node("web-1")["warnings"].as_array().unwrap().len(),
        0
    );
    assert_eq!(agent.log().matches("connected to").count(), 1);
}

#[test]
fn it_names_the_first_hop_that_fails() {
    let server = Server::start();
    let mut other = Server::start();
    let spent = server.join("web-1").token.clone();
    let check = |url: &str, token: &str| doctor(&Agent::new(url, token, "n"), &[]);
    assert_fails_at(check(&server.url(), ""), "settings", "`token` is not set");
    assert_fails_at(check(&other.url(), &spent), "TLS", "wrong pin");
    assert_fails_at(check(&server.url(), &spent), "admission", "spent");
    other.kill();
    assert_fails_at(check(&other.url(), &spent), "TCP", "refused");
}

#[test]
fn it_tells_a_fault_of_the_machines_own_network_from_its_symptoms() {
    if !require("root", is_root()) {
        return;
    }
    let token = Server::start().token(&[]);
    // Each case has a network namespace of its own, with no way out.
    let check = |set_up: &str, url: &str| {
        let script = format!("set -e; {set_up}; exec \"$@\"");
        doctor(
            &Agent::new(url, &token, "n"),
            &["unshare", "--net", "sh", "-c", &script, "sh"],
        )
    };
    let plugged = "ip link add eth7 type veth peer name eth8";
    let up = format!(
        "{plugged}; ip link set eth7 up; ip link set eth8 up; \
         until ip link show eth7 | grep -q 'state UP'; do sleep 0.05; done"
    );
    let addressed = format!("{up}; ip address add 192.0.2.2/24 dev eth7");
    assert_fails_at(check(plugged, "https://198.51.100.1"), "link", "eth7");
    assert_fails_at(check(&up, "https://home.test"), "address", "eth7");
    assert_fails_at(
        check(&addressed, "https://198.51.100.1"),
        "route",
        "unreachable",
    );
    assert_fails_at(check(&addressed, "https://home.test"), "DNS", "home.test");
}

#[test]
fn the_console_hears_of_a_fault_once_and_of_the_recovery() {
    let server = Server::start();
    let way = Proxy::start().unwrap();
    let agent = Agent::new(&way.url(), &server.token(&[]), "web-1");
    let console = agent.folder.write("console", "");
    let agent = agent.args(&["--console", &console]).launch();
    wait_until("the agent has dialled several times", || way.dials() >= 4);
    way.forward_to(server.address);
    wait_until("the console shows the recovery", || {
        agent.folder.read("console").contains("connected to")
    });

    let shown = agent.folder.read("console");
    let lines: Vec<&str> = shown.lines().collect();
    assert_contains(
        lines[0],
        &format!("dialhome-agent: cannot reach {}: TLS failed", way.url()),
    );
    assert!(lines.windows(2).all(|pair| pair[0] != pair[1]), "{shown}");
}
