//! Seed discs, Proxmox's fields, and machines of another architecture. The VM suites boot with them.

use std::process::Command;

use dialhome_tests::terminal::Terminal;
use dialhome_tests::{
    Agent, Machine, Server, binary, has_program, is_root, proxmox, require, run, wait_until,
};
use serde_json::{Value, json};

use crate::boot_scripts::boot;
use crate::rig::assert_contains;
use dialhome_tests::certificates::Ca;

const ADDRESS: &str = "--ip 192.0.2.5/24 --gateway 192.0.2.1 --dns 192.0.2.1,192.0.2.53";

fn bootstrap(server: &Server, words: &str) -> dialhome_tests::Finished {
    server.cli(&Vec::from_iter(
        format!("bootstrap {words}").split_whitespace(),
    ))
}

#[test]
fn a_seed_disc_needs_no_other_program_and_other_programs_read_it() {
    if !require("isoinfo", has_program("isoinfo")) {
        return;
    }
    let server = Server::start();
    let own = format!("#!/bin/sh\r\n{}", "echo own\r\n".repeat(20_000));
    server.folder.write("own", own);
    let words = format!("bootstrap iso --name web1 --merge own {ADDRESS}");
    let mut command = server.cli_command(&Vec::from_iter(words.split(' ')));
    let iso = run(command.env("PATH", "/nonexistent")).ok().stdout;
    let iso = server.folder.write("seed.iso", iso);
    run(Command::new("/sbin/blkid").args(["--probe", &iso]))
        .ok()
        .prints(r#"LABEL="cidata""#)
        .prints(r#"TYPE="iso9660""#);
    for names in ["-R", "-J"] {
        let read = |name| run(Command::new("isoinfo").args([names, "-i", &iso, "-x", name])).ok();
        let user_data = read("/user-data").prints("dh1-").text();
        assert_eq!(user_data.matches("echo own\n").count(), 20_000);
        assert_eq!(read("/meta-data").json()["local-hostname"], "web1");
        let adapter = &read("/network-config").json()["ethernets"]["eth0"];
        assert_eq!(adapter["addresses"], json!(["192.0.2.5/24"]));
    }
}

#[test]
fn a_seed_disc_that_is_refused_makes_no_token() {
    let server = Server::start();
    let mut terminal = Terminal::start(server.cli_command(&["bootstrap", "iso"]));
    terminal.expect("add `> seed.iso`");
    assert_eq!(terminal.finish(), Some(2));
    let iso = bootstrap(&Server::start(), "iso").ok().stdout;
    for (own, cause) in [
        (&b"target: all\nsteps: []\n"[..], "#cloud-config"),
        (b"#cloud-config\nruncmd: [", "line"),
        (&iso, "text"),
    ] {
        server.folder.write("own", own);
        let refused = bootstrap(&server, "iso --merge own").exits(2);
        assert!(
            refused
                .says("cannot merge own")
                .says(cause)
                .stdout
                .is_empty()
        );
    }
    bootstrap(&server, "iso --ip 192.0.2.5/24 --gateway 198.51.100.1")
        .exits(2)
        .says("outside");
    assert!(server.api().list("/v1/tokens").is_empty());
}

#[test]
fn the_qm_command_keeps_the_uuid_and_every_format_has_the_same_serial() {
    let server = Server::start();
    let words = format!("proxmox --baked --token {} {ADDRESS}", server.token(&[]));
    let script = bootstrap(&server, &words).ok().text();
    let print = |format| bootstrap(&server, &format!("{words} --format {format}")).ok();
    let serial = print("json").json()["serial"].take();
    let fields = proxmox::fields(&proxmox::run_on_host(&script, "101").ok().line());
    assert_eq!(
        json!(fields),
        json!([["uuid", proxmox::UUID], ["serial", serial]])
    );
    print("terraform").prints(&format!("smbios {{\n  serial = {serial}\n}}"));
    for machine in ["102", ""] {
        let refused = proxmox::run_on_host(&script, machine);
        assert!(refused.code != 0 && refused.stdout.is_empty(), "{refused}");
    }

    let api = server.api();
    let ask = |baked| {
        api.post(
            "/v1/boot-documents",
            &json!({ "method": "proxmox", "baked": baked }),
        )
    };
    let made: Value = ask(true).expect(200);
    proxmox::run_on_host(made["text"].as_str().unwrap(), "101").ok();
    assert_contains(&ask(false).expect(400).to_string(), "baked");
}

#[test]
fn settings_too_long_for_proxmox_make_no_token_and_the_longest_that_pass_fit() {
    let ca = Ca::new();
    let behind_a_proxy = Server::new()
        .args(&["--proxy-ca", &ca.file(), "--trusted-proxies", "127.0.0.9"])
        .args(&["--url", "https://localhost:1"])
        .launch();
    let server = &behind_a_proxy;
    bootstrap(server, "proxmox").exits(2).says("bootstrap iso");
    bootstrap(server, "proxmox --baked")
        .exits(2)
        .says("hold 339 (`ca` ")
        .says("--without-ca");
    let with_bytes = |bytes: usize| {
        let list = "a".repeat(bytes);
        bootstrap(
            server,
            &format!("proxmox --baked --without-ca --no-proxy {list}"),
        )
    };
    with_bytes(170)
        .exits(2)
        .says("have 340 bytes")
        .says("agent.toml");
    assert!(server.api().list("/v1/tokens").is_empty());
    let option = proxmox::run_on_host(&with_bytes(169).ok().text(), "101").ok();
    assert_eq!(proxmox::fields(&option.line())[1].1.len(), 339);
}

#[test]
fn a_system_field_that_is_cut_short_is_named_on_the_console_and_a_whole_one_joins() {
    if !require("root", is_root()) {
        return;
    }
    let server = Server::start();
    let printed = bootstrap(&server, "proxmox --baked --name web1 --format json").ok();
    let serial = printed.json()["serial"].as_str().unwrap().to_owned();
    let agent = Agent::new("", "", "");
    let set_serial = |agent: &Agent, serial: &str| {
        let table = format!("\x01\x04\0\0QEMU\0{serial}\0\0");
        agent.folder.write("firmware/dmi/tables/DMI", table);
    };
    set_serial(&agent, &serial[..128]);
    let console = agent.folder.write("console", "");
    let firmware = agent.folder.path("firmware");
    let mount = r#"mount --bind "$0" /sys/firmware && exec "$@""#;
    let agent = agent
        .under(&["unshare", "--mount", "sh", "-c", mount, &firmware])
        .args(&["--console", &console])
        .launch();
    wait_until("the console names the cause", || {
        let said = agent.folder.read("console");
        said.contains("SMBIOS system field") && said.contains("too long")
    });
    set_serial(&agent, &serial);
    server.wait_for_node("web1", "online");
    let secret = serial.split('-').nth(2).unwrap();
    assert!(!(agent.log() + &agent.folder.read("console")).contains(secret));
}

/// The agent under test, with a header that names the other architecture. Gives that too.
fn foreign_agent(server: &Server) -> (String, &'static str) {
    let (arch, machine): (_, u16) = match std::env::consts::ARCH {
        "x86_64" => ("aarch64", 183),
        _ => ("x86_64", 62),
    };
    let mut bytes = std::fs::read(binary("dialhome-agent")).unwrap();
    bytes[0x12..0x14].copy_from_slice(&machine.to_le_bytes());
    (server.folder.write("foreign", bytes), arch)
}

#[test]
fn a_machine_that_the_server_has_no_agent_for_says_so_on_its_console_and_to_whoever_waits() {
    if !require("root", is_root()) {
        return;
    }
    let server = Server::new();
    let (file, _) = foreign_agent(&server);
    let server = server.args(&["--agent", &file]).launch();
    let machine = Machine::start();
    boot(
        &machine,
        &bootstrap(&server, "cloud-init --name web1").ok().text(),
    );
    let cause = format!("no agent for {}", std::env::consts::ARCH);
    wait_until("the server has heard of it", || {
        !server.api().list("/v1/refusals").is_empty()
    });
    assert_contains(&machine.console(), &cause);
    server
        .cli(&["wait", "web1", "--timeout", "0s"])
        .exits(1)
        .says(&cause)
        .says("--agent FILE");
    server
        .why("web1")
        .is(&["never_dialled"])
        .has("never_dialled", &cause);

    server
        .api()
        .get("/agent/riscv64?token=0123456789ab")
        .expect(404);
    assert_eq!(
        server.api().list("/v1/refusals").len(),
        1,
        "a stranger was recorded"
    );
}

#[test]
fn an_upgrade_with_the_other_architectures_file_names_both_and_changes_nothing() {
    let server = Server::start();
    let _agent = server.join("web1");
    let (file, arch) = foreign_agent(&server);
    server
        .cli(&["upgrade", "web1", "--agent", &file])
        .exits(1)
        .says(&format!("only for {arch}"))
        .says(&format!(
            "--agent dialhome-agent-linux-{}",
            std::env::consts::ARCH
        ));
    server.cli(&["run", "web1", "--", "true"]).ok();
}
