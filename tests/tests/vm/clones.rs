//! A machine that has joined is sealed, and its clones join as machines of their own.

use std::collections::BTreeSet;

use dialhome_tests::{proxmox, wait_until_within};

use crate::baked::STATUS;
use crate::guest::{Guest, Machine, SLOW};
use crate::guestinfo::Guestinfo;
use crate::rig::{NODE, Rig, bootstrap};

/// The machine ID, and the host key that sshd shows.
const IDENTITY: &str =
    "cat /etc/machine-id; systemctl start ssh; ssh-keyscan -T 60 -t ed25519 127.0.0.1";
const TRACE: &str = "a trace of the template";

pub fn its_clones_join_as_nodes_of_their_own_once_it_is_sealed_and_cleaned(rig: &mut Rig) {
    let identity = |rig: &Rig, name| {
        let text = rig.cli(&["run", name, "--", IDENTITY]).ok().text();
        Vec::from_iter(text.lines().map(str::to_owned))
    };
    let mut identities = BTreeSet::from_iter(identity(rig, NODE));
    rig.shell(&format!(
        "echo {TRACE} | tee /root/.bash_history /var/log/own.log | systemd-cat; journalctl --sync
         grep -rq '{TRACE}' /var/log/journal; dialhome-agent seal --clean --poweroff"
    ))
    .ok();
    let template = rig.guest.wait_for_power_off();
    assert!(
        rig.guest
            .console()
            .contains("Removed /etc/ssh/ssh_host_ed25519_key.")
    );

    let iso = bootstrap(&rig.server, "iso --baked --name seeded --ip 192.0.2.3/24");
    let _seeded = Machine::cloned_from(&template).with_disc(&iso).boot();
    let words = "proxmox --baked --name fields --ip 192.0.2.5/24 --dns 192.0.2.1,192.0.2.53";
    let script = String::from_utf8(bootstrap(&rig.server, words)).unwrap();
    let _on_proxmox = Machine::cloned_from(&template)
        .on_proxmox(&proxmox::run_on_host(&script, "101").ok().line())
        .without_eth0()
        .boot();
    let stranded = Machine::cloned_from(&template)
        .credential("dialhome.server", &rig.server.url())
        .credential("dialhome.token", &rig.server.token(&["--name", "stranded"]))
        .on_vmware(&Guestinfo::default())
        .boot();
    a_machine_with_no_address_says_so(rig, &stranded);
    stranded
        .guestinfo
        .set("guestinfo.dialhome.ip", "192.0.2.4/24");

    for (name, address) in [
        ("seeded", "192.0.2.3"),
        ("stranded", "192.0.2.4"),
        ("fields", "192.0.2.5"),
    ] {
        let node = rig.wait_until_online(name);
        assert_eq!(node["facts"]["address"], address, "{node:#}");
        assert_eq!(node["warnings"], serde_json::json!([]), "{node:#}");
        identities.extend(identity(rig, name));
        let search = format!("grep -rl '{TRACE}' /var/log /root");
        rig.cli(&["run", name, "--", &search]).exits(1);
    }
    assert_eq!(identities.len(), 8, "{identities:#?}");
    rig.cli(&["run", "fields", "--", "dialhome-agent status"])
        .ok()
        .prints("dns = 192.0.2.1,192.0.2.53, from `dns` in the SMBIOS system field");
    wait_until_within(SLOW, "the status shows the recovery", || {
        stranded.guestinfo.get(STATUS).contains("connected")
    });
    let original = rig.server.node(NODE);
    assert_eq!(
        original["warnings"],
        serde_json::json!([]),
        "no clone showed its key: {original:#}"
    );
    assert_eq!(
        rig.cli(&["nodes", "--json"])
            .json()
            .as_array()
            .unwrap()
            .len(),
        4
    );
}

/// On its console and in guestinfo, while the server says that it expects the machine.
fn a_machine_with_no_address_says_so(rig: &Rig, guest: &Guest) {
    let is_the_cause =
        |text: &str| text.contains("there is no IP address on eth0") && text.contains("DHCP");
    wait_until_within(SLOW, "the console names the cause", || {
        guest.console().lines().any(is_the_cause)
    });
    wait_until_within(SLOW, "guestinfo names the cause", || {
        is_the_cause(&guest.guestinfo.get(STATUS))
    });
    rig.cli(&["wait", "stranded", "--timeout", "1s"])
        .exits(1)
        .says("stranded is expected")
        .says("console");
}
