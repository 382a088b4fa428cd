//! A machine that has joined is sealed, and its clones join as machines of their own.

use std::collections::BTreeSet;

use dialhome_tests::wait_until_within;

use crate::baked::STATUS;
use crate::guest::{Guest, Machine, SLOW};
use crate::guestinfo::Guestinfo;
use crate::rig::{NODE, Rig, bootstrap};

const MACHINE_ID: &str = "cat /etc/machine-id";

pub fn two_clones_of_it_join_as_two_nodes_once_it_is_sealed(rig: &mut Rig) {
    let mut machine_ids = BTreeSet::from([rig.shell(MACHINE_ID).ok().line()]);
    rig.shell("dialhome-agent seal --poweroff").ok();
    let template = rig.guest.wait_for_power_off();

    let user_data = bootstrap(&rig.server, "cloud-init --baked");
    let _seeded = Machine::cloned_from(&template)
        .seed("seeded", "192.0.2.3", &user_data)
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

    for (name, address) in [("seeded", "192.0.2.3"), ("stranded", "192.0.2.4")] {
        let node = rig.wait_until_online(name);
        assert_eq!(node["facts"]["address"], address, "{node:#}");
        assert_eq!(node["warnings"], serde_json::json!([]), "{node:#}");
        let machine_id = rig.cli(&["run", name, "--", MACHINE_ID]).ok().line();
        assert!(machine_ids.insert(machine_id), "{name} shares a machine ID");
    }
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
        3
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
