//! The `wait` action.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use dialhome_tests::{wait_for, wait_until};

use crate::rig::Rig;

#[test]
fn a_path_or_a_command_is_waited_for() {
    let rig = Rig::start();
    let run = rig.submit(&[
        "wait: { path: WORK/a }",
        "wait: { command: 'touch WORK/tried; test -e WORK/b' }",
    ]);
    wait_until("the first wait runs", || {
        rig.server.show(&run)["steps"][0]["status"] == "running"
    });
    assert!(!rig.work.has("tried"));
    rig.work.write("a", "");
    wait_until("the command is tried", || rig.work.has("tried"));
    rig.work.write("b", "");
    rig.finish(&run).succeeded().has("changed", [false; 2]);
}

#[test]
fn a_port_is_waited_for_and_http_until_it_answers_well() {
    let rig = Rig::start();
    let [port, site] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    site.set_nonblocking(true).unwrap();
    let run = rig.submit(&[
        &format!("wait: {{ tcp: '{}' }}", port.local_addr().unwrap()),
        &format!(
            "wait: {{ http: 'http://{}/ready' }}",
            site.local_addr().unwrap()
        ),
    ]);
    for status in ["503 Service Unavailable", "200 OK"] {
        let (mut client, _) = wait_for("the node asks", || site.accept().ok());
        let request: Vec<_> = BufReader::new(&client)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        assert!(request[0].starts_with("GET /ready "), "{request:?}");
        assert!(
            request.iter().any(|line| line
                .to_lowercase()
                .starts_with("user-agent: dialhome-agent/")),
            "{request:?}"
        );
        write!(
            client,
            "HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
        )
        .unwrap();
    }
    rig.finish(&run).succeeded();
}

#[test]
fn an_http_probe_says_what_it_sees_uses_no_proxy_and_follows_no_redirect() {
    let mut rig = Rig::start();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("http://{}", proxy.local_addr().unwrap());
    rig.agent = rig
        .agent
        .env("http_proxy", &proxy)
        .env("no_proxy", "")
        .env("NO_PROXY", "");
    rig.agent.restart();
    let site = TcpListener::bind("127.0.0.1:0").unwrap();
    site.set_nonblocking(true).unwrap();
    let address = site.local_addr().unwrap();
    let run = rig.submit(&[&format!("wait: {{ http: 'http://{address}?a=b' }}")]);
    for answer in [
        "HTTP/1.1 503 Service Unavailable\r\n\r\n",
        "SSH-2.0-OpenSSH\r\n",
        // Its body never comes.
        "HTTP/1.0 302 Found\r\nlocation: /elsewhere\r\ncontent-length: 100\r\n\r\n",
    ] {
        let (mut client, _) = wait_for("the node asks", || site.accept().ok());
        let request: Vec<_> = BufReader::new(&client)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        assert_eq!(request[0], "GET /?a=b HTTP/1.1");
        client.write_all(answer.as_bytes()).unwrap();
    }
    rig.finish(&run).succeeded();
    rig.server
        .cli(&["logs", &run])
        .says("it answers `HTTP/1.1 503 Service Unavailable`")
        .says("is not HTTP");
}

#[test]
fn a_wait_that_times_out_says_what_it_waited_for() {
    let rig = Rig::start();
    // The near end of a connection: a port that is ours, and on which nothing listens.
    let held = std::net::TcpStream::connect(rig.server.address).unwrap();
    let closed = held.local_addr().unwrap().to_string();
    let port = format!("{{ wait: {{ tcp: '{closed}' }}, timeout: 2s, continue_on_error: true }}");
    let site =
        format!("{{ wait: {{ http: 'http://{closed}/' }}, timeout: 2s, continue_on_error: true }}");
    rig.apply(&[&port, &site, "{ wait: { path: WORK/never }, timeout: 2s }"])
        .has("status", ["timed_out"; 3])
        .says(1, &closed)
        .says(1, "refused")
        .says(2, "refused")
        .says(3, "/never");
}
