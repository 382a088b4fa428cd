//! What may stand before the server: real nginx and HAProxy, the operator's certificate, IPv6.

use std::process::Command;

use dialhome_tests::{Agent, Helper, Server, command, has_program, require, run, wait_until, web};

use crate::doctor::{assert_fails_at, doctor};
use crate::rig::random_bytes;
use dialhome_tests::certificates::Ca;

pub const LASTING: i32 = 2999;
/// The proxies reach the server from here, so that they differ from their clients.
pub const PROXY: &str = "127.0.0.9";
pub const UPGRADE: &str = "proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;";

/// `location` is added to the settings for every path. Connections to the server are reused.
pub fn nginx(server: &Server, certificate: &str, location: &str) -> Helper {
    web::nginx(|port| {
        format!(
            "access_log off; upstream dialhome {{ server {}; keepalive 1; }} server {{
               listen 127.0.0.1:{port} ssl; ssl_certificate {certificate}; ssl_certificate_key {certificate};
               location / {{ proxy_pass https://dialhome; proxy_bind {PROXY}; {location}
                 proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; proxy_buffering off; proxy_request_buffering off; }}
             }}",
            server.address
        )
    })
}

pub fn haproxy(server: &Server, mode: &str, bind: &str, backend: &str) -> Helper {
    Helper::start(|folder, port| {
        let config = format!(
            "defaults\n timeout connect 10s\n timeout client 60s\n timeout server 70s\n\
             listen dialhome\n {mode}\n bind 127.0.0.1:{port} {bind}\n server one {} source {PROXY} {backend}\n",
            server.address
        );
        let mut haproxy = Command::new("haproxy");
        haproxy.args(["-dR", "-f", &folder.write("conf", config)]);
        haproxy
    })
}

/// Restarts the server as the one behind `front`, and gives the URL that nodes dial.
pub fn put_behind(server: &mut Server, front: &Helper, flags: &[&str]) -> String {
    let url = format!("https://localhost:{}", front.port);
    server.extra_args = [&["--url", &url], flags]
        .concat()
        .into_iter()
        .map(str::to_owned)
        .collect();
    server.restart();
    url
}

/// A node joins by `url` with a token for its own address only, and an operator works by `url` too.
pub fn do_the_main_job(server: &Server, url: &str, agent_flags: &[&str]) -> Agent {
    let refused = Agent::new(url, &server.token(&["--from", PROXY]), "n").args(agent_flags);
    assert_fails_at(
        doctor(&refused, &[]),
        "admission",
        "from the address 127.0.0.1",
    );
    let agent = server
        .admit(Agent::new(url, &server.token(&["--from", "127.0.0.1"]), "web-1").args(agent_flags));
    assert_eq!(server.node("web-1")["remote_address"], "127.0.0.1");

    let admin = std::fs::read_to_string(server.admin_config())
        .unwrap()
        .replace(&server.url(), url);
    let config = server.folder.write("remote.toml", admin);
    let payload = random_bytes(3 << 20);
    let path = agent.folder.path("payload");
    server.folder.write("payload", &payload);
    let plan = server.folder.write(
        "plan.yaml",
        format!("target: all\nsteps:\n- file: {{ path: {path}, source: payload }}"),
    );
    server.cli(&["apply", &plan, "--config", &config]).ok();
    assert!(
        server
            .cli(&["run", "web-1", "--config", &config, "--", "cat", &path])
            .ok()
            .stdout
            == payload
    );
    agent
}

#[test]
fn nginx_ends_tls_and_the_node_remembers_whom_to_believe() {
    if !require("nginx", has_program("nginx")) {
        return;
    }
    let mut server = Server::start();
    let ca = Ca::new();
    let front = nginx(&server, &ca.sign("localhost", LASTING), UPGRADE);
    let pinned = server.token(&[]);
    let url = put_behind(
        &mut server,
        &front,
        &["--proxy-ca", &ca.file(), "--trusted-proxies", PROXY],
    );
    assert_fails_at(
        doctor(
            &Agent::new(&url, &pinned, "n").args(&["--ca", &ca.file()]),
            &[],
        ),
        "TLS",
        "wrong pin",
    );
    server
        .cli(&["bootstrap", "cloud-init"])
        .ok()
        .prints("BEGIN CERTIFICATE");

    let mut agent = do_the_main_job(&server, &url, &["--ca", &ca.file()]);
    (agent.token, agent.extra_args) = Default::default();
    agent.restart();
    server.cli(&["run", "web-1", "--", "true"]).ok();
}

#[test]
fn each_fault_of_a_proxy_that_ends_tls_is_named() {
    if !require("nginx", has_program("nginx")) {
        return;
    }
    let mut server = Server::start();
    let ca = Ca::new();
    let good = nginx(&server, &ca.sign("localhost", LASTING), UPGRADE);
    put_behind(
        &mut server,
        &good,
        &["--proxy-ca", "system", "--trusted-proxies", PROXY],
    );
    let token = server.token(&[]);
    let check = |front: &Helper| {
        let agent = Agent::new(&format!("https://localhost:{}", front.port), &token, "n");
        doctor(&agent, &["env", &format!("SSL_CERT_FILE={}", ca.file())])
    };
    check(&good).ok();
    let stranger = Ca::new();
    for (certificate, upgrade, hop, saw) in [
        (
            stranger.sign("localhost", LASTING),
            UPGRADE,
            "TLS",
            "unknown issuer",
        ),
        (
            ca.sign("other.test", LASTING),
            UPGRADE,
            "TLS",
            "is for other.test, not localhost",
        ),
        (
            ca.sign("localhost", 2001),
            UPGRADE,
            "TLS",
            "its certificate ended at 2001",
        ),
        (ca.sign("localhost", LASTING), "", "WebSocket", "400"),
    ] {
        assert_fails_at(check(&nginx(&server, &certificate, upgrade)), hop, saw);
    }
    server.kill();
    assert_fails_at(check(&good), "WebSocket", "502");
}

#[test]
fn haproxy_ends_tls() {
    if !require("haproxy", has_program("haproxy")) {
        return;
    }
    let mut server = Server::start();
    let ca = Ca::new();
    let bind = format!("ssl crt {}", ca.sign("localhost", LASTING));
    let backend = format!("ssl ca-file {}", server.data_dir.join("ca.pem").display());
    let front = haproxy(&server, "mode http\n option forwardfor", &bind, &backend);
    let url = put_behind(
        &mut server,
        &front,
        &["--proxy-ca", &ca.file(), "--trusted-proxies", PROXY],
    );
    do_the_main_job(&server, &url, &["--ca", &ca.file()]);
}

#[test]
fn haproxy_passes_tls_through_and_names_the_client() {
    if !require("haproxy", has_program("haproxy")) {
        return;
    }
    for version in ["send-proxy", "send-proxy-v2"] {
        let mut server = Server::start();
        let front = haproxy(&server, "mode tcp", "", version);
        let url = format!("https://localhost:{}", front.port);
        doctor(&Agent::new(&url, &server.token(&[]), "n"), &[]).exits(1);
        server.wait_for_log("add it to `proxy_protocol`");
        put_behind(&mut server, &front, &["--proxy-protocol", PROXY]);
        do_the_main_job(&server, &url, &[]);
    }
}

#[test]
fn the_operators_certificate_serves_other_clients_and_is_renewed_in_place() {
    if !require("curl", has_program("curl")) {
        return;
    }
    let first = Ca::new();
    let second = Ca::new();
    let file = first.sign("127.0.0.1", LASTING);
    let server = Server::new()
        .args(&["--cert", &file, "--key", &file])
        .launch();
    let curl_trusts = |ca: &Ca| {
        let health = format!("{}/health", server.url());
        run(Command::new("curl").args(["-fsS", "--noproxy", "*", "--cacert", &ca.file(), &health]))
            .code
            == 0
    };
    assert!(curl_trusts(&first) && !curl_trusts(&second));
    let _agent = server.join("web-1");

    std::fs::write(&file, "half a renewal").unwrap();
    server.wait_for_log("still serving the earlier certificate");
    assert!(curl_trusts(&first));
    std::fs::copy(second.sign("127.0.0.1", LASTING), &file).unwrap();
    wait_until("the renewed certificate is served", || curl_trusts(&second));
}

#[test]
fn settings_for_the_front_that_cannot_work_stop_the_server() {
    let server = Server::new();
    let ca = Ca::new();
    let [good, expired, other] = [("a.test", LASTING), ("a.test", 2001), ("b.test", LASTING)]
        .map(|(name, year)| ca.sign(name, year));
    for (flags, cause) in [
        (vec!["--cert", &good], "give both"),
        (vec!["--cert", &good, "--key", &other], "is not the key of"),
        (
            vec!["--cert", &expired, "--key", &expired],
            "it expired at 2001",
        ),
        (vec!["--cert", &other, "--key", &other], "it is for b.test"),
        (vec!["--proxy-ca", "system"], "`trusted_proxies`"),
        (
            vec!["--trusted-proxies", "0.0.0.0/0"],
            "anyone claim any address",
        ),
    ] {
        let mut serve = command("dialhome-server");
        serve
            .args([
                "serve",
                "--listen",
                "127.0.0.1:0",
                "--url",
                "https://a.test",
                "--data-dir",
            ])
            .arg(&server.data_dir);
        run(serve.args(flags)).exits(2).says(cause);
    }
}

#[test]
fn a_node_joins_over_ipv6_after_a_dead_first_url() {
    if !require(
        "IPv6 on loopback",
        std::net::TcpListener::bind("[::1]:0").is_ok(),
    ) {
        return;
    }
    let mut server = Server::new();
    server.address = "[::1]:0".parse().unwrap();
    let server = server.launch();
    let urls = format!("https://[::1]:1,{}", server.url());
    let _agent = server.admit(Agent::new(
        &urls,
        &server.token(&["--from", "::1/128"]),
        "web-1",
    ));
    server.cli(&["run", "web-1", "--", "true"]).ok();
    assert_eq!(server.node("web-1")["facts"]["address"], "::1");
}
