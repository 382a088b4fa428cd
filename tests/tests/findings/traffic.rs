//! Which interfaces count in a container. The VM suite has hardware, with a bond and a VLAN.

use dialhome_tests::network::{self, HOST_ADDRESS};
use dialhome_tests::{Machine, Server, is_root, require, wait_for};

use crate::rig::beside_others;

#[test]
fn traffic_counts_only_on_the_way_out_and_not_on_what_is_stacked_on_it() {
    if !require("root", is_root()) {
        return;
    }
    let _turn = beside_others();
    network::enter();
    let machine = Machine::at("192.0.2.2");
    let stack = "ip address flush dev eth0
        ip link add lan up type bridge; ip link set eth0 master lan; ip address add 192.0.2.2/24 dev lan
        ip link add second up link lan type macvlan
        ip link add tunnel up type vxlan id 1 dev lan remote 192.0.2.1 dstport 4789
        ip tuntap add vpn mode tun; ip link set vpn up
        for pod in $(seq 40); do ip link add a$pod up type veth peer name b$pod; done";
    machine.shell(stack).ok();
    let mut server = Server::new();
    server.address = format!("{HOST_ADDRESS}:8443").parse().unwrap();
    let server = server.launch();
    let mut agent = server.agent("n1");
    agent.prefix = machine.prefix();
    let _agent = server.admit(agent);

    let counted = wait_for("its counters arrive", || {
        let scraped = String::from_utf8(server.api().get("/metrics").body).unwrap();
        let series = scraped
            .lines()
            .filter(|line| line.starts_with("node_network_transmit_bytes_total"));
        let devices: Vec<String> = series
            .map(|line| line.split('"').nth(3).unwrap().to_owned())
            .collect();
        Some(devices).filter(|devices| !devices.is_empty())
    });
    assert_eq!(counted, ["eth0"]);
}
