//! Where the agent's settings come from. VMware's tools are stand-ins that keep each key in a file.

use dialhome_tests::{Agent, Folder, Server, command, is_root, require, run, wait_until};
use serde_json::Value;

use crate::doctor::{assert_fails_at, doctor};
use crate::rig::assert_contains;

const TOOL: &str = r#"
[ "${0##*/}" = vmware-rpctool ] || { [ "$1" = --cmd ] && shift || exit 2; }
[ $# = 1 ] || exit 2
rest=${1#* }
case $1 in
  'info-get '*) cat "$rest" 2>/dev/null && echo || { echo 'No value found' >&2; exit 1; } ;;
  'info-set '*) printf %s "${rest#* }" >"draft$$" && mv "draft$$" "${rest%% *}" ;;
esac
"#;

struct Vmware(Folder);

impl Vmware {
    fn with(tool: &str) -> Self {
        let folder = Folder::new();
        folder.write_executable(
            &format!("bin/{tool}"),
            format!("#!/bin/sh\ncd {}{TOOL}", folder.path("")),
        );
        Self(folder)
    }

    fn set(&self, key: &str, value: &str) {
        std::fs::rename(
            self.0.write("new", value),
            self.0.join(&format!("guestinfo.{key}")),
        )
        .unwrap();
    }

    fn get(&self, key: &str) -> String {
        self.0.read(&format!("guestinfo.{key}"))
    }

    /// An agent with no settings of its own.
    fn guest(&self) -> Agent {
        Agent::new("", "", "").env(
            "PATH",
            &format!("{}:/usr/sbin:/usr/bin:/bin", self.0.path("bin")),
        )
    }

    #[track_caller]
    fn wait_for_status(&self, words: &str) {
        wait_until(&format!("guestinfo says {words:?}"), || {
            self.get("dialhome.status").contains(words)
        });
    }
}

fn status(agent: &Agent) -> String {
    run(command("dialhome-agent")
        .arg("status")
        .arg("--state-dir")
        .arg(&agent.state_dir))
    .ok()
    .text()
}

#[test]
fn printed_guestinfo_brings_a_node_home_through_either_tool_and_its_token_is_blanked() {
    let server = Server::start();
    for tool in ["vmware-rpctool", "vmtoolsd"] {
        let vmware = Vmware::with(tool);
        let keys = server
            .cli(&[
                "bootstrap",
                "guestinfo",
                "--baked",
                "--format",
                "json",
                "--name",
                tool,
            ])
            .json();
        for (key, value) in keys.as_object().unwrap() {
            vmware.set(
                key.strip_prefix("guestinfo.").unwrap(),
                value.as_str().unwrap(),
            );
        }
        let token = vmware.get("dialhome.token");
        let mut agent = vmware.guest().launch();
        vmware.wait_for_status(&format!("connected to {} as {tool}", server.url()));
        wait_until("the token is blanked", || {
            vmware.get("dialhome.token") == " "
        });
        assert_contains(
            &status(&agent),
            &format!("server = {}, from guestinfo.dialhome.server", server.url()),
        );
        assert!(!(status(&agent) + &agent.log()).contains(&token));

        agent.restart();
        server.cli(&["run", tool, "--", "true"]).ok();
    }
}

#[test]
fn settings_that_come_late_or_are_corrected_are_noticed_and_a_bad_one_spends_no_token() {
    let server = Server::start();
    let vmware = Vmware::with("vmware-rpctool");
    let _agent = vmware.guest().launch();
    vmware.wait_for_status("`server` and `token` are not set");

    vmware.set("dialhome.labels", "no equals sign");
    vmware.set("dialhome.server", &Server::start().url());
    vmware.set("dialhome.token", &server.token(&["--name", "late"]));
    vmware.wait_for_status("guestinfo.dialhome.labels is bad");
    vmware.set("dialhome.labels", "\u{FEFF} zone=a\r\n");
    vmware.wait_for_status("cannot reach");
    vmware.set("dialhome.server", &server.url());
    server.wait_for_node("late", "online");
    assert_eq!(server.node("late")["labels"]["self.zone"], "a");
}

#[test]
fn each_source_fills_only_what_those_before_it_left_open() {
    let server = Server::start();
    let vmware = Vmware::with("vmware-rpctool");
    let credentials = Folder::new();
    let token = server.token(&[]);
    let property = |(key, value): (&str, &str)| {
        format!(r#"<Property oe:key="dialhome.{key}" oe:value="{value}"/>"#)
    };
    let properties = [("token", &*token), ("labels", "from=ovf"), ("name", "ovf")]
        .map(property)
        .concat();
    let namespace = "http://schemas.dmtf.org/ovf/environment/1";
    vmware.set("ovfEnv", &format!(r#"<Environment xmlns:oe="{namespace}"><PropertySection>{properties}</PropertySection></Environment>"#));
    vmware.set("dialhome.labels", "from=guestinfo");
    vmware.set("dialhome.name", "guestinfo");
    credentials.write("dialhome.name", "credential\n");
    credentials.write("dialhome.server", "https://127.0.0.1:1");
    let agent = vmware
        .guest()
        .env("CREDENTIALS_DIRECTORY", &credentials.path(""))
        .env("DIALHOME_NO_PROXY", "variable");
    agent.folder.write(
        "agent.toml",
        format!("server = '{}'\nno_proxy = 'file'", server.url()),
    );
    let agent = agent.launch();

    server.wait_for_node("credential", "online");
    assert_eq!(
        server.node("credential")["labels"]["self.from"],
        Value::from("guestinfo")
    );
    for origin in [
        "no_proxy = variable, from $DIALHOME_NO_PROXY",
        &format!(
            "server = {}, from {}",
            server.url(),
            agent.folder.path("agent.toml")
        ),
        "name = credential, from credential dialhome.name",
        "from OVF property dialhome.token",
    ] {
        assert_contains(&status(&agent), origin);
    }
    wait_until("the token leaves the OVF environment", || {
        !vmware.get("ovfEnv").contains(&token)
    });
    assert_contains(&vmware.get("ovfEnv"), "from=ovf");
}

#[test]
fn a_mistyped_credential_keeps_the_machine_from_joining() {
    let server = Server::start();
    let credentials = Folder::new();
    credentials.write("dialhome.lables", "role=web");
    let agent = server.agent("n");
    let prefix = [
        "env",
        &format!("CREDENTIALS_DIRECTORY={}", credentials.path("")),
    ];
    assert_fails_at(
        doctor(&agent, &prefix),
        "settings",
        "did you mean `labels`?",
    );
}

#[test]
fn a_static_address_is_applied_kept_and_replaced() {
    if !require("root", is_root()) {
        return;
    }
    let vmware = Vmware::with("vmware-rpctool");
    vmware.set("dialhome.ip", "192.0.2.7/24");
    vmware.set("dialhome.gateway", "192.0.2.1");
    vmware.set("dialhome.interface", "eth7");
    let set_up = "ip link add eth7 type veth peer name eth8 && ip link set eth8 up && exec \"$@\"";
    let agent = vmware
        .guest()
        .under(&["unshare", "--net", "sh", "-c", set_up, "sh"])
        .launch();
    let target = agent.pid().to_string();
    let ip = |words: &str| {
        let mut nsenter = std::process::Command::new("nsenter");
        run(nsenter
            .args(["--net", "--target", &target, "ip"])
            .args(words.split(' ')))
        .ok()
        .text()
    };
    let has_route = || ip("route").contains("default via 192.0.2.1 dev eth7");
    wait_until("the address and route are there", has_route);

    ip("address flush dev eth7");
    wait_until("they are put back", has_route);
    vmware.set("dialhome.ip", "192.0.2.8/24");
    wait_until("the new address is there", || {
        ip("address").contains("192.0.2.8/24") && has_route()
    });
    assert!(!ip("address").contains("192.0.2.7"));
}
