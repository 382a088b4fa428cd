//! Putting the agent on a machine: user-data and `install`. The VM suite boots with both.

use std::fs;

use dialhome_shared::id::Sha256;
use dialhome_tests::{Agent, Folder, Server, binary, command, run};

use crate::rig::assert_contains;

#[test]
fn user_data_carries_a_token_and_the_agents_hash() {
    let server = Server::start();
    let made = server
        .cli(&["bootstrap", "cloud-init", "--label", "role=web"])
        .ok()
        .says("loopback");
    let hash = Sha256::of(&fs::read(binary("dialhome-agent")).unwrap());
    let document = made.prints(&hash.to_string()).prints(&server.url()).text();
    assert!(document.starts_with("#cloud-config\n"), "{document}");

    let token = document
        .split('"')
        .find(|word| word.starts_with("dh1-"))
        .unwrap();
    assert_eq!(
        server
            .cli(&["bootstrap", "cloud-init", "--token", token])
            .ok()
            .text(),
        document
    );
    let _agent = server.admit(Agent::new(&server.url(), token, "web-1"));
    assert_eq!(server.node("web-1")["labels"]["role"], "web");
    server
        .cli(&["bootstrap", "cloud-init", "--token", token])
        .exits(2)
        .says("spent");
}

#[test]
fn install_fills_an_image_folder_and_starts_nothing() {
    let server = Server::start();
    let image = Folder::new();
    let tools = Folder::new();
    tools.write_executable(
        "systemctl",
        format!("#!/bin/sh\n: >{}\n", tools.path("called")),
    );
    let token = server.token(&[]);
    let config = tools.write("empty.toml", "");
    for _twice in 0..2 {
        let mut install = command("dialhome-agent");
        install.args([
            "install",
            "--config",
            &config,
            "--server",
            &server.url(),
            "--token",
            &token,
        ]);
        install
            .args(["--name", "baked", "--label", "zone=a \"b\"", "--root"])
            .arg(image.root());
        run(install.env("PATH", tools.root())).ok();
    }
    assert!(!tools.has("called"), "the host's systemd was spoken to");
    assert!(
        fs::read(image.join("usr/local/bin/dialhome-agent")).unwrap()
            == fs::read(binary("dialhome-agent")).unwrap()
    );
    assert_eq!(
        [
            image.mode("usr/local/bin/dialhome-agent"),
            image.mode("etc/dialhome/agent.toml")
        ],
        [0o755, 0o600]
    );
    let unit = image.read("etc/systemd/system/dialhome-agent.service");
    assert_contains(&unit, "ExecStart=/usr/local/bin/dialhome-agent run");
    assert!(!unit.contains(&token));
    assert!(
        image
            .join("etc/systemd/system/multi-user.target.wants/dialhome-agent.service")
            .is_symlink()
    );

    let mut agent = Agent::new("", "", "");
    agent.program = image.join("usr/local/bin/dialhome-agent");
    agent
        .folder
        .write("agent.toml", image.read("etc/dialhome/agent.toml"));
    agent.restart();
    server.wait_for_node("baked", "online");
    assert_eq!(server.node("baked")["labels"]["self.zone"], "a \"b\"");
}

#[test]
fn user_data_that_cannot_be_merged_makes_no_token_and_a_large_result_is_warned_of() {
    let server = Server::start();
    let merge = |text: &str| {
        server.cli(&[
            "bootstrap",
            "cloud-init",
            "--merge",
            &server.folder.write("own", text),
        ])
    };
    merge("runcmd: [ls]\n").exits(2).says("#cloud-config");
    server
        .cli(&[
            "bootstrap",
            "guestinfo",
            "--ip",
            "192.0.2.5/24",
            "--gateway",
            "198.51.100.1",
        ])
        .exits(2)
        .says("outside");
    assert!(server.api().list("/v1/tokens").is_empty());

    assert!(
        !merge("#cloud-config\r\nruncmd: [ls]\r\n")
            .ok()
            .prints("\nruncmd: [ls]\n")
            .stderr
            .contains("EC2")
    );
    merge(&format!("#!/bin/sh\n{}", "true\n".repeat(3000)))
        .ok()
        .says("over the limit of EC2");
}

#[test]
fn the_govc_command_passes_each_key_whole() {
    let server = Server::start();
    let tools = Folder::new();
    tools.write_executable("govc", "#!/bin/sh\nprintf '%s\\n' \"$@\"\n");
    let token = server.token(&[]);
    let print = |format| {
        server
            .cli(&[
                "bootstrap",
                "guestinfo",
                "--token",
                &token,
                "--ip",
                "192.0.2.5/24",
                "--format",
                format,
            ])
            .ok()
    };
    let mut shell = std::process::Command::new("/bin/sh");
    let called = run(shell
        .args(["-c", &print("govc").text()])
        .env("PATH", tools.root())
        .env("VM", "my vm"))
    .ok()
    .text();
    let keys = print("json").json();
    let flags = keys
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| format!("-e\n{key}={}\n", value.as_str().unwrap()));
    assert_eq!(
        called,
        format!("vm.change\n-vm\nmy vm\n{}", flags.collect::<String>())
    );
}
