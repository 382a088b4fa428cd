//! The way out through a real HTTP proxy that wants a password.

use std::process::Command;

use dialhome_tests::{Helper, Server, has_program, require};

use crate::doctor::{assert_fails_at, doctor};

pub const PASSWORD: &str = "hunter2";

/// Allows tunnels to this port only.
pub fn tinyproxy(allowed: u16) -> Helper {
    tinyproxy_to(&[allowed])
}

pub fn tinyproxy_to(allowed: &[u16]) -> Helper {
    let allowed = String::from_iter(allowed.iter().map(|port| format!("ConnectPort {port}\n")));
    Helper::start(|folder, port| {
        let config = format!("Listen 127.0.0.1\nPort {port}\nBasicAuth ann {PASSWORD}\n{allowed}");
        let mut command = Command::new("tinyproxy");
        command.args(["-d", "-c", &folder.write("conf", config)]);
        command
    })
}

pub fn url_of(proxy: &Helper, password: &str) -> String {
    format!("http://ann:{password}@127.0.0.1:{}", proxy.port)
}

#[test]
fn a_node_joins_through_the_proxy_and_its_steps_are_told_of_it() {
    if !require("tinyproxy", has_program("tinyproxy")) {
        return;
    }
    let server = Server::start();
    let proxy = tinyproxy(server.address.port());
    let url = url_of(&proxy, PASSWORD);
    let agent = server.admit(server.agent("web-1").env("DIALHOME_PROXY", &url));
    let told = server
        .cli(&[
            "run",
            "web-1",
            "--",
            "printenv",
            "https_proxy",
            "HTTP_PROXY",
        ])
        .ok()
        .text();
    assert_eq!(told, format!("{url}\n{url}\n"));

    proxy
        .process
        .signal(dialhome_tests::process::Signal::SIGKILL);
    server.wait_for_node("web-1", "offline");
    agent.wait_for_log("proxy failed");
    assert!(!agent.log().contains(PASSWORD));
}

#[test]
fn a_proxy_that_refuses_is_named_and_an_exempt_host_bypasses_it() {
    if !require("tinyproxy", has_program("tinyproxy")) {
        return;
    }
    let server = Server::start();
    let forbidden = Server::start();
    let proxy = tinyproxy(server.address.port());
    let check = |server: &Server, flags: &[&str]| doctor(&server.agent("n").args(flags), &[]);
    check(&server, &["--proxy", &url_of(&proxy, PASSWORD)]).ok();
    assert_fails_at(
        check(&server, &["--proxy", &url_of(&proxy, "wrong")]),
        "proxy",
        " 40",
    );
    assert_fails_at(
        check(&forbidden, &["--proxy", &url_of(&proxy, PASSWORD)]),
        "proxy",
        "403",
    );
    check(
        &forbidden,
        &[
            "--proxy",
            &url_of(&proxy, PASSWORD),
            "--no-proxy",
            "127.0.0.0/8",
        ],
    )
    .ok();
}

#[test]
fn a_proxy_that_wants_a_user_agent_is_given_one() {
    if !require("haproxy", has_program("haproxy")) {
        return;
    }
    let server = Server::start();
    // HAProxy makes no tunnels, so its choice of refusal shows what it was sent.
    let rules = "mode http\n http-request deny deny_status 410 if { hdr_beg(user-agent) dialhome }\n http-request deny";
    let proxy = crate::fronts::haproxy(&server, rules, "", "");
    let url = format!("http://127.0.0.1:{}", proxy.port);
    assert_fails_at(
        doctor(&server.agent("n").args(&["--proxy", &url]), &[]),
        "proxy",
        "410",
    );
    let admin = server.folder.read("data/admin.toml");
    let config = server
        .folder
        .write("cli.toml", format!("{admin}proxy = '{url}'"));
    server
        .cli(&["nodes", "--config", &config])
        .exits(3)
        .says("410");
}

#[test]
fn the_operators_command_goes_through_the_proxy_too() {
    if !require("tinyproxy", has_program("tinyproxy")) {
        return;
    }
    let server = Server::start();
    let proxy = tinyproxy(server.address.port());
    let admin = std::fs::read_to_string(server.admin_config()).unwrap();
    let nodes = |password| {
        let config = server.folder.write(
            "cli.toml",
            format!("{admin}proxy = '{}'", url_of(&proxy, password)),
        );
        server.cli(&["nodes", "--config", &config])
    };
    nodes(PASSWORD).ok();
    assert!(
        !nodes("swordfish")
            .exits(3)
            .says("USER:PASSWORD")
            .stderr
            .contains("swordfish")
    );
}
