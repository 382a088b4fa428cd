//! The etcd example forms a real cluster, over three network namespaces.

use dialhome_tests::{has_program, is_root, require, wait_until};
use serde_json::Value;

use crate::site::{NETWORK, Site, example};

const MEMBERS: [&str; 3] = ["etcd1", "etcd2", "etcd3"];

#[test]
fn a_cluster_forms_and_a_late_client_sets_itself_up() {
    form_cluster(false);
}

#[test]
fn the_same_with_the_server_killed_between_stages() {
    form_cluster(true);
}

fn form_cluster(kills_server: bool) {
    if !require(
        "root and etcd",
        is_root() && has_program("etcd") && has_program("etcdctl"),
    ) {
        return;
    }
    let mut site = Site::start();
    let plan = example("etcd/plan.yaml");
    let network = format!("network={NETWORK}");
    let words = ["apply", &plan, "--var", &network, "--standing"];
    let apply = site.server.cli_in_background(&words);
    apply.wait_for_text("0 of 3");
    for name in MEMBERS {
        site.boot(name, &["role=etcd"], |_| {});
    }
    for stage in (0..2).filter(|_| kills_server) {
        wait_until("the stage ends", || {
            !matches!(
                newest_run(&site)["stages"][stage]["status"].as_str(),
                Some("pending" | "running")
            )
        });
        site.server.restart();
    }
    let applied = apply.finish().ok().to_string();
    assert_joined_one_at_a_time(&steps(&site));
    let members = etcdctl(&site, "etcd1", "member list");
    assert_eq!(
        members
            .lines()
            .filter(|line| line.contains(", started, ") && line.ends_with("false"))
            .count(),
        3
    );
    etcdctl(&site, "etcd1", "put greeting hello");
    assert_eq!(
        etcdctl(&site, "etcd3", "get greeting --print-value-only"),
        "hello\n"
    );

    let processes =
        |site: &Site| MEMBERS.map(|name| site.shell(name, "cat /run/etcd.pid").ok().line());
    let before = processes(&site);
    site.server.cli(&words).ok();
    let changed: Vec<Value> = steps(&site)
        .into_iter()
        .filter(|step| step["changed"] != false)
        .collect();
    assert!(changed.is_empty(), "{changed:#?}");
    assert_eq!(
        (processes(&site), etcdctl(&site, "etcd2", "member list")),
        (before, members)
    );

    if kills_server {
        site.server.restart();
    }
    site.boot("app", &["role=etcd-client"], |_| {});
    wait_until("the client is set up", || {
        let stage = &newest_run(&site)["stages"][2];
        stage["nodes"] == 1 && stage["status"] == "succeeded"
    });
    assert_eq!(
        etcdctl(&site, "app", "get greeting --print-value-only"),
        "hello\n"
    );
    assert_no_key_has_leaked(&site, &applied);
}

fn newest_run(site: &Site) -> Value {
    site.server.api().list("/v1/runs").remove(0)
}

fn steps(site: &Site) -> Vec<Value> {
    site.server.api().list(&format!(
        "/v1/runs/{}/steps",
        newest_run(site)["id"].as_str().unwrap()
    ))
}

#[track_caller]
fn etcdctl(site: &Site, node: &str, words: &str) -> String {
    site.shell(node, &format!(". /etc/etcd/etcdctl.sh; etcdctl {words}"))
        .ok()
        .text()
}

fn assert_joined_one_at_a_time(steps: &[Value]) {
    let mut times: Vec<(&str, &str)> = steps
        .iter()
        .flat_map(|step| {
            ["started_at", "finished_at"]
                .map(|time| Some((step[time].as_str()?, step["node"].as_str()?)))
        })
        .flatten()
        .collect();
    times.sort();
    let mut order: Vec<&str> = times.into_iter().map(|(_, node)| node).collect();
    order.dedup();
    assert_eq!(order, MEMBERS);
}

fn assert_no_key_has_leaked(site: &Site, applied: &str) {
    let run = newest_run(site)["id"].as_str().unwrap().to_owned();
    let shown = ["logs", "show", "outputs"]
        .map(|verb| site.server.cli(&[verb, &run]).to_string())
        .concat()
        + applied;
    for (file, holder) in [("ca.key", "etcd3"), ("client.key", "app")] {
        let key = site
            .shell(holder, &format!("cat /etc/etcd/pki/{file}"))
            .ok()
            .text();
        let line = key.lines().nth(1).unwrap();
        assert!(
            !site.nodes[holder].1.folder.files_holding(line).is_empty(),
            "the search finds a key that is there"
        );
        assert!(!shown.contains(line));
        assert_eq!(site.server.folder.files_holding(line), [""; 0]);
        for (agent, machine) in site.nodes.values() {
            wait_until("the agent forgets the key", || {
                agent.folder.files_holding(line).is_empty()
            });
            machine
                .shell(&format!("grep -rF -e '{line}' /run"))
                .exits(1);
        }
    }
    site.shell("app", "test -e /etc/etcd/pki/ca.key").exits(1);
}
