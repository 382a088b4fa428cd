//! What fronts demand of requests and connections, on real nginx and HAProxy.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Command;

use dialhome_tests::{Helper, Server, has_program, require, run};

use crate::fronts::{LASTING, PROXY, UPGRADE, do_the_main_job, haproxy, nginx, put_behind};
use crate::rig::random_bytes;
use dialhome_tests::certificates::Ca;

fn behind_nginx(server: &mut Server, ca: &Ca, rules: &str) -> (Helper, String) {
    let front = nginx(
        server,
        &ca.sign("localhost", LASTING),
        &format!("{UPGRADE} {rules}"),
    );
    let url = put_behind(
        server,
        &front,
        &["--proxy-ca", &ca.file(), "--trusted-proxies", PROXY],
    );
    (front, url)
}

pub fn haproxy_with(server: &Server, ca: &Ca, rules: &str) -> Helper {
    let bind = format!("ssl crt {}", ca.sign("localhost", LASTING));
    let backend = format!("ssl ca-file {}", server.data_dir.join("ca.pem").display());
    haproxy(
        server,
        &format!("mode http\n option forwardfor\n {rules}"),
        &bind,
        &backend,
    )
}

#[test]
fn a_front_that_wants_a_user_agent_and_a_length_gets_them() {
    if !require("nginx", has_program("nginx")) {
        return;
    }
    let mut server = Server::start();
    let ca = Ca::new();
    let rules = "if ($http_user_agent !~ '^dialhome(-agent)?/[0-9]') { return 403; } \
                 set $bare $request_method$http_content_length; if ($bare = POST) { return 411; }";
    let (_front, url) = behind_nginx(&mut server, &ca, rules);
    let _agent = do_the_main_job(&server, &url, &["--ca", &ca.file()]);
    server
        .cli(&[
            "run",
            "-i",
            "web-1",
            "--config",
            "remote.toml",
            "--",
            "true",
        ])
        .ok();
    server
        .cli(&["node", "revoke", "web-1", "--config", "remote.toml"])
        .ok();
}

#[test]
fn a_file_passes_fronts_with_a_small_limit_on_bodies() {
    if !require(
        "nginx and haproxy",
        has_program("nginx") && has_program("haproxy"),
    ) {
        return;
    }
    let ca = Ca::new();
    let mut server = Server::start();
    let (_front, url) = behind_nginx(&mut server, &ca, "client_max_body_size 100k;");
    do_the_main_job(&server, &url, &["--ca", &ca.file()]);

    let mut server = Server::start();
    let front = haproxy_with(
        &server,
        &ca,
        "http-request deny deny_status 413 if { req.hdr_val(content-length) gt 65536 }",
    );
    let url = put_behind(
        &mut server,
        &front,
        &["--proxy-ca", &ca.file(), "--trusted-proxies", PROXY],
    );
    do_the_main_job(&server, &url, &["--ca", &ca.file()]);
}

/// nginx answers as a server of release 0.1.0 does, where that differs.
#[test]
fn a_server_that_takes_no_parts_gets_the_file_in_one_request() {
    if !require("nginx", has_program("nginx")) {
        return;
    }
    let mut server = Server::start();
    let ca = Ca::new();
    let rules = r#"client_max_body_size 0; if ($arg_size) { return 400; }
        if ($uri ~ ^/v1/uploads/) { return 200 '{"received":0}'; }"#;
    let (_front, url) = behind_nginx(&mut server, &ca, rules);
    do_the_main_job(&server, &url, &["--ca", &ca.file()]);
}

#[test]
fn a_limit_that_no_part_can_pass_is_named() {
    if !require("nginx", has_program("nginx")) {
        return;
    }
    let mut server = Server::start();
    let ca = Ca::new();
    let (_front, url) = behind_nginx(&mut server, &ca, "client_max_body_size 1k;");
    server.folder.write(
        "remote.toml",
        server
            .folder
            .read("data/admin.toml")
            .replace(&server.url(), &url),
    );
    server.folder.write("payload", random_bytes(50_000));
    server.folder.write(
        "plan.yaml",
        "target: all\nsteps: [file: { path: payload, source: payload }]",
    );
    server
        .cli(&["apply", "plan.yaml", "--config", "remote.toml"])
        .exits(2)
        .says("raise its limit");
}

/// The status line of the answer to one more request on this connection.
fn ask(connection: &mut (impl Read + Write), path: &str, headers: &str) -> String {
    let _ = write!(
        connection,
        "HEAD {path} HTTP/1.1\r\nhost: test\r\n{headers}\r\n"
    );
    let lines = BufReader::new(connection).lines().map_while(Result::ok);
    lines
        .take_while(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .first()
        .cloned()
        .unwrap_or_default()
}

#[test]
fn an_idle_connection_outlasts_the_time_for_a_handshake() {
    let server = Server::new()
        .config("[limits]\nhandshake_time = '2s'")
        .launch();
    let api = server.api();
    let key = format!("authorization: Bearer {}\r\n", server.admin_value("key"));
    let mut kept =
        [("/health", ""), ("/v1/nodes", &*key)].map(|request| (api.connect().unwrap(), request));
    let mut use_each = || {
        for (connection, (path, headers)) in &mut kept {
            assert_eq!(ask(connection, path, headers), "HTTP/1.1 200 OK", "{path}");
        }
    };
    use_each();
    // Each of these sends no request, and is dropped when its time is up.
    for _ in 0..3 {
        let ended = api.connect().unwrap().read(&mut [0]);
        assert!(!ended.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock));
    }
    use_each();
}

#[test]
fn an_idle_connection_is_closed_in_the_end() {
    let server = Server::new()
        .config("http_idle_timeout = '2s'\n[limits]\nhandshake_time = '1h'")
        .launch();
    let mut connection = server.api().connect().unwrap();
    assert_eq!(ask(&mut connection, "/health", ""), "HTTP/1.1 200 OK");
    assert!(
        !connection
            .read(&mut [0])
            .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    );
}

#[test]
fn a_front_that_reuses_one_connection_for_strangers_gets_no_502() {
    if !require(
        "curl, nginx and haproxy",
        ["curl", "nginx", "haproxy"].into_iter().all(has_program),
    ) {
        return;
    }
    let server = Server::start();
    let ca = Ca::new();
    let reuse = "proxy_http_version 1.1; proxy_set_header Connection ''; proxy_next_upstream off;";
    let fronts = [
        nginx(&server, &ca.sign("localhost", LASTING), reuse),
        haproxy_with(&server, &ca, "http-reuse always\n retries 0"),
    ];
    for front in fronts {
        // nginx repeats no POST. Each is refused, after a look at the database.
        let url = format!("https://localhost:{}/v1/runs?[1-250]", front.port);
        let mut curl = Command::new("curl");
        curl.args([
            "-qsS",
            "--noproxy",
            "*",
            "--cacert",
            &ca.file(),
            "-d",
            "",
            "-w",
            "%{stderr}%{http_code}\n",
            &url,
        ]);
        assert_eq!(run(&mut curl).stderr, "401\n".repeat(250));
    }
}
