//! Webhooks are signed, and tried until they are heard.

use dialhome_tests::webhooks::{Receiver, SECRET, answer};
use dialhome_tests::{Helper, Server, has_program, require, wait_for, wait_until};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::fronts::LASTING;
use crate::http_proxy::{PASSWORD, tinyproxy, url_of};
use dialhome_tests::certificates::Ca;

#[test]
fn a_join_a_failure_and_a_silence_are_told_also_through_a_restart() {
    check_webhooks(Server::new());
}

pub fn check_webhooks(server: Server) {
    let receiver = Receiver::start();
    let url = receiver.url();
    let mut server = server
        .config(&format!(
            "silent_after = \"1s\"\n[[webhooks]]\nurl = {url:?}\nsecret = {SECRET:?}"
        ))
        .launch();
    let mut agent = server.join("n1");
    // Were the redirect followed, the next call would have another path.
    let (id, body) = receiver.hear(307);
    assert!(
        body["type"] == "node.joined" && body["data"]["node"]["name"] == "n1",
        "{body}"
    );
    assert_eq!(receiver.hear(204), (id, body));

    server.cli(&["run", "n1", "--", "true"]).ok();
    server.cli(&["run", "n1", "--", "exit 3"]).exits(3);
    let (_, body) = receiver.hear(200);
    assert!(
        body["type"] == "run.failed" && body["data"]["run"]["name"] == "exit 3",
        "{body}"
    );

    agent.stop();
    let (id, body) = receiver.hear(503);
    assert!(
        body["type"] == "node.silent" && body["data"]["shut_down_cleanly"] == true,
        "{body}"
    );
    server.wait_for_log("it answered 503");
    server.restart();
    assert_eq!(receiver.hear(200).0, id);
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
    let receiver = Receiver::start();
    let address = receiver.0.local_addr().unwrap();
    let proxy = tinyproxy(address.port());
    let url = url_of(&proxy, PASSWORD);
    let ca = Ca::new();

    let plain = server_with_news(&format!("http://{address}"), &ca, &[("HTTP_PROXY", &url)]);
    assert_eq!(receiver.hear(200).1["type"], "node.joined");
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
    let (stream, _) = wait_for("the server calls", || receiver.0.accept().ok());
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
    let receiver = Receiver::start();
    let address = receiver.0.local_addr().unwrap();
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
    assert_eq!(receiver.hear(200).1["type"], "node.joined");
}
