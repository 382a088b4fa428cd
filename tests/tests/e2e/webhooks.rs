//! Webhooks are signed, and tried until they are heard.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use base64::prelude::{BASE64_STANDARD, Engine};
use dialhome_tests::{Helper, Server, has_program, require, wait_for, wait_until};
use ring::hmac;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;

use crate::certificates::Ca;
use crate::fronts::LASTING;
use crate::http_proxy::{PASSWORD, tinyproxy, url_of};

const SECRET: &str = "a secret of some length";

fn listen() -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

/// Takes one call, checks its signature, and gives its ID and body.
fn hear(listener: &TcpListener, status: u16) -> (String, Value) {
    let (stream, _) = wait_for("the server calls", || listener.accept().ok());
    answer(stream, status)
}

fn answer(mut stream: impl Read + Write, status: u16) -> (String, Value) {
    let mut reader = BufReader::new(&mut stream);
    let head: Vec<String> = (&mut reader)
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect();
    assert_eq!(head[0], "POST /hook?key=hidden HTTP/1.1");
    let header = |name: &str| {
        head.iter()
            .find_map(|line| line.strip_prefix(&format!("{name}: ")))
            .unwrap()
    };
    let body =
        std::io::read_to_string(reader.take(header("content-length").parse().unwrap())).unwrap();
    let signed = format!(
        "{}.{}.{body}",
        header("webhook-id"),
        header("webhook-timestamp")
    );
    let signature = BASE64_STANDARD
        .decode(header("webhook-signature").strip_prefix("v1,").unwrap())
        .unwrap();
    hmac::verify(
        &hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()),
        signed.as_bytes(),
        &signature,
    )
    .unwrap();
    write!(
        stream,
        "HTTP/1.1 {status} X\r\nlocation: /elsewhere\r\ncontent-length: 0\r\n\r\n"
    )
    .unwrap();
    (
        header("webhook-id").to_owned(),
        serde_json::from_str(&body).unwrap(),
    )
}

#[test]
fn a_join_a_failure_and_a_silence_are_told_also_through_a_restart() {
    check_webhooks(Server::new());
}

pub fn check_webhooks(server: Server) {
    let listener = listen();
    let url = format!("http://{}/hook?key=hidden", listener.local_addr().unwrap());
    let mut server = server
        .config(&format!(
            "silent_after = \"1s\"\n[[webhooks]]\nurl = {url:?}\nsecret = {SECRET:?}"
        ))
        .launch();
    let mut agent = server.join("n1");
    // Were the redirect followed, the next call would have another path.
    let (id, body) = hear(&listener, 307);
    assert!(
        body["type"] == "node.joined" && body["data"]["node"]["name"] == "n1",
        "{body}"
    );
    assert_eq!(hear(&listener, 204), (id, body));

    server.cli(&["run", "n1", "--", "true"]).ok();
    server.cli(&["run", "n1", "--", "exit 3"]).exits(3);
    let (_, body) = hear(&listener, 200);
    assert!(
        body["type"] == "run.failed" && body["data"]["run"]["name"] == "exit 3",
        "{body}"
    );

    agent.stop();
    let (id, body) = hear(&listener, 503);
    assert!(
        body["type"] == "node.silent" && body["data"]["shut_down_cleanly"] == true,
        "{body}"
    );
    server.wait_for_log("it answered 503");
    server.restart();
    assert_eq!(hear(&listener, 200).0, id);
    assert!(!server.log().contains("hidden") && !server.log().contains(SECRET));
}

/// A server that has a join to tell to `origin`.
fn server_with_news(origin: &str, ca: &Ca, env: &[(&str, &str)]) -> Server {
    let config = format!(
        "[[webhooks]]\nurl = '{origin}/hook?key=hidden'\nsecret = {SECRET:?}\nca = {:?}",
        ca.file()
    );
    let server = env.iter().fold(Server::new(), |server, (name, value)| {
        server.env(name, value)
    });
    let server = server.config(&config).launch();
    server.join("n1");
    server
}

fn wait_for_request(proxy: &Helper, request: &str) {
    wait_until("the proxy has logged the call", || {
        proxy.process.stdout().contains(request)
    });
}

#[test]
fn calls_go_through_the_proxy_of_their_scheme() {
    if !require("tinyproxy", has_program("tinyproxy")) {
        return;
    }
    let listener = listen();
    let address = listener.local_addr().unwrap();
    let proxy = tinyproxy(address.port());
    let url = url_of(&proxy, PASSWORD);
    let ca = Ca::new();

    let plain = server_with_news(&format!("http://{address}"), &ca, &[("HTTP_PROXY", &url)]);
    assert_eq!(hear(&listener, 200).1["type"], "node.joined");
    wait_for_request(&proxy, &format!("POST http://{address}/hook"));
    drop(plain);

    let pem = ca.sign("127.0.0.1", LASTING);
    let tls = rustls::ServerConfig::builder_with_provider(dialhome_shared::tls::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(&pem).unwrap()],
            PrivateKeyDer::from_pem_file(&pem).unwrap(),
        );
    let _secure = server_with_news(&format!("https://{address}"), &ca, &[("https_proxy", &url)]);
    let (stream, _) = wait_for("the server calls", || listener.accept().ok());
    let stream = rustls::StreamOwned::new(
        rustls::ServerConnection::new(tls.unwrap().into()).unwrap(),
        stream,
    );
    assert_eq!(answer(stream, 200).1["type"], "node.joined");
    wait_for_request(&proxy, &format!("CONNECT {address}"));
}

#[test]
fn a_proxy_that_refuses_puts_no_secret_into_the_log_and_an_exempt_host_bypasses_it() {
    if !require("tinyproxy", has_program("tinyproxy")) {
        return;
    }
    let listener = listen();
    let address = listener.local_addr().unwrap();
    let proxy = tinyproxy(address.port());
    let url = url_of(&proxy, "swordfish");
    let ca = Ca::new();

    let refused = server_with_news(&format!("https://{address}"), &ca, &[("HTTPS_PROXY", &url)]);
    refused.wait_for_log("a webhook failed");
    let log = refused.log();
    assert!(
        log.contains("tunnel") && !log.contains("hidden") && !log.contains("swordfish"),
        "{log}"
    );

    let env = [("HTTP_PROXY", url.as_str()), ("NO_PROXY", "127.0.0.0/8")];
    let _exempt = server_with_news(&format!("http://{address}"), &ca, &env);
    assert_eq!(hear(&listener, 200).1["type"], "node.joined");
}
