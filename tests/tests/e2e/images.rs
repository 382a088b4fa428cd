//! Readying an image for cloning. The VM suite seals a running machine, and boots its clones.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use dialhome_tests::{Agent, Finished, Folder, Server, command, run};

use crate::rig::assert_contains;

fn seal(image: &Folder, flags: &[&str]) -> Finished {
    run(command("dialhome-agent")
        .args(["seal", "--root", &image.path("")])
        .args(flags))
}

/// The agent of a machine that was booted from `image`.
fn agent_of(image: &Folder) -> Agent {
    let mut agent = Agent::new("", "", "");
    agent
        .folder
        .write("agent.toml", image.read("etc/dialhome/agent.toml"));
    agent.state_dir = image.join("var/lib/dialhome");
    agent
}

#[test]
fn a_sealed_image_has_no_identity_and_its_next_boot_is_a_new_node() {
    let server = Server::start();
    let image = Folder::new();
    let token = server.token(&["--uses", "2"]);
    image.write(
        "etc/dialhome/agent.toml",
        format!(
            "server = '{}'\ntoken = '{token}'\nname = 'template'",
            server.url()
        ),
    );
    let personal = [
        "var/lib/dbus/machine-id",
        "var/lib/cloud/data/instance-id",
        "var/lib/systemd/random-seed",
    ];
    for file in personal
        .into_iter()
        .chain(["etc/machine-id", "var/lib/cloud/scripts/per-boot/keep"])
    {
        image.write(file, "one machine's own");
    }
    let mut agent = agent_of(&image).launch();
    server.wait_for_node("template", "online");
    seal(&image, &[]).exits(1).says("an agent is running");
    assert!(image.has("var/lib/dialhome/identity.json"));

    agent.stop();
    seal(&image, &["--keep-token"])
        .ok()
        .prints("Removed the name template");
    assert!(
        !personal.iter().any(|file| image.has(file))
            && image.has("var/lib/cloud/scripts/per-boot/keep")
    );
    assert!(image.has("etc/machine-id") && image.read("etc/machine-id").is_empty());

    let mut clone = agent_of(&image);
    clone.name = "clone".into();
    let mut clone = server.admit(clone);
    assert_ne!(server.node("clone")["id"], server.node("template")["id"]);
    assert_eq!(server.node("clone")["warnings"], serde_json::json!([]));

    clone.stop();
    seal(&image, &[]).ok().prints("Removed the token");
    let config = image.read("etc/dialhome/agent.toml");
    assert!(!config.contains(&token));
    assert_contains(&config, &server.url());
}

#[test]
fn clean_lists_what_it_removes_and_keeps_what_the_clones_need() {
    let image = Folder::new();
    let removed = [
        "etc/ssh/ssh_host_ed25519_key",
        "etc/ssh/ssh_host_ed25519_key.pub",
        "home/ann/.bash_history",
        "var/lib/dhcp/dhclient.eth0.leases",
        "var/lib/NetworkManager/internal-eth0.lease",
        "var/log/syslog.1",
        "var/log/apt/history.log.2.gz",
        "var/log/messages-20260101",
    ];
    let emptied = ["var/log/syslog", "var/log/nginx/access.log"];
    let kept = [
        "etc/ssh/sshd_config",
        "etc/netplan/60-own.yaml",
        "etc/iscsi/initiatorname.iscsi",
        "home/ann/.ssh/authorized_keys",
        "home/a-file",
        "home/ann/.local_history/notes",
        "etc/network/interfaces.d/50-cloud-init",
        "opt/linked",
        "lib/systemd/system/ssh.service",
        "var/lib/dhcp/dhcpd.leases",
        "var/lib/NetworkManager/NetworkManager.state",
    ];
    for file in [
        &removed[..],
        &emptied,
        &kept,
        &["var/log/journal/0123/system.journal"],
    ]
    .concat()
    {
        image.write(file, "text");
    }
    let netplan = image.write("etc/netplan/50-cloud-init.yaml", "match: { macaddress: 1 }");
    let ifcfg = "etc/sysconfig/network-scripts/ifcfg-";
    let written = image.write(&format!("{ifcfg}eth0"), "# Created by cloud-init\nIPADDR=1");
    let own = image.write(&format!("{ifcfg}eth1"), "IPADDR=1");
    let not_utf8 = image.join("var/log").join(OsStr::from_bytes(b"\xff.log"));
    std::fs::write(&not_utf8, "text").unwrap();
    std::fs::hard_link(image.join("opt/linked"), image.join("var/log/linked")).unwrap();
    symlink("/dev/null", image.join("home/ann/.zsh_history")).unwrap();
    seal(&image, &[]).ok();
    assert!(removed.iter().all(|file| image.has(file)));

    let said = seal(&image, &["--clean"]).ok().text();
    for file in removed.into_iter().chain(["var/log/journal/0123"]) {
        assert!(!image.has(file), "{file}");
        assert_contains(&said, &format!("Removed {}.", image.path(file)));
    }
    for file in emptied {
        assert!(image.has(file) && image.read(file).is_empty(), "{file}");
        assert_contains(&said, &format!("Emptied {}.", image.path(file)));
    }
    assert!(kept.iter().all(|file| image.read(file) == "text") && image.has("var/log/journal"));
    for config in [netplan, written] {
        assert_contains(
            &said,
            &format!("Removed {config}, which holds this machine's addresses"),
        );
    }
    assert!(Path::new(&own).exists() && std::fs::read(not_utf8).unwrap().is_empty());
    for file in [
        "etc/iscsi/initiatorname.iscsi",
        "home/ann/.zsh_history",
        "var/log/linked",
    ] {
        assert_contains(&said, &format!("Kept {}, which", image.path(file)));
    }
    assert_contains(
        &image.read("etc/systemd/system/dialhome-ssh-host-keys.service"),
        "ssh-keygen -A",
    );
    assert!(!seal(&image, &["--clean"]).ok().text().contains("Removed"));
}

#[test]
fn clean_follows_no_link_out_of_the_image() {
    let outside = Folder::new();
    let files = ["ssh_host_rsa_key", "ann/.bash_history", "syslog"];
    for file in files {
        outside.write(file, "another machine's");
    }
    let with_link = |link: &str, target: &str| {
        let image = Folder::new();
        image.write("etc/machine-id", "the image's");
        image.write("lib/systemd/system/ssh.service", "");
        std::fs::create_dir_all(image.join(link).parent().unwrap()).unwrap();
        symlink(outside.join(target), image.join(link)).unwrap();
        seal(&image, &["--clean"])
    };
    for link in ["etc/ssh", "etc/systemd", "home", "var/log"] {
        for target in ["", "only-in-the-image"] {
            with_link(link, target)
                .exits(1)
                .says("leads out of the image");
        }
    }
    with_link("var/log/nginx", "").ok();
    with_link("var/log/syslog", "syslog").ok();
    with_link("etc/ssh/ssh_host_rsa_key", files[0]).ok();
    assert!(
        files
            .iter()
            .all(|file| outside.read(file) == "another machine's")
    );
}

#[test]
fn sealing_follows_no_link_out_of_the_image() {
    let image = Folder::new();
    let outside = Folder::new();
    image.write("etc/machine-id", "the image's");
    outside.write("lib/dialhome/identity.json", "another machine's");
    symlink(outside.root(), image.join("var")).unwrap();
    seal(&image, &[]).exits(1).says("leads out of the image");
    assert!(outside.has("lib/dialhome/identity.json") && !image.read("etc/machine-id").is_empty());
}

#[test]
fn an_agent_with_no_settings_waits_quietly() {
    let agent = Agent::new("", "", "");
    let console = agent.folder.write("console", "");
    let agent = agent.args(&["--console", &console]).launch();
    agent.wait_for_log("waiting");
    let server = Server::start();
    agent.folder.write(
        "agent.toml",
        format!(
            "server = '{}'\ntoken = '{}'",
            server.url(),
            server.token(&["--name", "late"])
        ),
    );
    server.wait_for_node("late", "online");
    assert_eq!(
        (
            agent.log().matches("waiting").count(),
            agent.folder.read("console")
        ),
        (1, String::new())
    );
}
