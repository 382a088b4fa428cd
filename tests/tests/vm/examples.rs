//! The example plans, unedited, with Debian's own packages from a repository on the guest's disk.

use dialhome_tests::repository;
use serde_json::Value;

use crate::images::SOURCE;
use crate::rig::Rig;

/// Whether each step changed something.
fn apply(rig: &Rig, example: &str) -> Vec<Value> {
    rig.shell(&format!("echo '{SOURCE}' >/etc/apt/sources.list"))
        .ok();
    let plan = repository().join("examples").join(example);
    let run = rig
        .cli(&["apply", plan.to_str().unwrap(), "--detach"])
        .ok()
        .line();
    let (_, shown) = rig.finish(&run);
    assert_eq!(
        shown["status"],
        "succeeded",
        "{shown:#}\n{}",
        rig.cli(&["logs", &run])
    );
    shown["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| step["changed"].clone())
        .collect()
}

pub fn web_serves_a_page_with_nginx(rig: &mut Rig) {
    apply(rig, "web.yaml");
    rig.shell("curl -fsSi http://127.0.0.1/")
        .ok()
        .prints("Server: nginx")
        .prints("hello from vm");
    assert_eq!(
        rig.shell("systemctl is-enabled nginx").ok().line(),
        "enabled"
    );
    assert_eq!(apply(rig, "web.yaml"), [false; 4]);
}

pub fn base_hardens_the_node(rig: &mut Rig) {
    rig.shell("dpkg --install /srv/debian/netbase_*.deb /srv/debian/*telnet_*.deb")
        .ok();
    apply(rig, "base.yaml");
    assert_eq!(
        rig.shell("cat /proc/sys/kernel/kptr_restrict").ok().line(),
        "2"
    );
    rig.shell("apt-config dump APT::Periodic")
        .ok()
        .prints("Unattended-Upgrade \"1\"");
    let status = |name: &str| {
        rig.shell(&format!("dpkg-query -W -f '${{db:Status-Status}}' {name}"))
            .text()
    };
    assert_eq!(status("unattended-upgrades"), "installed");
    assert_ne!(status("telnet"), "installed");
}
