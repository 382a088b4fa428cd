//! Stock images as VMware has them: the adapter is not eth0, there is no netplan, and some come from an OVA.

use dialhome_tests::{Server, wait_for_within, wait_until_within};

use crate::guest::{Machine, SLOW};
use crate::guestinfo::Guestinfo;
use crate::rig::{ADDRESS, NODE, Rig, start_server};
use crate::{STATIC_ADDRESS, can_run};

/// Holds the first boot with everything on the disk, since cloud-init cannot start from a state file that is cut.
const HANGING_USER_DATA: &str = "#cloud-config
bootcmd: ['test -e /root/cut || { touch /root/cut; sync; echo ready for the cut >/dev/console; sleep 3600; }']
runcmd: [touch /root/own, sleep 3600]
";
const USER_DATA: &str = "guestinfo.userdata";
const OVF_ENVIRONMENT: &str = "guestinfo.ovfEnv";

fn document(server: &Server, flags: &str) -> Vec<u8> {
    let words = format!("bootstrap guestinfo --format json --name {NODE} {STATIC_ADDRESS} {flags}");
    server
        .cli(&words.split_whitespace().collect::<Vec<_>>())
        .ok()
        .stdout
}

#[test]
#[ignore = "it would take CI past its time: scripts/test platforms"]
fn a_guest_without_eth0_joins_after_an_early_power_cut_and_its_cloud_init_is_seen_to_die() {
    if !can_run() {
        return;
    }
    let mut server = start_server();
    server.folder.write("own.yaml", HANGING_USER_DATA);
    let guestinfo = Guestinfo::from_json(&document(&server, "--merge own.yaml"));
    server.kill();
    let mut guest = Machine::stock()
        .on_vmware(&guestinfo)
        .with_vmware_datasource()
        .without_eth0()
        .boot();
    for line in ["cannot fetch the agent", "ready for the cut"] {
        wait_until_within(SLOW, line, || guest.console().contains(line));
    }
    guest.cut_power();
    server.restart();

    let rig = Rig { guest, server };
    assert_eq!(rig.wait_until_online(NODE)["facts"]["address"], ADDRESS);
    rig.shell("test ! -e /sys/class/net/eth0; until [ -e /root/own ]; do sleep 1; done")
        .ok();
    assert_ne!(
        guestinfo.get(USER_DATA),
        "---",
        "it was blanked while cloud-init may need it"
    );
    a_wait_fails_when_cloud_init_is_killed(&rig);
    rig.shell("touch /run/cloud-init/result.json").ok();
    wait_until_within(SLOW, "the user-data is blanked", || {
        guestinfo.get(USER_DATA) == "---"
    });
}

fn a_wait_fails_when_cloud_init_is_killed(rig: &Rig) {
    let run = rig
        .server
        .submit("target: vm\nsteps:\n  - wait: { cloud_init: true }\n", &[]);
    rig.wait_for_output(&run, "it is in the stage modules-final");
    rig.shell("systemctl kill --kill-whom=main --signal=KILL cloud-final")
        .ok();
    let (statuses, shown) = rig.finish(&run);
    assert_eq!(statuses, ["failed"], "{shown:#}");
    assert_eq!(
        shown["steps"][0]["message"],
        "cloud-init died in the stage modules-final"
    );
    rig.wait_for_cloud_init("status", "error");
    rig.server
        .why(NODE)
        .has("cloud_init_failed", "cloud-init died");

    // As if it had been killed between two stages.
    rig.shell(
        r#"sed -i 's/"stage": "modules-final"/"stage": null/' /var/lib/cloud/data/status.json"#,
    )
    .ok();
    let (_, shown) = rig.finish(
        &rig.server
            .submit("target: vm\nsteps:\n  - wait: { cloud_init: true }\n", &[]),
    );
    assert!(
        shown["steps"][0]["message"]
            .as_str()
            .unwrap()
            .contains("cloud-final.service is failed"),
        "{shown:#}"
    );
}

#[test]
#[ignore = "it would take CI past its time: scripts/test platforms"]
fn a_guest_from_an_ova_joins_by_its_vapp_property_and_counts_a_bond_and_a_vlan_once() {
    if !can_run() {
        return;
    }
    let server = start_server();
    let user_data = Guestinfo::from_json(&document(&server, "--ovf")).get("user-data");
    let environment = |user_data: &str| {
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<Environment xmlns="http://schemas.dmtf.org/ovf/environment/1" xmlns:oe="http://schemas.dmtf.org/ovf/environment/1">
  <PropertySection>
    <Property oe:key="hostname" oe:value="from-ova"/>
    <Property oe:key="user-data" oe:value="{user_data}"/>
  </PropertySection>
</Environment>"#
        )
    };
    let guestinfo = Guestinfo::default();
    guestinfo.set(OVF_ENVIRONMENT, &environment(&user_data));
    guestinfo.set(
        USER_DATA,
        "#cloud-config\nbootcmd: [touch /root/from-guestinfo]\n",
    );
    let guest = Machine::stock()
        .on_vmware(&guestinfo)
        .with_ovf_and_vmware_datasources()
        .without_eth0()
        .boot();

    let mut rig = Rig { guest, server };
    let facts = rig.wait_until_online(NODE)["facts"].take();
    assert_eq!(facts["address"], ADDRESS);
    wait_until_within(SLOW, "the property is blanked", || {
        guestinfo.get(OVF_ENVIRONMENT) == environment("")
    });
    // What the docs say of this cloud-init.
    rig.shell("test ! -e /root/from-guestinfo").ok();
    only_the_adapter_counts(&rig);

    // The job has gone with the property, so only the agent can set the address now.
    rig.guest.cut_power();
    wait_until_within(SLOW, "it is back", || {
        rig.server.node(NODE)["facts"]["boot_id"] != facts["boot_id"]
    });
}

fn only_the_adapter_counts(rig: &Rig) {
    let stack = "adapter=$(ls /sys/class/net | grep ^en); echo $adapter
        ip link add storage up link $adapter type vlan id 7
        ip link add pair type bond; ip link add member type dummy; ip link set member master pair; ip link set pair up
        mount -t tmpfs marker /mnt";
    let adapter = rig.shell(stack).ok().line();
    let scraped = wait_for_within(SLOW, "a later sample arrives", || {
        String::from_utf8(rig.server.api().get("/metrics").body)
            .ok()
            .filter(|text| text.contains("\"/mnt\""))
    });
    let series = scraped
        .lines()
        .filter(|line| line.starts_with("node_network_transmit_bytes_total"));
    assert_eq!(
        series
            .map(|line| line.split('"').nth(3).unwrap())
            .collect::<Vec<_>>(),
        [adapter]
    );
}
