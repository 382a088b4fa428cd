//! The k3s and RKE2 examples, with stand-ins for their installers: what each node would be given.

use dialhome_tests::{Machine, has_program, is_root, require, wait_until};
use serde_json::{Value, json};

use crate::site::{Site, example};

/// In place of `curl`, it prints an installer that leaves what the real one and its service would.
const CURL: &str = r#"#!/bin/sh
case $* in
  *k3s*) echo 'kind=k3s role=$1 version=$INSTALL_K3S_VERSION elsewhere=/opt/bin' ;;
  *) echo 'kind=rke2 role=$INSTALL_RKE2_TYPE version=$INSTALL_RKE2_VERSION elsewhere=/opt/rke2/bin' ;;
esac
cat <<'END'
set -e
echo installed >>/run/installs
data=/var/lib/rancher/$kind unit=$kind-$role bin=/usr/local/bin
[ "$unit" != k3s-server ] || unit=k3s
[ -w $bin ] || bin=$elsewhere
mkdir -p "$data/server" "$data/bin" $bin
printf '#!/bin/sh\necho %s version %s\n' $kind "$version" >$bin/$kind
chmod 755 $bin/$kind
ln -sf /bin/true "$data/bin/kubectl"

cd "$data/server"
echo K10-server-token >token
ln -sf token node-token
rm -f agent-token
if grep -q ^agent-token: /etc/rancher/$kind/config.yaml; then echo K10-agent-token >agent-token; else ln -s token agent-token; fi
echo 'server: https://127.0.0.1:6443' >"/etc/rancher/$kind/$kind.yaml"

variables=/etc/default/$unit
if [ $kind = k3s ]; then
  variables=/etc/systemd/system/$unit.service.env
  env | grep -Ei '^(no|http|https)_proxy=' >$variables || true
fi
printf 'EnvironmentFile=-%s\nExecStart=sleep 600\n' $variables >"/etc/systemd/system/$unit.service"
END"#;

/// Nothing connects to it.
const PROXY: &str = "http://ann:pa%24s@192.0.2.1:9";

fn blank_site() -> Option<Site> {
    if !require("root and curl", is_root() && has_program("curl")) {
        return None;
    }
    let mut site = Site::start();
    let stand_ins = |machine: &Machine| {
        machine.folder.write("curl", CURL);
        machine
            .folder
            .write("reboot", "#!/bin/sh\ntouch /run/reboot-asked\n");
        machine
            .shell("rm -f /usr/sbin/reboot; install curl /usr/bin; install reboot /usr/sbin")
            .ok();
        machine
            .shell("ln -sf /bin/true /usr/sbin/apparmor_parser")
            .ok();
    };
    for name in ["m1", "m2", "m3"] {
        site.boot(name, &["role=master"], stand_ins);
    }
    site.boot("W_1", &["role=worker", "pool=gpu"], stand_ins);
    Some(site)
}

fn plan(kind: &str) -> String {
    example(&format!("{kind}/plan.yaml"))
}

fn set_up(kind: &str) -> Option<Site> {
    let site = blank_site()?;
    site.server.cli(&["apply", &plan(kind)]).ok();
    assert_eq!(
        site.server.folder.read(&format!("{kind}.yaml")),
        "server: https://192.0.2.11:6443\n"
    );
    Some(site)
}

fn config(site: &Site, kind: &str, node: &str) -> Value {
    let to_json = "import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin), sys.stdout)";
    site.shell(
        node,
        &format!("/usr/bin/python3 -c '{to_json}' </etc/rancher/{kind}/config.yaml"),
    )
    .ok()
    .json()
}

#[test]
fn k3s_masters_and_pools_get_their_settings() {
    let Some(site) = set_up("k3s") else { return };
    let [first, other, worker] = ["m1", "m3", "W_1"].map(|node| config(&site, "k3s", node));
    assert!(
        first["cluster-init"] == true && first["server"].is_null(),
        "{first}"
    );
    assert!(
        other["token"] == "K10-server-token" && other["agent-token"] == first["agent-token"],
        "{other}"
    );
    let expected = json!({
        "node-name": "w-1", "node-label": ["pool=gpu"], "node-taint": ["nvidia.com/gpu=true:NoSchedule"],
        "server": "https://192.0.2.11:6443", "token": "K10-agent-token",
    });
    assert_eq!(worker, expected);
    site.shell("W_1", "systemctl is-active k3s-agent").ok();
}

#[test]
fn rke2_workers_get_only_the_agent_token() {
    let Some(site) = set_up("rke2") else { return };
    let [first, other, worker] = ["m1", "m2", "W_1"].map(|node| config(&site, "rke2", node));
    let expected = json!({ "node-name": "w-1", "server": "https://192.0.2.11:9345", "token": "K10-agent-token" });
    assert_eq!(worker, expected);
    assert!(
        other["token"] == "K10-server-token" && other["agent-token"] == first["agent-token"],
        "{other}"
    );
    assert_eq!(other["tls-san"], json!(["192.0.2.12"]));
    site.shell(
        "W_1",
        "systemctl is-active rke2-agent; test ! -e /etc/default/rke2-agent",
    )
    .ok();
}

#[test]
fn a_proxy_reaches_the_unit_but_carries_none_of_the_clusters_traffic() {
    for kind in ["k3s", "rke2"] {
        let Some(mut site) = blank_site() else { return };
        let (agent, _) = site.nodes.get_mut("W_1").unwrap();
        agent.stop();
        site.server.wait_for_node("W_1", "offline");
        agent.folder.write(
            "agent.toml",
            format!("proxy = '{PROXY}'\nno_proxy = '192.0.2.1'\n"),
        );
        agent.restart();
        site.server.wait_for_node("W_1", "online");
        site.server
            .cli(&["apply", &plan(kind), "--var", "api=api.example.com"])
            .ok();

        let of_the_unit = format!(
            "tr '\\0' '\\n' </proc/$(cat /run/{kind}-agent.pid)/environ | grep ^[A-Z_]*PROXY="
        );
        wait_until("the unit has the proxy", || {
            site.shell("W_1", &of_the_unit).text().contains(PROXY)
        });
        let variables = site
            .shell("W_1", &of_the_unit)
            .prints(&format!("HTTPS_PROXY={PROXY}\n"))
            .text();
        let direct = variables
            .lines()
            .find_map(|line| line.strip_prefix("NO_PROXY="))
            .unwrap();
        for entry in [
            "192.0.2.1",
            "192.0.2.14/24",
            "10.0.0.0/8",
            ".svc",
            ".cluster.local",
            "api.example.com",
        ] {
            assert!(
                direct.split(',').any(|found| found == entry),
                "{kind}: no {entry} in {direct}"
            );
        }
        site.server
            .cli(&["apply", &plan(kind), "--var", "api=api.example.com"])
            .ok();
        assert_eq!(
            site.shell("W_1", "grep -cE '(^| )(re)?start ' /run/systemctl.calls")
                .line(),
            "1",
            "{kind}"
        );
    }
}

#[test]
fn nm_cloud_setup_is_disabled_with_a_reboot_and_an_install_under_opt_is_found() {
    for kind in ["k3s", "rke2"] {
        let Some(mut site) = blank_site() else { return };
        site.shell("m1", "mount --bind -o ro /usr/local /usr/local")
            .ok();
        site.shell("W_1", "systemctl enable nm-cloud-setup.timer")
            .ok();
        let run = site
            .server
            .cli(&["apply", &plan(kind), "--detach"])
            .ok()
            .line();
        let (agent, machine) = site.nodes.get_mut("W_1").unwrap();
        wait_until("the worker reboots", || {
            machine.shell("ls /run").text().contains("reboot-asked")
        });
        machine
            .shell(
                "test ! -e /run/installs; grep disable.*nm-cloud-setup.timer /run/systemctl.calls",
            )
            .ok();
        agent.kill_family();
        machine
            .shell("echo next >boot; mount --bind boot /proc/sys/kernel/random/boot_id")
            .ok();
        machine
            .shell("rm /run/reboot-asked /run/nm-cloud-setup*")
            .ok();
        agent.restart();
        assert_eq!(site.server.finish(&run)["status"], "succeeded");

        site.server.cli(&["apply", &plan(kind)]).ok();
        assert_eq!(
            site.shell("m1", "cat /run/installs").text(),
            "installed\n",
            "{kind}"
        );
    }
}

#[test]
fn rke2_refuses_firewalld_and_keeps_network_manager_off_its_interfaces() {
    let Some(site) = blank_site() else { return };
    for unit in ["firewalld", "NetworkManager"] {
        site.shell(
            "m1",
            &format!("echo 'ExecStart=sleep 600' >/etc/systemd/system/{unit}.service"),
        )
        .ok();
        site.shell("m1", &format!("systemctl start {unit}")).ok();
        wait_until("it runs", || {
            site.shell("m1", "ls /run")
                .text()
                .contains(&format!("{unit}.pid"))
        });
    }
    site.server
        .cli(&["apply", &plan("rke2")])
        .exits(1)
        .says("firewalld conflicts");
    site.shell("m1", "systemctl stop firewalld").ok();
    site.server.cli(&["apply", &plan("rke2")]).ok();
    site.shell("m1", "cat /etc/NetworkManager/conf.d/rke2-canal.conf")
        .prints("interface-name:cali*");
    site.shell("m1", "grep reload.*NetworkManager /run/systemctl.calls")
        .ok();
}
