//! `examples/node.yaml`, unedited, and schedules that keep the node so.
//!
//! containerd is Debian's. Kubernetes' repository and Helm cannot be had, so they are made up, and come in through vars.

use std::collections::BTreeSet;

use dialhome_tests::network::HOST_ADDRESS;
use dialhome_tests::web::Web;
use dialhome_tests::webhooks::Receiver;
use dialhome_tests::{Finished, repository, signed_repository, wait_until_within};
use serde_json::{Value, json};

use crate::guest::SLOW;
use crate::images::SOURCE;
use crate::rig::{NODE, Rig, reboot};

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f admin";

const IS_READY: &str = "set -e
    test \"$(uname -n)\" = vm; getent hosts kubernetes-api
    grep -q admin$ ~kube/.ssh/authorized_keys; runuser -u kube -- sudo -n true
    grep -q ^br_netfilter /proc/modules; grep -qx 1 /proc/sys/net/bridge/bridge-nf-call-iptables
    grep -qx 1 /proc/sys/net/ipv4/ip_forward; test $(wc -l </proc/swaps) = 1
    findmnt /var/lib/containerd; systemctl is-active containerd
    test \"$(dpkg-query -W -f '${Version} ${db:Status-Want}' kubelet)\" = '1.33.2-1.1 hold'
    test \"$(helm)\" = works";

/// Each with the name of the step that it undoes.
const BY_HAND: [(&str, &str); 5] = [
    ("hosts", "sed -i /kubernetes-api/d /etc/hosts"),
    ("admin", "rm ~kube/.ssh/authorized_keys"),
    ("forwarding", "echo 0 >/proc/sys/net/ipv4/ip_forward"),
    ("containerd runs", "systemctl stop containerd"),
    ("kubernetes packages", "apt-mark unhold kubelet"),
];

fn write_vars(rig: &Rig, web: &Web) {
    let packages = [
        "kubelet=1.33.2-1.1",
        "kubelet=1.33.3-1.1",
        "kubeadm=1.33.2-1.1",
        "kubectl=1.33.2-1.1",
    ];
    let kubernetes = signed_repository::publish(web, "deb", "deb", &packages);
    std::fs::rename(web.path("deb/key.asc"), web.path("deb/Release.key")).unwrap();
    let folder = &rig.server.folder;
    let vars = json!({
        "admin_key": KEY,
        "data_disk": "/dev/disk/by-id/virtio-second",
        "kubernetes_repository": kubernetes,
        "helm_url": format!("{}/helm.tar.gz", web.url),
        "helm_sha256": web.serve_tool("helm.tar.gz", "linux-amd64/helm"),
    });
    folder.write("vars.json", vars.to_string());
}

fn with_example(rig: &Rig, verb: &str, flags: &[&str]) -> Finished {
    let plan = repository().join("examples/node.yaml");
    let start = [verb, plan.to_str().unwrap(), "--var-file", "vars.json"];
    rig.cli(&[&start, flags].concat())
}

fn names(steps: &Value) -> BTreeSet<&str> {
    let steps = steps.as_array().unwrap().iter();
    steps.map(|step| step["name"].as_str().unwrap()).collect()
}

/// The names of the steps that changed something.
fn changes_of(rig: &Rig, run: &str) -> BTreeSet<String> {
    let (_, mut shown) = rig.finish(run);
    assert_eq!(shown["status"], "succeeded", "{shown:#}");
    let steps = shown["steps"].as_array_mut().unwrap();
    steps.retain(|step| step["changed"] == true);
    names(&shown["steps"]).into_iter().map(Into::into).collect()
}

pub fn it_is_prepared_with_no_shell_and_kept_so(rig: &mut Rig) {
    let receiver = Receiver::start();
    let config = rig
        .server
        .folder
        .write("server.toml", receiver.config("drift.found"));
    rig.server
        .extra_args
        .extend(["--config".to_owned(), config]);
    rig.server.restart();
    let web = Web::with(HOST_ADDRESS, None, "");
    write_vars(rig, &web);
    rig.shell(&format!(
        "echo '{SOURCE}' >/etc/apt/sources.list; rm -f /etc/apt/sources.list.d/*"
    ))
    .ok();
    let apply = |rig: &Rig| changes_of(rig, &with_example(rig, "apply", &["--detach"]).ok().line());
    assert!(apply(rig).contains("swap: false"));
    reboot(&rig.server, &mut rig.guest);
    assert_eq!(apply(rig), BTreeSet::new());
    rig.shell(IS_READY).ok();

    rig.shell(&BY_HAND.map(|(_, change)| change).join("; "))
        .ok();
    let five = BTreeSet::from(BY_HAND.map(|(name, _)| name));
    with_example(rig, "drift", &["--every", "1h"]).ok();
    assert_eq!(names(&receiver.next()["data"]["nodes"][0]["steps"]), five);
    let verdicts = rig.cli(&["nodes", "--json"]).ok().json()[0]["drift"].take();
    assert_eq!(names(&verdicts[0]["steps"]), five, "{verdicts:#}");
    rig.cli(&["nodes"]).ok().prints("5 steps");
    let page = String::from_utf8(rig.server.api().get("/metrics").body).unwrap();
    let series = page
        .lines()
        .filter_map(|line| line.strip_prefix("dialhome_node_step_drifted{"));
    let steps = series.filter_map(|labels| labels.split("step=\"").nth(1)?.split('"').next());
    assert_eq!(BTreeSet::from_iter(steps), five);

    with_example(rig, "apply", &["--every", "1h"]).ok();
    wait_until_within(SLOW, "the scheduled apply has mended it", || {
        rig.server.node(NODE)["drift"].is_null()
    });
    let newest = rig.server.api().list("/v1/runs").remove(0);
    let changed = changes_of(rig, newest["id"].as_str().unwrap());
    assert!(changed.iter().eq(&five), "{changed:?}");
    rig.shell(IS_READY).ok();
}
