//! The script in the documents for VMware, on a throw-away machine whose adapter is ens192 and has no address.

use std::process::Command;

use dialhome_tests::network::{self, HOST_ADDRESS};
use dialhome_tests::{Folder, Machine, Server, is_root, require, run, wait_until};
use serde_json::json;

use crate::boot_scripts::boot;

/// Each key is a file in `/run/keys`.
const RPCTOOL: &str = r#"#!/bin/sh
rest=${1#* }
case $1 in
  info-get*) cat "/run/keys/$rest" 2>/dev/null || { echo No value found >&2; exit 1; } ;;
  info-set*) printf %s "${rest#* }" >"/run/keys/${rest%% *}" ;;
esac"#;

fn start() -> Option<(Server, Machine)> {
    if !require("root", is_root()) {
        return None;
    }
    network::enter();
    let mut server = Server::new();
    server.address = format!("{HOST_ADDRESS}:8443").parse().unwrap();
    let machine = Machine::at("192.0.2.2");
    machine.folder.write("vmware-rpctool", RPCTOOL);
    machine
        .shell("install vmware-rpctool /usr/bin; mkdir /run/keys; rm -f /etc/resolv.conf")
        .ok();
    machine
        .shell("ip address flush dev eth0; ip link set eth0 down; ip link set eth0 name ens192")
        .ok();
    Some((server.launch(), machine))
}

/// Sets the key, and runs what cloud-init would find in it.
fn boot_with(server: &Server, machine: &Machine, flags: &str) {
    let words = format!("bootstrap guestinfo --format json --name vm {flags}");
    let keys = server
        .cli(&words.split(' ').collect::<Vec<_>>())
        .ok()
        .json();
    machine
        .folder
        .write("packed", keys["guestinfo.userdata"].as_str().unwrap());
    let user_data = machine
        .shell("cp packed /run/keys/guestinfo.userdata; base64 -d packed | gunzip")
        .ok()
        .text();
    boot(machine, &user_data);
}

fn log(machine: &Machine) -> String {
    machine.shell("cat /var/log/dialhome-bootstrap.log").text()
}

#[test]
fn an_address_that_cloud_init_has_not_set_is_set_and_given_to_the_agent() {
    let Some((server, machine)) = start() else {
        return;
    };
    boot_with(
        &server,
        &machine,
        "--ip 192.0.2.7/24 --gateway 192.0.2.1 --dns 192.0.2.53,192.0.2.54",
    );
    server.wait_for_node("vm", "online");
    assert_eq!(server.node("vm")["facts"]["address"], "192.0.2.7");
    assert_eq!(
        machine
            .shell("ip route show default | cut -d' ' -f3,5")
            .text(),
        "192.0.2.1 ens192\n"
    );
    let name_servers = machine.shell("grep nameserver /etc/resolv.conf").text();
    assert_eq!(
        name_servers,
        "nameserver 192.0.2.53\nnameserver 192.0.2.54\n"
    );
    machine
        .shell("cat /etc/dialhome/agent.toml")
        .prints("192.0.2.7/24");
    wait_until("the user-data is blanked", || {
        machine.shell("cat /run/keys/guestinfo.userdata").text() == "---"
    });
}

#[test]
fn an_address_that_cloud_init_has_set_is_left_to_it() {
    let Some((server, machine)) = start() else {
        return;
    };
    machine
        .shell("ip address add 192.0.2.7/24 dev ens192; ip link set ens192 up")
        .ok();
    boot_with(&server, &machine, "--ip 192.0.2.7/24 --dns 192.0.2.53");
    server.wait_for_node("vm", "online");
    machine
        .shell("test ! -e /etc/resolv.conf; ! grep 192.0.2.7 /etc/dialhome/agent.toml")
        .ok();
}

#[test]
fn a_wrong_interface_is_named_and_the_user_data_stays_for_the_next_boot() {
    let Some((server, machine)) = start() else {
        return;
    };
    boot_with(
        &server,
        &machine,
        "--ip 2001:db8::7/64 --gateway 2001:db8::1 --interface ens160",
    );
    wait_until("the job says why", || {
        log(&machine)
            .contains("cannot set the address 2001:db8::7/64: Cannot find device \"ens160\"")
    });
    machine
        .shell("cmp packed /run/keys/guestinfo.userdata; ip link set ens192 name ens160")
        .ok();
    wait_until("the next try sets it", || {
        machine
            .shell("ip -6 route show default")
            .text()
            .contains("2001:db8::1")
    });
}

#[test]
fn the_metadata_has_nothing_redacted_and_keeps_the_datasource_once_the_user_data_is_blank() {
    let server = Server::start();
    let keys = server
        .cli(&["bootstrap", "guestinfo", "--format", "json"])
        .ok()
        .json();
    let encoded = server
        .folder
        .write("metadata", keys["guestinfo.metadata"].as_str().unwrap());
    let metadata = run(Command::new("base64").args(["-d", &encoded]))
        .ok()
        .json();
    assert_eq!(metadata, json!({ "redact": [] }));
}

#[test]
fn each_format_of_the_vapp_property_carries_the_same_user_data() {
    let server = Server::start();
    let token = server.token(&[]);
    server
        .cli(&["bootstrap", "guestinfo", "--token", &token])
        .ok()
        .says("use --ovf");
    let print = |format| {
        server
            .cli(&[
                "bootstrap",
                "guestinfo",
                "--ovf",
                "--token",
                &token,
                "--format",
                format,
            ])
            .ok()
    };
    let properties = print("json").json();
    let value = properties["user-data"].as_str().unwrap();
    print("terraform").prints(&format!(
        "vapp {{\n  properties = {{\n    \"user-data\" = \"{value}\"\n"
    ));
    print("vmx")
        .prints("guestinfo.ovfEnv = \"<?xml")
        .prints(&format!("oe:value=|22{value}|22"));

    let tools = Folder::new();
    tools.write_executable(
        "govc",
        "#!/bin/sh\nprintf '%s|' \"$@\" >&2\nexec /bin/cat\n",
    );
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", &print("govc").text()])
        .env("PATH", tools.root())
        .env("VM", "my vm")
        .env("OVA", "a.ova");
    let options = run(&mut shell)
        .ok()
        .says("import.ova|-options|-|-name|my vm|a.ova|")
        .json();
    assert_eq!(
        options["PropertyMapping"],
        json!([{ "Key": "user-data", "Value": value }])
    );
    server
        .cli(&["bootstrap", "guestinfo", "--ovf", "--baked"])
        .exits(2);
}
