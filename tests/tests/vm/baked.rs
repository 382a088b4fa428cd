//! An image with the agent's deb in it joins from guestinfo, with no cloud-init and no DHCP.

use dialhome_tests::network::HOST_ADDRESS;
use dialhome_tests::wait_until_within;

use crate::guest::SLOW;
use crate::rig::{ADDRESS, NODE, Rig};

pub const STATUS: &str = "guestinfo.dialhome.status";

pub fn it_joins_from_guestinfo_alone_with_no_dhcp(rig: &mut Rig) {
    let guestinfo = &rig.guest.guestinfo;
    let token = guestinfo.get("guestinfo.dialhome.token");
    assert!(token.len() > 20, "{token:?}");
    assert_eq!(rig.wait_until_online(NODE)["facts"]["address"], ADDRESS);
    wait_until_within(SLOW, "the token is blanked", || !guestinfo.mentions(&token));
    wait_until_within(SLOW, "the status says so", || {
        guestinfo.get(STATUS).contains("connected")
    });
    assert!(!rig.guest.console().contains(&token));

    rig.shell("readlink /proc/$(systemctl show --value --property MainPID dialhome-agent)/exe")
        .ok()
        .prints("/usr/bin/dialhome-agent");
    rig.shell("dialhome-agent status").ok().prints("guestinfo");
    rig.shell("dialhome-agent doctor").ok();
}

/// systemd-networkd drops the addresses that it does not know of whenever it sets an interface up.
pub fn its_static_address_outlasts_the_dhcp_client(rig: &mut Rig) {
    rig.shell("systemctl restart systemd-networkd && networkctl reconfigure eth0")
        .ok();
    rig.shell(&format!(
        "until ip route show default | grep 'via {HOST_ADDRESS} '; do sleep 0.5; done"
    ))
    .ok();
    rig.shell("ip -brief address show eth0")
        .ok()
        .prints(&format!("{ADDRESS}/24"));
    rig.shell("cat /etc/resolv.conf")
        .ok()
        .prints(&format!("nameserver {HOST_ADDRESS}"));
}
