//! Each limit gives a clear refusal or a marked cut.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use dialhome_shared::id::Sha256;
use dialhome_tests::Server;
use dialhome_tests::wait::PATIENCE;
use serde_json::json;

use crate::rig::{Rig, assert_contains, random_bytes, text};

fn limited(limits: &str) -> Rig {
    Rig::on(
        Server::new()
            .config(&format!("[limits]\n{limits}\n"))
            .launch(),
    )
}

#[test]
fn the_default_limits_refuse_a_plan_that_is_too_big() {
    let server = Server::start();
    let steps = |steps: &str| format!("target: all\nsteps:\n{steps}");
    let aliases: String = (1..12)
        .map(|n| format!("  v{n}: &v{n} [{}]\n", format!("*v{},", n - 1).repeat(9)))
        .collect();
    let cases = [
        (
            steps(&format!("  - run: 'true'\n#{}\n", "x".repeat(4 << 20))),
            "limits.plan_text",
        ),
        (
            steps(&"  - run: 'true'\n".repeat(10_001)),
            "limits.plan_steps",
        ),
        (
            format!(
                "vars: {{ a: {}{} }}\n{}",
                "[".repeat(40),
                "]".repeat(40),
                steps("  - run: 'true'\n")
            ),
            "limits.plan_nesting",
        ),
        (
            format!(
                "vars:\n  v0: &v0 a\n{aliases}{}",
                steps("  - run: 'true'\n")
            ),
            "alias",
        ),
        (
            steps(&format!(
                "  - {{ run: 'true', env: {{ A: {} }} }}\n",
                "x".repeat(121 << 10)
            )),
            "limits.env_value",
        ),
    ];
    for (plan, limit) in cases {
        server.folder.write("plan.yaml", &plan);
        for verb in ["check", "apply"] {
            server
                .cli(&[verb, "plan.yaml"])
                .exits(2)
                .says("plan.yaml")
                .says(limit);
        }
        let reply = server.api().post(
            "/v1/runs",
            &json!({ "plan": { "file": "plan.yaml", "text": plan } }),
        );
        assert_contains(text(&reply.expect(422)["diagnostics"][0]["message"]), limit);
    }
}

#[test]
fn the_largest_env_value_reaches_the_command() {
    let rig = Rig::start();
    let run = rig.apply(&[&format!(
        "{{ run: 'echo ${{#A}}', env: {{ A: {} }} }}",
        "x".repeat(120 << 10)
    )]);
    assert_eq!(rig.output(&run.succeeded(), 1), "122880\n");
}

#[test]
fn apply_keeps_to_the_servers_own_limits() {
    let rig = limited("plan_steps = 2\nfile = '1KiB'");
    rig.server.folder.write("fits", [0; 1024]);
    rig.apply(&["run: 'true'", "file: { path: WORK/a, source: fits }"])
        .succeeded();
    rig.server
        .cli(&["apply", &rig.plan(&["run: 'true'"; 3])])
        .exits(2)
        .says("plan_steps");
    rig.server.folder.write("large", [0; 1025]);
    rig.server
        .cli(&[
            "apply",
            &rig.plan(&["file: { path: WORK/a, source: large }"]),
        ])
        .exits(2)
        .says("large");
    let refused = rig.server.api().call(
        "PUT",
        &format!("/v1/blobs/{}", Sha256::of(&[0; 1025])),
        &[],
        &[0; 1025],
    );
    assert_eq!(refused.expect(413)["code"], "too_large");
}

#[test]
fn long_output_keeps_its_start_and_its_end_and_marks_the_cut() {
    let rig = limited("step_output = '256KiB'");
    let run = rig
        .apply(&["run: seq 1000000; exit 9"])
        .has("exit_code", [9])
        .has("output_bytes", [6_888_896]);
    let kept = rig
        .server
        .cli(&["logs", run.id(), "--node", "web-1", "--step", "1"])
        .says("cut")
        .text();
    assert!(kept.starts_with("1\n2\n") && kept.ends_with("999999\n1000000\n"));
    assert!(
        (200 << 10..=400 << 10).contains(&kept.len()),
        "{} bytes were kept",
        kept.len()
    );

    let bytes = random_bytes(2 << 20);
    rig.work.write("bytes", &bytes);
    assert!(
        rig.shell("cat WORK/bytes").ok().stdout == bytes,
        "a client that reads gets every byte"
    );
}

#[test]
fn template_work_is_bounded() {
    let rig = Rig::start();
    let endless =
        "${% for a in range(9999) %}${% for b in range(9999) %}${% endfor %}${% endfor %}";
    rig.server.folder.write("endless", endless);
    let plan = rig.plan(&["file: { path: WORK/a, template: endless }"]);
    rig.server
        .cli(&["apply", &plan])
        .exits(2)
        .says("endless:1:")
        .says("too much work");
}

#[track_caller]
fn assert_closed(mut connection: impl Read) {
    let ended = connection.read_to_end(&mut Vec::new());
    assert!(
        !ended.is_err_and(|error| error.kind() == ErrorKind::WouldBlock),
        "the server kept the connection"
    );
}

/// A WebSocket on which the server awaits an agent's hello.
fn open_link(server: &Server) -> impl Read + Write + use<> {
    let mut link = server.api().connect().unwrap();
    let upgrade = "connection: upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13";
    let key = "sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==";
    write!(
        link,
        "GET {} HTTP/1.1\r\nhost: test\r\n{upgrade}\r\n{key}\r\n\r\n",
        dialhome_shared::wire::PATH
    )
    .unwrap();
    let mut status = [0; 12];
    link.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 101");
    link
}

#[test]
fn a_peer_that_never_says_who_it_is_is_dropped() {
    let server = Server::new()
        .config("[limits]\nhandshake_time = '2s'\n")
        .launch();
    let before_tls = TcpStream::connect(server.address).unwrap();
    before_tls.set_read_timeout(Some(PATIENCE)).unwrap();
    let before_hello = open_link(&server);
    assert_closed(before_tls);
    assert_closed(before_hello);
}

#[test]
fn a_long_message_before_authentication_is_refused_before_it_has_all_arrived() {
    let server = Server::new()
        .config("[limits]\nhandshake_time = '1h'\n")
        .launch();
    let mut link = open_link(&server);
    // The first 32 KiB of a text frame of 64 KiB - 1: only the limit can bring an answer.
    let _ =
        link.write_all(&[&[0x81, 0xFE, 0xFF, 0xFF, 0, 0, 0, 0], &[b' '; 32 << 10][..]].concat());
    let mut answer = Vec::new();
    while !String::from_utf8_lossy(&answer).contains("limits.handshake_message") {
        let mut byte = [0];
        link.read_exact(&mut byte)
            .expect("the server names the limit");
        answer.extend(byte);
    }
}

#[test]
fn a_hello_past_its_limit_is_refused_with_the_cause_on_both_ends() {
    let server = Server::start();
    let labels: Vec<String> = (0..64)
        .map(|key| format!("key{key}={}", "v".repeat(255)))
        .collect();
    let agent = server
        .agent("wordy")
        .args(&["--label", &labels.join(",")])
        .launch();
    agent.wait_for_log("limits.handshake_message");
    server.wait_for_log("limits.handshake_message");
}
