//! `download`, from real nginx.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::{fs, thread};

use dialhome_tests::network::{self, HOST_ADDRESS};
use dialhome_tests::web::Web;
use dialhome_tests::{Folder, Server, has_program, is_root, require};

use super::{changes_once, has_nginx, refuses, sha256};
use crate::fronts::LASTING;
use crate::http_proxy::{PASSWORD, tinyproxy_to, url_of};
use crate::rig::{Rig, assert_contains, random_bytes};
use crate::secrets;
use dialhome_tests::certificates::Ca;

fn download(url: &str, more: &str) -> String {
    format!("download: {{ url: '{url}', path: WORK/got, {more} }}")
}

fn rig_with(server: Server, variables: &[(&str, &str)]) -> Rig {
    let add = |agent: dialhome_tests::Agent, (name, value): &(&str, &str)| agent.env(name, value);
    Rig {
        agent: server.admit(variables.iter().fold(server.agent("web-1"), add)),
        server,
        work: Folder::new(),
    }
}

/// Stands before `web`, and cuts each answer after this many bytes. Gives its URL.
fn cutting_after(bytes: u64, web: &Web) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let port = web.port();
    thread::spawn(move || -> io::Result<()> {
        for client in listener.incoming() {
            let mut client = client?;
            let upstream = TcpStream::connect(("127.0.0.1", port))?;
            let mut request = (client.try_clone()?, upstream.try_clone()?);
            thread::spawn(move || io::copy(&mut request.0, &mut request.1));
            io::copy(&mut upstream.take(bytes), &mut client)?;
            client.shutdown(Shutdown::Both)?;
        }
        Ok(())
    });
    url
}

#[test]
fn a_wrong_hash_or_a_missing_file_leaves_what_was_there() {
    if !has_nginx() {
        return;
    }
    let rig = Rig::start();
    let web = Web::start();
    let url = web.serve("tool", "new");
    let wrong = format!("sha256: {}", sha256("other"));
    let deep = download(&url, &wrong).replace("got", "deep/got");
    refuses(&rig, &deep, &format!("has the SHA-256 {}", sha256("new")));
    rig.work.write("got", "old");
    refuses(&rig, &download(&url, &wrong), "has the SHA-256");
    let missing = download(&format!("{url}s?token=hidden"), "");
    let message = refuses(&rig, &missing, "404").0["steps"][0]["message"].to_string();
    assert!(!message.contains("hidden"), "{message}");

    let calls = web.calls().len();
    let right = format!("sha256: {}, mode: '0755'", sha256("new"));
    changes_once(&rig, &download(&url, &right));
    assert_eq!(rig.work.read("got"), "new");
    assert_eq!(rig.work.mode("got"), 0o755);
    assert_eq!(web.calls().len(), calls + 1);
}

#[test]
fn a_download_that_is_cut_is_resumed_or_else_says_so() {
    if !has_nginx() {
        return;
    }
    let rig = Rig::start();
    let bytes = random_bytes(1 << 20);
    rig.work.write("got", "old");
    let whole_only = Web::with("127.0.0.1", None, "max_ranges 0;");
    whole_only.serve("large", &bytes);
    let url = cutting_after(300_000, &whole_only) + "/large";
    refuses(&rig, &download(&url, ""), "it cannot be resumed");

    let web = Web::start();
    web.serve("large", &bytes);
    let url = cutting_after(300_000, &web) + "/large";
    changes_once(&rig, &download(&url, ""));
    assert!(fs::read(rig.work.join("got")).unwrap() == bytes);
    let resumed = web.calls().into_iter().filter(|call| call.contains(" 206"));
    assert_eq!(resumed.count(), 3);
}

#[test]
fn https_is_verified_and_headers_stay_with_the_host_that_is_named() {
    if !has_nginx() {
        return;
    }
    let ca = Ca::new();
    let certificate = ca.sign("127.0.0.1", LASTING);
    let plain = Web::start();
    let store = Web::with("127.0.0.1", Some(&certificate), "");
    let redirects = format!(
        "location /latest {{ return 302 /v2; }} location /v2 {{ return 307 {}; }}
         location /down {{ return 302 {}; }} location /loop {{ return 302 /loop; }}",
        store.serve("tool", "new"),
        plain.serve("tool", "new"),
    );
    let front = Web::with("127.0.0.1", Some(&certificate), &redirects);
    let at = |path: &str, more: &str| download(&format!("{}/{path}", front.url), more);

    let stranger = Ca::new();
    let rig = rig_with(Server::start(), &[("SSL_CERT_FILE", &stranger.file())]);
    refuses(&rig, &at("latest", ""), "not from a CA that is trusted");

    let rig = rig_with(Server::start(), &[("SSL_CERT_FILE", &ca.file())]);
    secrets::set(&rig.server, secrets::PASSWORD, &["token"]).ok();
    changes_once(
        &rig,
        &at(
            "latest",
            "headers: { Authorization: '${{ secrets.token }}' }",
        ),
    );
    let token = secrets::PASSWORD;
    assert_eq!(
        front.calls(),
        [
            format!("GET /latest 302 {token}"),
            format!("GET /v2 307 {token}")
        ]
    );
    assert_eq!(store.calls(), ["GET /tool 200 -"]);
    assert_eq!(rig.server.folder.files_holding(token), [""; 0]);
    refuses(&rig, &at("down", ""), "which is not HTTPS");
    refuses(&rig, &at("loop", ""), "more than 10 times");
}

#[test]
fn a_download_takes_the_agents_proxy() {
    if !(has_nginx()
        && require("tinyproxy", has_program("tinyproxy"))
        && require("root", is_root()))
    {
        return;
    }
    network::enter();
    let server = Server::start();
    let allowed = Web::with(HOST_ADDRESS, None, "");
    let forbidden = Web::with(HOST_ADDRESS, None, "");
    let proxy = tinyproxy_to(&[server.address.port(), allowed.port()]);
    let rig = rig_with(server, &[("DIALHOME_PROXY", &url_of(&proxy, PASSWORD))]);
    changes_once(&rig, &download(&allowed.serve("a", "a"), ""));
    let step = download(&forbidden.serve("b", "b"), "");
    let refused = refuses(&rig, &step, "through the proxy").0.to_string();
    assert!(!refused.contains(PASSWORD), "{refused}");
    assert_eq!(forbidden.calls(), [""; 0]);
}

#[test]
fn the_operator_fetches_it_once_for_all_nodes() {
    if !has_nginx() {
        return;
    }
    let rig = Rig::start();
    let web = Web::start();
    let _second = rig.server.join("web-2");
    let url = web.serve("tool", "new");
    let plan = |hash: &str| {
        let step = download(&url, &format!("via: operator, sha256: {hash}"));
        let text = format!("target: all\nsteps:\n- {step}");
        let text = text.replace("WORK/got", "'WORK/${{ node.name }}'");
        rig.server.folder.write("all.yaml", rig.fill(&text))
    };
    for _ in 0..2 {
        rig.server.cli(&["apply", &plan(&sha256("new"))]).ok();
    }
    assert_eq!(rig.work.read("web-1") + &rig.work.read("web-2"), "newnew");
    assert_eq!(web.calls().len(), 1);

    let refused = rig.server.cli(&["apply", &plan(&sha256("other"))]).exits(1);
    assert_contains(&refused.stderr, "so nothing was started");
    assert_eq!(rig.server.api().list("/v1/runs").len(), 2);
}
