//! Readying an image for cloning. The VM suite seals a running machine, and boots its clones.

use std::os::unix::fs::symlink;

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
